/*
 * Cuts ops into slices and posts them. An op's cursor runs over its segments as if they were one
 * range. The op has succeeded when all of that range has been posted, and no slice is out. On the
 * worker.
 */
#include "worker/rma/transfer.h"

#include "worker/path/pacer.h"
#include "worker/path/scheduler.h"
#include "worker/rma/atomic.h"
#include "worker/rma/keys.h"
#include "worker/rma/route.h"
#include "worker/rma/stale.h"

void transfer_resume(struct op *op)
{
	if (op->state != OP_POSTING)
		op_move(op, OP_POSTING);
	if (!op->status)
		scheduler_add_transfer(op);
}

static inline void transfer_add_slice(struct op *op, struct worker_lane *lane,
				      const struct slice *slice)
{
	op->pending++;
	op->maybe_applied++;
	op->cursor = slice->position + slice->length;
	lane->backlog += slice->length;
}

/* ---- Reads and writes ---- */

/* For a dmabuf without verbs, or unregistered memory with it. Returns whether it can go now. */
static NOINLINE bool transfer_take_care(struct op *op, const struct slice *segment)
{
	if (segment->flags & SLICE_DEVICE_MEMORY)
		op_fail(op, -EOPNOTSUPP, "the buffer is a dmabuf, which only verbs can reach");
	else if (segment->length > BOUNCE_MAX)
		keys_register(op);
	else
		return true;
	return false;
}

static inline struct slice *transfer_seek_segment(struct op *op)
{
	while (op->cursor - op->segment->position >= op->segment->length)
		op->segment++;
	return op->segment;
}

/* Adds up to `most` bytes at the cursor to the lane. */
static inline struct slice *transfer_cut(struct op *op, struct worker_lane *lane,
					 const struct slice *segment, uint64_t most)
{
	const uint64_t skip = op->cursor - segment->position;
	struct slice *slice = ledger_push(&lane->io->ledger, segment);

	if (unlikely(skip || segment->length > most)) {
		slice->buf += skip;
		slice->offset += skip;
		slice->position += skip;
		slice->length = MIN(segment->length - skip, most);
	}
	transfer_add_slice(op, lane, slice);
	return slice;
}

static inline void transfer_go_on(struct op *op)
{
	if (op->cursor < op->single.length)
		scheduler_add_transfer(op);
	else
		op_move(op, OP_IN_FLIGHT);
}

static void transfer_post_bytes(struct op *op, struct worker_lane *lane)
{
	worker_lane_posted(lane);
	do {
		const struct slice *segment = transfer_seek_segment(op);

		if (unlikely(segment->flags & lane->needs_care) && !transfer_take_care(op, segment))
			return;
		transfer_cut(op, lane, segment, lane->max_slice);
	} while (op->cursor < op->single.length && scheduler_is_lanes_turn(lane));
	transfer_go_on(op);
}

/* Posts one slice, which lies in one registration at each end. */
static void transfer_post_with_care(struct op *op, struct worker_lane *lane)
{
	const struct ticket *ticket = &op->rma.ticket;
	const struct slice *segment = op->segment;
	const struct haul_region *region = segment->region;
	const uint64_t skip = op->cursor - segment->position;
	const bool needs_flush = ticket->in_dmabuf && segment->flags & SLICE_VISIBLE;
	const bool read_back = needs_flush && ticket->rights & HAUL_READ;
	uint64_t most = MIN(lane->max_slice, part_room(ticket->part_bits, segment->offset + skip));

	/* The end of a grant flushes it too, and only a notice would have its owner look sooner. */
	if (needs_flush && !read_back && (!ticket->holder || op->flags & HAUL_NOTICE)) {
		op_fail(op, -EACCES,
			"a write to a dmabuf is made visible by reading it back, so the share "
			"needs HAUL_READ too");
		return;
	}
	if (segment->flags & lane->needs_care && !transfer_take_care(op, segment))
		return;
	if (op->flags & OP_PACED)
		most = MIN(most, op->paid - op->cursor);
	if (region)
		most = MIN(most, part_room(region->registered.part_bits,
					   (uint64_t)(segment->buf - region->base) + skip));
	transfer_cut(op, lane, segment, most)->flags |= read_back ? SLICE_READ_BACK : 0;
	worker_lane_posted(lane);
	transfer_go_on(op);
}

/* ---- Atomics ---- */

/* There is no verb for a masked atomic, so it is a loop of compare-and-swaps. */
static void transfer_post_atomic(struct op *op, struct worker_lane *lane)
{
	const struct atomic_args *args = &op->rma.atomic;
	struct slice_operands *operands = &op->rma.operands;
	const bool masked = op->flags & HAUL_MASKED;
	const struct slice slice = {
		.buf = (char *)&op->value,
		.length = sizeof(op->value),
		.offset = op->single.offset,
		.operands = operands,
		.ticket = &op->rma.ticket,
		.op = op,
		.kind = masked || op->kind == HAUL_OP_CAS ? SLICE_CAS : SLICE_FAA,
		.flags = SLICE_UNREGISTERED,
	};

	if (!lane->io->device->atomics) {
		op_fail(op, -EOPNOTSUPP, refusal_reason(-EOPNOTSUPP));
		return;
	}
	operands->operand =
		masked ? atomic_apply(op->kind, args, operands->compare) : args->operand;
	transfer_add_slice(op, lane, ledger_push(&lane->io->ledger, &slice));
	worker_lane_posted(lane);
	op_move(op, OP_IN_FLIGHT);
}

/* A wrong guess changed nothing. There is no need to try again if the op would change nothing. */
static bool transfer_guessed_wrong(const struct op *op)
{
	return op->value != op->rma.operands.compare &&
	       atomic_apply(op->kind, &op->rma.atomic, op->value) != op->value;
}

/* ---- Ops that only some lanes can carry, or that are under a limit ---- */

static NOINLINE void transfer_post_anywhere(struct op *op, struct worker_lane *chosen)
{
	const bool atomic = op_is_atomic(op);

	if (op->flags & OP_PACED && !pacer_allows(op, op->cursor))
		return;
	transfer_seek_segment(op);
	if (!atomic && !chosen->io->device) {
		(op->flags & OP_PACED ? transfer_post_with_care : transfer_post_bytes)(op, chosen);
		return;
	}
	if (keys_renew(op, chosen) || (op->rma.ticket.part && stale_ticket_fails(op)))
		return;
	struct worker_lane *lane = route_choose(op);

	if (!lane)
		route_await(op);
	else if (scheduler_lane_is_full(lane))
		scheduler_park(op, lane);
	else
		(atomic ? transfer_post_atomic : transfer_post_with_care)(op, lane);
}

enum post_result transfer_post(struct op *op)
{
	ASSERT(op->state == OP_POSTING && !op->status && list_empty(&op->wait));
	if (unlikely(!list_empty(&op->channel->stale_tickets)) && stale_ticket_fails(op))
		return POST_TAKEN;
	struct worker_lane *lane = scheduler_slice_lane(op->channel);

	if (!lane)
		return POST_BLOCKED;
	if (unlikely(op_is_atomic(op) || op->single.flags & (SLICE_CHOOSY | SLICE_PACED) ||
		     op->rma.ticket.peculiar || !worker_lane_opens(lane, &op->rma.ticket)))
		transfer_post_anywhere(op, lane);
	else
		transfer_post_bytes(op, lane);
	return POST_TAKEN;
}

/* ---- The start and the end ---- */

/* Whether a lane can take a slice of this op, and if so takes any hold that it needs. */
static inline bool transfer_admit(struct op *op, const struct channel *channel,
				  const struct worker_lane *lane)
{
	const struct ticket *ticket = &op->rma.ticket;

	if (unlikely(!worker_lane_opens(lane, ticket)))
		return false;
	/* An ordinary exposure of this peer passes at once. Of the rest, only a grant may. */
	return likely(!((ticket->instance ^ channel->instance) | ticket->holder |
			ticket->peculiar)) ||
	       keys_hold_ordinary(op, channel);
}

unsigned transfers_start(struct haul_worker *worker, unsigned most)
{
	struct handoff *next = worker->taken;
	const haul_peer peer = op_of(next)->peer_id;
	struct channel *channel = worker_peer_home(worker, peer, PRIORITY_NORMAL);
	struct worker_lane *lane = likely(channel && scheduler_is_clear(channel))
					   ? scheduler_slice_lane(channel)
					   : NULL;

	if (unlikely(!lane || worker->has_cancels || !list_empty(&channel->stale_tickets)))
		return 0;
	struct ledger *ledger = &lane->io->ledger;
	struct slice *const first = ledger_at(ledger, ledger->tail);
	const struct slice *end =
		first + ledger_stretch(ledger, ledger->tail, MIN(most, ledger_room(ledger)));
	struct slice *slice = first;
	struct list *last = channel->ops.prev;
	uint64_t left = lane->turn_ends - lane->backlog;

	ASSERT(left <= lane->max_slice);
	do {
		struct op *op = op_of(next);
		const uint64_t length = op->single.length;

		if (unlikely(length >= left)) {
			if (length > lane->max_slice)
				break;
			end = slice + 1;
		}
		if (unlikely(!transfer_admit(op, channel, lane)))
			break;
		left -= length;
		op->pending = op->maybe_applied = 1;
		op_move(op, OP_IN_FLIGHT);
		*slice++ = op->single;
		op->channel = channel;
		last = list_join(last, &op->member);
		channel_watch_deadline(channel, op);
		next = next->next;
	} while (slice != end && next && op_of(next)->shape == SHAPE_SLICE &&
		 op_of(next)->peer_id == peer);
	const uint32_t count = (uint32_t)(slice - first);

	list_join(last, &channel->ops);
	worker->taken = next;
	ledger->tail += count;
	channel->refs += count;
	worker->op_count += count;
	lane->backlog = lane->turn_ends - left;
	worker_lane_posted(lane);
	return count;
}

void transfer_start(struct op *op)
{
	const struct ticket *ticket = &op->rma.ticket;
	const bool is_exposure = ticket->instance == op->channel->instance && !ticket->holder;
	const int error = is_exposure ? 0 : keys_hold(op, op->channel);

	if (unlikely(error)) {
		op_fail(op, error, error == -ESTALE ? refusal_reason(error) : "out of memory");
		return;
	}
	op->cursor = 0;
	if (unlikely(op_is_atomic(op))) {
		op->rma.operands.compare = op->rma.atomic.compare;
	} else if (unlikely(!op->single.length)) {
		op_move(op, OP_IN_FLIGHT);
		return;
	}
	op_move(op, OP_POSTING);
	op->segment = op_segments(op);
	if (unlikely(!scheduler_is_clear(op->channel) || transfer_post(op) == POST_BLOCKED))
		scheduler_add_transfer(op);
}

bool transfer_conclude(struct op *op)
{
	ASSERT(op->state == OP_IN_FLIGHT && !op->pending);
	if (unlikely(op->flags & HAUL_MASKED) && transfer_guessed_wrong(op)) {
		op->rma.operands.compare = op->value;
		op->cursor = 0;
		op->maybe_applied = 0;
		transfer_resume(op);
		return false;
	}
	/* An abandoned op has succeeded after all, unless a check or a notice was to follow. */
	if (unlikely(op->status) && !(op->flags & (HAUL_CHECKSUM | HAUL_NOTICE))) {
		free(op->detail);
		op->detail = NULL;
		op->status = 0;
	}
	return true;
}
