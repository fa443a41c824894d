/* Admits a batch to a queue, and hands it to the worker. On the queue's thread. */
#include "base/error.h"
#include "queue/load.h"
#include "worker/loop.h"

#define EXTRA_SLOTS 64 /* added at a time, for the ops that take no room */

/* Says whether a batch that does not fit now could ever fit. */
static COLD int queue_refuse(const struct haul_queue *queue, const struct haul_op *ops,
			     unsigned count, unsigned needed)
{
	bool possible = true;

	for (unsigned i = 0; count > queue->peer_depth && i < count && possible; i++) {
		unsigned same = 0;

		for (unsigned j = i; j < count && (!i || ops[i].peer != ops[i - 1].peer); j++)
			same += kind_takes_room(ops[j].kind) && ops[j].peer == ops[i].peer;
		possible = same <= queue->peer_depth && needed <= queue->depth;
	}
	if (possible)
		return fail(-EAGAIN,
			    "the queue, or one peer's part of it, is full; reap results first");
	return fail(-E2BIG, "a batch of %u can never fit a queue of depth %u and peer_depth %u",
		    count, queue->depth, queue->peer_depth);
}

/* For a batch that may not fit. It tries the counts, and leaves them as they were. */
static NOINLINE int queue_admit(struct haul_queue *queue, const struct haul_op *ops, unsigned count)
{
	unsigned needed = 0;
	uint32_t fullest = 0;

	for (const struct haul_op *op = ops; op < ops + count; op++) {
		if (kind_takes_room(op->kind)) {
			const uint32_t used = ++*queue_used_by(queue, op->peer);

			fullest = MAX(fullest, used);
			needed++;
		}
	}
	for (const struct haul_op *op = ops; op < ops + count; op++)
		*queue_used_by(queue, op->peer) -= kind_takes_room(op->kind);
	if (queue_used(queue) + needed > queue->depth || fullest > queue->peer_depth)
		return queue_refuse(queue, ops, count, needed);
	if (count > queue->spare_count && queue_grow(queue, count + EXTRA_SLOTS))
		return fail(-ENOMEM, "out of memory for the slots of replies and revokes");
	return 0;
}

int queue_submit(struct haul_queue *queue, const struct haul_op *ops, unsigned count)
{
	ASSERT(count);
	if (unlikely(queue_used(queue) + count > queue->peer_depth || count > queue->spare_count)) {
		const int error = queue_admit(queue, ops, count);

		if (error)
			return error;
	}
	const uint64_t now = clock_now();
	struct handoff *const first = queue->spare;
	struct handoff *const last = queue_load(queue, ops, count, now);

	if (unlikely(queue->cancels))
		queue_index_batch(queue, first, count);
	worker_submit(queue->worker, first, last, now);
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
