/* Gathers requests, frames and answers, and writes them out. On the lane's worker. */
#include <errno.h>

#include "memory/share.h"
#include "transport/stream/stream.h"

#define FLUSH_BUDGET (512 * KIB) /* then other lanes have their turn */

/* One write's worth of the output, and the shares that must stay open for it. */
struct gather {
	struct iovec parts[2 * STREAM_REFERENCES + 1];
	struct haul_share *shares[STREAM_REFERENCES];
	unsigned part_count, share_count;
	size_t length;
};

static const char padding[4 * KIB];

static uint8_t *output_append(struct output *out, uint32_t length)
{
	out->used += length;
	return out->bytes + out->used - length;
}

/* The most of the output's own bytes that a payload takes, or that align it. */
static uint32_t output_copied_length(const struct stream *stream, uint32_t payload)
{
	if (payload >= LARGE_PAYLOAD)
		return PACKET_PREFIX + CACHE_LINE;
	return payload <= stream->pipe->copied_max ? payload : 0;
}

/*
 * Starts a packet so that a long payload begins on a cache line of what is written. Some CPUs copy
 * many times slower to a place that is a few bytes further into its page than the source.
 */
static uint8_t *output_append_header(struct output *out, uint32_t header, uint32_t payload)
{
	if (payload >= LARGE_PAYLOAD) {
		const uint32_t skipped = -(out->used + PACKET_PREFIX + header) % CACHE_LINE;

		packet_put(output_append(out, PACKET_PREFIX), PACKET_SKIP, skipped);
		memset(output_append(out, skipped), 0, skipped);
	}
	return output_append(out, header);
}

static void output_append_payload(struct stream *stream, struct reference payload)
{
	struct output *out = &stream->out;

	if (payload.length > stream->pipe->copied_max) {
		ASSERT(out->references_used < STREAM_REFERENCES);
		payload.at = out->used;
		out->references[out->references_used++] = payload;
	} else if (payload.length) {
		memcpy(output_append(out, payload.length), payload.bytes, payload.length);
	}
}

/* Whether a packet fits within one of `parts` equal parts of the output, counted from its start. */
static bool output_fits(const struct stream *stream, uint32_t header, uint32_t payload,
			uint32_t parts)
{
	const struct output *out = &stream->out;

	return (out->used + header + output_copied_length(stream, payload)) * parts <=
		       stream->pipe->output_size &&
	       out->references_used * parts < STREAM_REFERENCES;
}

static bool output_admit(struct stream *stream, uint32_t header, uint32_t payload)
{
	if (unlikely(stream->ended || !output_fits(stream, header, payload, 1))) {
		stream->out.starved = true;
		return false;
	}
	count(&stream->lane.counters->wrs, 1);
	return true;
}

static inline int output_post(struct stream *stream, const struct slice *given, uint64_t share,
			      uint64_t offset)
{
	struct ledger *ledger = &stream->lane.ledger;
	const bool writes = given->kind == SLICE_WRITE;
	const uint32_t payload = writes ? given->length : 0;

	if (ledger_count(ledger) >= stream->window ||
	    !output_admit(stream, PACKET_REQUEST, payload))
		return -EAGAIN;
	struct slice *slice = ledger_push(ledger, given);
	uint8_t *header = output_append_header(&stream->out, PACKET_REQUEST, payload);

	slice->scratch = payload > stream->pipe->copied_max; /* until its reference has been sent */
	packet_put(header, writes ? PACKET_WRITE : PACKET_READ, given->length);
	put64(header + PACKET_SHARE_AT, share);
	put64(header + PACKET_OFFSET_AT, offset);
	output_append_payload(
		stream,
		(struct reference){ .bytes = given->buf, .slice = slice, .length = payload });
	return 0;
}

int stream_post(struct lane *lane, const struct work *work)
{
	return output_post(stream_of(lane), &work->slice, work->ticket->share, work->offset);
}

unsigned stream_post_burst(struct lane *lane, struct burst *burst)
{
	const struct burst_slice *next = burst->slices;

	for (; next < burst->slices + burst->count; next++) {
		const struct slice slice = burst_to_slice(burst->kind, next);

		if (output_post(stream_of(lane), &slice, burst->ticket->share, next->offset))
			break;
	}
	return (unsigned)(next - burst->slices);
}

int stream_send(struct lane *lane, const void *header, uint32_t header_length, const void *payload,
		uint32_t payload_length)
{
	struct stream *stream = stream_of(lane);
	const uint32_t length = header_length + payload_length;

	ASSERT(header_length > 0 && length <= FRAME_MAX);
	if (!output_admit(stream, PACKET_PREFIX + length, 0))
		return -EAGAIN;
	uint8_t *packet = output_append(&stream->out, PACKET_PREFIX + length);

	packet_put(packet, PACKET_FRAME, length);
	memcpy(packet + PACKET_PREFIX, header, header_length);
	if (payload_length)
		memcpy(packet + PACKET_PREFIX + header_length, payload, payload_length);
	return 0;
}

static void output_append_data(struct stream *stream, const struct answer *read)
{
	struct output *out = &stream->out;
	char *bytes;
	const int error =
		stream_enter(stream, read->share, HAUL_READ, read->offset, read->value, &bytes);

	if (error) {
		packet_put(output_append(out, PACKET_PREFIX), PACKET_REFUSED,
			   packet_refusal(error, true));
		return;
	}
	packet_put(output_append_header(out, PACKET_PREFIX, read->value), PACKET_DATA, read->value);
	output_append_payload(
		stream, (struct reference){ bytes, .share = read->share, .length = read->value });
	packet_put(output_append(out, PACKET_PREFIX), PACKET_DONE, 1);
}

/* Answers get the first of a fresh output, but leave half of it if this end's own work waits. */
static void output_append_answers(struct stream *stream)
{
	const uint32_t parts = stream->out.starved ? 2 : 1;

	for (; stream->owed; stream->answers_head++) {
		const struct answer *answer = stream_answer(stream, stream->answers_head);
		const bool data = answer->type == PACKET_DATA;

		if (!output_fits(stream, 2 * PACKET_PREFIX, data ? answer->value : 0, parts))
			break;
		if (data)
			output_append_data(stream, answer);
		else
			packet_put(output_append(&stream->out, PACKET_PREFIX), answer->type,
				   answer->value);
		stream->owed -= answer->type == PACKET_DONE ? answer->value : 1;
	}
	stream_leave(stream);
}

static void gather_part(struct gather *gather, const void *bytes, size_t length)
{
	if (length)
		gather->parts[gather->part_count++] = (struct iovec){ (void *)bytes, length };
	gather->length += length;
}

/* Keeps an answer's share open. If it has gone, the status that follows the reference says so. */
static void gather_share(struct stream *stream, struct gather *gather, struct reference *reference)
{
	struct haul_share **next = &gather->shares[gather->share_count];

	if (gather->share_count && next[-1]->id == reference->share)
		return;
	const int error = share_enter(stream->memory, reference->share, stream->lane.spec.session,
				      0, 0, 0, next);
	if (!error) {
		gather->share_count++;
		return;
	}
	reference->bytes = NULL;
	packet_put(stream->out.bytes + reference->at, PACKET_REFUSED, packet_refusal(error, false));
}

static void gather_output(struct stream *stream, struct gather *gather, size_t room)
{
	struct output *out = &stream->out;
	uint32_t at = out->sent;

	gather->part_count = 0;
	gather->share_count = 0;
	gather->length = 0;
	for (uint32_t i = out->references_sent; i < out->references_used; i++) {
		struct reference *reference = &out->references[i];

		gather_part(gather, out->bytes + at, reference->at - at);
		at = reference->at;
		if (gather->length >= room)
			return;
		if (!reference->slice && reference->bytes)
			gather_share(stream, gather, reference);
		if (!reference->bytes) {
			gather_part(gather, padding, MIN(reference->length, sizeof(padding)));
			return;
		}
		gather_part(gather, reference->bytes, reference->length);
	}
	gather_part(gather, out->bytes + at, out->used - at);
}

/* Moves past what the pipe took. */
static void output_advance(struct output *out, size_t length)
{
	for (; out->references_sent < out->references_used; out->references_sent++) {
		struct reference *reference = &out->references[out->references_sent];

		if (length < reference->at - out->sent)
			break;
		length -= reference->at - out->sent;
		out->sent = reference->at;
		if (length < reference->length) {
			reference->length -= (uint32_t)length;
			if (reference->bytes)
				reference->bytes += length;
			return;
		}
		length -= reference->length;
		if (reference->slice)
			reference->slice->scratch = 0;
	}
	out->sent += (uint32_t)length;
	if (out->sent == out->used && out->references_sent == out->references_used)
		out->sent = out->used = out->references_sent = out->references_used = 0;
}

static size_t output_write_once(struct stream *stream)
{
	const size_t room = stream->pipe->room(stream);
	struct gather gather;

	ASSERT(stream->out.used <= stream->pipe->output_size);
	if (!room)
		return 0;
	gather_output(stream, &gather, MIN(room, FLUSH_BUDGET));
	const ssize_t written = stream->pipe->write(stream, gather.parts, gather.part_count);

	for (unsigned i = 0; i < gather.share_count; i++)
		share_leave(gather.shares[i]);
	if (written < 0)
		stream_broke(stream, (int)written);
	if (written <= 0)
		return 0;
	count(&stream->lane.counters->doorbells, 1);
	output_advance(&stream->out, (size_t)written);
	return (size_t)written;
}

bool stream_flush(struct stream *stream)
{
	struct output *out = &stream->out;
	bool relieved = false;
	size_t total = 0;

	ASSERT(!stream->inside);
	if (!stream_has_output(stream))
		return false;
	output_append_answers(stream);
	while (out->used && total < FLUSH_BUDGET && !relieved) {
		const size_t written = output_write_once(stream);

		if (!written)
			break;
		total += written;
		relieved = out->starved && !out->used;
		output_append_answers(stream);
	}
	if (relieved) {
		out->starved = false;
		stream->lane.user->writable(&stream->lane);
	}
	return total;
}
