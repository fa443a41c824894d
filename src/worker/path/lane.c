/*
 * A lane's life on its worker.
 *
 * A lane is retired in a fixed order: stop posting, stop the QP or socket, wait a short time for
 * flushes, detach it, close the gate if it held writes, and only then release its ops.
 */
#include "worker/path/lane.h"

#include "base/error.h"
#include "worker/path/scheduler.h"

#define DRAIN_TIME (10 * MILLISECOND)
#define CLOSING_POLL (100 * MICROSECOND)
#define CHECKS_PER_TIMEOUT 4

static void worker_lane_move(struct worker_lane *lane, enum worker_lane_state state)
{
	static const uint32_t moves[WORKER_LANE_GONE + 1] = {
		[WORKER_LANE_OPENING] = STATE(WORKER_LANE_ATTACHED) | STATE(WORKER_LANE_FAILED),
		[WORKER_LANE_ATTACHED] = STATE(WORKER_LANE_LIVE) | STATE(WORKER_LANE_FAILED),
		[WORKER_LANE_LIVE] = STATE(WORKER_LANE_CLOSING) | STATE(WORKER_LANE_FAILED),
		[WORKER_LANE_CLOSING] = STATE(WORKER_LANE_FAILED),
		[WORKER_LANE_FAILED] = STATE(WORKER_LANE_DRAINING) | STATE(WORKER_LANE_GONE),
		[WORKER_LANE_DRAINING] = STATE(WORKER_LANE_GONE),
	};

	ASSERT_MOVE(moves, lane->state, state);
	lane->state = state;
}

static bool worker_lane_has_failed(const struct worker_lane *lane)
{
	return STATE(lane->state) &
	       (STATE(WORKER_LANE_FAILED) | STATE(WORKER_LANE_DRAINING) | STATE(WORKER_LANE_GONE));
}

static void worker_lane_tell_control(struct worker_lane *lane, enum lane_news news)
{
	mailbox_post(&lane->worker->shared->control, &lane->to_control, news);
}

void worker_lane_tell(struct worker_lane *lane, enum lane_news news)
{
	mailbox_post(&lane->worker->mail.box, &lane->to_worker, news);
}

static void worker_lane_give_up(struct worker_lane *lane, int error, enum lane_fault fault,
				const char *why)
{
	struct channel *channel = lane->channel;

	if (worker_lane_has_failed(lane))
		return;
	worker_lane_move(lane, WORKER_LANE_FAILED);
	lane->report.error = lane->quiet ? 0 : error;
	lane->report.fault = fault;
	text_format(lane->report.why, sizeof(lane->report.why), "%s", why);
	timer_stop(&lane->stall_check);
	timer_stop(&lane->closing);
	list_remove(&lane->unflushed);
	list_append(&lane->worker->stopping, &lane->stopping);
	if (!channel)
		return;
	if (lane->report.used && !lane->quiet && !*channel->trouble)
		text_format(channel->trouble, HAUL_TEXT_MAX, "a lane was lost: %s", why);
	if (lane->datagram)
		channel_datagrams_failed(channel, lane);
	lane->report.needed = scheduler_awaits_lane(channel);
	channel_lanes_changed(channel);
}

void worker_lane_fail(struct worker_lane *lane, int error, bool path, const char *why)
{
	const enum lane_fault fault = error ? LANE_FAULT_OP : LANE_FAULT_UNKNOWN;

	worker_lane_give_up(lane, error, path ? LANE_FAULT_RAIL : fault, why);
}

void worker_lane_close_gate(struct worker_lane *lane)
{
	if (!lane->report.fence)
		remote_engine_close_gate(lane->remote);
	lane->report.fence = true;
}

/* ---- Calls from the transport ---- */

static void worker_lane_proved_useful(struct worker_lane *lane)
{
	lane->report.fruitful = true;
	lane->channel->trouble[0] = '\0';
}

static void worker_lane_on_writable(struct lane *io)
{
	struct worker_lane *lane = io->worker_data;

	lane->congested = false;
	if (unlikely(ledger_has_unposted(&io->ledger)) && worker_lane_works(lane))
		worker_lane_posted(lane);
	scheduler_lane_writable(lane);
}

static void worker_lane_on_completed(struct lane *io)
{
	struct worker_lane *lane = io->worker_data;

	lane->progressed = true;
	worker_lane_proved_useful(lane);
	lane->worker->events->slices_done(lane);
	worker_lane_on_writable(io);
}

static void worker_lane_on_received(struct lane *io, const uint8_t *bundle, uint32_t length)
{
	struct worker_lane *lane = io->worker_data;
	const struct channel *channel = lane->channel;
	const uint32_t acked = channel->out.acked;
	const uint32_t received = channel->in.received;

	/* The other end of a quiet lane takes it that all of its bundles have arrived. */
	if (unlikely(worker_lane_has_failed(lane)) && (!lane->quiet || channel->closed))
		return;
	lane->worker->events->frames_received(lane, bundle, length);
	if (channel->out.acked != acked && channel->message_lane)
		channel->message_lane->progressed = true;
	if (channel->out.acked != acked || channel->in.received != received)
		worker_lane_proved_useful(lane);
}

static void worker_lane_on_failed(struct lane *io, int error, bool path, const char *why)
{
	if (path || error == -EPROTO || error == -EFAULT)
		worker_lane_fail(io->worker_data, error, path, why);
	else
		worker_lane_give_up(io->worker_data, error, LANE_FAULT_UNKNOWN, why);
}

/* ---- In use ---- */

static void worker_lane_check_later(struct worker_lane *lane)
{
	struct haul_worker *worker = lane->worker;

	timer_set(&worker->timers, &lane->stall_check,
		  worker->now + worker->shared->config.lane_timeout / CHECKS_PER_TIMEOUT);
}

/* A NIC may retry for a very long time without reporting an error, and so may TCP. */
static void worker_lane_check_for_stall(struct timer *timer)
{
	struct worker_lane *lane = container_of(timer, struct worker_lane, stall_check);
	const struct channel *channel = lane->channel;
	const struct haul_worker *worker = lane->worker;
	const bool awaits_ack =
		channel->message_lane == lane && channel->out.posted != channel->out.acked;

	if (lane->progressed)
		lane->since = worker->now;
	lane->progressed = false;
	if (!ledger_count(&lane->io->ledger) && !awaits_ack && !lane->congested)
		return;
	if (worker->now - lane->since >= worker->shared->config.lane_timeout)
		worker_lane_fail(lane, -ETIMEDOUT, true,
				 "a lane made no progress for lane_timeout");
	else
		worker_lane_check_later(lane);
}

/* A small window takes two slices, so that one is on its way while the other is answered. */
void worker_lane_size(struct worker_lane *lane)
{
	const struct config *config = &lane->worker->shared->config;
	struct lane *io = lane->io;
	const uint64_t wanted =
		io->ops->window ? io->ops->window(io, lane->worker->now) : UINT64_MAX;

	lane->window = MIN(config->lane_bytes, wanted);
	lane->max_slice = MIN(MIN(io->max_slice, config->slice_size), wanted / 2);
}

static enum priority worker_lane_priority_of(const struct list *node)
{
	return container_of(node, struct worker_lane, unflushed)->priority;
}

static inline bool worker_lane_take_turn(struct list *node)
{
	struct worker_lane *lane = container_of(node, struct worker_lane, unflushed);

	if (unlikely(!timer_is_running(&lane->stall_check))) {
		lane->since = lane->worker->now;
		lane->report.used = true;
		worker_lane_check_later(lane);
	}
	store_relaxed(&lane->used_at, lane->worker->now);
	lane->io->ops->flush(lane->io);
	return true;
}

void worker_lanes_flush(struct haul_worker *worker)
{
	static const struct turn_taker lanes = { worker_lane_priority_of, worker_lane_take_turn };

	turns_give(&worker->unflushed, load_relaxed(&worker->mixed), &lanes);
}

void worker_lane_flush(struct worker_lane *lane)
{
	list_remove(&lane->unflushed);
	worker_lane_take_turn(&lane->unflushed);
}

/* Timers come after the posts of a turn, so even a lane that has just gone live does some work. */
static void worker_lane_close(struct timer *timer)
{
	struct worker_lane *lane = container_of(timer, struct worker_lane, closing);
	struct lane *io = lane->io;

	if (lane->state == WORKER_LANE_LIVE) {
		worker_lane_move(lane, WORKER_LANE_CLOSING);
		lane->channel->crowded = true;
		lane->channel->wants_connection = false;
		channel_lanes_changed(lane->channel);
	}
	lane->quiet = !ledger_count(&io->ledger) && io->ops->idle(io);
	if (lane->quiet)
		worker_lane_tell_control(lane, NEWS_QUIET);
	else
		timer_set(&lane->worker->timers, timer, lane->worker->now + CLOSING_POLL);
}

/* ---- Opening ---- */

static void worker_lane_join(struct worker_lane *lane, struct channel *channel)
{
	const int node = channel->peer->snapshot.rails[lane->rail].numa_node;

	lane->channel = channel_get(channel);
	lane->far = node >= 0 && lane->worker->numa_node >= 0 && node != lane->worker->numa_node;
	list_append(&channel->lanes, &lane->in_channel);
}

/* Takes on a lane that the peer has asked for. */
static void worker_lane_adopt(struct worker_lane *lane)
{
	struct channel *channel = NULL;
	struct worker_peer *peer;

	lane->worker->lane_count++;
	if (!worker_peer_find(lane->worker, lane->session->id, &peer)) {
		if (peer->snapshot.state != HAUL_PEER_CLOSED &&
		    peer->snapshot.wire_id == lane->wire_id)
			channel = worker_peer_channel(peer, lane->remote_worker, lane->priority);
		worker_peer_put(peer);
	}
	if (channel)
		worker_lane_join(lane, channel);
	else
		worker_lane_fail(lane, 0, false, "its session has ended");
}

static void worker_lane_attach(struct worker_lane *lane)
{
	static const struct lane_user user = {
		.completed = worker_lane_on_completed,
		.received = worker_lane_on_received,
		.writable = worker_lane_on_writable,
		.failed = worker_lane_on_failed,
	};
	struct lane *io = lane->opened;

	io->user = &user;
	io->worker_data = lane;
	io->timers = &lane->worker->timers;
	io->now = &lane->worker->now;
	io->counters = &lane->channel->peer->counters->rails[lane->rail];
	io->totals = &lane->worker->counters.rails;
	lane->io = io;
	worker_lane_size(lane);
	lane->needs_care = io->device ? SLICE_UNREGISTERED : SLICE_DEVICE_MEMORY;
	if (io->device) {
		lane->key_bit = (uint8_t)(1U << io->spec.remote.slot);
		lane->key_epoch = io->spec.remote.epoch;
	}
	worker_lane_move(lane, WORKER_LANE_ATTACHED);
	const int error = io->ops->attach(io);

	if (error)
		worker_lane_fail(lane, error, true, error_text());
	else
		worker_lane_tell_control(lane, NEWS_ATTACHED);
}

static void worker_lane_on_news(struct mail *mail, uint32_t news)
{
	struct worker_lane *lane = container_of(mail, struct worker_lane, to_worker);

	if (news & NEWS_OFFERED)
		worker_lane_adopt(lane);
	if (news & NEWS_STOP)
		worker_lane_fail(lane, 0, false, "it was closed");
	if (news & NEWS_OPENED && !worker_lane_has_failed(lane))
		worker_lane_attach(lane);
	if (news & NEWS_GO && !worker_lane_has_failed(lane)) {
		worker_lane_move(lane, WORKER_LANE_LIVE);
		channel_lanes_changed(lane->channel);
	}
	if (news & NEWS_CLOSE && !worker_lane_has_failed(lane))
		timer_set(&lane->worker->timers, &lane->closing, lane->worker->now);
}

struct worker_lane *worker_lane_new(struct session *session,
				    const struct session_snapshot *snapshot, unsigned worker,
				    unsigned remote_worker, enum priority priority,
				    struct lane_kind kind)
{
	struct worker_lane *lane = calloc_lines(sizeof(*lane));

	if (!lane)
		return NULL;
	timer_init(&lane->stall_check, worker_lane_check_for_stall);
	timer_init(&lane->closing, worker_lane_close);
	list_init(&lane->unflushed);
	list_init(&lane->in_channel);
	list_init(&lane->parked);
	lane->session = session_get(session);
	lane->remote = remote_engine_get(snapshot->remote);
	lane->wire_id = snapshot->wire_id;
	lane->worker = session->shared->workers[worker];
	lane->remote_worker = (uint16_t)remote_worker;
	lane->priority = priority;
	lane->rail = kind.rail;
	lane->rank = rail_rank(&snapshot->rails[kind.rail]) - kind.datagram;
	lane->datagram = kind.datagram;
	lane->transport = snapshot->rails[kind.rail].transport;
	mail_init(&lane->to_worker, worker_lane_on_news);
	mail_init(&lane->to_control, session->shared->lane_news);
	return lane;
}

void worker_lane_free(struct worker_lane *lane)
{
	remote_engine_put(lane->remote);
	session_put(lane->session);
	free(lane);
}

bool worker_lane_request(struct channel *channel, struct lane_kind kind)
{
	struct worker_peer *peer = channel->peer;
	struct worker_lane *lane =
		worker_lane_new(peer->session, &peer->snapshot, peer->worker->index,
				channel->remote_worker, channel->priority, kind);

	if (!lane)
		return false;
	lane->worker->lane_count++;
	worker_lane_join(lane, channel);
	worker_lane_tell_control(lane, NEWS_WANTED);
	return true;
}

/* ---- Retiring ---- */

static bool worker_lane_try_detach(struct worker_lane *lane)
{
	struct lane *io = lane->io;
	const uint64_t now = lane->worker->now;

	if (lane->state == WORKER_LANE_FAILED) {
		worker_lane_move(lane, WORKER_LANE_DRAINING);
		lane->since = now;
		io->ops->stop(io);
	}
	if (io->ops->drained && !io->ops->drained(io) && now - lane->since < DRAIN_TIME)
		return false;
	return io->ops->detach(io);
}

static void worker_lane_leave_channel(struct worker_lane *lane)
{
	struct channel *channel = lane->channel;
	struct rail_counters *counters = &channel->peer->counters->rails[lane->rail];

	if (lane->io) {
		if (lane->io->broken_by_op)
			lane->report.fault = LANE_FAULT_OP;
		count(&counters->errors, lane->report.error || ledger_count(&lane->io->ledger));
		lane->worker->events->lane_lost(lane);
		ASSERT(!ledger_count(&lane->io->ledger));
	} else {
		count(&counters->errors, !channel->closed);
	}
	list_remove(&lane->in_channel);
	channel_lanes_changed(channel);
	channel_put(channel);
}

void worker_lanes_retire(struct haul_worker *worker, struct list *gone)
{
	list_for_each (lane, &worker->stopping, struct worker_lane, stopping) {
		if (lane->io && !worker_lane_try_detach(lane))
			continue;
		if (lane->channel)
			worker_lane_leave_channel(lane);
		worker_lane_move(lane, WORKER_LANE_GONE);
		list_remove(&lane->stopping);
		list_append(gone, &lane->stopping);
	}
}

void worker_lanes_hand_back(struct list *gone)
{
	list_for_each (lane, gone, struct worker_lane, stopping) {
		list_remove(&lane->stopping);
		lane->worker->lane_count--;
		mailbox_seal(&lane->worker->mail.box, &lane->to_worker);
		worker_lane_tell_control(lane, NEWS_GONE);
	}
}
