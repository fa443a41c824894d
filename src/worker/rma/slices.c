/*
 * What becomes of slices: done, refused, or lost with their lane. A lost slice rewinds its op's
 * cursor, so everything from there is posted again. On the worker.
 */
#include "worker/rma/plain.h"
#include "worker/rma/transfer.h"

static void rewind_to(struct op *op, const struct slice *slice)
{
	op->handoff.kind = HANDOFF_OP;
	op->progress.cursor = MIN(op->progress.cursor, slice->position);
	op->segment = op->segments;
}

static void fail_if_same_ticket(struct op *op, void *arg)
{
	const struct op *refused = arg;

	if (op->progress.step == STEP_TRANSFER &&
	    op->progress.channel == refused->progress.channel &&
	    !memcmp(&op->ticket, &refused->ticket, sizeof(op->ticket)))
		op_fail(op, -ESTALE, refusal_reason(-ESTALE));
}

static COLD void slice_refused(const struct slice *slice)
{
	struct op *op = slice->op;

	if (slice->flags & SLICE_UNTOUCHED)
		op->progress.maybe_applied--;
	rewind_to(op, slice);
	op_fail(op, slice->error, refusal_reason(slice->error));
}

static void retire(struct worker_lane *lane, const struct slice *slice)
{
	struct rail_counters *counters = lane->io->counters;

	lane->backlog -= slice->length;
	count(&counters->ops, 1);
	if (unlikely(slice->error))
		slice_refused(slice);
	else
		count(&counters->bytes, slice->length);
	op_drop_pending(slice->op);
}

void transfer_completed(struct worker_lane *lane)
{
	struct ledger *ledger = &lane->io->ledger;

	while (ledger->head != ledger->done) {
		const struct slice *slice = ledger_at(ledger, ledger->head);

		if (plain_succeeded(slice)) {
			plain_finish(lane);
			continue;
		}
		ledger->head++;
		if (slice->op)
			retire(lane, slice);
	}
}

bool transfer_needs_fence(const struct ledger *ledger)
{
	for (uint32_t number = ledger->done; number != ledger->tail; number++) {
		const struct slice *slice = ledger_at(ledger, number);

		if (slice->op && slice->kind != SLICE_READ && !(slice->flags & SLICE_UNTOUCHED))
			return true;
	}
	return false;
}

static void slice_lost(struct worker_lane *lane, const struct slice *slice)
{
	struct op *op = slice->op;

	rewind_to(op, slice);
	if (slice->kind == SLICE_CAS || slice->kind == SLICE_FAA ||
	    (slice->kind == SLICE_WRITE && op->flags & HAUL_ONCE))
		op_failf(op, -ECONNRESET, "its lane was lost, and it may not be replayed: %s",
			 lane->report.why);
	if (op->progress.status)
		return;
	count(&lane->io->counters->replays, 1);
	transfer_requeue(op);
}

void transfer_lost(struct worker_lane *lane)
{
	struct ledger *ledger = &lane->io->ledger;

	transfer_completed(lane);
	for (; ledger->done != ledger->tail; ledger->head = ++ledger->done) {
		const struct slice *slice = ledger_at(ledger, ledger->done);

		if (!slice->op)
			continue;
		if (slice->error) {
			lane->report.fruitful = true; /* the rail carried the refusal */
			slice_refused(slice);
		} else {
			slice_lost(lane, slice);
		}
		/* Replayed, each of them would cost another lane. */
		if (slice->error == -ESTALE)
			ops_for_each(lane->worker, fail_if_same_ticket, slice->op);
		op_drop_pending(slice->op);
	}
}

static bool holds_slice_of(const struct ledger *ledger, const struct op *op)
{
	for (uint32_t number = ledger->head; number != ledger->tail; number++)
		if (ledger_at(ledger, number)->op == op)
			return true;
	return false;
}

void transfer_overstayed(struct op *op)
{
	list_for_each (lane, &op->progress.channel->lanes, struct worker_lane, in_channel)
		if (lane->state == WORKER_LANE_LIVE && holds_slice_of(&lane->io->ledger, op))
			worker_lane_fail(lane, -ETIMEDOUT, false,
					 "a slice of an op that was given up outlasted stop_time");
}
