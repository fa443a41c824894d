/* Gathers requests, bundles and answers, and writes them out. On the lane's worker. */
#include <errno.h>

#include "memory/fragile.h"
#include "memory/share.h"
#include "transport/stream/stream.h"

#define WRITE_MAX (512 * KIB)
#define FLUSH_BUDGET (100 * KIB) /* then the input and other lanes have their turn */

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

/* Returns false if its memory faults. A write is tried first, as it cannot be refused halfway. */
static bool output_append_payload(struct stream *stream, struct reference payload, bool fragile)
{
	struct output *out = &stream->out;

	if (payload.length > stream->pipe->copied_max) {
		ASSERT(out->references_used < STREAM_REFERENCES);
		if (unlikely(fragile) && !payload.share &&
		    !fragile_prepare_source(payload.bytes, payload.length))
			return false;
		payload.at = out->used;
		out->references[out->references_used++] = payload;
		out->fragile |= fragile;
	} else if (payload.length) {
		uint8_t *to = output_append(out, payload.length);

		if (unlikely(fragile))
			return copy_from_fragile(to, payload.bytes, payload.length);
		memcpy(to, payload.bytes, payload.length);
	}
	return true;
}

/*
 * Whether a packet fits within one of `parts` equal parts of the output, counted from its start.
 * Requests and answers always leave room for a bundle, so that they cannot keep frames out.
 */
static bool output_fits(const struct stream *stream, uint32_t header, uint32_t payload,
			uint32_t parts)
{
	const struct output *out = &stream->out;

	return (out->used + header + output_copied_length(stream, payload)) * parts <=
		       stream->pipe->output_size - PACKET_PREFIX - BUNDLE_MAX &&
	       out->references_used * parts < STREAM_REFERENCES;
}

struct room stream_open_bundle(struct lane *lane, uint32_t least)
{
	struct stream *stream = stream_of(lane);
	struct output *out = &stream->out;
	const uint32_t start = out->used + PACKET_PREFIX;

	ASSERT(least > 0 && least <= BUNDLE_MAX);
	if (unlikely(stream->ended || start + least > stream->pipe->output_size)) {
		out->starved = true;
		return (struct room){ 0 };
	}
	return (struct room){ out->bytes + start,
			      MIN(stream->pipe->output_size - start, BUNDLE_MAX) };
}

void stream_close_bundle(struct lane *lane, uint32_t length)
{
	packet_put(output_append(&stream_of(lane)->out, PACKET_PREFIX + length), PACKET_BUNDLE,
		   length);
	count_on_lane(lane, wrs, 1);
}

static void output_append_requests(struct stream *stream)
{
	struct ledger *ledger = &stream->lane.ledger;
	struct output *out = &stream->out;

	while (ledger_has_unposted(ledger)) {
		if (ledger_at(ledger, ledger->posted)->ticket->map && stream->pipe->copy) {
			stream->pipe->copy(stream);
			if (!ledger_has_unposted(ledger))
				return;
		}
		struct slice *slice = ledger_at(ledger, ledger->posted);
		const bool writes = slice->kind == SLICE_WRITE;
		const uint32_t length = (uint32_t)slice->length;
		const uint32_t payload = writes ? length : 0;
		const uint32_t start = out->used;

		if (!output_fits(stream, PACKET_REQUEST, payload, 1)) {
			out->starved = true;
			return;
		}
		uint8_t *header = output_append_header(out, PACKET_REQUEST, payload);

		packet_put(header, writes ? PACKET_WRITE : PACKET_READ, length);
		put64(header + PACKET_SHARE_AT, slice->ticket->share);
		put64(header + PACKET_OFFSET_AT, slice->offset);
		if (unlikely(!output_append_payload(
			    stream, (struct reference){ .bytes = slice->buf, .length = payload },
			    region_is_fragile(slice->region)))) {
			out->used = start;
			slice->error = -EFAULT;
			slice->flags |= SLICE_UNTOUCHED;
			ledger_complete_out_of_turn(ledger);
			continue;
		}
		slice->scratch = out->references_gone + out->references_used;
		ledger->posted++;
		count_on_lane(&stream->lane, wrs, 1);
	}
}

static void output_append_data(struct stream *stream, const struct answer *read)
{
	struct output *out = &stream->out;
	const uint32_t start = out->used;
	char *bytes;
	int error = stream_enter(stream, read->share, HAUL_READ, read->offset, read->value, &bytes);

	if (!error) {
		const struct reference payload = { bytes, read->share, .length = read->value };

		packet_put(output_append_header(out, PACKET_PREFIX, read->value), PACKET_DATA,
			   read->value);
		if (!output_append_payload(stream, payload, share_is_fragile(stream->inside)))
			error = -EFAULT;
	}
	if (error) {
		out->used = start;
		packet_put(output_append(out, PACKET_PREFIX), PACKET_REFUSED,
			   packet_refusal(error, true));
	} else {
		packet_put(output_append(out, PACKET_PREFIX), PACKET_DONE, 1);
	}
}

/* Answers get the first of a fresh output, but leave half of it if this end's requests wait. */
static void output_append_answers(struct stream *stream)
{
	const uint32_t parts = ledger_has_unposted(&stream->lane.ledger) ? 2 : 1;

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

static void output_refill(struct stream *stream)
{
	if (stream->owed)
		output_append_answers(stream);
	if (ledger_has_unposted(&stream->lane.ledger))
		output_append_requests(stream);
}

static void gather_part(struct gather *gather, const void *bytes, size_t length)
{
	if (length)
		gather->parts[gather->part_count++] = (struct iovec){ (void *)bytes, length };
	gather->length += length;
}

/* Zeros take the place of the rest of an answer's data, and the status after it says why. */
static void output_refuse_answer(struct output *out, struct reference *reference, int error)
{
	reference->bytes = NULL;
	packet_put(out->bytes + reference->at, PACKET_REFUSED, packet_refusal(error, false));
}

/* Keeps an answer's share open, unless it has gone. */
static void gather_share(struct stream *stream, struct gather *gather, struct reference *reference)
{
	struct haul_share **next = &gather->shares[gather->share_count];

	if (gather->share_count && next[-1]->id == reference->share)
		return;
	const int error = share_enter(stream->memory, reference->share, stream->lane.spec.session,
				      0, 0, 0, next);
	if (error)
		output_refuse_answer(&stream->out, reference, error);
	else
		gather->share_count++;
}

/* With `singly`, it stops after the first reference. */
static void gather_output(struct stream *stream, struct gather *gather, size_t room, bool singly)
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
		if (reference->share && reference->bytes)
			gather_share(stream, gather, reference);
		if (!reference->bytes) {
			gather_part(gather, padding, MIN(reference->length, sizeof(padding)));
			return;
		}
		gather_part(gather, reference->bytes, reference->length);
		if (singly)
			return;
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
	}
	out->sent += (uint32_t)length;
	if (out->sent != out->used || out->references_sent != out->references_used)
		return;
	out->references_gone += out->references_used;
	out->sent = out->used = out->references_sent = out->references_used = 0;
	out->fragile = false;
}

static ssize_t output_offer(struct stream *stream, size_t room, bool singly)
{
	struct gather gather;

	gather_output(stream, &gather, room, singly);
	const ssize_t written = stream->pipe->write(stream, gather.parts, gather.part_count);

	for (unsigned i = 0; i < gather.share_count; i++)
		share_leave(gather.shares[i]);
	return written;
}

/*
 * Some reference has faulted, and its op must fail alone. An answer can be refused halfway. A write
 * cannot, since the other end would store the zeros, so the lane has to go.
 */
static COLD ssize_t output_offer_after_fault(struct stream *stream, size_t room)
{
	struct reference *first = &stream->out.references[stream->out.references_sent];
	const struct ledger *ledger = &stream->lane.ledger;
	const ssize_t written = output_offer(stream, room, true);

	if (written != -EFAULT)
		return written;
	if (first->share) {
		output_refuse_answer(&stream->out, first, -EFAULT);
		return output_offer(stream, room, true);
	}
	uint32_t number = ledger->done;

	while (stream_has_sent(stream, ledger_at(ledger, number)))
		number++;
	ledger_at(ledger, number)->error = -EFAULT;
	return -EFAULT;
}

static size_t output_write_once(struct stream *stream)
{
	const size_t offered = stream->pipe->room(stream);
	const size_t room = MIN(offered, WRITE_MAX);

	ASSERT(stream->out.used <= stream->pipe->output_size);
	if (!room)
		return 0;
	ssize_t written = output_offer(stream, room, false);

	if (unlikely(written == -EFAULT))
		written = output_offer_after_fault(stream, room);
	if (written < 0)
		stream_broke(stream, (int)written);
	if (written <= 0)
		return 0;
	count_on_lane(&stream->lane, doorbells, 1);
	output_advance(&stream->out, (size_t)written);
	return (size_t)written;
}

bool stream_flush(struct stream *stream)
{
	struct output *out = &stream->out;
	const uint32_t done = stream->lane.ledger.done;
	bool emptied = false;
	size_t total = 0;

	ASSERT(!stream->inside);
	if (!stream_has_output(stream))
		return false;
	output_refill(stream);
	for (size_t written; out->used && total < FLUSH_BUDGET; total += written) {
		if (!(written = output_write_once(stream)))
			break;
		emptied |= !out->used;
		output_refill(stream);
	}
	if (unlikely(out->starved) && emptied) {
		out->starved = false;
		stream->lane.user->writable(&stream->lane);
	}
	if (done == stream->lane.ledger.done)
		return total;
	stream_end_input(stream); /* some slices have completed without being sent */
	return true;
}
