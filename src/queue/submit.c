/* Admits a batch to a queue, and hands it to the worker. On the queue's thread. */
#include "base/error.h"
#include "queue/fields.h"
#include "queue/load.h"
#include "queue/room.h"
#include "worker/loop.h"
#include "worker/path/pacer.h"

#define EXTRA_SLOTS 64 /* added at a time, for ops beyond the depth */

/* Gives a batch that has been loaded whatever its queue adds to each op. */
static NOINLINE void queue_mark_batch(struct haul_queue *queue, struct handoff *batch,
				      const struct haul_op *ops, unsigned count)
{
	const enum priority priority = queue->shared.priority;
	const bool limited = load_relaxed(&queue->shared.pacer.rate);

	if (queue->indexed)
		queue_index_batch(queue, batch, count);
	if (priority == PRIORITY_NORMAL && !limited)
		return;
	for (unsigned i = 0; i < count; i++, batch = batch->next) {
		if (!(ops[i].flags & PRIORITY_FLAGS))
			op_set_priority(op_of(batch), priority);
		if (limited)
			pacer_mark(op_of(batch));
	}
}

static ALWAYS_INLINE void queue_hand_over(struct haul_queue *queue, const struct haul_op *ops,
					  unsigned count, bool some_may_not_fit)
{
	const uint64_t now = clock_now();
	struct handoff *const first = queue->spare;
	struct handoff *const last = queue_load(queue, ops, count, now);

	if (some_may_not_fit)
		queue_turn_away(queue, first, count);
	if (unlikely(load_relaxed(&queue->marks)))
		queue_mark_batch(queue, first, ops, count);
	worker_submit(queue->worker, first, last, now);
}

/* For a batch that may not fit, or that makes the queue deep. */
static NOINLINE int queue_submit_tight(struct haul_queue *queue, const struct haul_op *ops,
				       unsigned count)
{
	const int optional = queue_check_room(queue, ops, count);

	if (optional < 0)
		return optional;
	if (count > queue->spare_count && queue_grow(queue, count + EXTRA_SLOTS))
		return fail(-ENOMEM, "out of memory for ops beyond the queue's depth");
	if (queue->slot_count - queue->spare_count + count > UNINDEXED_MAX)
		queue_start_index(queue);
	queue_hand_over(queue, ops, count, optional > 0);
	return 0;
}

int queue_submit(struct haul_queue *queue, const struct haul_op *ops, unsigned count)
{
	ASSERT(count);
	if (unlikely(queue_used(queue) + count > queue->peer_depth ||
		     count + queue->kept_spare > queue->spare_count))
		return queue_submit_tight(queue, ops, count);
	queue_hand_over(queue, ops, count, false);
	return 0;
}

void queue_submit_last(struct haul_queue *queue)
{
	struct op *op = op_of(queue->spare);

	queue->spare = op->handoff.next;
	queue->spare_count--;
	op_reset(op, OP_KIND_REVOKE_ALL);
	op->flags = 0;
	op->single.region = NULL;
	op->peer_id = 0;
	queue_take_room(queue, op, op->kind);
	op->submitted = clock_now();
	op->timer.when = NEVER;
	worker_submit(queue->worker, &op->handoff, &op->handoff, op->submitted);
}
