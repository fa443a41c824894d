/*
 * Connects a dialler to its peer, and reconnects it. On the control thread.
 *
 * The attempts come in rounds, with a back-off between them. A round resolves the name that the
 * application gave, and tries each of its addresses. Then it tries the "places": the other
 * addresses at which the listener said, in its last INTRO, that it can be reached.
 *
 * An address that does not answer soon is raced by the next, as in RFC 8305. Only the first socket
 * to connect gets a handshake, so a race makes one session. If that fails, the losers go again.
 *
 * Thousands of sessions may wait for one dead server. So a session whose last round went unanswered
 * leaves out its next, if another session has tried the same destination since, with no answer.
 */
#include "control/dial.h"

#include "base/error.h"
#include "control/back_off.h"
#include "control/handshake.h"
#include "control/peer.h"

/* A connection that lasts less than this counts as a failure, so the back-off keeps growing. */
#define STEADY SECOND

#define HEAD_START (200 * MILLISECOND) /* of one address over the next */

/* Sessions that have left out a round look again at multiples of this, to share their wake-ups. */
#define LOOK_GRAIN (50 * MILLISECOND)

static void dial_pause_after(struct control_peer *peer, uint32_t failures)
{
	struct control *control = peer->control;

	peer->dial->failures = failures;
	timer_set(&control->timers, &peer->dial->timer,
		  control->now + (failures ? back_off(failures - 1,
						      control->shared->config.max_redial_wait)
					   : 0));
}

/* ---- Sharing what was found ---- */

/* A hash of what a round tries: the name, and the places of its last engine. */
static uint64_t dial_destination(const struct control_peer *peer)
{
	return host_port_hash(&peer->dial->where) ^ peer->theirs.instance;
}

/* Destinations that share an entry displace each other, which only costs more attempts. */
static struct silence *dial_silence(const struct control_peer *peer)
{
	return &peer->control->silences[dial_destination(peer) % SILENCES];
}

/* Returns false if this session has to make the round itself. */
static bool dial_leave_out_round(struct control_peer *peer)
{
	struct control *control = peer->control;
	struct silence *silence = dial_silence(peer);
	struct dial *dial = peer->dial;

	if (!dial->silent_at || !silence->at || silence->destination != dial_destination(peer))
		return false;
	if (silence->at <= dial->silent_at) {
		silence->at = control->now; /* the others need not try meanwhile */
		return false;
	}
	const uint64_t longest = control->shared->config.max_redial_wait;
	const uint64_t look_at =
		round_up(control->now + back_off(dial->failures++, longest), LOOK_GRAIN);

	dial->silent_at = control->now;
	timer_set(&control->timers, &dial->timer, MIN(look_at, control->now + longest));
	return true;
}

void dial_answered(struct control_peer *peer)
{
	peer->dial->answered = true;
	peer->dial->silent_at = 0;
	dial_silence(peer)->at = 0;
}

/* ---- Rounds ---- */

/* Keeps the first error of the round. A refusal replaces any other kind, because it says more. */
static void dial_note_failure(struct dial *dial, int error, bool refused)
{
	if (dial->error && (dial->refused || !refused))
		return;
	dial->error = error;
	dial->refused = refused;
	text_format(dial->cause, sizeof(dial->cause), "%s", error_text());
}

/* How many addresses the name resolved to. */
static uint32_t dial_own_addresses(const struct dial *dial)
{
	return (uint32_t)MAX(dial->found_count, 0);
}

static uint32_t dial_address_count(const struct control_peer *peer)
{
	return dial_own_addresses(peer->dial) + peer->theirs.place_count;
}

static struct address dial_address(const struct control_peer *peer, uint32_t at)
{
	const uint32_t own = dial_own_addresses(peer->dial);

	if (at < own)
		return peer->dial->found[at];
	const struct place *place = &peer->theirs.places[at - own];

	return address_from_ip(&place->ip, place->port);
}

static bool dial_is_repeated(const struct control_peer *peer, uint32_t at)
{
	const struct address address = dial_address(peer, at);

	for (uint32_t i = 0; i < MIN(at, dial_own_addresses(peer->dial)); i++)
		if (address_equal(&peer->dial->found[i], &address))
			return true;
	return false;
}

/* In a race the two families take turns, because one of them is often broken as a whole. */
static uint32_t dial_choose(const struct control_peer *peer)
{
	const struct dial *dial = peer->dial;
	const uint32_t count = dial_address_count(peer);
	uint32_t chosen = count;

	for (uint32_t i = 0; i < count; i++) {
		const uint32_t at = (dial->first + i) % count;

		if (!(dial->untried >> at & 1))
			continue;
		if (!dial->racing || dial_address(peer, at).any.sa_family !=
					     dial_address(peer, dial->at).any.sa_family)
			return at;
		if (chosen == count)
			chosen = at;
	}
	return chosen;
}

/* A place may lead to an unrelated host, so a failure there is not reported as the peer's. */
static void dial_attempt_failed(struct dial *dial, uint32_t at, int error, bool refused)
{
	if (at < dial_own_addresses(dial))
		dial_note_failure(dial, error, refused);
}

/* Takes a socket out of the race, and returns its index. */
static uint32_t dial_withdraw(struct dial *dial, const struct conn *racer)
{
	uint32_t at = 0;

	while (dial->racers[at] != racer)
		at++;
	dial->racers[at] = NULL;
	dial->racing &= ~(1U << at);
	return at;
}

static void dial_end_race(struct dial *dial)
{
	timer_stop(&dial->timer);
	while (dial->racing) {
		struct conn *racer = dial->racers[__builtin_ctz(dial->racing)];

		dial_withdraw(dial, racer);
		conn_close(racer);
	}
}

static void dial_try_next(struct control_peer *peer);

static void dial_racer_won(struct conn *conn)
{
	struct control_peer *peer = conn->owner;
	struct dial *dial = peer->dial;

	dial->at = dial_withdraw(dial, conn);
	dial->untried |= dial->racing;
	dial_end_race(dial);
	const bool own = dial->at < dial_own_addresses(dial);
	const int error = handshake_dial(peer, conn, own ? 0 : peer->theirs.instance);

	if (error)
		dial_failed(peer, error, false);
}

static void dial_racer_failed(struct conn *conn, int error)
{
	struct control_peer *peer = conn->owner;

	dial_attempt_failed(peer->dial, dial_withdraw(peer->dial, conn), error, false);
	conn_close(conn);
	dial_try_next(peer);
}

static bool dial_add_racer(struct control_peer *peer)
{
	static const struct conn_user user = { .failed = dial_racer_failed,
					       .connected = dial_racer_won };
	struct dial *dial = peer->dial;
	const uint32_t at = dial_choose(peer);
	const struct address address = dial_address(peer, at);
	const int error = conn_dial(&peer->control->host, NULL, &address, &dial->racers[at]);

	dial->untried &= ~(1U << at);
	if (error) {
		dial_attempt_failed(dial, at, error, false);
		return false;
	}
	dial->racers[at]->user = &user;
	dial->racers[at]->owner = peer;
	dial->racing |= 1U << at;
	dial->at = at;
	return true;
}

/* Starts to connect to the next address. If none is left or racing, the round has failed. */
static void dial_try_next(struct control_peer *peer)
{
	struct control *control = peer->control;
	struct dial *dial = peer->dial;

	ASSERT(peer->snapshot.state == HAUL_PEER_CONNECTING ||
	       peer->snapshot.state == HAUL_PEER_DOWN);
	ASSERT(!dial->handshake && list_empty(&dial->question.node));
	/* An INTRO that ended a handshake may have had fewer places. */
	dial->untried &= (uint32_t)((UINT64_C(1) << dial_address_count(peer)) - 1);
	while (dial->untried && !dial_add_racer(peer))
		;
	if (dial->racing) {
		timer_set(&control->timers, &dial->timer,
			  control->now + (dial->untried ? HEAD_START
							: control->shared->config.connect_timeout));
		return;
	}
	dial->first = 0;
	if (!dial->answered) {
		dial->silent_at = control->now;
		*dial_silence(peer) = (struct silence){ dial_destination(peer), dial->silent_at };
	}
	control_peer_down(peer, dial->error, dial->refused, dial->cause);
	dial_pause_after(peer, dial->failures + 1);
}

void dial_failed(struct control_peer *peer, int error, bool refused)
{
	peer->dial->first_key = 0;
	dial_attempt_failed(peer->dial, peer->dial->at, error, refused);
	dial_try_next(peer);
}

void dial_offer_more_keys(struct control_peer *peer, size_t first_key)
{
	struct dial *dial = peer->dial;

	handshake_end(dial->handshake);
	dial->first_key = first_key;
	dial->first = dial->at;
	dial->untried |= 1U << dial->at;
	dial_try_next(peer);
}

static void dial_give_up_race(struct dial *dial)
{
	const uint32_t at = (uint32_t)__builtin_ctz(dial->racing);
	char name[HAUL_ADDRESS_MAX];

	address_format(&dial->racers[at]->remote, name);
	fail(-ETIMEDOUT, "%s did not answer within connect_timeout", name);
	dial_attempt_failed(dial, at, -ETIMEDOUT, false);
	dial_end_race(dial);
}

static void dial_resolved(struct question *question, const struct address *found, int count)
{
	struct control_peer *peer = container_of(question, struct control_peer, dial[0].question);
	struct dial *dial = peer->dial;

	dial->found_count = count;
	if (count < 0)
		dial_note_failure(dial, count, false);
	else
		memcpy(dial->found, found, (size_t)count * sizeof(*found));
	dial->untried = 0;
	for (uint32_t at = 0; at < dial_address_count(peer); at++)
		dial->untried |= (uint32_t)!dial_is_repeated(peer, at) << at;
	dial_try_next(peer);
}

static void dial_start_round(struct control_peer *peer)
{
	struct dial *dial = peer->dial;
	struct address found[ADDRESSES_MAX];

	dial->answered = false;
	dial->first_key = 0;
	dial->error = 0;
	int count = address_resolve(&dial->where, false, found, COUNT_OF(found));

	if (count == -EWOULDBLOCK)
		count = resolver_ask(&peer->control->resolver, &dial->where, &dial->question);
	if (count)
		dial_resolved(&dial->question, found, count);
}

static void dial_expire(struct timer *timer)
{
	struct control_peer *peer = container_of(timer, struct control_peer, dial[0].timer);
	struct dial *dial = peer->dial;

	if (dial->racing) {
		if (!dial->untried)
			dial_give_up_race(dial);
		dial_try_next(peer);
	} else if (!dial_leave_out_round(peer)) {
		dial_start_round(peer);
	}
}

void dial_again(struct control_peer *peer, bool elsewhere)
{
	const bool lasted = peer->control->now - peer->changed_at >= STEADY;

	ASSERT(peer->snapshot.state == HAUL_PEER_UP); /* so changed_at is when it came up */
	peer->dial->first = peer->dial->at + elsewhere;
	dial_pause_after(peer, lasted ? 0 : peer->dial->failures + 1);
}

void dial_init(struct control_peer *peer, const struct host_port *where)
{
	struct dial *dial = peer->dial;

	ASSERT(peer->snapshot.dialled && peer->snapshot.state == HAUL_PEER_CONNECTING);
	dial->where = *where;
	timer_init(&dial->timer, dial_expire);
	list_init(&dial->question.node);
	dial->question.answered = dial_resolved;
	dial_pause_after(peer, 0);
}

void dial_abandon(struct control_peer *peer)
{
	ASSERT(peer->snapshot.state == HAUL_PEER_CLOSED);
	list_remove(&peer->dial->question.node);
	dial_end_race(peer->dial);
	if (peer->dial->handshake)
		handshake_end(peer->dial->handshake);
}
