/* The short path, on the worker. */
#include "worker/rma/plain.h"

#include "queue/queue.h"
#include "worker/rma/transfer.h"

/* The lane that could take an op's slices now, with no detour. */
static struct worker_lane *lane_for(const struct worker_peer *peer, const struct op *op)
{
	struct channel *channel = peer ? peer->home : NULL;

	if (!channel || !list_empty(&channel->ready) || op->ticket.instance != channel->instance)
		return NULL;
	struct worker_lane *lane = channel_lane(channel);

	return lane && (!lane->io->device || ticket_opens(&op->ticket, lane->io)) ? lane : NULL;
}

/* Takes ops while each is one slice, up to the end of the lane's turn. */
static void gather(struct burst *burst, const struct worker_lane *lane, struct op *op)
{
	const struct device *device = lane->io->device;
	const uint32_t max_slice = lane->max_slice;
	int64_t left = (int64_t)(lane->turn_ends - lane->backlog);
	struct burst_slice *slice = burst->slices;

	burst->kind = op->kind == HAUL_OP_WRITE ? SLICE_WRITE : SLICE_READ;
	burst->ticket = &op->ticket;
	burst->lkey = device ? load_relaxed(&op->single.region->registered.lkeys[device->slot]) : 0;
	burst->done = burst->spoiled = false;
	while (op->length <= max_slice && !load_relaxed(&op->progress.cancelled)) {
		struct handoff *next = op->handoff.next;

		*slice++ = (struct burst_slice){ op, op->single.buf, op->single.offset,
						 (uint32_t)op->length };
		left -= (int64_t)op->length;
		if (left <= 0 || slice == burst->slices + BURST_MAX || !next ||
		    next->kind != HANDOFF_PLAIN || !op_of(next)->progress.follows)
			break;
		op = op_of(next);
	}
	burst->count = (uint32_t)(slice - burst->slices);
}

static void mark_posted(struct worker_lane *lane, const struct burst *burst, unsigned count)
{
	struct channel *const channel = lane->channel;
	struct worker_peer *const peer = channel->peer;
	struct list *const ops = &channel->worker->ops;
	struct list *last = ops->prev;
	uint64_t bytes = 0;

	for (const struct burst_slice *slice = burst->slices; slice < burst->slices + count;
	     slice++) {
		struct op *op = slice->op;

		op->progress.step = STEP_TRANSFER;
		op->progress.pending = op->progress.maybe_applied = 1;
		op->progress.cursor = slice->length;
		op->progress.peer = peer;
		op->progress.channel = channel;
		op->active.prev = last;
		last = last->next = &op->active;
		bytes += slice->length;
	}
	last->next = ops;
	ops->prev = last;
	lane->backlog += bytes;
	channel->refs += count;
	channel_posted(channel, lane);
	worker_sweep_by(channel->worker, ((const struct op *)burst->slices[0].op)->deadline);
}

/* Gives results to a chain of ops that were submitted together. */
static void succeed(struct worker_lane *lane, struct op *first, struct op *last, unsigned ops,
		    uint64_t bytes)
{
	struct rail_counters *counters = lane->io->counters;

	count(&counters->ops, ops);
	count(&counters->bytes, bytes);
	count_latency(&lane->channel->peer->counters->ops, first->submitted, lane->worker->now,
		      ops);
	queue_stage_list(first->queue, &first->handoff, &last->handoff);
}

unsigned plain_start(struct haul_worker *worker, struct handoff **list)
{
	struct op *const first = op_of(*list);
	struct worker_lane *lane = lane_for(worker_peer_if_ready(worker, first->peer_id), first);
	struct burst burst;

	if (!lane)
		return 0;
	gather(&burst, lane, first);
	const unsigned count = burst.count ? lane->io->ops->post_burst(lane->io, &burst) : 0;

	if (unlikely(burst.spoiled))
		((struct op *)burst.slices[count].op)->progress.maybe_applied = 1;
	if (!count)
		return 0;
	struct op *const last = burst.slices[count - 1].op;
	uint64_t bytes = 0;

	*list = last->handoff.next;
	if (!burst.done) {
		mark_posted(lane, &burst, count);
		return count;
	}
	for (unsigned i = 0; i < count; i++)
		bytes += burst.slices[i].length;
	succeed(lane, first, last, count, bytes);
	return count;
}

void plain_finish(struct worker_lane *lane)
{
	const struct ledger ledger = lane->io->ledger;
	struct op *const first = ledger_at(&ledger, ledger.head)->op;
	const struct haul_queue *const queue = first->queue;
	const uint64_t submitted = first->submitted;
	uint32_t number = ledger.head + 1;
	uint64_t bytes = first->length;
	struct op *last = first;

	list_unlink(&first->active);
	for (; number != ledger.done; number++) {
		const struct slice *slice = ledger_at(&ledger, number);
		struct op *op = slice->op;

		if (!plain_succeeded(slice) || op->submitted != submitted || op->queue != queue)
			break;
		list_unlink(&op->active);
		last->handoff.next = &op->handoff;
		last = op;
		bytes += slice->length;
	}
	lane->io->ledger.head = number;
	lane->backlog -= bytes;
	ASSERT(lane->channel->refs > number - ledger.head);
	lane->channel->refs -= number - ledger.head; /* the tether has another */
	succeed(lane, first, last, number - ledger.head, bytes);
}
