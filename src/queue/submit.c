/* Admits a batch to a queue, and hands it to the worker. On the queue's thread. */
#include "base/error.h"
#include "queue/queue.h"
#include "worker/loop.h"

#define EXTRA_SLOTS 64 /* added at a time, for the ops that take no room */

static bool op_is_plain(const struct op *op)
{
	return (op->kind == HAUL_OP_WRITE || op->kind == HAUL_OP_READ) && !op->status &&
	       !(op->flags & ~(HAUL_ONCE | HAUL_FAIL_FAST)) && op->segments == &op->single &&
	       op->length && op->single.region && op->single.region->kind == REGION_CHUNK &&
	       !op->rma.ticket.holder;
}

static inline bool op_is_like(const struct haul_op *op, const struct haul_op *model)
{
	return !memcmp(&op->kind, &model->kind, sizeof(op->kind) + sizeof(op->flags)) &&
	       op->peer == model->peer &&
	       !memcmp(&op->timeout_ms, &model->timeout_ms,
		       sizeof(op->timeout_ms) + sizeof(op->count)) &&
	       op->ticket == model->ticket &&
	       !((uintptr_t)op->segments | op->reserved32 | op->reserved[0] | op->reserved[1]);
}

/* Loads the similar ops after a plain one, without the checks they share. Returns the last. */
static struct op *load_followers(struct op *leader, const struct haul_op **given,
				 const struct haul_op *end)
{
	const struct haul_op model = **given;
	const struct ticket ticket = leader->rma.ticket;
	struct haul_region *const chunk = leader->single.region;
	const uintptr_t base = (uintptr_t)chunk->base;
	const uint64_t size = chunk->length;
	const struct haul_op *next = *given + 1;
	struct op *op = leader;

	for (; next < end && op_is_like(next, &model); next++) {
		const uint64_t length = next->len;

		if (!length || !range_fits((uintptr_t)next->buf - base, length, size) ||
		    !range_fits(next->offset, length, ticket.length))
			break;
		op = op_of(op->handoff.next);
		op->handoff.kind = HANDOFF_PLAIN;
		op->kind = leader->kind;
		op->flags = leader->flags;
		op->peer_id = model.peer;
		op->user = next->user;
		op->submitted = leader->submitted;
		op->timer.when = leader->timer.when;
		op_reset(op);
		op->follows = true;
		op->in_use = true;
		op->count = 1;
		op->segments = &op->single;
		op->length = length;
		op->single.buf = next->buf;
		op->single.length = length;
		op->single.offset = next->offset;
		op->single.region = chunk;
		op->rma.ticket = ticket;
	}
	*given = next - 1;
	return op;
}

/* Each barrier waits for the previous barrier, and for the ops between the two. */
static COLD void batch_tie_barriers(struct handoff *first)
{
	for (struct handoff *at = first; at; at = at->next) {
		struct op *barrier = op_of(at);

		for (; barrier->flags & HAUL_BARRIER && first != at; first = first->next) {
			struct op *earlier = op_of(first);

			earlier->handoff.kind = HANDOFF_OP;
			earlier->flags |= HAUL_VISIBLE;
			earlier->barrier = barrier;
			list_append(&barrier->awaited, &earlier->in_barrier);
		}
	}
}

/* Undoes what queue_admit() has counted, and says whether the batch could ever fit. */
static COLD int queue_refuse(struct haul_queue *queue, const struct haul_op *ops, unsigned count)
{
	bool possible = true;
	unsigned needed = 0;

	for (const struct haul_op *op = ops; op < ops + count; op++) {
		if (kind_takes_room(op->kind)) {
			needed++;
			queue->used_by_peer[op->peer & queue->peer_mask]--;
		}
	}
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

static inline int queue_admit(struct haul_queue *queue, const struct haul_op *ops, unsigned count)
{
	uint32_t *const used_by_peer = queue->used_by_peer;
	uint64_t used = queue->used;
	uint32_t fullest = 0;

	for (const struct haul_op *op = ops, *first; (first = op) < ops + count;) {
		while (++op < ops + count && op->peer == first->peer && op->kind == first->kind)
			;
		if (likely(kind_takes_room(first->kind))) {
			const uint32_t now_used = used_by_peer[first->peer & queue->peer_mask] +=
				(uint32_t)(op - first);

			fullest = MAX(fullest, now_used);
			used += (uint64_t)(op - first);
		}
	}
	if (unlikely(used > queue->depth || fullest > queue->peer_depth))
		return queue_refuse(queue, ops, count);
	if (unlikely(count > queue->spare_count) && queue_grow(queue, count + EXTRA_SLOTS)) {
		queue_refuse(queue, ops, count);
		return fail(-ENOMEM, "out of memory for the slots of replies and revokes");
	}
	queue->used = (uint32_t)used;
	queue->spare_count -= count;
	return 0;
}

int queue_submit(struct haul_queue *queue, const struct haul_op *ops, unsigned count)
{
	const int error = queue_admit(queue, ops, count);

	if (unlikely(error || !count))
		return error;
	const uint64_t now = clock_now();
	const uint64_t deadline = now + queue->default_timeout;
	struct handoff *const first = queue->spare; /* the spare slots are linked already */
	struct handoff *last = first;
	struct handoff *next = first;
	uint32_t flags = 0;

	for (const struct haul_op *given = ops; given < ops + count; given++) {
		struct op *op = op_of(next);

		flags |= given->flags;
		op_load(op, given, now, deadline);
		if (op_is_plain(op)) {
			op->handoff.kind = HANDOFF_PLAIN;
			if (given + 1 < ops + count)
				op = load_followers(op, &given, ops + count);
		}
		last = &op->handoff;
		next = last->next;
	}
	queue->spare = next;
	last->next = NULL;
	if (unlikely(flags & HAUL_BARRIER))
		batch_tie_barriers(first);
	worker_submit(queue->worker, first, last, now);
	return 0;
}

void queue_submit_last(struct haul_queue *queue)
{
	struct op *op = op_of(queue->spare);

	queue->spare = op->handoff.next;
	queue->spare_count--;
	queue->used++;
	queue->used_by_peer[0]++;
	op->handoff.kind = HANDOFF_OP;
	op_reset(op);
	op->kind = OP_KIND_REVOKE_ALL;
	op->flags = 0;
	op->peer_id = 0;
	op->submitted = clock_now();
	op->timer.when = NEVER;
	worker_submit(queue->worker, &op->handoff, &op->handoff, op->submitted);
}
