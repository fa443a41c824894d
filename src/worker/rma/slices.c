/*
 * A slice completes, is refused, is taken back, or is lost with its lane. Unless it completes, its
 * op's cursor goes back to the slice, so a replay posts everything from there again. On the worker.
 */
#include "worker/rma/slices.h"

#include "worker/path/results.h"
#include "worker/path/scheduler.h"
#include "worker/rma/keys.h"
#include "worker/rma/stale.h"
#include "worker/rma/transfer.h"

static void slice_rewind(const struct slice *slice)
{
	struct op *op = slice->op;

	if (op->state == OP_IN_FLIGHT || slice->position < op->cursor)
		op->cursor = slice->position;
	op->segment = op_segments(op);
	transfer_resume(op);
}

/* If it broke its lane, the lane's report has what the device said. */
static COLD void slice_refused(const struct worker_lane *lane, const struct slice *slice)
{
	struct op *op = slice->op;

	if (slice->flags & SLICE_UNTOUCHED)
		op->maybe_applied--;
	if (lane->report.error && lane->io->device && slice->error != -ESTALE)
		op_failf(op, slice->error, "%s; %s", refusal_reason(slice->error),
			 lane->report.why);
	else
		op_fail(op, slice->error, refusal_reason(slice->error));
	slice_rewind(slice);
}

/* Returns whether that was the last chore of an op whose slices have all succeeded. */
static inline bool op_shed_hold(struct op *op)
{
	keys_drop_hold(op);
	return !op->chores;
}

void slices_done(struct worker_lane *lane)
{
	struct ledger *ledger = &lane->io->ledger;
	struct results results = { .channel = lane->channel };
	uint64_t bytes = 0;

	count(&lane->io->counters->ops, ledger->done - ledger->head);
	while (ledger->head != ledger->done) {
		const uint32_t stretch =
			ledger_stretch(ledger, ledger->head, ledger->done - ledger->head);
		const struct slice *slice = ledger_at(ledger, ledger->head);

		ledger->head += stretch;
		for (const struct slice *end = slice + stretch; slice != end; slice++) {
			struct op *op = slice->op;

			ASSERT(op_is_transferring(op) && op->pending);
			if (unlikely(slice->error)) {
				lane->backlog -= slice->length;
				slice_refused(lane, slice);
			} else {
				bytes += slice->length;
			}
			if (--op->pending)
				continue;
			if (likely(op->state == OP_IN_FLIGHT) &&
			    (likely(!op->chores) || op_shed_hold(op)))
				results_add(&results, op);
			else
				op_wake(op);
		}
	}
	ASSERT(lane->backlog >= bytes);
	lane->backlog -= bytes;
	count_on_lane(lane->io, bytes, bytes);
	results_flush(&results);
}

static void slices_withdraw_from(struct worker_lane *lane, struct op *op)
{
	struct ledger *ledger = &lane->io->ledger;
	uint32_t kept = ledger->posted;

	for (uint32_t number = ledger->posted; number != ledger->tail; number++) {
		const struct slice *slice = ledger_at(ledger, number);

		if (slice->op == op) {
			lane->backlog -= slice->length;
			lane->congested = true;
			op->maybe_applied--;
			slice_rewind(slice);
			op_drop_pending(op);
		} else if (kept++ != number) {
			*ledger_at(ledger, kept - 1) = *slice;
		}
	}
	ledger->tail = kept;
	scheduler_lane_writable(lane);
}

void slices_withdraw(struct op *op)
{
	ASSERT(op->status);
	list_for_each (lane, &op->channel->lanes, struct worker_lane, in_channel)
		if (lane->io)
			slices_withdraw_from(lane, op);
}

bool slices_need_fence(const struct ledger *ledger)
{
	for (uint32_t number = ledger->done; number != ledger->posted; number++) {
		const struct slice *slice = ledger_at(ledger, number);

		if (slice->kind != SLICE_READ && !(slice->flags & SLICE_UNTOUCHED))
			return true;
	}
	return false;
}

/* Its op goes on from the slice, and so repeats whatever it has posted since. */
static void slice_lost(struct worker_lane *lane, const struct slice *slice, bool posted)
{
	struct op *op = slice->op;
	const bool once =
		slice->kind == SLICE_WRITE ? op->flags & HAUL_ONCE : slice->kind != SLICE_READ;
	const bool in_doubt = posted && !(slice->flags & SLICE_UNTOUCHED);

	if (once && (in_doubt || slice->length != op->single.length))
		op_failf(op, -ECONNRESET, "its lane was lost, and it may not be replayed: %s",
			 lane->report.why);
	count_on_lane(lane->io, replays, posted && !op->status);
	op->maybe_applied -= !in_doubt;
	slice_rewind(slice);
}

void slices_lost(struct worker_lane *lane)
{
	struct ledger *ledger = &lane->io->ledger;

	slices_done(lane);
	for (; ledger->done != ledger->posted; ledger->head = ++ledger->done) {
		const struct slice *slice = ledger_at(ledger, ledger->done);

		if (slice->error) {
			lane->report.fruitful = true; /* the rail did carry the refusal */
			slice_refused(lane, slice);
		} else {
			slice_lost(lane, slice, true);
		}
		if (slice->error == -ESTALE)
			stale_ticket_refused(slice->op);
		op_drop_pending(slice->op);
	}
	for (; ledger_has_unposted(ledger); ledger->head = ledger->done = ++ledger->posted) {
		const struct slice *slice = ledger_at(ledger, ledger->posted);

		slice_lost(lane, slice, false);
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
		if (worker_lane_works(lane) && ledger_has_slice_of(&lane->io->ledger, op))
			worker_lane_fail(lane, -ETIMEDOUT, false,
					 "a slice of an op that was given up outlasted stop_time");
}
