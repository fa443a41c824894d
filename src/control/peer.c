/* Moves a peer between its states, keeps it alive, and frees it. On the control thread. */
#include "control/peer.h"

#include "base/error.h"
#include "base/thread.h"
#include "control/fence.h"
#include "control/lane.h"
#include "control/remotes.h"
#include "session/follower.h"

/* The least that the `keepalive` key allows. A peer's INTRO could ask for less. */
#define KEEPALIVE_MIN (5 * MILLISECOND)

/* After this many failures to connect in a row, further ones are logged only for debugging. */
#define NOISY_FAILURES 2

/* DOWN follows DOWN when the other side starts or stops refusing this one. */
static const uint32_t control_peer_moves[] = {
	[HAUL_PEER_CONNECTING] =
		STATE(HAUL_PEER_UP) | STATE(HAUL_PEER_DOWN) | STATE(HAUL_PEER_CLOSED),
	[HAUL_PEER_UP] = STATE(HAUL_PEER_DOWN) | STATE(HAUL_PEER_CLOSED),
	[HAUL_PEER_DOWN] = STATE(HAUL_PEER_UP) | STATE(HAUL_PEER_DOWN) | STATE(HAUL_PEER_CLOSED),
	[HAUL_PEER_CLOSED] = 0,
};

static void control_peer_announce(struct control_peer *peer, enum haul_kind kind)
{
	subscriptions_announce(&peer->control->shared->subscriptions, peer->session, kind,
			       &peer->snapshot);
}

/* When the peer's timer first expires in the state that it has just entered. */
static uint64_t control_peer_first_expiry(const struct control_peer *peer)
{
	const struct control *control = peer->control;

	switch (peer->snapshot.state) {
	case HAUL_PEER_CONNECTING:
		break;
	case HAUL_PEER_UP:
		return peer->ping_at;
	case HAUL_PEER_DOWN:
		if (!peer->snapshot.dialled)
			return control->now + control->shared->config.session_timeout;
		break;
	case HAUL_PEER_CLOSED:
		return control->now;
	}
	return NEVER;
}

static void control_peer_set_state(struct control_peer *peer, enum haul_peer_state state, int error,
				   const char *why)
{
	ASSERT_MOVE(control_peer_moves, peer->snapshot.state, state);
	/* The connection is set just before the peer comes up, and closed just after it leaves. */
	ASSERT(!!peer->conn == (state == HAUL_PEER_UP || peer->snapshot.state == HAUL_PEER_UP));
	peer->snapshot.state = state;
	peer->snapshot.error = error;
	peer->snapshot.refused = false;
	text_format(peer->snapshot.reason, sizeof(peer->snapshot.reason), "%s", why);
	peer->changed_at = peer->control->now;
	timer_set(&peer->control->timers, &peer->timer, control_peer_first_expiry(peer));
}

static void control_peer_disconnect(struct control_peer *peer)
{
	ASSERT(peer->snapshot.state != HAUL_PEER_UP);
	if (peer->conn)
		fences_peer_down(peer);
	conn_close(peer->conn);
	peer->conn = NULL;
	timer_stop(&peer->rails_timer);
	/* Publish first, or the workers would ask for new lanes to replace those that stop. */
	session_publish(peer->session, &peer->snapshot);
	control_lanes_stop(peer, UINT32_MAX);
}

void control_peer_down(struct control_peer *peer, int error, bool refused, const char *why)
{
	const bool news = peer->snapshot.state != HAUL_PEER_DOWN;

	/* A peer that is already down keeps its first reason, unless `refused` has changed. */
	if (!news && refused == peer->snapshot.refused)
		return;
	control_peer_set_state(peer, HAUL_PEER_DOWN, error, why);
	peer->snapshot.refused = refused;
	control_peer_disconnect(peer);
	log_line(&peer->control->shared->log,
		 peer->snapshot.dialled && peer->dial->failures > NOISY_FAILURES && !refused
			 ? HAUL_LOG_DEBUG
			 : HAUL_LOG_WARNING,
		 "peer %s is down: %s", peer->address, peer->snapshot.reason);
	if (news)
		control_peer_announce(peer, HAUL_GOT_PEER_DOWN);
}

/* Takes down a peer that was up. A dialler reconnects, as dial_again() describes. */
static void control_peer_lose(struct control_peer *peer, int error, const char *why, bool elsewhere)
{
	ASSERT(peer->snapshot.state == HAUL_PEER_UP);
	if (peer->snapshot.dialled)
		dial_again(peer, elsewhere);
	control_peer_down(peer, error, false, why);
}

static void control_peer_end(struct control_peer *peer, int error, const char *why,
			     const struct farewell *farewell)
{
	if (peer->snapshot.state == HAUL_PEER_CLOSED)
		return;
	conn_send(peer->conn, &(struct record){ .type = RECORD_FAREWELL, .farewell = *farewell });
	control_peer_set_state(peer, HAUL_PEER_CLOSED, error, why);
	control_peer_disconnect(peer);
	if (peer->snapshot.dialled)
		dial_abandon(peer);
	log_line(&peer->control->shared->log, HAUL_LOG_INFO, "peer %s is closed: %s", peer->address,
		 peer->snapshot.reason);
}

void control_peer_close(struct control_peer *peer, int error, const char *why)
{
	static const struct farewell engine = { -ECONNRESET, false, "the peer closed its engine" };
	static const struct farewell session = { -ECONNRESET, true, "the peer closed the session" };

	control_peer_end(peer, error, why, peer->control->shared->closing ? &engine : &session);
}

/* The workers stop first, as they do when the application closes a session. */
void control_peer_dismiss(struct control_peer *peer, const char *why)
{
	struct farewell farewell = { .error = -ECONNRESET };

	ASSERT(!peer->snapshot.dialled);
	text_format(farewell.why, sizeof(farewell.why), "the peer ended the session: %s", why);
	if (session_close(peer->session, why, false))
		control_peer_end(peer, -ECANCELED, why, &farewell);
}

/* ---- While it is up ---- */

static void control_peer_update_rails(struct control_peer *peer, bool afresh)
{
	control_lanes_stop(peer, rails_update(peer, afresh));
}

static int port_list_set(struct port_list *list, const struct ports *ports)
{
	struct port *all = ports->count ? calloc(ports->count, sizeof(*all)) : NULL;

	if (ports->count && !all)
		return fail(-ENOMEM, "out of memory for a peer's ports");
	if (all)
		memcpy(all, ports->all, ports->count * sizeof(*all));
	free(list->all);
	*list = (struct port_list){ all, ports->count };
	return 0;
}

static void control_peer_take_ports(struct control_peer *peer, const struct record *record)
{
	const int error = port_list_set(record->type == RECORD_PORTS ? &peer->their_ports
								     : &peer->their_interfaces,
					&record->ports);

	peer->theirs.has_ports = peer->their_ports.count;
	if (error)
		control_peer_lose(peer, error, error_text(), false);
	else
		control_peer_update_rails(peer, false);
}

static void control_peer_send_ports(struct control_peer *peer)
{
	const struct control *control = peer->control;

	conn_send(peer->conn,
		  &(struct record){ .type = RECORD_PORTS,
				    .ports = control_ports(control, peer->snapshot.features) });
	if (control->interfaces.count && peer->snapshot.features & FEATURE_INTERFACES)
		conn_send(peer->conn, &(struct record){ .type = RECORD_INTERFACES,
							.ports = control->interfaces });
}

static void control_peer_received(struct conn *conn, const struct record *record)
{
	struct control_peer *peer = conn->owner;
	const struct farewell *farewell = &record->farewell;

	peer->heard_at = peer->control->now;
	if (record->type == RECORD_FAREWELL && (farewell->final || !peer->snapshot.dialled)) {
		control_peer_close(peer, farewell->error, farewell->why);
	} else if (record->type == RECORD_FAREWELL) {
		control_peer_lose(peer, farewell->error, farewell->why, false);
	} else if (record->type == RECORD_PORTS || record->type == RECORD_INTERFACES) {
		control_peer_take_ports(peer, record);
	} else {
		fences_heard_from(peer, record->type == RECORD_LANE_GONE && record->lane.ask);
		control_lanes_receive(peer, record);
	}
}

static void control_peer_failed(struct conn *conn, int error)
{
	control_peer_lose(conn->owner, error, error_text(), true);
}

static void control_peer_set_remote(struct control_peer *peer, struct remote_engine *remote)
{
	struct remote_engine *old = peer->snapshot.remote;

	peer->snapshot.remote = remote;
	if (remote) {
		control_remote_of(remote)->peer_count++;
		list_remove(&control_remote_of(remote)->orphan);
	}
	if (old) {
		control_remote_of(old)->peer_count--;
		remotes_drop_if_unused(old);
	}
}

static enum haul_security control_peer_security(const struct control_peer *peer)
{
	if (!peer->conn->tls)
		return *peer->key.id ? HAUL_SECURITY_PROOF : HAUL_SECURITY_NONE;
	return peer->theirs.encrypt || peer->control->shared->config.encrypt
		       ? HAUL_SECURITY_ENCRYPTED
		       : HAUL_SECURITY_TLS;
}

int control_peer_up(struct control_peer *peer, struct conn *conn, const struct record *intro,
		    uint64_t wire_id, const struct agreement *agreement)
{
	static const struct conn_user user = { .received = control_peer_received,
					       .failed = control_peer_failed };
	struct control *control = peer->control;
	const struct intro *theirs = &intro->intro;
	struct session_snapshot *snapshot = &peer->snapshot;
	const bool fresh = !snapshot->remote || wire_id != snapshot->wire_id;
	const bool restarted = snapshot->remote && fresh;

	ASSERT(!snapshot->dialled || !peer->conn);
	if (!fresh && theirs->instance != snapshot->remote->instance)
		return fail(-EPROTO, "another engine claims the session");
	if (!fresh && strcmp(agreement->key.id, snapshot->key_id) != 0)
		return fail(-EPROTO, "the listener claims the session with another key");
	if (port_list_set(&peer->their_ports, &intro->intro_ports) ||
	    port_list_set(&peer->their_interfaces, &intro->intro_interfaces))
		return -ENOMEM;
	struct remote_engine *remote = remotes_find_or_add(control, theirs->instance);

	if (!remote)
		return fail(-ENOMEM, "out of memory for a peer");
	if (snapshot->state == HAUL_PEER_UP)
		control_peer_down(peer, -ECONNRESET, false, "it has moved to a new connection");
	control_peer_set_remote(peer, remote);
	conn->user = &user;
	conn->owner = peer;
	peer->conn = conn;
	peer->theirs = *theirs;
	peer->heard_at = control->now;
	text_format(snapshot->key_id, sizeof(snapshot->key_id), "%s", agreement->key.id);
	peer->key = agreement->key;
	peer->security = control_peer_security(peer);
	if (!snapshot->dialled)
		address_format(&conn->remote, peer->address);
	session_set_address(peer->session, peer->address);
	snapshot->features = agreement->features;
	snapshot->crowded = theirs->crowded || control_is_crowded(control);
	if (fresh) {
		snapshot->wire_id = wire_id;
		snapshot->workers = theirs->workers;
		snapshot->spread = snapshot->dialled ? theirs->spread : snapshot->spread;
		snapshot->credits = (uint32_t)MIN(theirs->credits, control->shared->config.credits);
	}
	control_peer_set_state(peer, HAUL_PEER_UP, 0, "");
	control_peer_update_rails(peer, true);
	fences_peer_up(peer);
	if (control_remote_of(remote)->exited) /* during this handshake */
		conn_end_input(conn);
	/* This side's ports may have changed since it sent its INTRO. */
	control_peer_send_ports(peer);
	log_line(&control->shared->log, HAUL_LOG_INFO, "peer %s is up%s, by %s", peer->address,
		 restarted ? " after a restart" : "",
		 haul_transport_name(snapshot_transport(snapshot)));
	control_peer_announce(peer, restarted ? HAUL_GOT_PEER_RESTARTED : HAUL_GOT_PEER_UP);
	return 0;
}

void control_peers_check_keys(struct control *control)
{
	list_for_each (peer, &control->peers, struct control_peer, node) {
		if (!*peer->key.id || keys_include(&control->keys, &peer->key))
			continue;
		if (!peer->snapshot.dialled)
			control_peer_dismiss(peer, "its key was removed");
		else if (peer->conn)
			control_peer_lose(peer, -EACCES, "its key was removed", false);
	}
}

/* Whether this side could reconnect at a different address. */
static bool control_peer_has_another_way(const struct control_peer *peer)
{
	return peer->snapshot.dialled &&
	       (peer->theirs.place_count > 1 || peer->dial->found_count > 1);
}

static bool ports_have_down(const struct ports *ports, const struct ip *ip)
{
	for (const struct port *port = ports->all; port < ports->all + ports->count; port++)
		if (!port->up && ip_equal(&port->ip, ip))
			return true;
	return false;
}

/* Whether the control connection uses the address of a local port or interface that is down. */
static bool control_peer_port_is_down(const struct control_peer *peer)
{
	const struct address local = conn_local_address(peer->conn);
	const struct ip ip = address_ip(&local);

	return ports_have_down(&peer->control->ports, &ip) ||
	       ports_have_down(&peer->control->interfaces, &ip);
}

void control_peers_ports_changed(struct control *control)
{
	list_for_each (peer, &control->peers, struct control_peer, node) {
		if (peer->conn && control_peer_has_another_way(peer) &&
		    control_peer_port_is_down(peer))
			control_peer_lose(peer, -ENETDOWN,
					  "the port of its control connection is down", true);
		if (!peer->conn)
			continue;
		control_peer_send_ports(peer);
		control_peer_update_rails(peer, false);
	}
}

/*
 * Checks for silence, and sends a PING. This runs at multiples of the interval, so that many peers
 * share one wake-up.
 */
static void control_peer_keep_alive(struct control_peer *peer)
{
	struct control *control = peer->control;
	const struct config *config = &control->shared->config;
	const uint64_t interval =
		MAX(MIN(config->keepalive, peer->theirs.keepalive_ms * MILLISECOND), KEEPALIVE_MIN);
	/* An unconfirmed fence blocks all traffic, so then try another address sooner. */
	const bool hasty = control_peer_has_another_way(peer) &&
			   !remote_engine_gate_is_open(peer->snapshot.remote);
	const uint64_t patience = hasty ? 2 * config->keepalive : config->peer_timeout;

	if (control->now - peer->heard_at >= patience) {
		control_peer_lose(peer, -ETIMEDOUT, "it has stopped answering keepalives", true);
		return;
	}
	conn_send(peer->conn, &(struct record){ .type = RECORD_PING });
	peer->ping_at = round_up(control->now + 1, interval);
	timer_set(&control->timers, &peer->timer, peer->ping_at);
}

/* ---- Creating and freeing ---- */

/*
 * A closed peer ends in two steps. It settles when its last lane is gone, and every worker has
 * finished with it. The application then gets HAUL_GOT_PEER_CLOSED, which nothing can follow. When
 * its handle is stale too, it is freed.
 */
static void control_peer_wind_down(struct control_peer *peer)
{
	if (peer->lane_count || !followers_have_finished(peer->session))
		return;
	if (!peer->snapshot.settled) {
		/* A dialler's handle stays valid, so that the application can ask why it closed. */
		if (!peer->snapshot.dialled && session_forget(peer->session))
			peer->released = true;
		peer->snapshot.settled = true;
		session_publish(peer->session, &peer->snapshot);
		control_peer_announce(peer, HAUL_GOT_PEER_CLOSED);
	}
	if (!peer->released)
		return;
	ASSERT(!peer->conn && list_empty(&peer->lanes));
	ASSERT(!timer_is_running(&peer->timer) && !timer_is_running(&peer->rails_timer));
	ASSERT(!peer->snapshot.dialled || (!peer->dial->handshake && !peer->dial->racing &&
					   !timer_is_running(&peer->dial->timer)));
	control_peer_set_remote(peer, NULL);
	mailbox_seal(&peer->control->shared->control, &peer->session->to_control);
	peer->session->control_data = NULL;
	list_remove(&peer->node);
	session_put(peer->session);
	rails_fini(peer);
	free(peer->their_ports.all);
	free(peer->their_interfaces.all);
	explicit_bzero(&peer->key, sizeof(peer->key));
	free(peer);
}

static void control_peer_expire(struct timer *timer)
{
	struct control_peer *peer = container_of(timer, struct control_peer, timer);

	switch (peer->snapshot.state) {
	case HAUL_PEER_CONNECTING:
		ASSERT(!"the timer of a peer that is connecting is not set");
		break;
	case HAUL_PEER_UP:
		control_peer_keep_alive(peer);
		break;
	case HAUL_PEER_DOWN:
		ASSERT(!peer->snapshot.dialled);
		control_peer_close(peer, -ETIMEDOUT, "it did not come back within session_timeout");
		break;
	case HAUL_PEER_CLOSED:
		control_peer_wind_down(peer);
		break;
	}
}

static void control_peer_on_news(struct mail *mail, uint32_t news)
{
	struct control_peer *peer = container_of(mail, struct session, to_control)->control_data;

	if (news & SESSION_CLOSED_HERE) {
		ASSERT(!peer->released);
		peer->released = true;
		control_peer_close(peer, -ECANCELED, "this side closed the session");
	}
	control_peer_wind_down_soon(peer);
}

void control_peers_init(struct control *control)
{
	control->shared->session_news = control_peer_on_news;
}

int control_peer_new(struct control *control, bool dialled, struct control_peer **out)
{
	struct control_peer *peer = calloc(1, sizeof(*peer) + dialled * sizeof(*peer->dial));

	if (!peer)
		return fail(-ENOMEM, "out of memory for a peer");
	int error = dialled ? random_fill(peer->claim, sizeof(peer->claim)) : 0;

	if (!error)
		error = session_new(control->shared, dialled, &peer->session);
	if (error) {
		free(peer);
		return error;
	}
	peer->control = control;
	peer->snapshot =
		(struct session_snapshot){ .state = HAUL_PEER_CONNECTING, .dialled = dialled };
	peer->session->control_data = peer;
	timer_init(&peer->timer, control_peer_expire);
	rails_init(peer);
	list_init(&peer->in_remote);
	list_init(&peer->lanes);
	list_append(&control->peers, &peer->node);
	*out = peer;
	return 0;
}

int control_peer_for_intro(struct control *control, const struct intro *intro, const char *key_id,
			   struct control_peer **out)
{
	struct claim claim = { .instance = intro->instance, .wire_id = intro->session };
	struct session *session;
	uint64_t wire_id = 0;

	memcpy(claim.secret, intro->claim, sizeof(claim.secret));
	text_format(claim.key_id, sizeof(claim.key_id), "%s", key_id);
	int error = session_resume(control->shared, &claim, &session);

	if (!error && session) {
		*out = session->control_data;
		return 0;
	}
	if (!error && subscriptions_are_draining(&control->shared->subscriptions))
		error = fail(-ESHUTDOWN, "the listener is draining, and takes no new peers");
	if (!error)
		error = transports_check(control, intro);
	while (!error && !wire_id)
		error = random_fill(&wire_id, sizeof(wire_id));
	if (!error)
		error = control_peer_new(control, false, out);
	if (error)
		return error;
	(*out)->snapshot.wire_id = wire_id;
	(*out)->snapshot.spread = control->next_spread++;
	return session_accept((*out)->session, wire_id, &claim);
}
