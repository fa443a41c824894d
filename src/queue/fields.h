/* Loads the fields that several kinds of op have: buffers and tickets. On the queue's thread. */
#pragma once

#include "queue/queue.h"

/* These make an op one that has failed, and return false. The second takes error_text(). */
bool op_reject(struct op *op, int error, const char *reason) COLD;
bool op_reject_with_last_error(struct op *op, int error) COLD;

bool op_grow_copy(struct op *op, size_t size) COLD;

/* For a buffer that is in no lease. Returns NULL for unregistered memory. */
struct haul_region *load_region(struct op *op, const void *buf, uint64_t length, bool written);
void load_buffer_slowly(struct slice *slice, bool written);

/* For an op that has a segment_count. */
void load_gathered(struct op *op, const struct haul_op *given);

/* For HAUL_FREE, and for HAUL_CHECKSUM. */
void op_check_freeable(struct op *op);
void op_check_summable(struct op *op);

static inline bool op_reserve_copy(struct op *op, size_t size)
{
	return likely(size <= op->copy_size) || op_grow_copy(op, size);
}

/* Only ops of normal priority start in runs. A reply goes by the channel of its call. */
static inline void op_set_priority(struct op *op, enum priority priority)
{
	op->flags &= (uint16_t)~PRIORITY_FLAGS;
	if (priority == PRIORITY_NORMAL || op->kind == HAUL_OP_REPLY)
		return;
	op->flags |= (uint16_t)priority_to_flags(priority);
	op->shape = SHAPE_OTHER;
}

static inline bool region_is(const struct haul_region *region, enum region_kind kind)
{
	return region && region->kind == kind;
}

/* Adds to the slice's flags. */
static inline void load_buffer(struct haul_queue *queue, struct slice *slice, void *buf,
			       uint64_t length, bool written)
{
	slice->buf = buf;
	slice->length = length;
	if (likely(leases_get_first(&queue->leases, buf, length, written)))
		slice->region = queue->leases.all[0].region;
	else if (!(slice->region = leases_get_any(&queue->leases, buf, length, written)))
		load_buffer_slowly(slice, written);
}

/* For a region other than that of the op's `single`. */
static inline void op_keep_region(struct op *op, const struct haul_region *region)
{
	if (region && region->kind != REGION_CHUNK)
		store_relaxed(&op->needs_cleanup, true);
}

static inline void load_loan(struct haul_queue *queue, struct op *op, struct loan *loan, void *buf,
			     uint64_t length, bool written)
{
	loan->buf = buf;
	loan->length = length;
	if (likely(leases_get_first(&queue->leases, buf, length, written)))
		loan->region = queue->leases.all[0].region;
	else if (!(loan->region = leases_get_any(&queue->leases, buf, length, written)))
		loan->region = load_region(op, buf, length, written);
	op_keep_region(op, loan->region);
}

static inline bool load_ticket(struct op *op, const struct haul_op *given, uint32_t rights)
{
	if (unlikely(!given->ticket || !ticket_decode(&op->rma.ticket, given->ticket)))
		return op_reject(op, -EINVAL,
				 "the ticket is missing, or its bytes are not a ticket");
	if (unlikely(!(op->rma.ticket.rights & rights)))
		return op_reject(op, -EACCES, refusal_reason(-EACCES));
	return true;
}

static inline void op_check_range(struct op *op, uint64_t offset, uint64_t length)
{
	uint64_t end;

	if (unlikely(__builtin_add_overflow(offset, length, &end) || end > op->rma.ticket.length))
		op_reject(op, -ERANGE, refusal_reason(-ERANGE));
}
