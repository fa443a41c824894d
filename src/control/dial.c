/*
 * Connects a dialler to its peer, and reconnects it. On the control thread, except for
 * dial_resolve_name(), which runs on the resolver thread.
 *
 * The attempts come in rounds, with a back-off between them. A round resolves the name that the
 * application gave, and tries each of its addresses. Then it tries the "places": the other
 * addresses at which the listener said, in its last INTRO, that it can be reached.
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

/* Sessions that have left out a round look again at multiples of this, to share their wake-ups. */
#define LOOK_GRAIN (50 * MILLISECOND)

static void dial_pause_after(struct control_peer *peer, uint32_t failures)
{
	struct control *control = peer->control;

	peer->dial.failures = failures;
	timer_set(&control->timers, &peer->dial.timer,
		  control->now + (failures ? back_off(failures - 1) : 0));
}

/* ---- Sharing what was found ---- */

/* A hash (FNV-1a) of what a round tries: the name, and the places of its last engine. */
static uint64_t dial_destination(const struct control_peer *peer)
{
	uint64_t hash = peer->theirs.instance ^ peer->dial.where.port;

	for (const char *at = peer->dial.where.host; *at; at++)
		hash = (hash ^ (uint8_t)*at) * 0x100000001b3;
	return hash;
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
	struct dial *dial = &peer->dial;

	if (!dial->silent_at || !silence->at || silence->destination != dial_destination(peer))
		return false;
	if (silence->at <= dial->silent_at) {
		silence->at = control->now; /* the others need not try meanwhile */
		return false;
	}
	dial->silent_at = control->now;
	timer_set(&control->timers, &dial->timer,
		  round_up(control->now + back_off(dial->failures++), LOOK_GRAIN));
	return true;
}

void dial_answered(struct control_peer *peer)
{
	peer->dial.answered = true;
	peer->dial.silent_at = 0;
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

/*
 * Gets the address with index `at`. Returns false for a place that is also one of the name's
 * addresses, so that it is not tried twice.
 */
static bool dial_candidate(const struct control_peer *peer, uint32_t at, struct address *address)
{
	const struct dial *dial = &peer->dial;

	if (at < dial_own_addresses(dial)) {
		*address = dial->found[at];
		return true;
	}
	const struct place *place = &peer->theirs.places[at - dial_own_addresses(dial)];

	*address = address_from_ip(&place->ip, place->port);
	for (uint32_t i = 0; i < dial_own_addresses(dial); i++) {
		const struct ip ip = address_ip(&dial->found[i]);

		if (!memcmp(&ip, &place->ip, sizeof(ip)) &&
		    address_port(&dial->found[i]) == place->port)
			return false;
	}
	return true;
}

/* Starts a handshake at the next address. If none is left, the round has failed. */
static void dial_try_next(struct control_peer *peer)
{
	struct dial *dial = &peer->dial;
	struct address address;
	const uint32_t count = dial_own_addresses(dial) + peer->theirs.place_count;

	ASSERT(peer->snapshot.state == HAUL_PEER_CONNECTING ||
	       peer->snapshot.state == HAUL_PEER_DOWN);
	ASSERT(!dial->handshake && !dial->resolving && !timer_is_running(&dial->timer));
	while (dial->tried < count) {
		dial->at = (dial->first + dial->tried++) % count;
		const bool own = dial->at < dial_own_addresses(dial);

		if (!dial_candidate(peer, dial->at, &address))
			continue;
		const int error = handshake_dial(peer, &address, own ? 0 : peer->theirs.instance);

		if (!error)
			return;
		if (own)
			dial_note_failure(dial, error, false);
	}
	dial->first = 0;
	if (!dial->answered) {
		dial->silent_at = peer->control->now;
		*dial_silence(peer) = (struct silence){ dial_destination(peer), dial->silent_at };
	}
	control_peer_down(peer, dial->error, dial->refused, dial->cause);
	dial_pause_after(peer, dial->failures + 1);
}

/* A place may lead to an unrelated host, so a failure there is not reported as the peer's. */
void dial_failed(struct control_peer *peer, int error, bool refused)
{
	if (peer->dial.at < dial_own_addresses(&peer->dial))
		dial_note_failure(&peer->dial, error, refused);
	dial_try_next(peer);
}

static void dial_resolve(struct dial *dial, bool may_block)
{
	dial->found_count =
		address_resolve(&dial->where, may_block, dial->found, COUNT_OF(dial->found));
	if (dial->found_count < 0 && (may_block || dial->found_count != -EWOULDBLOCK))
		dial_note_failure(dial, dial->found_count, false);
}

static void dial_resolve_name(struct job *job)
{
	dial_resolve(container_of(job, struct dial, resolve), true);
}

static void dial_resolved(struct mail *mail, uint32_t bits)
{
	struct control_peer *peer = container_of(mail, struct control_peer, dial.resolve.done);

	(void)bits;
	peer->dial.resolving = false;
	if (peer->snapshot.state == HAUL_PEER_CLOSED)
		control_peer_wind_down_soon(peer);
	else
		dial_try_next(peer);
}

static void dial_start_round(struct timer *timer)
{
	struct control_peer *peer = container_of(timer, struct control_peer, dial.timer);
	struct dial *dial = &peer->dial;

	ASSERT(!dial->handshake && !dial->resolving);
	if (dial_leave_out_round(peer))
		return;
	dial->answered = false;
	dial->tried = 0;
	dial->error = 0;
	dial_resolve(dial, false);
	if (!dial->error && dial->found_count < 0) {
		const int error = job_thread_add(&peer->control->resolver, &dial->resolve);

		dial->resolving = !error;
		if (!error)
			return;
		dial_note_failure(dial, error, false);
	}
	dial_try_next(peer);
}

void dial_again(struct control_peer *peer, bool elsewhere)
{
	const bool lasted = peer->control->now - peer->changed_at >= STEADY;

	ASSERT(peer->snapshot.state == HAUL_PEER_UP); /* so changed_at is when it came up */
	peer->dial.first = peer->dial.at + elsewhere;
	dial_pause_after(peer, lasted ? 0 : peer->dial.failures + 1);
}

void dial_init(struct control_peer *peer, const struct host_port *where)
{
	struct dial *dial = &peer->dial;

	ASSERT(peer->snapshot.dialled && peer->snapshot.state == HAUL_PEER_CONNECTING);
	dial->where = *where;
	timer_init(&dial->timer, dial_start_round);
	mail_init(&dial->resolve.done, dial_resolved);
	list_init(&dial->resolve.node);
	dial->resolve.reply_to = &peer->control->shared->control;
	dial->resolve.run = dial_resolve_name;
	dial_pause_after(peer, 0);
}

void dial_abandon(struct control_peer *peer)
{
	ASSERT(peer->snapshot.state == HAUL_PEER_CLOSED);
	timer_stop(&peer->dial.timer);
	if (peer->dial.handshake)
		handshake_end(peer->dial.handshake);
	if (peer->dial.resolving &&
	    job_thread_withdraw(&peer->control->resolver, &peer->dial.resolve))
		peer->dial.resolving = false;
}
