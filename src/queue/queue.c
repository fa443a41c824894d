/* Opening and closing a queue, and its results. On the application's thread, unless it says so. */
#include "queue/queue.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/error.h"
#include "worker/message/message.h"

/* ---- Delivery, on other threads ---- */

static void ring(struct haul_queue *queue)
{
	if (atomic_load(&queue->armed) && atomic_exchange(&queue->armed, false))
		(void)eventfd_write(queue->fd, 1);
}

static void push(struct haul_queue *queue, struct handoff *list)
{
	mpsc_push(&queue->results, list); /* its barrier pairs with arm()'s */
	ring(queue);
}

void queue_deliver(struct haul_queue *queue, struct handoff *handoff)
{
	handoff->next = NULL;
	push(queue, handoff);
}

unsigned queues_publish(struct haul_worker *worker)
{
	unsigned count = 0;

	for (; !list_empty(&worker->staged); count++) {
		struct haul_queue *queue =
			list_first(&worker->staged, struct haul_queue, staged_node);

		list_remove(&queue->staged_node);
		if (worker_is_driven(worker) && !queue->taken && mpsc_is_empty(&queue->results)) {
			queue->taken = handoff_list_take(&queue->staged);
			ring(queue);
			continue;
		}
		store_relaxed(&queue->publishing, true);
		push(queue, handoff_list_take(&queue->staged));
		store_release(&queue->publishing, false); /* pairs with queue_free() */
	}
	return count;
}

void queues_shut(struct haul_worker *worker)
{
	pthread_mutex_lock(&worker->lock);
	list_for_each (queue, &worker->queues, struct haul_queue, node) {
		atomic_store(&queue->shut, true); /* pairs with arm() */
		ring(queue);
	}
	pthread_mutex_unlock(&worker->lock);
}

/* ---- Results ---- */

static void put_region(const struct haul_queue *queue, const struct segment *segment)
{
	if (segment->region)
		region_put(segment->region, queue->stripe);
}

static COLD void release_buffers(struct haul_queue *queue, struct op *op)
{
	struct memory *memory = queue->worker->shared->memory;
	const bool transfer = op->kind == HAUL_OP_READ || op->kind == HAUL_OP_WRITE;

	for (uint32_t i = 0; i < op->count; i++) {
		put_region(queue, &op->segments[i]);
		if (transfer && op->flags & HAUL_FREE)
			arena_free(memory, op->segments[i].buf);
	}
	if (transfer)
		return;
	put_region(queue, &op->single);
	put_region(queue, &op->reply);
	if (op->flags & HAUL_FREE)
		arena_free(memory, op->single.buf);
}

static void keep_detail(struct haul_queue *queue, struct detail *detail)
{
	detail->next = queue->details;
	queue->details = detail;
}

static void drop_detail(struct haul_queue *queue)
{
	struct detail *detail = queue->details;

	queue->details = detail->next;
	free(detail);
}

static void drop_details(struct haul_queue *queue)
{
	while (queue->details)
		drop_detail(queue);
}

static COLD void take_failure(struct haul_queue *queue, struct op *op, struct haul_result *result)
{
	result->status = op->progress.status;
	result->reason = op->reason;
	if (!op->progress.applied)
		result->outcome = op->progress.maybe_applied ? HAUL_UNKNOWN : HAUL_NOT_APPLIED;
	if (op->detail)
		keep_detail(queue, op->detail);
	op->detail = NULL;
}

static inline void report(struct op *op, struct haul_result *result)
{
	*result = (struct haul_result){
		.kind = op->kind,
		.outcome = HAUL_APPLIED,
		.user = op->user,
		.peer = op->peer_id,
		.value = op->progress.value,
		.reason = "",
	};
	op->in_use = false;
}

/* Gives back the slots of a chain of ops. */
static inline void recycle(struct haul_queue *queue, struct op *first, struct op *last,
			   unsigned count)
{
	if (likely(kind_takes_room(first->kind))) {
		queue->used -= count;
		queue->used_by_peer[first->peer_id & queue->peer_mask] -= count;
	}
	last->handoff.next = queue->spare;
	queue->spare = &first->handoff;
	queue->spare_count += count;
}

static void take_op(struct haul_queue *queue, struct op *op, struct haul_result *result)
{
	report(op, result);
	if (unlikely(op->progress.status))
		take_failure(queue, op, result);
	if (unlikely(op->progress.has_buffers))
		release_buffers(queue, op);
	recycle(queue, op, op, 1);
}

/* Takes ops to one peer that have kept to the short path, from a first that has. */
static unsigned take_plain(struct haul_queue *queue, struct handoff **next,
			   struct haul_result *results, unsigned max)
{
	struct op *const first = op_of(*next);
	const haul_peer peer = first->peer_id;
	struct haul_result *result = results;
	struct handoff *handoff = *next;
	struct op *op;

	do {
		op = op_of(handoff);
		report(op, result++);
		handoff = handoff->next;
	} while (result < results + max && handoff && handoff->kind == HANDOFF_PLAIN &&
		 op_of(handoff)->peer_id == peer);
	*next = handoff;
	recycle(queue, first, op, (unsigned)(result - results));
	return (unsigned)(result - results);
}

static void take_event(struct haul_queue *queue, struct event *event, struct haul_result *result)
{
	struct detail *detail = detail_new(event->reason);

	*result = (struct haul_result){
		.kind = (uint16_t)event->kind,
		.outcome = HAUL_APPLIED,
		.value = event->instance,
		.status = event->error,
		.user = load_acquire(&event->session->user),
		.peer = event->session->id,
		.reason = detail ? detail->text : "",
	};
	if (detail)
		keep_detail(queue, detail);
	atomic_fetch_sub(&queue->events, 1);
	session_put(event->session);
	free(event);
}

static unsigned take(struct haul_queue *queue, struct haul_result *results, unsigned max)
{
	struct handoff *next = queue->taken;
	unsigned count = 0;

	while (count < max && (next || (next = mpsc_pop(&queue->results)))) {
		struct handoff *handoff = next;
		struct haul_result *result = &results[count];

		if (handoff->kind == HANDOFF_PLAIN) {
			count += take_plain(queue, &next, result, max - count);
			continue;
		}
		next = handoff->next;
		count++;
		if (handoff->kind == HANDOFF_OP)
			take_op(queue, op_of(handoff), result);
		else if (handoff->kind == HANDOFF_MESSAGE)
			message_reaped(container_of(handoff, struct message, handoff), result);
		else
			take_event(queue, container_of(handoff, struct event, handoff), result);
	}
	queue->taken = next;
	return count;
}

/* ---- Waiting ---- */

/*
 * Makes the descriptor unreadable until the next delivery. Whoever clears `armed` writes to it
 * exactly once, so it is armed again only when that write has been read.
 */
static void arm(struct haul_queue *queue)
{
	eventfd_t writes;

	if (atomic_load(&queue->armed) || (queue->signalled && eventfd_read(queue->fd, &writes)))
		return;
	queue->signalled = true;
	store_release(&queue->armed, true);
	atomic_thread_fence(memory_order_seq_cst); /* pairs with push() */
	if (!mpsc_is_empty(&queue->results) || atomic_load(&queue->shut))
		ring(queue);
}

/* Results that are left behind in `taken` must keep the descriptor readable. */
static void show_taken(struct haul_queue *queue)
{
	if (queue->taken)
		ring(queue);
}

int queue_fd(struct haul_queue *queue)
{
	queue->pollable = true;
	arm(queue);
	show_taken(queue);
	return queue->fd;
}

/* Returns when more results have come, or false when the time is up or none can come. */
static bool await(struct haul_queue *queue, int timeout_ms)
{
	struct haul_worker *worker = queue->worker;
	const bool drive = worker_is_driven(worker);
	const struct handoff *const had = queue->taken;
	uint64_t until = timeout_ms < 0 ? NEVER : 0;

	for (spin_reset(&queue->spin);;) {
		const unsigned work = drive ? worker_poll(worker, WORKER_BUDGET) : 0;
		const bool shut = load_acquire(&queue->shut);

		if (queue->taken != had || !mpsc_looks_empty(&queue->results))
			return true;
		if (!timeout_ms || shut)
			return false;
		const uint64_t now = drive ? worker->now : clock_now();

		if (!until)
			until = now + (uint64_t)timeout_ms * MILLISECOND;
		if (now >= until)
			return false;
		if (work)
			spin_reset(&queue->spin);
		if (work || spin_again(&queue->spin, now, worker->shared->config.spin))
			continue;
		arm(queue);
		if (drive)
			worker_sleep(worker, until, queue->fd);
		else
			(void)poll(&(struct pollfd){ queue->fd, POLLIN, 0 }, 1,
				   clock_timeout_ms(now, until));
	}
}

static unsigned reap(struct haul_queue *queue, struct haul_result *results, unsigned max,
		     int timeout_ms)
{
	if (unlikely(queue->details))
		drop_details(queue);
	unsigned count = take(queue, results, max);

	while (!count && max && await(queue, timeout_ms))
		count = take(queue, results, max);
	if (queue->pollable && count < max)
		arm(queue);
	else if (queue->pollable)
		show_taken(queue);
	return count;
}

int queue_reap(struct haul_queue *queue, struct haul_result *results, unsigned max, int timeout_ms)
{
	const unsigned count = reap(queue, results, MIN(max, (unsigned)INT_MAX), timeout_ms);

	if (!count && unlikely(load_acquire(&queue->shut)) && !queue->taken &&
	    mpsc_is_empty(&queue->results))
		return fail(-ESHUTDOWN, "the engine was closed, and the queue has no result left");
	return (int)count;
}

/* Takes one op's result out of turn. */
static void take_particular(struct haul_queue *queue, const void *user, struct haul_result *result)
{
	for (struct handoff **place = &queue->taken;; place = &(*place)->next) {
		while (!*place) {
			await(queue, -1);
			if (!*place)
				*place = mpsc_pop(&queue->results);
		}
		struct op *op = op_of(*place);

		if ((*place)->kind == HANDOFF_OP && op->user == user) {
			*place = op->handoff.next;
			take_op(queue, op, result);
			return;
		}
	}
}

int queue_lookup(struct haul_queue *queue, haul_peer peer, const char *name,
		 struct haul_ticket *ticket)
{
	struct haul_result result;
	const struct haul_op op = { .kind = HAUL_OP_LOOKUP,
				    .peer = peer,
				    .user = &result,
				    .name = name,
				    .ticket_out = ticket };
	const int error = queue_submit(queue, &op, 1);

	if (error)
		return error;
	take_particular(queue, &result, &result);
	if (queue->pollable && !queue->taken)
		arm(queue);
	else if (queue->pollable)
		show_taken(queue);
	if (!result.status)
		return 0;
	fail(result.status, "cannot look up \"%s\": %s", name, result.reason);
	if (queue->details && queue->details->text == result.reason)
		drop_detail(queue); /* there may never be a reap to do it */
	return result.status;
}

/* ---- Cancelling and closing ---- */

static int cancel(struct haul_queue *queue, bool all, const void *user)
{
	struct haul_worker *worker = queue->worker;
	int count = 0;

	for (struct slots *slots = queue->slots; slots; slots = slots->next) {
		for (struct op *op = slots->ops; op < slots->ops + slots->count; op++) {
			if (op->in_use && (all || op->user == user)) {
				store_relaxed(&op->progress.cancelled, true);
				count++;
			}
		}
	}
	if (count)
		mailbox_post(&worker->mailbox, &worker->poke, POKE_CANCELS);
	return count;
}

int queue_cancel(struct haul_queue *queue, const void *user)
{
	return cancel(queue, false, user);
}

int queue_grow(struct haul_queue *queue, size_t count)
{
	struct slots *slots = calloc_lines(sizeof(*slots) + count * sizeof(struct op));

	if (!slots)
		return fail(-ENOMEM, "out of memory for %zu ops", count);
	slots->count = count;
	slots->next = queue->slots;
	queue->slots = slots;
	queue->spare_count += count;
	queue->slot_count += count;
	while (count--) {
		struct op *op = &slots->ops[count];

		op_init(op, queue->worker);
		op->queue = queue;
		op->handoff.next = queue->spare;
		queue->spare = &op->handoff;
	}
	return 0;
}

static void queue_free(struct haul_queue *queue)
{
	while (load_acquire(&queue->publishing))
		sched_yield();
	while (queue->slots) {
		struct slots *slots = queue->slots;

		queue->slots = slots->next;
		for (size_t i = 0; i < slots->count; i++)
			free(slots->ops[i].spare);
		free(slots);
	}
	drop_details(queue);
	if (queue->fd >= 0)
		close(queue->fd);
	free(queue->used_by_peer);
	free(queue);
}

int queue_new(struct haul_worker *worker, uint32_t depth, uint32_t peer_depth, unsigned stripe,
	      struct haul_queue **out)
{
	struct haul_queue *queue = calloc_lines(sizeof(*queue));
	int error;

	if (!queue)
		return fail(-ENOMEM, "out of memory for a queue");
	mpsc_init(&queue->results);
	handoff_list_init(&queue->staged);
	queue->worker = worker;
	queue->depth = depth;
	queue->peer_depth = peer_depth;
	queue->peer_mask = worker->peer_mask;
	queue->stripe = stripe % REGION_STRIPES;
	queue->default_timeout = worker->shared->config.timeout;
	queue->used_by_peer = calloc(queue->peer_mask + 1, sizeof(uint32_t));
	queue->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (queue->fd < 0)
		error = fail_errno("cannot create a queue's descriptor");
	else if (!queue->used_by_peer)
		error = fail(-ENOMEM, "out of memory for a queue");
	else
		error = queue_grow(queue, depth);
	if (error) {
		queue_free(queue);
		return error;
	}
	pthread_mutex_lock(&worker->lock);
	list_append(&worker->queues, &queue->node);
	pthread_mutex_unlock(&worker->lock);
	*out = queue;
	return 0;
}

static void drain(struct haul_queue *queue, haul_result_fn *last, void *arg)
{
	struct haul_result result;

	while (reap(queue, &result, 1, queue->spare_count < queue->slot_count ? -1 : 0)) {
		if (result.message)
			message_release(result.message);
		else if (last && result.kind <= HAUL_OP_EVICT)
			last(arg, &result);
	}
}

void queue_close(struct haul_queue *queue, haul_result_fn *last, void *arg)
{
	subscriptions_remove_all(&queue->worker->shared->subscriptions, queue);
	cancel(queue, true, NULL);
	drain(queue, last, arg);
	/* Its result also comes behind any message that the worker had staged. */
	queue_submit_last(queue);
	drain(queue, last, arg);
	pthread_mutex_lock(&queue->worker->lock);
	list_remove(&queue->node);
	pthread_mutex_unlock(&queue->worker->lock);
	queue_free(queue);
}
