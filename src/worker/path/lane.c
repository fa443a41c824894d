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

static void tell_control(struct tether *tether, enum tether_news news)
{
	mailbox_post(&tether->worker->hub->control, &tether->to_control, news);
}

void tether_tell(struct tether *tether, enum tether_news news)
{
	mailbox_post(&tether->worker->mailbox, &tether->to_worker, news);
}

void tether_fail(struct tether *tether, int error, bool path, const char *why)
{
	if (tether->state >= TETHER_FAILED)
		return;
	tether->state = TETHER_FAILED;
	tether->ending.error = error;
	tether->ending.path = path;
	text_format(tether->ending.why, sizeof(tether->ending.why), "%s", why);
	list_remove(&tether->unflushed);
	list_append(&tether->worker->stopping, &tether->stopping);
	if (!tether->channel)
		return;
	if (tether->ending.used && !*tether->channel->trouble)
		text_format(tether->channel->trouble, HAUL_TEXT_MAX, "a lane was lost: %s", why);
	tether->ending.needed = tether->channel->blocked || tether->channel->in.urgent;
	channel_lanes_changed(tether->channel);
}

static void close_gate(struct tether *tether)
{
	if (!tether->ending.fence)
		atomic_fetch_add(&tether->remote->fences, 1);
	tether->ending.fence = true;
}

void tether_fence(struct tether *tether, const char *why)
{
	close_gate(tether);
	tether_fail(tether, -ETIMEDOUT, false, why);
}

/* ---- What the lane says ---- */

/* A lane that carries nothing but bare acknowledgements has not shown that it is any use. */
static void bore_fruit(struct tether *tether)
{
	tether->ending.fruitful = true;
	tether->channel->trouble[0] = '\0';
}

static void on_writable(struct lane *lane)
{
	struct tether *tether = lane->worker_data;

	tether->full = false;
	if (tether->channel->blocked)
		channel_schedule(tether->channel);
}

static void on_completed(struct lane *lane)
{
	struct tether *tether = lane->worker_data;
	const uint64_t backlog = tether->backlog;

	tether->progressed = true;
	transfer_completed(tether);
	if (tether->backlog != backlog)
		bore_fruit(tether);
	/* A turn that began behind a long backlog must not outlast it. */
	tether->turn_ends =
		MIN(tether->turn_ends, tether->backlog + tether->worker->hub->config.slice_size);
	on_writable(lane);
}

static void on_received(struct lane *lane, const uint8_t *frame, uint32_t length)
{
	struct tether *tether = lane->worker_data;
	const struct channel *channel = tether->channel;
	const uint32_t acked = channel->out.acked;
	const uint32_t received = channel->in.received;

	if (tether->state >= TETHER_FAILED)
		return;
	inbox_receive(tether, frame, length);
	if (channel->out.acked != acked && channel->speaker)
		channel->speaker->progressed = true;
	if (channel->out.acked != acked || channel->in.received != received)
		bore_fruit(tether);
}

static void on_failed(struct lane *lane, int error, bool path, const char *why)
{
	tether_fail(lane->worker_data, error, path, why);
}

static const struct lane_user lane_user = { on_completed, on_received, on_writable, on_failed };

/* ---- Opening ---- */

static void join(struct tether *tether, struct channel *channel)
{
	const int node = channel->link->view.rails[tether->rail].numa_node;

	tether->channel = channel_get(channel);
	tether->far =
		node >= 0 && tether->worker->numa_node >= 0 && node != tether->worker->numa_node;
	list_append(&channel->tethers, &tether->in_channel);
	list_enlist(&tether->worker->tethers, &tether->in_worker);
}

static void adopt(struct tether *tether)
{
	struct channel *channel = link_channel_for(tether);

	list_append(&tether->worker->tethers, &tether->in_worker);
	if (channel)
		join(tether, channel);
	else
		tether_fail(tether, 0, false, "its session has ended");
}

static void attach(struct tether *tether)
{
	struct lane *lane = tether->lane;

	lane->user = &lane_user;
	lane->worker_data = tether;
	lane->counters = &tether->channel->link->tally->rails[tether->rail];
	tether->attached = lane;
	tether->max_slice = (uint32_t)MIN(lane->max_slice, tether->worker->hub->config.slice_size);
	const int error = lane->ops->attach(lane);

	if (error)
		tether_fail(tether, error, true, error_text());
	else
		tell_control(tether, TETHER_ATTACHED);
}

static void on_news(struct mail *mail, uint32_t news)
{
	struct tether *tether = container_of(mail, struct tether, to_worker);

	if (news & TETHER_OFFERED)
		adopt(tether);
	if (news & TETHER_STOP)
		tether_fail(tether, 0, false, "it was closed");
	if (news & TETHER_OPENED && tether->state == TETHER_OPENING)
		attach(tether);
	if (news & TETHER_GO && tether->state == TETHER_OPENING) {
		tether->state = TETHER_LIVE;
		tether->since = tether->worker->now;
		channel_lanes_changed(tether->channel);
	}
}

struct tether *tether_new(struct session *session, const struct view *view, unsigned worker,
			  unsigned remote_worker, unsigned rail)
{
	struct tether *tether = calloc_lines(sizeof(*tether));

	if (!tether)
		return NULL;
	list_init(&tether->unflushed);
	list_init(&tether->in_channel);
	list_init(&tether->in_worker);
	tether->session = session_get(session);
	tether->remote = remote_get(view->remote);
	tether->token = view->token;
	tether->worker = session->hub->workers[worker];
	tether->remote_worker = (uint16_t)remote_worker;
	tether->rail = (uint8_t)rail;
	tether->transport = view->rails[rail].transport;
	mail_init(&tether->to_worker, on_news);
	mail_init(&tether->to_control, session->hub->tether_news);
	return tether;
}

void tether_free(struct tether *tether)
{
	remote_put(tether->remote);
	session_put(tether->session);
	free(tether);
}

bool tether_request(struct channel *channel, unsigned rail)
{
	struct link *link = channel->link;
	struct tether *tether = tether_new(link->session, &link->view, link->worker->index,
					   channel->remote_worker, rail);

	if (!tether)
		return false;
	join(tether, channel);
	tell_control(tether, TETHER_WANTED);
	return true;
}

/* ---- In use ---- */

static uint64_t check_interval(const struct haul_worker *worker)
{
	return worker->hub->config.lane_timeout / CHECKS_PER_TIMEOUT;
}

void tethers_flush(struct haul_worker *worker)
{
	while (!list_empty(&worker->unflushed)) {
		struct tether *tether = list_first(&worker->unflushed, struct tether, unflushed);

		list_remove(&tether->unflushed);
		if (!tether->watched)
			tether->since = worker->now;
		tether->ending.used = tether->watched = true;
		tether->attached->ops->flush(tether->attached);
	}
	worker_sweep_by(worker, worker->now + check_interval(worker));
}

/* A NIC may retry in silence for a very long time, and so may TCP. */
void tethers_sweep(struct haul_worker *worker)
{
	list_for_each (tether, &worker->tethers, struct tether, in_worker) {
		if (tether->state != TETHER_LIVE || !tether->watched)
			continue;
		tether->watched =
			ledger_count(&tether->attached->ledger) || outbox_waits_on(tether);
		if (tether->progressed)
			tether->since = worker->now;
		tether->progressed = false;
		if (tether->watched &&
		    worker->now - tether->since >= worker->hub->config.lane_timeout)
			tether_fail(tether, -ETIMEDOUT, true,
				    "a lane made no progress for lane_timeout");
		else if (tether->watched)
			worker_sweep_by(worker, worker->now + check_interval(worker));
	}
}

/* ---- Retiring ---- */

static bool try_detach(struct tether *tether)
{
	struct lane *lane = tether->attached;
	const uint64_t now = tether->worker->now;

	if (tether->state == TETHER_FAILED) {
		tether->state = TETHER_DRAINING;
		tether->since = now;
		lane->ops->stop(lane);
	}
	if (lane->ops->drained && !lane->ops->drained(lane) && now - tether->since < DRAIN_TIME)
		return false;
	return lane->ops->detach(lane);
}

static void retire(struct tether *tether)
{
	struct haul_worker *worker = tether->worker;

	if (tether->attached) {
		if (transfer_needs_fence(&tether->attached->ledger) || outbox_has_atomic(tether))
			close_gate(tether);
		count(&tether->attached->counters->errors,
		      tether->ending.error || ledger_count(&tether->attached->ledger));
		transfer_lost(tether);
	} else if (tether->channel && !tether->channel->dead) {
		count(&tether->channel->link->tally->rails[tether->rail].errors, 1);
	}
	list_remove(&tether->stopping);
	list_remove(&tether->in_worker);
	list_remove(&tether->in_channel);
	if (tether->channel) {
		channel_lanes_changed(tether->channel);
		channel_put(tether->channel);
	}
	queues_publish(worker); /* its messages come before any event that its end leads to */
	mailbox_seal(&worker->mailbox, &tether->to_worker);
	tell_control(tether, TETHER_GONE);
}

void tethers_stop(struct haul_worker *worker)
{
	list_for_each (tether, &worker->stopping, struct tether, stopping)
		if (!tether->attached || try_detach(tether))
			retire(tether);
}
