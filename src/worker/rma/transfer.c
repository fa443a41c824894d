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
	op->now.step = STEP_TRANSFER;
	list_enlist(&op->now.channel->ready, &op->wait);
	channel_schedule(op->now.channel);
}

static COLD enum progress refused(struct op *op, struct tether *tether, int error)
{
	if (error == POSTED_AND_SPOILED) {
		op->now.landed++;
		error = -ESTALE;
	}
	if (error != -EAGAIN) {
		op_fail(op, error, refusal_reason(error));
		return MOVED;
	}
	tether->full = true;
	op->now.channel->current = NULL;
	return LANE_FULL;
}

static void copied(struct op *op, const struct lane *lane, uint32_t length)
{
	count(&lane->counters->ops, 1);
	count(&lane->counters->bytes, length);
	op->worker->copied += length;
	if (op->now.cursor < op->length)
		transfer_requeue(op);
	else if (!op->now.busy)
		transfer_resume(op);
}

static inline enum progress post(struct op *op, struct tether *tether, const struct work *work)
{
	struct lane *lane = tether->attached;
	const int result = lane->ops->post(lane, work);

	if (unlikely(result < 0))
		return refused(op, tether, result);
	op->now.landed++;
	op->now.cursor += work->slice.length;
	if (result == POSTED_AND_DONE) {
		copied(op, lane, work->slice.length);
		return MOVED;
	}
	op->now.busy++;
	tether->backlog += work->slice.length;
	channel_posted(op->now.channel, tether);
	if (unlikely(op->now.cursor < op->length))
		transfer_requeue(op);
	return MOVED;
}

/* ---- Reads and writes ---- */

static bool is_plain_region(const struct haul_region *region)
{
	return region && region->kind != REGION_DMABUF;
}

static uint32_t lkey(const struct haul_region *region, const struct lane *lane)
{
	return load_relaxed(&region->pins.lkeys[lane->device->slot]);
}

/* Adds the segments that follow on in the share, as further pieces of one work request. */
static void gather(const struct op *op, const struct tether *tether, struct work *work)
{
	const struct lane *lane = tether->attached;
	const uint32_t most = MIN(lane->max_pieces[work->slice.kind], PIECES_MAX);

	for (const struct segment *next = op->segment + 1;
	     next < op->segments + op->count && work->count < most; next++) {
		if (!next->length)
			continue;
		if (next->position != op->now.cursor + work->slice.length ||
		    next->offset != work->offset + work->slice.length ||
		    !is_plain_region(next->region) ||
		    next->length > tether->max_slice - work->slice.length)
			return;
		work->pieces[work->count++] = (struct piece){ next->buf, (uint32_t)next->length,
							      lkey(next->region, lane) };
		work->slice.length += (uint32_t)next->length;
	}
}

/* For memory that is not plainly registered. Says whether the slice can go as it is. */
static COLD bool prepare_special(struct op *op, const struct lane *lane, struct work *work)
{
	const struct segment *segment = op->segment;

	if (segment->region && !lane->device) {
		op_fail(op, -EOPNOTSUPP, "the buffer is a dmabuf, which only verbs can reach");
		return false;
	}
	if (segment->region) {
		work->slice.flags |= SLICE_DEVICE_MEMORY;
		work->pieces[0].lkey = lkey(segment->region, lane);
		return true;
	}
	work->slice.flags |= SLICE_UNREGISTERED;
	if (lane->device && segment->length > BOUNCE_MAX) {
		transfer_pin(op);
		return false;
	}
	return true;
}

static inline enum progress post_slice(struct op *op, struct tether *tether)
{
	const struct lane *lane = tether->attached;
	struct segment *segment = op->segment;
	uint64_t skip;
	struct work work;

	while (unlikely((skip = op->now.cursor - segment->position) >= segment->length))
		op->segment = ++segment;
	const uint32_t length = (uint32_t)MIN(segment->length - skip, tether->max_slice);

	work.slice = (struct slice){
		.op = op,
		.position = op->now.cursor,
		.buf = segment->buf + skip,
		.length = length,
		.kind = op->kind == HAUL_OP_WRITE ? SLICE_WRITE : SLICE_READ,
		.flags = op->kind == HAUL_OP_WRITE && op->flags & HAUL_VISIBLE ? SLICE_VISIBLE : 0,
	};
	work.ticket = &op->ticket;
	work.offset = segment->offset + skip;
	work.count = 1;
	work.pieces[0] = (struct piece){ work.slice.buf, length, 0 };
	if (likely(is_plain_region(segment->region))) {
		if (lane->device)
			work.pieces[0].lkey = lkey(segment->region, lane);
		if (unlikely(op->count > 1))
			gather(op, tether, &work);
	} else if (!segment->region && !lane->device) {
		work.slice.flags |= SLICE_UNREGISTERED;
	} else if (!prepare_special(op, lane, &work)) {
		return MOVED;
	}
	return post(op, tether, &work);
}

/* ---- Atomics ---- */

static bool is_atomic(const struct op *op)
{
	return op->kind >= HAUL_OP_CAS;
}

/* No NIC is known to do masks, so a masked atomic is a loop of compare-and-swaps. */
static enum progress post_atomic(struct op *op, struct tether *tether)
{
	const bool masked = op->flags & HAUL_MASKED;
	const struct work work = {
		.slice = { .op = op,
			   .buf = &op->now.value,
			   .length = sizeof(uint64_t),
			   .kind = masked || op->kind == HAUL_OP_CAS ? SLICE_CAS : SLICE_FAA },
		.ticket = &op->ticket,
		.offset = op->single.offset,
		.compare = masked ? op->guess : op->atomic.compare,
		.operand = masked ? atomic_apply(op->kind, &op->atomic, op->guess)
				  : op->atomic.operand,
	};

	return post(op, tether, &work);
}

/* A wrong guess changed nothing. It is the end all the same if the op would change nothing. */
static bool must_guess_again(struct op *op)
{
	const uint64_t found = op->now.value;

	if (found == op->guess || atomic_apply(op->kind, &op->atomic, found) == found)
		return false;
	op->guess = found;
	op->now.cursor = 0;
	op->now.landed = 0;
	return true;
}

/* ---- Choosing the lane ---- */

static bool serves(const struct op *op, const struct lane *lane)
{
	if (!is_atomic(op))
		return !lane->device || ticket_opens(&op->ticket, lane);
	return lane->device && lane->spec.remote.slot == op->ticket.atomic_slot &&
	       ticket_opens(&op->ticket, lane);
}

/* Whether the op's ticket is good on a rail that has no lane just now. */
static bool may_get_a_lane(const struct op *op)
{
	const struct view *view = &op->now.link->view;
	const struct ticket *ticket = &op->ticket;
	const uint32_t slots = is_atomic(op) ? 1U << ticket->atomic_slot % DEVICES_MAX : UINT32_MAX;

	if (view_transport(view) == HAUL_TRANSPORT_SHM)
		return !is_atomic(op);
	for (const struct rail_view *rail = view->rails; rail < view->rails + view->rail_count;
	     rail++)
		if (rail->transport == HAUL_TRANSPORT_VERBS &&
		    (ticket->key_mask & slots) >> rail->remote_slot & 1 &&
		    ticket->epoch >= rail->remote_epoch)
			return true;
	return false;
}

/* The lane whose turn it is cannot carry this op. */
static COLD enum progress post_elsewhere(struct op *op, const struct lane *passed)
{
	struct channel *channel = op->now.channel;
	bool hope = false;

	if (!is_atomic(op) && transfer_rekey(op, passed))
		return MOVED;
	list_for_each (tether, &channel->tethers, struct tether, in_channel) {
		const bool live = tether->state == TETHER_LIVE;

		if (live && !serves(op, tether->attached))
			continue;
		if (live && !tether->full &&
		    (is_atomic(op) ? post_atomic(op, tether) : post_slice(op, tether)) == MOVED)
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
	struct tether *tether = channel_lane(channel);

	if (!tether)
		return BLOCKED;
	if (unlikely(is_atomic(op) || !serves(op, tether->attached)))
		return post_elsewhere(op, tether->attached);
	return post_slice(op, tether);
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
	if (likely(!(op->flags & HAUL_NOTICE)) || op->now.status) {
		op_wind_up(op);
		return;
	}
	op->now.applied = true;
	letter_init(&op->letter, FRAME_NOTICE, CLASS_NOTICE, op->notice);
	outbox_post(op);
}

/* An op that was given up has succeeded after all, if its last slice came back in time. */
static COLD void forgive(struct op *op)
{
	if (op->flags & HAUL_NOTICE)
		return;
	free(op->detail);
	op->detail = NULL;
	op->now.status = 0;
}

void transfer_resume(struct op *op)
{
	if (likely(op->now.cursor == op->length) &&
	    !(unlikely(op->flags & HAUL_MASKED) && must_guess_again(op))) {
		if (unlikely(op->now.status))
			forgive(op);
		finished(op);
	} else if (op->now.status) {
		op_wind_up(op);
	} else {
		transfer_requeue(op);
	}
}

/* Says whether the op may go on. */
static COLD bool check_ticket(struct op *op, const struct channel *channel)
{
	const struct ticket *ticket = &op->ticket;
	const int error = ticket->instance == channel->instance && ticket->holder == channel->token
				  ? remote_hold(channel->remote, ticket->share, &op->hold)
				  : -ESTALE;

	if (error)
		op_fail(op, error, error == -ESTALE ? refusal_reason(error) : "out of memory");
	else
		op->now.has_ties = true;
	return !error;
}

void transfer_start(struct op *op)
{
	struct channel *channel = op->now.channel;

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
	op->now.step = STEP_TRANSFER;
	op->segment = op->segments;
	if (unlikely(!list_empty(&channel->ready) || advance(op, channel) != MOVED))
		transfer_requeue(op);
}
