/*
 * A lane's life on its worker. Retiring one goes in a fixed order: stop posting, stop the QP or
 * socket, wait a little for flushes, detach it, close the gate if it held writes, and only then
 * let its ops go.
 */
#include "worker/path/lane.h"

#include "base/error.h"
#include "queue/queue.h"
#include "worker/message/message.h"
#include "worker/rma/transfer.h"

#define DRAIN_TIME (10 * MILLISECOND)
#define CHECKS_PER_TIMEOUT 4

static void tell_control(struct worker_lane *lane, enum lane_news news)
{
	mailbox_post(&lane->worker->shared->control, &lane->to_control, news);
}

void worker_lane_tell(struct worker_lane *lane, enum lane_news news)
{
	mailbox_post(&lane->worker->mailbox, &lane->to_worker, news);
}

void worker_lane_fail(struct worker_lane *lane, int error, bool path, const char *why)
{
	if (lane->state >= WORKER_LANE_FAILED)
		return;
	lane->state = WORKER_LANE_FAILED;
	lane->report.error = error;
	lane->report.path = path;
	text_format(lane->report.why, sizeof(lane->report.why), "%s", why);
	list_remove(&lane->unflushed);
	list_append(&lane->worker->stopping, &lane->stopping);
	if (!lane->channel)
		return;
	if (lane->report.used && !*lane->channel->trouble)
		text_format(lane->channel->trouble, HAUL_TEXT_MAX, "a lane was lost: %s", why);
	lane->report.needed = lane->channel->blocked || lane->channel->in.urgent;
	channel_lanes_changed(lane->channel);
}

static void close_gate(struct worker_lane *lane)
{
	if (!lane->report.fence)
		atomic_fetch_add(&lane->remote->fences, 1);
	lane->report.fence = true;
}

void worker_lane_fence(struct worker_lane *lane, const char *why)
{
	close_gate(lane);
	worker_lane_fail(lane, -ETIMEDOUT, false, why);
}

/* ---- What the lane says ---- */

/* A lane that carries nothing but bare acknowledgements has not shown that it is any use. */
static void bore_fruit(struct worker_lane *lane)
{
	lane->report.fruitful = true;
	lane->channel->trouble[0] = '\0';
}

static void on_writable(struct lane *io)
{
	struct worker_lane *lane = io->worker_data;

	lane->full = false;
	if (lane->channel->blocked)
		channel_schedule(lane->channel);
}

static void on_completed(struct lane *io)
{
	struct worker_lane *lane = io->worker_data;
	const uint64_t backlog = lane->backlog;

	lane->progressed = true;
	transfer_completed(lane);
	if (lane->backlog != backlog)
		bore_fruit(lane);
	/* A turn that began behind a long backlog must not outlast it. */
	lane->turn_ends =
		MIN(lane->turn_ends, lane->backlog + lane->worker->shared->config.slice_size);
	on_writable(io);
}

static void on_received(struct lane *io, const uint8_t *frame, uint32_t length)
{
	struct worker_lane *lane = io->worker_data;
	const struct channel *channel = lane->channel;
	const uint32_t acked = channel->out.acked;
	const uint32_t received = channel->in.received;

	if (lane->state >= WORKER_LANE_FAILED)
		return;
	inbox_receive(lane, frame, length);
	if (channel->out.acked != acked && channel->message_lane)
		channel->message_lane->progressed = true;
	if (channel->out.acked != acked || channel->in.received != received)
		bore_fruit(lane);
}

static void on_failed(struct lane *io, int error, bool path, const char *why)
{
	worker_lane_fail(io->worker_data, error, path, why);
}

static const struct lane_user lane_user = { on_completed, on_received, on_writable, on_failed };

/* ---- Opening ---- */

static void join(struct worker_lane *lane, struct channel *channel)
{
	const int node = channel->peer->snapshot.rails[lane->rail].numa_node;

	lane->channel = channel_get(channel);
	lane->far = node >= 0 && lane->worker->numa_node >= 0 && node != lane->worker->numa_node;
	list_append(&channel->lanes, &lane->in_channel);
	list_enlist(&lane->worker->lanes, &lane->in_worker);
}

static void adopt(struct worker_lane *lane)
{
	struct channel *channel = worker_peer_channel_for(lane);

	list_append(&lane->worker->lanes, &lane->in_worker);
	if (channel)
		join(lane, channel);
	else
		worker_lane_fail(lane, 0, false, "its session has ended");
}

static void attach(struct worker_lane *lane)
{
	struct lane *io = lane->opened;

	io->user = &lane_user;
	io->worker_data = lane;
	io->counters = &lane->channel->peer->counters->rails[lane->rail];
	lane->io = io;
	lane->max_slice = (uint32_t)MIN(io->max_slice, lane->worker->shared->config.slice_size);
	const int error = io->ops->attach(io);

	if (error)
		worker_lane_fail(lane, error, true, error_text());
	else
		tell_control(lane, NEWS_ATTACHED);
}

static void on_news(struct mail *mail, uint32_t news)
{
	struct worker_lane *lane = container_of(mail, struct worker_lane, to_worker);

	if (news & NEWS_OFFERED)
		adopt(lane);
	if (news & NEWS_STOP)
		worker_lane_fail(lane, 0, false, "it was closed");
	if (news & NEWS_OPENED && lane->state == WORKER_LANE_OPENING)
		attach(lane);
	if (news & NEWS_GO && lane->state == WORKER_LANE_OPENING) {
		lane->state = WORKER_LANE_LIVE;
		lane->since = lane->worker->now;
		channel_lanes_changed(lane->channel);
	}
}

struct worker_lane *worker_lane_new(struct session *session,
				    const struct session_snapshot *snapshot, unsigned worker,
				    unsigned remote_worker, unsigned rail)
{
	struct worker_lane *lane = calloc_lines(sizeof(*lane));

	if (!lane)
		return NULL;
	list_init(&lane->unflushed);
	list_init(&lane->in_channel);
	list_init(&lane->in_worker);
	lane->session = session_get(session);
	lane->remote = remote_engine_get(snapshot->remote);
	lane->wire_id = snapshot->wire_id;
	lane->worker = session->shared->workers[worker];
	lane->remote_worker = (uint16_t)remote_worker;
	lane->rail = (uint8_t)rail;
	lane->transport = snapshot->rails[rail].transport;
	mail_init(&lane->to_worker, on_news);
	mail_init(&lane->to_control, session->shared->lane_news);
	return lane;
}

void worker_lane_free(struct worker_lane *lane)
{
	remote_engine_put(lane->remote);
	session_put(lane->session);
	free(lane);
}

bool worker_lane_request(struct channel *channel, unsigned rail)
{
	struct worker_peer *peer = channel->peer;
	struct worker_lane *lane = worker_lane_new(
		peer->session, &peer->snapshot, peer->worker->index, channel->remote_worker, rail);

	if (!lane)
		return false;
	join(lane, channel);
	tell_control(lane, NEWS_WANTED);
	return true;
}

/* ---- In use ---- */

static uint64_t check_interval(const struct haul_worker *worker)
{
	return worker->shared->config.lane_timeout / CHECKS_PER_TIMEOUT;
}

void worker_lanes_flush(struct haul_worker *worker)
{
	while (!list_empty(&worker->unflushed)) {
		struct worker_lane *lane =
			list_first(&worker->unflushed, struct worker_lane, unflushed);

		list_remove(&lane->unflushed);
		if (!lane->watched)
			lane->since = worker->now;
		lane->report.used = lane->watched = true;
		lane->io->ops->flush(lane->io);
	}
	worker_sweep_by(worker, worker->now + check_interval(worker));
}

/* A NIC may retry in silence for a very long time, and so may TCP. */
void worker_lanes_sweep(struct haul_worker *worker)
{
	list_for_each (lane, &worker->lanes, struct worker_lane, in_worker) {
		if (lane->state != WORKER_LANE_LIVE || !lane->watched)
			continue;
		lane->watched = ledger_count(&lane->io->ledger) || outbox_waits_on(lane);
		if (lane->progressed)
			lane->since = worker->now;
		lane->progressed = false;
		if (lane->watched &&
		    worker->now - lane->since >= worker->shared->config.lane_timeout)
			worker_lane_fail(lane, -ETIMEDOUT, true,
					 "a lane made no progress for lane_timeout");
		else if (lane->watched)
			worker_sweep_by(worker, worker->now + check_interval(worker));
	}
}

/* ---- Retiring ---- */

static bool try_detach(struct worker_lane *lane)
{
	struct lane *io = lane->io;
	const uint64_t now = lane->worker->now;

	if (lane->state == WORKER_LANE_FAILED) {
		lane->state = WORKER_LANE_DRAINING;
		lane->since = now;
		io->ops->stop(io);
	}
	if (io->ops->drained && !io->ops->drained(io) && now - lane->since < DRAIN_TIME)
		return false;
	return io->ops->detach(io);
}

static void retire(struct worker_lane *lane)
{
	struct haul_worker *worker = lane->worker;

	if (lane->io) {
		if (transfer_needs_fence(&lane->io->ledger) || outbox_has_atomic(lane))
			close_gate(lane);
		count(&lane->io->counters->errors,
		      lane->report.error || ledger_count(&lane->io->ledger));
		transfer_lost(lane);
	} else if (lane->channel && !lane->channel->dead) {
		count(&lane->channel->peer->counters->rails[lane->rail].errors, 1);
	}
	list_remove(&lane->stopping);
	list_remove(&lane->in_worker);
	list_remove(&lane->in_channel);
	if (lane->channel) {
		channel_lanes_changed(lane->channel);
		channel_put(lane->channel);
	}
	queues_publish(worker); /* its messages come before any event that its end leads to */
	mailbox_seal(&worker->mailbox, &lane->to_worker);
	tell_control(lane, NEWS_GONE);
}

void worker_lanes_stop(struct haul_worker *worker)
{
	list_for_each (lane, &worker->stopping, struct worker_lane, stopping)
		if (!lane->io || try_detach(lane))
			retire(lane);
}
