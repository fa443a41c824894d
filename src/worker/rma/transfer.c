/*
 * Cuts ops into slices and posts them. An op's cursor runs over its segments as if they were one
 * range; it has succeeded when the cursor is at the end and no slice is out. On the worker.
 */
#include "worker/rma/transfer.h"

#include "worker/message/message.h"
#include "worker/message/service.h"

/* Slices that the CPU copies on the spot make no backlog, so a turn is bounded by count. */
#define SLICES_PER_TURN 256
#define COPIES_PER_TURN (4 * MIB)

enum progress {
	MOVED,     /* the op is no longer the caller's to queue, whatever became of it */
	LANE_FULL, /* another lane may take it */
	BLOCKED
};

void transfer_requeue(struct op *op)
{
	op->progress.step = STEP_TRANSFER;
	list_enlist(&op->progress.channel->ready, &op->wait);
	channel_schedule(op->progress.channel);
}

static COLD enum progress refused(struct op *op, struct worker_lane *lane, int error)
{
	if (error == POSTED_AND_SPOILED) {
		op->progress.maybe_applied++;
		error = -ESTALE;
	}
	if (error != -EAGAIN) {
		op_fail(op, error, refusal_reason(error));
		return MOVED;
	}
	lane->full = true;
	op->progress.channel->current = NULL;
	return LANE_FULL;
}

static void copied(struct op *op, const struct lane *io, uint32_t length)
{
	count(&io->counters->ops, 1);
	count(&io->counters->bytes, length);
	op->worker->copied += length;
	if (op->progress.cursor < op->length)
		transfer_requeue(op);
	else if (!op->progress.pending)
		transfer_resume(op);
}

static inline enum progress post(struct op *op, struct worker_lane *lane, const struct work *work)
{
	struct lane *io = lane->io;
	const int result = io->ops->post(io, work);

	if (unlikely(result < 0))
		return refused(op, lane, result);
	op->progress.maybe_applied++;
	op->progress.cursor += work->slice.length;
	if (result == POSTED_AND_DONE) {
		copied(op, io, work->slice.length);
		return MOVED;
	}
	op->progress.pending++;
	lane->backlog += work->slice.length;
	channel_posted(op->progress.channel, lane);
	if (unlikely(op->progress.cursor < op->length))
		transfer_requeue(op);
	return MOVED;
}

/* ---- Reads and writes ---- */

static bool is_plain_region(const struct haul_region *region)
{
	return region && region->kind != REGION_DMABUF;
}

static uint32_t lkey(const struct haul_region *region, const struct lane *io)
{
	return load_relaxed(&region->registered.lkeys[io->device->slot]);
}

/* Adds the segments that follow on in the share, as further pieces of one work request. */
static void gather(const struct op *op, const struct worker_lane *lane, struct work *work)
{
	const struct lane *io = lane->io;
	const uint32_t most = MIN(io->max_sges[work->slice.kind], SGES_MAX);

	for (const struct segment *next = op->segment + 1;
	     next < op->segments + op->count && work->count < most; next++) {
		if (!next->length)
			continue;
		if (next->position != op->progress.cursor + work->slice.length ||
		    next->offset != work->offset + work->slice.length ||
		    !is_plain_region(next->region) ||
		    next->length > lane->max_slice - work->slice.length)
			return;
		work->sges[work->count++] =
			(struct sge){ next->buf, (uint32_t)next->length, lkey(next->region, io) };
		work->slice.length += (uint32_t)next->length;
	}
}

/* For memory that is not plainly registered. Says whether the slice can go as it is. */
static COLD bool prepare_special(struct op *op, const struct lane *io, struct work *work)
{
	const struct segment *segment = op->segment;

	if (segment->region && !io->device) {
		op_fail(op, -EOPNOTSUPP, "the buffer is a dmabuf, which only verbs can reach");
		return false;
	}
	if (segment->region) {
		work->slice.flags |= SLICE_DEVICE_MEMORY;
		work->sges[0].lkey = lkey(segment->region, io);
		return true;
	}
	work->slice.flags |= SLICE_UNREGISTERED;
	if (io->device && segment->length > BOUNCE_MAX) {
		transfer_pin(op);
		return false;
	}
	return true;
}

static inline enum progress post_slice(struct op *op, struct worker_lane *lane)
{
	const struct lane *io = lane->io;
	struct segment *segment = op->segment;
	uint64_t skip;
	struct work work;

	while (unlikely((skip = op->progress.cursor - segment->position) >= segment->length))
		op->segment = ++segment;
	const uint32_t length = (uint32_t)MIN(segment->length - skip, lane->max_slice);

	work.slice = (struct slice){
		.op = op,
		.position = op->progress.cursor,
		.buf = segment->buf + skip,
		.length = length,
		.kind = op->kind == HAUL_OP_WRITE ? SLICE_WRITE : SLICE_READ,
		.flags = op->kind == HAUL_OP_WRITE && op->flags & HAUL_VISIBLE ? SLICE_VISIBLE : 0,
	};
	work.ticket = &op->ticket;
	work.offset = segment->offset + skip;
	work.count = 1;
	work.sges[0] = (struct sge){ work.slice.buf, length, 0 };
	if (likely(is_plain_region(segment->region))) {
		if (io->device)
			work.sges[0].lkey = lkey(segment->region, io);
		if (unlikely(op->count > 1))
			gather(op, lane, &work);
	} else if (!segment->region && !io->device) {
		work.slice.flags |= SLICE_UNREGISTERED;
	} else if (!prepare_special(op, io, &work)) {
		return MOVED;
	}
	return post(op, lane, &work);
}

/* ---- Atomics ---- */

static bool is_atomic(const struct op *op)
{
	return op->kind >= HAUL_OP_CAS;
}

/* No NIC is known to do masks, so a masked atomic is a loop of compare-and-swaps. */
static enum progress post_atomic(struct op *op, struct worker_lane *lane)
{
	const bool masked = op->flags & HAUL_MASKED;
	const struct work work = {
		.slice = { .op = op,
			   .buf = &op->progress.value,
			   .length = sizeof(uint64_t),
			   .kind = masked || op->kind == HAUL_OP_CAS ? SLICE_CAS : SLICE_FAA },
		.ticket = &op->ticket,
		.offset = op->single.offset,
		.compare = masked ? op->guess : op->atomic.compare,
		.operand = masked ? atomic_apply(op->kind, &op->atomic, op->guess)
				  : op->atomic.operand,
	};

	return post(op, lane, &work);
}

/* A wrong guess changed nothing. It is the end all the same if the op would change nothing. */
static bool must_guess_again(struct op *op)
{
	const uint64_t found = op->progress.value;

	if (found == op->guess || atomic_apply(op->kind, &op->atomic, found) == found)
		return false;
	op->guess = found;
	op->progress.cursor = 0;
	op->progress.maybe_applied = 0;
	return true;
}

/* ---- Choosing the lane ---- */

static bool serves(const struct op *op, const struct lane *io)
{
	if (!is_atomic(op))
		return !io->device || ticket_opens(&op->ticket, io);
	return io->device && io->spec.remote.slot == op->ticket.atomic_slot &&
	       ticket_opens(&op->ticket, io);
}

/* Whether the op's ticket is good on a rail that has no lane just now. */
static bool may_get_a_lane(const struct op *op)
{
	const struct session_snapshot *snapshot = &op->progress.peer->snapshot;
	const struct ticket *ticket = &op->ticket;
	const uint32_t slots = is_atomic(op) ? 1U << ticket->atomic_slot % DEVICES_MAX : UINT32_MAX;

	if (snapshot_transport(snapshot) == HAUL_TRANSPORT_SHM)
		return !is_atomic(op);
	for (const struct rail_snapshot *rail = snapshot->rails;
	     rail < snapshot->rails + snapshot->rail_count; rail++)
		if (rail->transport == HAUL_TRANSPORT_VERBS &&
		    (ticket->key_mask & slots) >> rail->remote_slot & 1 &&
		    ticket->epoch >= rail->remote_epoch)
			return true;
	return false;
}

/* The lane whose turn it is cannot carry this op. */
static COLD enum progress post_elsewhere(struct op *op, const struct lane *passed)
{
	struct channel *channel = op->progress.channel;
	bool hope = false;

	if (!is_atomic(op) && transfer_rekey(op, passed))
		return MOVED;
	list_for_each (lane, &channel->lanes, struct worker_lane, in_channel) {
		const bool live = lane->state == WORKER_LANE_LIVE;

		if (live && !serves(op, lane->io))
			continue;
		if (live && !lane->full &&
		    (is_atomic(op) ? post_atomic(op, lane) : post_slice(op, lane)) == MOVED)
			return MOVED;
		hope |= live;
	}
	if (hope)
		return BLOCKED;
	if (may_get_a_lane(op))
		list_append(&channel->stranded, &op->wait);
	else if (is_atomic(op))
		op_fail(op, -EOPNOTSUPP,
			"the share's atomics live in one NIC, and no lane to that NIC is up");
	else
		op_fail(op, -ESTALE, "the ticket has no key for any rail that is up");
	return MOVED;
}

/* Posts one slice of an op that is on no list. */
static inline enum progress advance(struct op *op, struct channel *channel)
{
	struct worker_lane *lane = channel_lane(channel);

	ASSERT(list_empty(&op->wait) && !op->progress.status);
	if (!lane)
		return BLOCKED;
	if (unlikely(is_atomic(op) || !serves(op, lane->io)))
		return post_elsewhere(op, lane->io);
	return post_slice(op, lane);
}

void transfer_pump(struct channel *channel)
{
	const uint64_t copied_before = channel->worker->copied;

	for (unsigned slices = 0; !list_empty(&channel->ready); slices++) {
		struct op *op = list_first(&channel->ready, struct op, wait);

		if (slices == SLICES_PER_TURN ||
		    channel->worker->copied - copied_before >= COPIES_PER_TURN) {
			channel_schedule(channel);
			return;
		}
		list_remove(&op->wait);
		const enum progress progress = advance(op, channel);

		if (progress != MOVED)
			list_append(channel->ready.next, &op->wait); /* it keeps its turn */
		if (progress == BLOCKED) {
			channel->blocked = true;
			return;
		}
	}
}

/* ---- Start and end ---- */

static void finished(struct op *op)
{
	if (likely(!(op->flags & HAUL_NOTICE)) || op->progress.status) {
		op_wind_up(op);
		return;
	}
	op->progress.applied = true;
	outgoing_init(&op->outgoing, FRAME_NOTICE, CLASS_NOTICE, op->notice);
	outbox_post(op);
}

/* An op that was given up has succeeded after all, if its last slice came back in time. */
static COLD void succeed_after_all(struct op *op)
{
	if (op->flags & HAUL_NOTICE)
		return;
	free(op->detail);
	op->detail = NULL;
	op->progress.status = 0;
}

void transfer_resume(struct op *op)
{
	if (likely(op->progress.cursor == op->length) &&
	    !(unlikely(op->flags & HAUL_MASKED) && must_guess_again(op))) {
		if (unlikely(op->progress.status))
			succeed_after_all(op);
		finished(op);
	} else if (op->progress.status) {
		op_wind_up(op);
	} else {
		transfer_requeue(op);
	}
}

/* Says whether the op may go on. */
static COLD bool check_ticket(struct op *op, const struct channel *channel)
{
	const struct ticket *ticket = &op->ticket;
	const int error =
		ticket->instance == channel->instance && ticket->holder == channel->wire_id
			? remote_engine_hold(channel->remote, ticket->share, &op->hold)
			: -ESTALE;

	if (error)
		op_fail(op, error, error == -ESTALE ? refusal_reason(error) : "out of memory");
	else
		op->progress.has_ties = true;
	return !error;
}

void transfer_start(struct op *op)
{
	struct channel *channel = op->progress.channel;

	if (unlikely(op->ticket.instance != channel->instance || op->ticket.holder) &&
	    !check_ticket(op, channel))
		return;
	if (unlikely(is_atomic(op))) {
		op->length = sizeof(uint64_t);
		op->guess = op->atomic.compare;
	} else if (unlikely(!op->length)) {
		finished(op);
		return;
	}
	op->progress.step = STEP_TRANSFER;
	op->segment = op->segments;
	if (unlikely(!list_empty(&channel->ready) || advance(op, channel) != MOVED))
		transfer_requeue(op);
}
