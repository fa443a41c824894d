/*
 * Cuts ops into slices and posts them. An op's cursor runs over its segments as if they were one
 * range. The op has succeeded when the cursor is at the end and no slice is out. On the worker.
 */
#include "worker/rma/transfer.h"

#include "worker/path/scheduler.h"
#include "worker/rma/atomic.h"
#include "worker/rma/keys.h"

void transfer_resume(struct op *op)
{
	if (op->state != OP_POSTING)
		op_move(op, OP_POSTING);
	if (!op->status)
		scheduler_add_transfer(op);
}

static COLD enum post_result transfer_refused(struct op *op, struct worker_lane *lane, int error)
{
	if (error == -EAGAIN) {
		scheduler_lane_full(lane);
		return POST_LANE_FULL;
	}
	if (error == POSTED_AND_SPOILED) {
		op->maybe_applied++;
		error = -ESTALE;
	}
	op_fail(op, error, refusal_reason(error));
	return POST_TAKEN;
}

static inline enum post_result transfer_post(struct op *op, struct worker_lane *lane,
					     const struct work *work)
{
	struct lane *io = lane->io;
	const uint32_t length = work->slice.length;
	const int result = io->ops->post(io, work);

	if (unlikely(result < 0))
		return transfer_refused(op, lane, result);
	op->maybe_applied++;
	op->cursor += length;
	if (result == POSTED_AND_DONE) {
		count(&io->counters->ops, 1);
		count(&io->counters->bytes, length);
		op->worker->copied += length;
	} else {
		op->pending++;
		lane->backlog += length;
		worker_lane_posted(lane);
	}
	if (unlikely(op->cursor < op->length)) {
		scheduler_add_transfer(op);
		return POST_TAKEN;
	}
	op_move(op, OP_IN_FLIGHT);
	if (!op->pending)
		op_wake(op);
	return POST_TAKEN;
}

/* ---- Reads and writes ---- */

static bool segment_is_registered_ram(const struct segment *segment)
{
	return segment->region && segment->region->kind != REGION_DMABUF;
}

/* Adds the segments that come next in the share, as more SGEs of the same work request. */
static void transfer_gather(const struct op *op, const struct worker_lane *lane, struct work *work)
{
	const struct lane *io = lane->io;
	const uint32_t most = MIN(io->max_sges[work->slice.kind], SGES_MAX);

	for (const struct segment *next = op->segment + 1;
	     next < op->segments + op->count && work->count < most; next++) {
		if (!next->length)
			continue;
		if (next->position != op->cursor + work->slice.length ||
		    next->offset != work->offset + work->slice.length ||
		    !segment_is_registered_ram(next) ||
		    next->length > lane->max_slice - work->slice.length)
			return;
		work->sges[work->count++] =
			(struct sge){ next->buf, (uint32_t)next->length, segment_lkey(next, io) };
		work->slice.length += (uint32_t)next->length;
	}
}

/* For a dmabuf, or unregistered memory on verbs. Returns whether the slice can be posted now. */
static COLD bool transfer_prepare_special(struct op *op, const struct lane *io, struct work *work)
{
	const struct segment *segment = op->segment;

	if (!io->device) {
		op_fail(op, -EOPNOTSUPP, "the buffer is a dmabuf, which only verbs can reach");
		return false;
	}
	if (segment->region) {
		work->slice.flags |= SLICE_DEVICE_MEMORY;
		work->sges[0].lkey = segment_lkey(segment, io);
		return true;
	}
	work->slice.flags |= SLICE_UNREGISTERED;
	if (segment->length <= BOUNCE_MAX)
		return true;
	keys_register(op);
	return false;
}

static inline enum post_result transfer_post_bytes(struct op *op, struct worker_lane *lane)
{
	const struct lane *io = lane->io;
	const bool writes = op->kind == HAUL_OP_WRITE;
	struct segment *segment = op->segment;
	uint64_t skip;
	struct work work;

	while (unlikely((skip = op->cursor - segment->position) >= segment->length))
		op->segment = ++segment;
	const uint32_t length = (uint32_t)MIN(segment->length - skip, lane->max_slice);

	work.slice = (struct slice){
		.op = op,
		.position = op->cursor,
		.buf = segment->buf + skip,
		.length = length,
		.kind = writes ? SLICE_WRITE : SLICE_READ,
		.flags = writes && op->flags & HAUL_VISIBLE ? SLICE_VISIBLE : 0,
	};
	work.ticket = &op->rma.ticket;
	work.offset = segment->offset + skip;
	work.count = 1;
	work.sges[0] = (struct sge){ work.slice.buf, length, 0 };
	if (likely(segment_is_registered_ram(segment))) {
		if (io->device)
			work.sges[0].lkey = segment_lkey(segment, io);
		if (unlikely(op->count > 1))
			transfer_gather(op, lane, &work);
	} else if (!segment->region && !io->device) {
		work.slice.flags |= SLICE_UNREGISTERED;
	} else if (!transfer_prepare_special(op, io, &work)) {
		return POST_TAKEN;
	}
	return transfer_post(op, lane, &work);
}

/* ---- Atomics ---- */

/* There is no verb for a masked atomic, so it is a loop of compare-and-swaps. */
static enum post_result transfer_post_atomic(struct op *op, struct worker_lane *lane)
{
	const struct atomic_args *args = &op->rma.atomic;
	const bool masked = op->flags & HAUL_MASKED;
	const struct work work = {
		.slice = { .op = op,
			   .buf = &op->value,
			   .length = sizeof(uint64_t),
			   .kind = masked || op->kind == HAUL_OP_CAS ? SLICE_CAS : SLICE_FAA },
		.ticket = &op->rma.ticket,
		.offset = op->single.offset,
		.compare = masked ? op->rma.guess : args->compare,
		.operand = masked ? atomic_apply(op->kind, args, op->rma.guess) : args->operand,
	};

	return transfer_post(op, lane, &work);
}

/* A wrong guess changed nothing. There is no need to try again if the op would change nothing. */
static bool transfer_guessed_wrong(const struct op *op)
{
	return op->value != op->rma.guess &&
	       atomic_apply(op->kind, &op->rma.atomic, op->value) != op->value;
}

/* ---- Ops that only some lanes can carry ---- */

static bool transfer_fits_lane(const struct op *op, const struct lane *io)
{
	const struct ticket *ticket = &op->rma.ticket;

	if (!op_is_atomic(op))
		return !io->device || ticket_opens(ticket, io);
	return io->device && io->spec.remote.slot == ticket->atomic_slot &&
	       ticket_opens(ticket, io);
}

/* Whether the op's ticket is valid on a rail that has no lane just now. */
static bool transfer_may_get_a_lane(const struct op *op)
{
	const struct session_snapshot *snapshot = &op->channel->peer->snapshot;
	const struct ticket *ticket = &op->rma.ticket;
	const uint32_t slots =
		op_is_atomic(op) ? 1U << ticket->atomic_slot % DEVICES_MAX : UINT32_MAX;

	if (snapshot_transport(snapshot) == HAUL_TRANSPORT_SHM)
		return !op_is_atomic(op);
	for (const struct rail_snapshot *rail = snapshot->rails;
	     rail < snapshot->rails + snapshot->rail_count; rail++)
		if (rail->transport == HAUL_TRANSPORT_VERBS &&
		    (ticket->key_mask & slots) >> rail->remote_slot & 1 &&
		    ticket->epoch >= rail->remote_epoch)
			return true;
	return false;
}

/* For an op that the scheduler's choice of lane may not suit. It takes the first lane that does. */
static COLD enum post_result transfer_post_anywhere(struct op *op, const struct lane *chosen)
{
	const bool atomic = op_is_atomic(op);
	bool fits_a_full_lane = false;

	if (!atomic && keys_renew(op, chosen))
		return POST_TAKEN;
	list_for_each (lane, &op->channel->lanes, struct worker_lane, in_channel) {
		if (lane->state != WORKER_LANE_LIVE || !transfer_fits_lane(op, lane->io))
			continue;
		if (!lane->full && (atomic ? transfer_post_atomic(op, lane)
					   : transfer_post_bytes(op, lane)) == POST_TAKEN)
			return POST_TAKEN;
		fits_a_full_lane = true;
	}
	if (fits_a_full_lane)
		return POST_BLOCKED;
	if (transfer_may_get_a_lane(op))
		scheduler_strand(op);
	else if (atomic)
		op_fail(op, -EOPNOTSUPP,
			"the share's atomics live in one NIC, and no lane to that NIC is up");
	else
		op_fail(op, -ESTALE, "the ticket has no key for any rail that is up");
	return POST_TAKEN;
}

enum post_result transfer_post_slice(struct op *op)
{
	ASSERT(op->state == OP_POSTING && !op->status && list_empty(&op->wait));
	struct worker_lane *lane = scheduler_slice_lane(op->channel);

	if (!lane)
		return POST_BLOCKED;
	if (unlikely(op_is_atomic(op) || !transfer_fits_lane(op, lane->io)))
		return transfer_post_anywhere(op, lane->io);
	return transfer_post_bytes(op, lane);
}

/* ---- The start and the end ---- */

void transfer_start(struct op *op)
{
	const struct ticket *ticket = &op->rma.ticket;

	if (unlikely(ticket->instance != op->channel->instance || ticket->holder) && !keys_hold(op))
		return;
	if (unlikely(op_is_atomic(op))) {
		op->length = sizeof(uint64_t);
		op->rma.guess = op->rma.atomic.compare;
	} else if (unlikely(!op->length)) {
		op_move(op, OP_IN_FLIGHT);
		return;
	}
	op_move(op, OP_POSTING);
	op->segment = op->segments;
	if (unlikely(!scheduler_is_clear(op->channel) || transfer_post_slice(op) != POST_TAKEN))
		scheduler_add_transfer(op);
}

bool transfer_conclude(struct op *op)
{
	ASSERT(op->cursor == op->length && !op->pending);
	if (unlikely(op->flags & HAUL_MASKED) && transfer_guessed_wrong(op)) {
		op->rma.guess = op->value;
		op->cursor = 0;
		op->maybe_applied = 0;
		transfer_resume(op);
		return false;
	}
	/* An abandoned op has succeeded after all, unless it still has a notice to send. */
	if (unlikely(op->status) && !(op->flags & HAUL_NOTICE)) {
		free(op->detail);
		op->detail = NULL;
		op->status = 0;
	}
	return true;
}
