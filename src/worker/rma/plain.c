/* The short path: posts and retires plain ops in bursts. On the worker. */
#include "worker/rma/plain.h"

#include "worker/path/scheduler.h"
#include "worker/rma/keys.h"

/* The lane that can take an op's slice at once, or NULL. */
static struct worker_lane *plain_lane(const struct haul_worker *worker, const struct op *op)
{
	struct channel *channel = worker_peer_home(worker, op->peer_id);
	const struct ticket *ticket = &op->rma.ticket;

	if (!channel || !scheduler_is_clear(channel) || ticket->instance != channel->instance)
		return NULL;
	struct worker_lane *lane = scheduler_slice_lane(channel);

	return lane && (!lane->io->device || ticket_opens(ticket, lane->io)) ? lane : NULL;
}

/* Takes ops while each fits in one slice, up to the end of the lane's turn. */
static void plain_gather(struct burst *burst, const struct worker_lane *lane, struct op *op)
{
	const uint32_t max_slice = lane->max_slice;
	int64_t left = (int64_t)(lane->turn_ends - lane->backlog);
	struct burst_slice *slice = burst->slices;

	burst->kind = op->kind == HAUL_OP_WRITE ? SLICE_WRITE : SLICE_READ;
	burst->ticket = &op->rma.ticket;
	burst->lkey = lane->io->device ? segment_lkey(&op->single, lane->io) : 0;
	burst->done = burst->spoiled = false;
	while (op->length <= max_slice && !load_relaxed(&op->cancelled)) {
		struct handoff *next = op->handoff.next;

		*slice++ = (struct burst_slice){ op, op->single.buf, op->single.offset,
						 (uint32_t)op->length };
		left -= (int64_t)op->length;
		if (left <= 0 || slice == burst->slices + BURST_MAX || !next ||
		    next->kind != HANDOFF_PLAIN || !op_of(next)->follows)
			break;
		op = op_of(next);
	}
	burst->count = (uint32_t)(slice - burst->slices);
}

/* Does for each op what op_begin(), channel_add_op() and transfer_start() would have done. */
static void plain_mark_posted(struct worker_lane *lane, const struct burst *burst, unsigned count)
{
	struct channel *const channel = lane->channel;
	struct haul_worker *const worker = channel->worker;
	struct list *last = channel->ops.prev;
	uint64_t bytes = 0;

	for (const struct burst_slice *slice = burst->slices; slice < burst->slices + count;
	     slice++) {
		struct op *op = slice->op;
		const uint32_t length = slice->length;

		op_move(op, OP_IN_FLIGHT);
		op->pending = op->maybe_applied = 1;
		op->cursor = length;
		op->channel = channel;
		last = list_join(last, &op->member);
		bytes += length;
	}
	list_join(last, &channel->ops);
	channel_watch_deadline(channel, burst->slices[0].op);
	lane->backlog += bytes;
	channel->refs += count;
	worker->op_count += count;
	worker_lane_posted(lane);
}

/* Gives results to a list of ops that were submitted together. */
static void plain_succeed(struct worker_lane *lane, struct op *first, struct op *last, unsigned ops,
			  uint64_t bytes)
{
	struct rail_counters *counters = lane->io->counters;

	count(&counters->ops, ops);
	count(&counters->bytes, bytes);
	count_latency(&lane->channel->peer->counters->ops, first->submitted, lane->worker->now,
		      ops);
	queue_stage(first->queue, &first->handoff, &last->handoff);
}

unsigned plain_start(struct haul_worker *worker, struct handoff **list)
{
	struct op *const first = op_of(*list);
	struct worker_lane *lane = plain_lane(worker, first);
	struct burst burst;

	if (!lane)
		return 0;
	plain_gather(&burst, lane, first);
	const unsigned count = burst.count ? lane->io->ops->post_burst(lane->io, &burst) : 0;

	if (unlikely(burst.spoiled))
		((struct op *)burst.slices[count].op)->maybe_applied = 1;
	if (!count)
		return 0;
	struct op *const last = burst.slices[count - 1].op;
	uint64_t bytes = 0;

	*list = last->handoff.next;
	if (!burst.done) {
		plain_mark_posted(lane, &burst, count);
		return count;
	}
	for (unsigned i = 0; i < count; i++) {
		op_move(burst.slices[i].op, OP_DONE);
		bytes += burst.slices[i].length;
	}
	plain_succeed(lane, first, last, count, bytes);
	return count;
}

static inline void plain_retire(struct op *op)
{
	ASSERT(op->pending == 1 && !op->woken && !op->status && !op->timed);
	op_move(op, OP_DONE);
	list_unlink(&op->member);
}

void plain_finish(struct worker_lane *lane)
{
	const struct ledger ledger = lane->io->ledger;
	struct op *const first = ledger_at(&ledger, ledger.head)->op;
	const struct queue_shared *const queue = first->queue;
	const uint64_t submitted = first->submitted;
	uint32_t number = ledger.head + 1;
	uint64_t bytes = first->length;
	struct op *last = first;

	plain_retire(first);
	for (; number != ledger.done; number++) {
		const struct slice *slice = ledger_at(&ledger, number);
		struct op *op = slice->op;

		if (!plain_succeeded(slice) || op->submitted != submitted || op->queue != queue)
			break;
		plain_retire(op);
		last->handoff.next = &op->handoff;
		last = op;
		bytes += slice->length;
	}
	const uint32_t count = number - ledger.head;

	ASSERT(lane->channel->refs > count); /* the lane holds another */
	lane->io->ledger.head = number;
	lane->backlog -= bytes;
	lane->channel->refs -= count;
	lane->worker->op_count -= count;
	plain_succeed(lane, first, last, count, bytes);
}
