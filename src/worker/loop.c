/* The worker's loop: one turn of it, how it sleeps, and how it starts and stops. */
#include "worker/loop.h"

#include <poll.h>

#include "base/error.h"
#include "base/spin.h"
#include "base/thread.h"
#include "worker/advance.h"
#include "worker/grant/grant.h"
#include "worker/kinds.h"
#include "worker/message/ack.h"
#include "worker/message/defer.h"
#include "worker/message/delivery.h"
#include "worker/message/drain.h"
#include "worker/message/inbox.h"
#include "worker/message/outbox.h"
#include "worker/message/sum.h"
#include "worker/path/scheduler.h"
#include "worker/rma/slices.h"
#include "worker/rma/stale.h"
#include "worker/rma/transfer.h"

#define STOPPING_POLL MILLISECOND /* a lane that is draining may give no event */
#define LOWER_BUDGET 64U          /* ops that are taken in a turn for each priority below high */

/* ---- The events of a channel ---- */

static void worker_on_lane_lost(struct worker_lane *lane)
{
	if (slices_need_fence(&lane->io->ledger) || outbox_has_atomic_on(lane))
		worker_lane_close_gate(lane);
	slices_lost(lane);
}

static void worker_on_channel_closed(struct channel *channel)
{
	delivery_close(channel);
	grants_close_on(channel);
	stale_tickets_forget(channel, NEVER);
}

static const struct channel_events channel_events = {
	.send_frames = outbox_send,
	.post_slices = transfer_post,
	.sum = sums_advance,
	.slices_done = slices_done,
	.frames_received = inbox_receive,
	.memory_granted = delivery_memory_granted,
	.retry_deferred = defer_retry,
	.peer_changed = delivery_peer_changed,
	.lane_lost = worker_on_lane_lost,
	.closing = outbox_close,
	.closed = worker_on_channel_closed,
};

/* ---- One turn ---- */

static void worker_poked(struct mail *mail, uint32_t bits)
{
	struct haul_worker *worker = container_of(mail, struct haul_worker, mail.poke);

	if (bits & POKE_CLOSE) {
		worker->closing = true;
		worker_peers_refresh(worker);
	}
	if (bits & POKE_CANCELS)
		worker->has_cancels = true;
	drain_poked(worker, bits);
}

static inline struct handoff *worker_next_inbound(struct haul_worker *worker)
{
	struct handoff *list = mpsc_pop(&worker->inbound);

	return list || !worker->submitted.first ? list : handoff_list_take(&worker->submitted);
}

/* Takes one item from `taken`, or several that can go on a lane together. */
static inline unsigned worker_take(struct haul_worker *worker, unsigned most)
{
	struct handoff *item = worker->taken;
	unsigned started = 0;

	if (item->kind == HANDOFF_MESSAGE) {
		worker->taken = item->next;
		message_returned(container_of(item, struct message, handoff));
		return 1;
	}
	if (likely(op_of(item)->shape == SHAPE_SLICE))
		started = transfers_start(worker, most);
	else if (op_of(item)->shape == SHAPE_FRAME)
		started = outbox_start(worker, most);
	if (likely(started))
		return started;
	worker->taken = item->next;
	op_start(op_of(item));
	return 1;
}

static ALWAYS_INLINE unsigned worker_take_inbound(struct haul_worker *worker, unsigned budget)
{
	unsigned left = budget;

	while (left && (worker->taken || (worker->taken = worker_next_inbound(worker))))
		left -= worker_take(worker, left);
	return budget - left;
}

static enum priority worker_priority_of(const struct op *op)
{
	return op->kind == HAUL_OP_REPLY && op->message ? op->origin->priority : op_priority(op);
}

/* A released message needs no turn, and may free a credit that something urgent waits for. */
static unsigned worker_sort(struct haul_worker *worker, struct handoff *list)
{
	unsigned released = 0;

	for (struct handoff *item; (item = list);) {
		list = item->next;
		if (item->kind == HANDOFF_OP) {
			handoff_list_append(&worker->sorted[worker_priority_of(op_of(item))], item,
					    item);
		} else {
			message_returned(container_of(item, struct message, handoff));
			released++;
		}
	}
	return released;
}

/* Looks at all that has come, so that no ops wait behind those of a lower priority. */
static NOINLINE unsigned worker_take_by_priority(struct haul_worker *worker, unsigned budget)
{
	unsigned taken = worker_sort(worker, worker->taken);

	for (struct handoff *list; (list = worker_next_inbound(worker));)
		taken += worker_sort(worker, list);
	for (size_t i = 0; i < PRIORITIES; i++) {
		struct handoff_list *sorted = &worker->sorted[priorities_from_highest[i]];
		const unsigned most = i ? MIN(budget, LOWER_BUDGET) : budget;
		unsigned left = most;

		for (worker->taken = sorted->first; left && worker->taken;)
			left -= worker_take(worker, left);
		taken += most - left;
		sorted->first = worker->taken;
		if (!sorted->first)
			handoff_list_init(sorted);
	}
	worker->taken = NULL;
	return taken;
}

static bool worker_has_ops_to_take(const struct haul_worker *worker)
{
	return worker->taken || worker->submitted.first || worker->sorted[PRIORITY_HIGH].first ||
	       worker->sorted[PRIORITY_NORMAL].first || worker->sorted[PRIORITY_LOW].first;
}

static inline unsigned worker_run_ops(struct haul_worker *worker)
{
	return worker->woken.first ? ops_run_woken(worker) : 0;
}

/* Posts all that can be posted, and then rings each lane's doorbell once. */
static ALWAYS_INLINE unsigned worker_post(struct haul_worker *worker)
{
	unsigned count = worker_run_ops(worker);

	if (!list_empty(&worker->scheduled))
		count += scheduler_run(worker);
	if (!list_empty(&worker->unflushed))
		worker_lanes_flush(worker);
	return count;
}

/* A lane's results and messages are published before any peer event that its end can lead to. */
static COLD unsigned worker_retire_lanes(struct haul_worker *worker)
{
	struct list gone;

	list_init(&gone);
	worker_lanes_retire(worker, &gone);
	const unsigned count = worker_run_ops(worker);

	worker_publish(worker);
	worker_lanes_hand_back(&gone);
	return count;
}

static NOINLINE unsigned worker_read_mail(struct haul_worker *worker)
{
	unsigned work = 0;

	if (worker->armed) {
		worker->armed = false;
		store_relaxed(&worker->state, WORKER_AWAKE);
		work += (unsigned)poller_dispatch(&worker->poller, 0);
	}
	if (mailbox_has_mail(&worker->mail.box)) {
		mailbox_deliver(&worker->mail.box);
		work++;
	}
	return work;
}

/* This comes after the poll, so that an op which has completed succeeds. */
static NOINLINE unsigned worker_give_up_ops(struct haul_worker *worker)
{
	unsigned work = worker_run_ops(worker);

	if (worker->has_cancels) {
		ops_take_cancels(worker);
		work += worker_run_ops(worker);
	}
	timers_expire(&worker->timers, worker->now);
	work += worker_run_ops(worker);
	return work + (list_empty(&worker->stopping) ? 0 : worker_retire_lanes(worker));
}

unsigned worker_poll(struct haul_worker *worker, unsigned budget)
{
	unsigned work = 0;

	worker->now = worker->submitted.first ? clock_recent(worker->now) : clock_now();
	worker->published = 0;
	if (unlikely(worker->armed || mailbox_has_mail(&worker->mail.box)))
		work += worker_read_mail(worker);
	work += unlikely(load_relaxed(&worker->mixed)) ? worker_take_by_priority(worker, budget)
						       : worker_take_inbound(worker, budget);
	acks_send_due(worker, worker->now);
	work += worker_post(worker);
	for (struct transport *const *each = worker->transports; *each; each++)
		work += (*each)->ops->poll(*each, worker->index);
	if (unlikely(worker->has_cancels || timers_may_be_due(&worker->timers, worker->now) ||
		     !list_empty(&worker->stopping)))
		work += worker_give_up_ops(worker);
	work += worker_post(worker);
	work += worker_run_ops(worker);
	worker_publish(worker);
	return work + worker->published;
}

/* ---- Sleeping ---- */

static bool worker_has_work(struct haul_worker *worker)
{
	return worker_has_ops_to_take(worker) || worker->woken.first ||
	       !list_empty(&worker->scheduled) || !list_empty(&worker->unflushed) ||
	       worker->staged || mailbox_has_mail(&worker->mail.box) ||
	       !mpsc_is_empty(&worker->inbound);
}

/* The barrier pairs with worker_send()'s: either the sender sees this state, or we see its list. */
static void worker_set_state(struct haul_worker *worker, enum worker_state state)
{
	store_release(&worker->state, state);
	atomic_thread_fence(memory_order_seq_cst);
}

bool worker_arm(struct haul_worker *worker)
{
	acks_send_due(worker, NEVER);
	if (worker_has_work(worker))
		return false;
	worker->armed = true;
	for (struct transport *const *each = worker->transports; *each; each++)
		if (!(*each)->ops->arm(*each, worker->index))
			return false;
	worker_set_state(worker, WORKER_ASLEEP);
	return !worker_has_work(worker);
}

static uint64_t worker_next_timer(const struct haul_worker *worker)
{
	const uint64_t next = timers_next(&worker->timers);

	return list_empty(&worker->stopping) ? next : MIN(next, worker->now + STOPPING_POLL);
}

int worker_timeout(const struct haul_worker *worker)
{
	return clock_timeout_ms(clock_now(), worker_next_timer(worker));
}

void worker_sleep(struct haul_worker *worker, uint64_t until, int also)
{
	struct pollfd ready[] = { { worker->poller.fd, POLLIN, 0 }, { also, POLLIN, 0 } };

	if (worker_arm(worker))
		(void)poll(ready, COUNT_OF(ready),
			   clock_timeout_ms(clock_now(), MIN(until, worker_next_timer(worker))));
}

/* ---- Starting and stopping ---- */

/* No session is left, so every op ends at once and nothing blocks. */
void worker_serve_stopped(struct haul_worker *worker)
{
	pthread_mutex_lock(&worker->lock);
	while (!mpsc_is_empty(&worker->inbound)) {
		worker->now = clock_now();
		worker_take_inbound(worker, UINT_MAX);
		worker_run_ops(worker);
		worker_publish(worker);
	}
	ASSERT(!worker->op_count);
	pthread_mutex_unlock(&worker->lock);
}

static bool worker_may_stop(struct haul_worker *worker)
{
	return worker->closing && !worker_has_ops_to_take(worker) &&
	       !mailbox_has_mail(&worker->mail.box) && !worker->op_count && !worker->lane_count &&
	       !worker->grant_count && !worker->peer_count;
}

static void *worker_run(void *arg)
{
	struct haul_worker *worker = arg;
	struct spin spin = { 0 };

	for (;;) {
		const unsigned work = worker_poll(worker, WORKER_BUDGET);

		if (unlikely(worker_may_stop(worker)))
			break;
		/* If the application shares this core, let it run now, so the lanes stay full. */
		if (spin.crowded && worker->published)
			spin_offer(&spin);
		if (work)
			spin_reset(&spin);
		else if (!spin_again(&spin, worker->now, worker->shared->config.spin))
			worker_sleep(worker, NEVER, -1);
	}
	worker_set_state(worker, WORKER_STOPPED);
	worker_serve_stopped(worker);
	return NULL;
}

void worker_find_transports(struct haul_worker *worker)
{
	struct transport **next = worker->transports;

	for (size_t i = HAUL_TRANSPORT_NONE + 1; i < TRANSPORTS; i++)
		if (worker->shared->transports[i])
			*next++ = worker->shared->transports[i];
}

int worker_start(struct haul_worker *worker)
{
	char name[16];

	text_format(name, sizeof(name), "haul-worker%u", worker->index);
	const int error = thread_start(&worker->thread, name, worker_run, worker);

	worker->threaded = !error;
	return error;
}

void worker_stop(struct haul_worker *worker)
{
	worker_poke(&worker->mail, POKE_CLOSE);
	if (worker->threaded)
		pthread_join(worker->thread, NULL);
	else
		worker_run(worker);
}

int worker_new(struct engine_shared *shared, unsigned index, struct haul_worker **out)
{
	struct haul_worker *worker = calloc_lines(sizeof(*worker));
	struct worker_peer **peers =
		calloc(shared->sessions.mask + 1, sizeof(struct worker_peer *));
	const int error = worker && peers ? poller_init(&worker->poller)
					  : fail(-ENOMEM, "out of memory for a worker");

	if (!worker || !peers || error) {
		free(peers);
		free(worker);
		return error;
	}
	struct list *const lists[] = { &worker->queues,       &worker->cancelled,
				       &worker->scheduled,    &worker->unflushed,
				       &worker->delayed_acks, &worker->stopping,
				       &worker->all_peers,    &worker->messages,
				       &worker->spare_grants };

	for (size_t i = 0; i < COUNT_OF(lists); i++)
		list_init(lists[i]);
	mpsc_init(&worker->inbound);
	handoff_list_init(&worker->submitted);
	for (size_t i = 0; i < PRIORITIES; i++)
		handoff_list_init(&worker->sorted[i]);
	handoff_list_init(&worker->woken);
	mailbox_init(&worker->mail.box, &worker->poller);
	mail_init(&worker->mail.poke, worker_poked);
	pthread_mutex_init(&worker->lock, NULL);
	timers_init(&worker->timers);
	index_init(&worker->calls);
	index_init(&worker->grant_slots);
	index_init(&worker->stale_tickets);
	worker->shared = shared;
	worker->index = index;
	worker->numa_node = -1;
	worker->kinds = op_kinds;
	worker->events = &channel_events;
	worker->peers = peers;
	worker->op_pool.room = POOL_MAX;
	messages_init(worker);
	drain_init(worker);
	worker->peer_mask = shared->sessions.mask;
	shared->worker_mail[index] = &worker->mail;
	*out = worker;
	return 0;
}

void worker_empty(struct haul_worker *worker)
{
	messages_free(worker);
	grants_free(worker);
	op_pool_empty(worker);
}

void worker_free(struct haul_worker *worker)
{
	pthread_mutex_destroy(&worker->lock);
	mailbox_fini(&worker->mail.box);
	poller_fini(&worker->poller);
	index_fini(&worker->calls);
	index_fini(&worker->grant_slots);
	index_fini(&worker->stale_tickets);
	free(worker->peers);
	free(worker);
}
