/* Decides what goes in a message's frame, and writes it there. */
#include "worker/message/gather.h"

#include "memory/region.h"

static void gather_mark(struct op *op)
{
	op->outgoing.assembled = true;
	op->shape = SHAPE_OTHER;
	op->has_sequel = true;
	store_relaxed(&op->needs_cleanup, true);
}

void gather_add_checksum(struct op *op)
{
	struct outgoing *outgoing = &op->outgoing;

	if (outgoing->header.flags & FRAME_SUMMED)
		return;
	op->flags |= HAUL_CHECKSUM;
	outgoing->header.flags |= FRAME_SUMMED;
	if (!outgoing_is_long(outgoing) &&
	    !frame_fits(outgoing->length + sizeof(uint64_t), op->count)) {
		outgoing_make_long(outgoing);
		outgoing->length = 0;
	}
	outgoing->length += sizeof(uint64_t);
	gather_mark(op);
}

/* How many of the first segments fit in a frame, with so many tickets and other bytes. */
static uint32_t gather_count_fitting(const struct loan *segments, uint32_t count, uint32_t tickets,
				     uint64_t bytes)
{
	for (uint32_t i = 0; i < count; i++) {
		bytes += MIN(segments[i].length, (uint64_t)BUNDLE_MAX);
		if (!frame_fits(bytes, tickets) ||
		    (segments[i].length &&
		     region_slice_flags(segments[i].region) & SLICE_DEVICE_MEMORY))
			return i;
	}
	return count;
}

void gather_add_segments(struct op *op, const struct loan *segments, uint32_t count)
{
	struct outgoing *outgoing = &op->outgoing;
	uint32_t fitting = gather_count_fitting(segments, count, op->count, outgoing->length);

	if (fitting < count) {
		outgoing->header.flags |= FRAME_LONG | FRAME_GATHERED;
		outgoing->wants_reply = true;
		outgoing->length++;
		fitting =
			gather_count_fitting(segments, count, op->count + count, outgoing->length);
	}
	for (uint32_t i = fitting; i < count; i++) {
		if (!segments[i].length)
			continue;
		op_loans(op)[op->count++] = segments[i];
		outgoing->fetched++;
	}
	for (uint32_t i = 0; i < count; i++) {
		if (i >= fitting && segments[i].length)
			continue;
		op_loans(op)[op->count + outgoing->inlined++] = segments[i];
		outgoing->length += (uint32_t)segments[i].length;
	}
	outgoing->header.ticket_count = (uint8_t)op->count;
	gather_mark(op);
}

void gather_write(const struct op *op, uint8_t *to)
{
	const struct outgoing *outgoing = &op->outgoing;
	const uint32_t payload = outgoing->length - frame_trailer_size(&outgoing->header);
	uint8_t *const trailer = to + payload;

	if (payload && !outgoing->inlined)
		memcpy(to, outgoing->payload, payload);
	for (unsigned i = 0; i < outgoing->inlined; i++) {
		const struct loan *segment = op_gathered(op, i);

		if (segment->length)
			to = mempcpy(to, segment->buf, segment->length);
	}
	if (outgoing->header.flags & FRAME_SUMMED)
		put64(trailer, op->checksum);
	if (outgoing->header.flags & FRAME_GATHERED)
		trailer[outgoing->length - payload - 1] = outgoing->fetched;
}
