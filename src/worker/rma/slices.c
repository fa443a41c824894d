/*
 * A slice completes, is refused, or is lost with its lane. In the last two cases its op's cursor
 * goes back to the slice, so a replay posts everything from there again. On the worker.
 */
#include "worker/rma/slices.h"

#include "worker/rma/plain.h"
#include "worker/rma/transfer.h"

static void slice_rewind(const struct slice *slice)
{
	struct op *op = slice->op;

	op->handoff.kind = HANDOFF_OP; /* it leaves the short path */
	op->cursor = MIN(op->cursor, slice->position);
	op->segment = op->segments;
	transfer_resume(op);
}

static COLD void slice_refused(const struct slice *slice)
{
	struct op *op = slice->op;

	if (slice->flags & SLICE_UNTOUCHED)
		op->maybe_applied--;
	op_fail(op, slice->error, refusal_reason(slice->error));
	slice_rewind(slice);
}

static void slice_done(struct worker_lane *lane, const struct slice *slice)
{
	struct rail_counters *counters = lane->io->counters;

	ASSERT(op_is_transferring(slice->op) && lane->backlog >= slice->length);
	lane->backlog -= slice->length;
	count(&counters->ops, 1);
	if (unlikely(slice->error))
		slice_refused(slice);
	else
		count(&counters->bytes, slice->length);
	op_drop_pending(slice->op);
}

void slices_done(struct worker_lane *lane)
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
			slice_done(lane, slice);
	}
}

bool slices_need_fence(const struct ledger *ledger)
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

	if (slice->kind == SLICE_CAS || slice->kind == SLICE_FAA ||
	    (slice->kind == SLICE_WRITE && op->flags & HAUL_ONCE))
		op_failf(op, -ECONNRESET, "its lane was lost, and it may not be replayed: %s",
			 lane->report.why);
	count(&lane->io->counters->replays, !op->status);
	slice_rewind(slice);
}

/* On verbs a stale key breaks the lane. A replay of any of these ops would break another. */
static void slices_fail_same_ticket(const struct op *refused)
{
	list_for_each (op, &refused->channel->ops, struct op, member)
		if (op_is_transferring(op) &&
		    !memcmp(&op->rma.ticket, &refused->rma.ticket, sizeof(op->rma.ticket)))
			op_fail(op, -ESTALE, refusal_reason(-ESTALE));
}

void slices_lost(struct worker_lane *lane)
{
	struct ledger *ledger = &lane->io->ledger;

	slices_done(lane);
	for (; ledger->done != ledger->tail; ledger->head = ++ledger->done) {
		const struct slice *slice = ledger_at(ledger, ledger->done);

		if (!slice->op)
			continue;
		if (slice->error) {
			lane->report.fruitful = true; /* the rail did carry the refusal */
			slice_refused(slice);
		} else {
			slice_lost(lane, slice);
		}
		if (slice->error == -ESTALE)
			slices_fail_same_ticket(slice->op);
		op_drop_pending(slice->op);
	}
}

static bool ledger_has_slice_of(const struct ledger *ledger, const struct op *op)
{
	for (uint32_t number = ledger->head; number != ledger->tail; number++)
		if (ledger_at(ledger, number)->op == op)
			return true;
	return false;
}

void slices_overdue(struct op *op)
{
	list_for_each (lane, &op->channel->lanes, struct worker_lane, in_channel)
		if (lane->state == WORKER_LANE_LIVE && ledger_has_slice_of(&lane->io->ledger, op))
			worker_lane_fail(lane, -ETIMEDOUT, false,
					 "a slice of an op that was given up outlasted stop_time");
}
