/* The short path, on the worker. */
#include "worker/rma/plain.h"

#include "queue/queue.h"
#include "worker/rma/transfer.h"

/* The lane that could take an op's slices now, with no detour. */
static struct tether *lane_for(const struct link *link, const struct op *op)
{
	struct channel *channel = link ? link->home : NULL;

	if (!channel || !list_empty(&channel->ready) || op->ticket.instance != channel->instance)
		return NULL;
	struct tether *tether = channel_lane(channel);

	return tether && (!tether->attached->device || ticket_opens(&op->ticket, tether->attached))
		       ? tether
		       : NULL;
}

/* Takes ops while each is one slice, up to the end of the lane's turn. */
static void gather(struct run *run, const struct tether *tether, struct op *op)
{
	const struct device *device = tether->attached->device;
	const uint32_t max_slice = tether->max_slice;
	int64_t left = (int64_t)(tether->turn_ends - tether->backlog);
	struct run_slice *slice = run->slices;

	run->kind = op->kind == HAUL_OP_WRITE ? SLICE_WRITE : SLICE_READ;
	run->ticket = &op->ticket;
	run->lkey = device ? load_relaxed(&op->single.region->pins.lkeys[device->slot]) : 0;
	run->done = run->spoiled = false;
	while (op->length <= max_slice && !load_relaxed(&op->now.cancelled)) {
		struct parcel *next = op->parcel.next;

		*slice++ = (struct run_slice){ op, op->single.buf, op->single.offset,
					       (uint32_t)op->length };
		left -= (int64_t)op->length;
		if (left <= 0 || slice == run->slices + RUN_MAX || !next ||
		    next->kind != PARCEL_PLAIN || !op_of(next)->now.follows)
			break;
		op = op_of(next);
	}
	run->count = (uint32_t)(slice - run->slices);
}

static void mark_posted(struct tether *tether, const struct run *run, unsigned count)
{
	struct channel *const channel = tether->channel;
	struct link *const link = channel->link;
	struct list *const ops = &channel->worker->ops;
	struct list *last = ops->prev;
	uint64_t bytes = 0;

	for (const struct run_slice *slice = run->slices; slice < run->slices + count; slice++) {
		struct op *op = slice->op;

		op->now.step = STEP_TRANSFER;
		op->now.busy = op->now.landed = 1;
		op->now.cursor = slice->length;
		op->now.link = link;
		op->now.channel = channel;
		op->active.prev = last;
		last = last->next = &op->active;
		bytes += slice->length;
	}
	last->next = ops;
	ops->prev = last;
	tether->backlog += bytes;
	channel->refs += count;
	channel_posted(channel, tether);
	worker_sweep_by(channel->worker, ((const struct op *)run->slices[0].op)->deadline);
}

/* Gives results to a chain of ops that were submitted together. */
static void succeed(struct tether *tether, struct op *first, struct op *last, unsigned ops,
		    uint64_t bytes)
{
	struct rail_counters *counters = tether->attached->counters;

	count(&counters->ops, ops);
	count(&counters->bytes, bytes);
	count_latency(&tether->channel->link->tally->ops, first->submitted, tether->worker->now,
		      ops);
	queue_stage_chain(first->queue, &first->parcel, &last->parcel);
}

unsigned plain_start(struct haul_worker *worker, struct parcel **chain)
{
	struct op *const first = op_of(*chain);
	struct tether *tether = lane_for(link_if_ready(worker, first->peer), first);
	struct run run;

	if (!tether)
		return 0;
	gather(&run, tether, first);
	const unsigned count =
		run.count ? tether->attached->ops->post_run(tether->attached, &run) : 0;

	if (unlikely(run.spoiled))
		((struct op *)run.slices[count].op)->now.landed = 1;
	if (!count)
		return 0;
	struct op *const last = run.slices[count - 1].op;
	uint64_t bytes = 0;

	*chain = last->parcel.next;
	if (!run.done) {
		mark_posted(tether, &run, count);
		return count;
	}
	for (unsigned i = 0; i < count; i++)
		bytes += run.slices[i].length;
	succeed(tether, first, last, count, bytes);
	return count;
}

void plain_finish(struct tether *tether)
{
	const struct ledger ledger = tether->attached->ledger;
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
		last->parcel.next = &op->parcel;
		last = op;
		bytes += slice->length;
	}
	tether->attached->ledger.head = number;
	tether->backlog -= bytes;
	tether->channel->refs -= number - ledger.head; /* the tether has another */
	succeed(tether, first, last, number - ledger.head, bytes);
}
