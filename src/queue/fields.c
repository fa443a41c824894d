/* Bad fields, and buffers that are in no lease. On the queue's thread. */
#include "queue/fields.h"

#include "base/error.h"
#include "worker/message/gather.h"

bool op_reject(struct op *op, int error, const char *reason)
{
	if (!op->status) {
		op->status = error;
		op->reason = reason;
	}
	op->shape = SHAPE_OTHER;
	op->has_sequel = true;
	store_relaxed(&op->needs_cleanup, true);
	return false;
}

bool op_reject_with_last_error(struct op *op, int error)
{
	if (op->status)
		return false;
	op->detail = detail_new(error_text());
	return op_reject(op, error, op->detail ? op->detail->text : "the op is not valid");
}

bool op_grow_copy(struct op *op, size_t size)
{
	void *larger = realloc(op->copy, size);

	if (!larger)
		return op_reject(op, -ENOMEM, "out of memory for a copy of the op");
	op->copy = larger;
	op->copy_size = size;
	return true;
}

struct haul_region *load_region(struct op *op, const void *buf, uint64_t length, bool written)
{
	const uintptr_t start = (uintptr_t)buf;
	struct haul_region *region = NULL;

	if (length && (!start || start + length < start))
		op_reject(op, -EFAULT, "a buffer is NULL, or runs past the end of memory");
	else if (start && leases_get_new(&op_queue(op)->leases, buf, length, &region))
		op_reject(op, -EFAULT, "a buffer is only partly within a dmabuf's region");
	if (!written || !region || likely(!region->registered.request.read_only))
		return region;
	if (region->kind != REGION_EXPOSED) {
		op_reject(op, -EFAULT, "the op would write to a region that is read-only");
		return region;
	}
	leases_put(&op_queue(op)->leases, region); /* the caller may have made it writable since */
	return NULL;
}

void load_buffer_slowly(struct slice *slice, bool written)
{
	struct op *op = slice->op;

	slice->region = load_region(op, slice->buf, slice->length, written);
	slice->flags |= region_slice_flags(slice->region);
	op->single.flags |= slice->flags & SLICE_CHOOSY;
	if (op->shape == SHAPE_SLICE &&
	    (!slice->length || slice->flags & (SLICE_DEVICE_MEMORY | SLICE_CHOOSY) ||
	     (!slice->region && slice->length > BOUNCE_MAX)))
		op->shape = SHAPE_OTHER;
}

static void op_check_block(struct op *op, const void *buf, const struct haul_region *region)
{
	if (!buf || region_is(region, REGION_CHUNK))
		return;
	op->flags &= (uint16_t)~HAUL_FREE;
	op_reject(op, -EINVAL, "HAUL_FREE is for buffers from haul_alloc(); none was freed");
}

void op_check_freeable(struct op *op)
{
	store_relaxed(&op->needs_cleanup, true);
	for (const struct slice *at = op_segments(op); at < op_segments_end(op); at++)
		op_check_block(op, at->buf, at->region);
	for (unsigned i = 0; i < op_gathered_count(op); i++)
		op_check_block(op, op_gathered(op, i)->buf, op_gathered(op, i)->region);
}

void load_gathered(struct op *op, const struct haul_op *given)
{
	const uint32_t count = given->segment_count;
	struct loan segments[HAUL_LOANS_MAX];

	if (!op_is_message(op))
		op_reject(op, -EINVAL, "segment_count is for messages; a read or write uses count");
	else if (!given->segments || count > HAUL_LOANS_MAX - op->count)
		op_reject(op, -EINVAL,
			  "segments is NULL, or there are more segments and loans than "
			  "HAUL_LOANS_MAX");
	else if (given->buf || given->len)
		op_reject(op, -EINVAL, "an op has either buf and len, or segments, but not both");
	else if (op_reserve_copy(op, (op->count + count) * sizeof(struct loan))) {
		for (uint32_t i = 0; i < count; i++) {
			const struct haul_segment *from = &given->segments[i];

			segments[i] = (struct loan){ .rights = HAUL_READ };
			load_loan(op_queue(op), op, &segments[i], from->buf, from->len, false);
			if (__builtin_add_overflow(op->single.length, from->len,
						   &op->single.length))
				op_reject(op, -ERANGE,
					  "the segments' lengths add up to more than 64 bits");
		}
		gather_add_segments(op, segments, count);
	}
}

void op_check_summable(struct op *op)
{
	bool has_dmabuf = false;

	op->shape = SHAPE_OTHER;
	op->has_sequel = true;
	store_relaxed(&op->needs_cleanup, true);
	if (op->status)
		return;
	for (const struct slice *at = op_segments(op); at < op_segments_end(op); at++)
		has_dmabuf |= region_is(at->region, REGION_DMABUF);
	for (unsigned i = 0; i < op_gathered_count(op); i++)
		has_dmabuf |= region_is(op_gathered(op, i)->region, REGION_DMABUF);
	if (has_dmabuf || (op_is_read_or_write(op) && op->rma.ticket.in_dmabuf))
		op_reject(op, -EOPNOTSUPP,
			  "HAUL_CHECKSUM needs the CPU to read both ends, and one is a dmabuf");
	else if (op_is_read_or_write(op) && !(op->rma.ticket.rights & HAUL_READ))
		op_reject(op, -EACCES,
			  "a checksum would reveal the share's bytes, so HAUL_CHECKSUM needs "
			  "HAUL_READ too");
}
