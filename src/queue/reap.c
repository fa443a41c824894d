/* Waits for results, and keeps the queue's descriptor in step with them. On the queue's thread. */
#include <poll.h>
#include <sys/eventfd.h>

#include "base/error.h"
#include "queue/queue.h"
#include "worker/loop.h"

/*
 * Makes the descriptor unreadable until the next delivery. The thread that clears `armed` writes to
 * the descriptor exactly once, so the queue is armed again only after that write has been read.
 */
static void queue_arm(struct haul_queue *queue)
{
	struct queue_shared *shared = &queue->shared;
	eventfd_t writes;

	if (atomic_load(&shared->armed) || (queue->was_armed && eventfd_read(shared->fd, &writes)))
		return;
	queue->was_armed = true;
	store_release(&shared->armed, true);
	atomic_thread_fence(memory_order_seq_cst); /* pairs with queue_push() and queue_shut() */
	if (!mpsc_is_empty(&shared->results) || atomic_load(&shared->shut))
		queue_signal(shared);
}

/* Results that are left in `taken` must keep the descriptor readable. */
static void queue_show_taken(struct haul_queue *queue)
{
	if (queue->shared.taken)
		queue_signal(&queue->shared);
}

int queue_fd(struct haul_queue *queue)
{
	queue->pollable = true;
	queue_arm(queue);
	queue_show_taken(queue);
	return queue->shared.fd;
}

/* Returns true when more results have come, and false when the time is up or none can come. */
static NOINLINE bool queue_wait(struct haul_queue *queue, int timeout_ms)
{
	struct queue_shared *shared = &queue->shared;
	struct haul_worker *worker = queue->worker;
	const bool drive = worker_is_driven(worker);
	const struct handoff *const had = shared->taken;
	uint64_t until = timeout_ms < 0 ? NEVER : 0;

	for (spin_reset(&queue->spin);;) {
		const unsigned work = drive ? worker_poll(worker, WORKER_BUDGET) : 0;
		const bool shut = load_acquire(&shared->shut);

		if (shared->taken != had || !mpsc_looks_empty(&shared->results))
			return true;
		if (shut)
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
		queue_arm(queue);
		if (drive)
			worker_sleep(worker, until, shared->fd);
		else
			(void)poll(&(struct pollfd){ shared->fd, POLLIN, 0 }, 1,
				   clock_timeout_ms(now, until));
	}
}

static inline bool queue_has_results(const struct haul_queue *queue)
{
	return queue->shared.taken || !mpsc_looks_empty(&queue->shared.results);
}

static NOINLINE unsigned queue_take_when_ready(struct haul_queue *queue,
					       struct haul_result *results, unsigned max,
					       int timeout_ms)
{
	unsigned count = 0;

	while (!count && queue_wait(queue, timeout_ms))
		count = queue_take(queue, results, max);
	return count;
}

static ALWAYS_INLINE unsigned queue_collect(struct haul_queue *queue, struct haul_result *results,
					    unsigned max, int timeout_ms)
{
	while (unlikely(queue->details))
		queue_drop_detail(queue);
	if (!queue_has_results(queue) && max && worker_is_driven(queue->worker))
		worker_poll(queue->worker, WORKER_BUDGET);
	unsigned count = queue_has_results(queue) ? queue_take(queue, results, max) : 0;

	if (!count && timeout_ms && max)
		count = queue_take_when_ready(queue, results, max, timeout_ms);
	if (queue->pollable && count < max)
		queue_arm(queue);
	else if (queue->pollable)
		queue_show_taken(queue);
	return count;
}

bool queue_reap_next(struct haul_queue *queue, struct haul_result *result, bool wait)
{
	return queue_collect(queue, result, 1, wait ? -1 : 0);
}

int queue_reap(struct haul_queue *queue, struct haul_result *results, unsigned max, int timeout_ms)
{
	struct queue_shared *shared = &queue->shared;
	const unsigned count = queue_collect(queue, results, max, timeout_ms);

	if (!count && unlikely(load_acquire(&shared->shut)) && !shared->taken &&
	    mpsc_is_empty(&shared->results))
		return fail(-ESHUTDOWN, "the engine was closed, and the queue has no result left");
	return (int)count;
}

void queue_reap_one(struct haul_queue *queue, const void *user, struct haul_result *result)
{
	struct handoff **place = &queue->shared.taken;

	for (;; place = &(*place)->next) {
		while (!*place) {
			queue_wait(queue, -1);
			if (!*place)
				*place = mpsc_pop(&queue->shared.results);
		}
		if ((*place)->kind == HANDOFF_OP && op_of(*place)->user == user)
			break;
	}
	struct op *op = op_of(*place);

	*place = op->handoff.next;
	queue_take_op(queue, op, result);
	if (queue->pollable && !queue->shared.taken)
		queue_arm(queue);
	else if (queue->pollable)
		queue_show_taken(queue);
}
