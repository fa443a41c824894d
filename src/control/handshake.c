/*
 * Opens a control connection, at either end. On the control thread.
 *
 * There are three exchanges, and the dialler sends first in each:
 *
 *   HELLO   versions, features, a nonce and key ids
 *   (TLS)   if there is a key and both ends have the feature; the rest is then inside it
 *   PROOF   an HMAC of both HELLOs, exactly as they were sent; skipped if there is no key
 *   INTRO   instance, session, limits and ports
 *
 * The listener sends its proof only after it has checked the dialler's. So a client without the key
 * gets no HMAC to attack, and no INTRO. Either end may answer with a FAREWELL that says what is
 * wrong.
 *
 * TLS ties the rest of the connection to the key, so a party in between can only pass bytes on. The
 * proofs cover the features in the HELLOs, so it cannot turn TLS or any other feature off.
 */
#include "control/handshake.h"

#include "base/error.h"
#include "base/openssl.h"
#include "base/thread.h"
#include "control/join.h"
#include "control/peer.h"
#include "control/places.h"
#include "control/securing.h"

struct handshake {
	struct list node; /* in control->handshakes, if it is inbound */
	struct control *control;
	struct conn *conn;         /* NULL during the TLS handshake, */
	struct securing *securing; /* when this has the socket */
	struct address remote;
	struct control_peer *peer; /* the peer that is connecting, or NULL if inbound */
	uint64_t only;             /* the instance that the listener must be, or 0 for any */
	struct timer timer;        /* connect_timeout */
	enum record_type expected;
	struct hello ours;
	size_t next_key; /* the first of a dialler's keys that this had no room for */
	struct agreement agreed;
	size_t transcript_length;
	uint8_t transcript[2 * (RECORD_HEADER + RECORD_MAX)]; /* both HELLOs */
};

void handshake_end(struct handshake *handshake)
{
	if (handshake->peer) {
		ASSERT(handshake->peer->dial->handshake == handshake);
		handshake->peer->dial->handshake = NULL;
	} else {
		list_remove(&handshake->node);
		handshake->control->handshake_count--;
	}
	timer_stop(&handshake->timer);
	conn_close(handshake->conn);
	securing_abandon(handshake->securing);
	explicit_bzero(&handshake->agreed, sizeof(handshake->agreed));
	free(handshake);
}

static void handshake_use(struct handshake *handshake, struct conn *conn);

static bool handshake_has_key(const struct handshake *handshake)
{
	return *handshake->agreed.key.id;
}

/* Ends a handshake that has failed. The reason is in error_text(). */
static void handshake_fail(struct handshake *handshake, int error)
{
	const bool refused = error == -EACCES || error == -EPROTO || error == -EPROTONOSUPPORT;
	struct control_peer *peer = handshake->peer;
	char name[HAUL_ADDRESS_MAX];

	if (!peer) {
		address_format(&handshake->remote, name);
		log_line(&handshake->control->shared->log,
			 refused || error == -EUSERS ? HAUL_LOG_WARNING : HAUL_LOG_DEBUG,
			 "no session with %s: %s", name, error_text());
	}
	handshake_end(handshake);
	if (peer)
		dial_failed(peer, error, refused);
}

/* ---- Hello ---- */

static bool hello_offers(const struct hello *hello, const char *key_id)
{
	for (size_t i = 0; i < hello->key_count; i++)
		if (!strcmp(hello->key_ids[i], key_id))
			return true;
	return false;
}

static void hello_offer(struct hello *hello, const struct key *key)
{
	if (key && !hello_offers(hello, key->id))
		memcpy(hello->key_ids[hello->key_count++], key->id, KEY_ID_MAX);
}

/* A dialler puts its session's key first, because only that one can resume the session. */
static void handshake_offer_keys(struct handshake *handshake, struct hello *hello)
{
	const struct keys *keys = &handshake->control->keys;
	const struct control_peer *peer = handshake->peer;

	if (!peer) {
		hello_offer(hello, keys_find(keys, handshake->agreed.key.id));
		return;
	}
	hello_offer(hello, keys_find(keys, peer->key.id));
	for (handshake->next_key = peer->dial->first_key;
	     handshake->next_key < keys->count && hello->key_count < HELLO_KEYS_MAX;
	     handshake->next_key++)
		hello_offer(hello, &keys->all[handshake->next_key]);
}

static int handshake_send_hello(struct handshake *handshake)
{
	struct record record = {
		.type = RECORD_HELLO,
		.hello = { .oldest = PROTOCOL_VERSION,
			   .newest = PROTOCOL_VERSION,
			   .optional = handshake->control->features },
	};
	struct hello *hello = &record.hello;
	const int error = random_fill(hello->nonce, sizeof(hello->nonce));

	if (error)
		return error;
	handshake_offer_keys(handshake, hello);
	handshake->ours = *hello;
	handshake->transcript_length +=
		record_encode(handshake->transcript + handshake->transcript_length, &record);
	conn_send(handshake->conn, &record);
	return 0;
}

static const char *handshake_side(bool dialler)
{
	return dialler ? "dialler" : "listener";
}

/* Both ends see these messages, so they say "dialler" and "listener" and not "this side". */
static int handshake_check_hello(struct handshake *handshake, const struct hello *hello)
{
	const struct config *config = &handshake->control->shared->config;
	const struct keys *keys = &handshake->control->keys;
	const char *we = handshake_side(handshake->peer);
	const char *they = handshake_side(!handshake->peer);

	if (hello->oldest > PROTOCOL_VERSION || hello->newest < PROTOCOL_VERSION)
		return fail(-EPROTO,
			    "the %s speaks versions %u to %u of the protocol, and the %s version "
			    "%u; upgrade the older one",
			    they, hello->oldest, hello->newest, we, PROTOCOL_VERSION);
	if (hello->required & ~handshake->control->features)
		return fail(-EPROTO,
			    "the %s requires features (%#jx) that the %s lacks; upgrade the %s",
			    they, (uintmax_t)hello->required, we, we);
	for (size_t i = 0; i < hello->key_count && !handshake_has_key(handshake); i++) {
		const struct key *key = keys_find(keys, hello->key_ids[i]);

		if (key && (!handshake->peer || hello_offers(&handshake->ours, key->id)))
			handshake->agreed.key = *key;
	}
	if (handshake_has_key(handshake) && (config->encrypt || config->auth == AUTH_TLS) &&
	    !(handshake->agreed.features & FEATURE_TLS))
		return fail(
			-EACCES,
			"the %s has %s, and the %s's version of haul has no TLS; upgrade the %s",
			we, config->encrypt ? "encrypt=yes" : "auth=tls", they, they);
	if (handshake_has_key(handshake) || !keys->count)
		return 0;
	if (!hello->key_count)
		return fail(
			-EACCES,
			"the %s requires a key, and the %s has none; give both the same key_file",
			we, they);
	return fail(-EACCES,
		    "the %s has none of the %s's keys, such as \"%s\"; give both the same key_file",
		    we, they, hello->key_ids[0]);
}

static void handshake_send_intro(struct handshake *handshake, uint64_t session, uint16_t spread)
{
	struct control *control = handshake->control;
	const struct config *config = &control->shared->config;
	struct record record = {
		.type = RECORD_INTRO,
		.intro_ports = control_ports(control, handshake->agreed.features),
		.intro = { .instance = control->shared->instance,
			   .session = session,
			   .only = handshake->only,
			   .workers = (uint16_t)config->workers,
			   .spread = spread,
			   .credits = (uint16_t)config->credits,
			   .keepalive_ms =
				   (uint32_t)MIN(config->keepalive / MILLISECOND, UINT32_MAX),
			   .transports = config_transports(config),
			   .host = control->identity,
			   .has_terms = handshake->agreed.features & FEATURE_TLS,
			   .encrypt = config->encrypt,
			   .crowded = handshake->agreed.features & FEATURE_DATAGRAMS &&
				      control_is_crowded(control) },
	};

	if (handshake->agreed.features & FEATURE_INTERFACES) {
		const struct address local = conn_local_address(handshake->conn);

		record.intro_interfaces = control->interfaces;
		record.intro.tcp_port = address_port(&local);
	}
	if (handshake->peer)
		memcpy(record.intro.claim, handshake->peer->claim, CLAIM_SIZE);
	else
		record.intro.place_count =
			places_list(control, handshake->conn, record.intro.places);
	conn_send(handshake->conn, &record);
}

static int handshake_prove(const struct handshake *handshake, bool dialler,
			   uint8_t proof[PROOF_SIZE])
{
	return auth_prove(&handshake->agreed.key, dialler ? "haul dialler" : "haul listener",
			  handshake->transcript, handshake->transcript_length, proof);
}

static int handshake_send_proof(struct handshake *handshake)
{
	struct record record = { .type = RECORD_PROOF };
	const int error = handshake_prove(handshake, handshake->peer, record.proof);

	if (!error)
		conn_send(handshake->conn, &record);
	return error;
}

static int handshake_fail_secret(const struct handshake *handshake)
{
	return fail(-EACCES,
		    "authentication failed: the two ends have different secrets for key \"%s\"",
		    handshake->agreed.key.id);
}

static void handshake_secured(void *owner, int fd, struct tls *tls)
{
	struct handshake *handshake = owner;
	struct conn *conn = NULL;
	int error =
		fd < 0 ? fd : conn_adopt(&handshake->control->host, fd, &handshake->remote, &conn);

	handshake->securing = NULL;
	if (error) {
		tls_free(tls);
		handshake_fail(handshake,
			       error == -EACCES ? handshake_fail_secret(handshake) : error);
		return;
	}
	conn->tls = tls;
	handshake_use(handshake, conn);
	if (handshake->peer && (error = handshake_send_proof(handshake)))
		handshake_fail(handshake, error);
}

static int handshake_secure(struct handshake *handshake)
{
	const struct securing_request request = { .key = &handshake->agreed.key,
						  .client = handshake->peer,
						  .done = handshake_secured,
						  .owner = handshake };
	struct conn *conn = handshake->conn;

	handshake->conn = NULL;
	return securing_start(handshake->control, conn, &request, &handshake->securing);
}

static int handshake_on_hello(struct handshake *handshake, const struct hello *hello)
{
	const size_t length = RECORD_HEADER + (size_t)record_length(handshake->conn->in);

	handshake->agreed.features =
		(hello->required | hello->optional) & handshake->control->features;
	int error = handshake_check_hello(handshake, hello);

	if (error)
		return error;
	memcpy(handshake->transcript + handshake->transcript_length, handshake->conn->in, length);
	handshake->transcript_length += length;
	handshake->expected = handshake_has_key(handshake) ? RECORD_PROOF : RECORD_INTRO;
	if (!handshake->peer && (error = handshake_send_hello(handshake)))
		return error;
	if (handshake_has_key(handshake) && handshake->agreed.features & FEATURE_TLS)
		return handshake_secure(handshake);
	if (!handshake->peer)
		return 0;
	if (handshake_has_key(handshake))
		return handshake_send_proof(handshake);
	handshake_send_intro(handshake, handshake->peer->snapshot.wire_id, 0);
	return 0;
}

/* Inside TLS, the secrets are known to be the same. */
static int handshake_fail_proof(const struct handshake *handshake)
{
	static const char changed[] = "something between the two ends has changed the handshake";

	if (handshake->conn->tls)
		return fail(-EACCES, "authentication failed: %s", changed);
	handshake_fail_secret(handshake);
	return fail(-EACCES, "%s, or %s", error_text(), changed);
}

static int handshake_on_proof(struct handshake *handshake, const uint8_t proof[PROOF_SIZE])
{
	uint8_t right[PROOF_SIZE];
	const int error = handshake_prove(handshake, !handshake->peer, right);

	if (error)
		return error;
	if (!secrets_equal(proof, right, PROOF_SIZE))
		return handshake_fail_proof(handshake);
	handshake->expected = RECORD_INTRO;
	if (!handshake->peer)
		return handshake_send_proof(handshake);
	handshake_send_intro(handshake, handshake->peer->snapshot.wire_id, 0);
	return 0;
}

/* ---- Intro ---- */

/* Gives the connection to the peer, which comes up. The caller then ends the handshake. */
static int handshake_hand_over(struct handshake *handshake, struct control_peer *peer,
			       const struct record *intro, uint64_t wire_id)
{
	const int error =
		control_peer_up(peer, handshake->conn, intro, wire_id, &handshake->agreed);

	if (!error)
		handshake->conn = NULL;
	return error;
}

/* At the listener: finds or makes the session, and answers with this side's INTRO. */
static int handshake_on_dialler_intro(struct handshake *handshake, const struct record *record)
{
	const struct intro *intro = &record->intro;
	struct control *control = handshake->control;
	struct control_peer *peer;

	if (intro->only && intro->only != control->shared->instance)
		return fail(-ESTALE, "another engine listens at that address");
	int error = control_peer_for_intro(control, intro, handshake->agreed.key.id, &peer);

	if (error == -EPROTONOSUPPORT) /* the dialler needs the INTRO to explain the error */
		handshake_send_intro(handshake, 0, 0);
	if (error)
		return error;
	handshake_send_intro(handshake, peer->snapshot.wire_id, (uint16_t)peer->snapshot.spread);
	error = handshake_hand_over(handshake, peer, record, peer->snapshot.wire_id);
	if (error)
		control_peer_close(peer, error, error_text());
	return error;
}

/* At the dialler. A session of 0 means that the listener found no transport in common. */
static int handshake_on_listener_intro(struct handshake *handshake, const struct record *record)
{
	const struct intro *intro = &record->intro;

	if (intro->session)
		return handshake_hand_over(handshake, handshake->peer, record, intro->session);
	handshake->peer->theirs = *intro;
	const int error = transports_check(handshake->control, intro);

	return error ? error : fail(-EPROTONOSUPPORT, "the listener found no transport in common");
}

/* Handles the next record. The Unix socket is only for JOIN, so it accepts no handshake. */
static int handshake_take(struct handshake *handshake, const struct record *record)
{
	if (record->type != handshake->expected || handshake->conn->remote.any.sa_family == AF_UNIX)
		return fail(-EPROTO, "a record of type %u came out of turn in the handshake",
			    record->type);
	if (record->type == RECORD_HELLO)
		return handshake_on_hello(handshake, &record->hello);
	if (record->type == RECORD_PROOF)
		return handshake_on_proof(handshake, record->proof);
	if (handshake_has_key(handshake) &&
	    !keys_include(&handshake->control->keys, &handshake->agreed.key))
		return fail(-EAGAIN, "key \"%s\" was removed during the handshake",
			    handshake->agreed.key.id);
	return handshake->peer ? handshake_on_listener_intro(handshake, record)
			       : handshake_on_dialler_intro(handshake, record);
}

static void handshake_received(struct conn *conn, const struct record *record)
{
	struct handshake *handshake = conn->owner;
	struct control *control = handshake->control;

	if (handshake->peer)
		dial_answered(handshake->peer);
	/* The listener has closed the session for good. Closing the peer ends this handshake. */
	if (record->type == RECORD_FAREWELL && record->farewell.final && handshake->peer &&
	    handshake->expected == RECORD_INTRO) {
		control_peer_close(handshake->peer, record->farewell.error, record->farewell.why);
		return;
	}
	if (record->type == RECORD_FAREWELL && record->farewell.error == -EACCES &&
	    handshake->peer && handshake->expected == RECORD_HELLO &&
	    handshake->next_key < control->keys.count) {
		dial_offer_more_keys(handshake->peer, handshake->next_key);
		return;
	}
	if (record->type == RECORD_FAREWELL) {
		handshake_fail(handshake, fail(record->farewell.error, "%s", record->farewell.why));
		return;
	}
	/* This is the socket of a stream lane, and not a control connection. */
	if (record->type == RECORD_JOIN && !handshake->transcript_length) {
		handshake->conn = NULL;
		handshake_end(handshake);
		join_accept(control, conn, &record->lane);
		return;
	}
	const int error = handshake_take(handshake, record);

	if (error) {
		struct record farewell = { .type = RECORD_FAREWELL,
					   .farewell = { .error = error,
							 .final = error == -ECONNRESET } };

		text_format(farewell.farewell.why, sizeof(farewell.farewell.why), "%s",
			    error_text());
		conn_send(handshake->conn, &farewell);
		handshake_fail(handshake, error);
	} else if (!handshake->conn && !handshake->securing) {
		handshake_end(handshake);
	}
}

static void handshake_conn_failed(struct conn *conn, int error)
{
	handshake_fail(conn->owner, error);
}

static void handshake_use(struct handshake *handshake, struct conn *conn)
{
	static const struct conn_user user = { .received = handshake_received,
					       .failed = handshake_conn_failed };

	handshake->conn = conn;
	conn->user = &user;
	conn->owner = handshake;
}

static void handshake_expire(struct timer *timer)
{
	struct handshake *handshake = container_of(timer, struct handshake, timer);
	char name[HAUL_ADDRESS_MAX];

	address_format(&handshake->remote, name);
	fail(-ETIMEDOUT, "%s did not finish the handshake within connect_timeout", name);
	handshake_fail(handshake, -ETIMEDOUT);
}

/* Takes over the connection. If memory is short, closes it and returns NULL. */
static struct handshake *handshake_begin(struct control *control, struct conn *conn,
					 struct control_peer *peer)
{
	struct handshake *handshake = calloc(1, sizeof(*handshake));

	if (!handshake) {
		conn_close(conn);
		return NULL;
	}
	handshake->control = control;
	handshake->remote = conn->remote;
	handshake->peer = peer;
	handshake->expected = RECORD_HELLO;
	handshake_use(handshake, conn);
	if (peer) {
		ASSERT(!peer->dial->handshake);
		peer->dial->handshake = handshake;
	} else {
		list_append(&control->handshakes, &handshake->node);
		control->handshake_count++;
	}
	timer_init(&handshake->timer, handshake_expire);
	timer_set(&control->timers, &handshake->timer,
		  control->now + control->shared->config.connect_timeout);
	return handshake;
}

/* At the limit the oldest is dropped, so that silent connections cannot keep others out. */
void handshake_accept(struct control *control, struct conn *conn)
{
	if (!handshake_begin(control, conn, NULL) ||
	    control->handshake_count <= control->shared->config.max_handshakes)
		return;
	handshake_fail(list_first(&control->handshakes, struct handshake, node),
		       fail(-EUSERS, "more than max_handshakes are under way"));
}

int handshake_dial(struct control_peer *peer, struct conn *conn, uint64_t only)
{
	struct handshake *handshake = handshake_begin(peer->control, conn, peer);

	if (!handshake)
		return fail(-ENOMEM, "out of memory for a handshake");
	handshake->only = only;
	const int error = handshake_send_hello(handshake);

	if (error)
		handshake_end(handshake);
	return error;
}

void handshakes_close(struct control *control)
{
	list_for_each (handshake, &control->handshakes, struct handshake, node)
		handshake_end(handshake);
}
