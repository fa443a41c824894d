/* Bad fields, and buffers that are in no lease. On the queue's thread. */
#include "queue/fields.h"

#include "base/error.h"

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
	void *larger = malloc(size);

	if (!larger)
		return op_reject(op, -ENOMEM, "out of memory for a copy of the op");
	free(op->copy);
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

void op_check_freeable(struct op *op)
{
	store_relaxed(&op->needs_cleanup, true);
	for (const struct slice *segment = op_segments(op); segment < op_segments_end(op);
	     segment++) {
		if (segment->buf && !region_is(segment->region, REGION_CHUNK)) {
			op->flags &= (uint16_t)~HAUL_FREE;
			op_reject(op, -EINVAL,
				  "HAUL_FREE is for buffers from haul_alloc(); none was freed");
		}
	}
}
