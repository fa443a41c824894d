/* Takes in a stream's packets, cut anywhere, and trusts none of them. On the lane's worker. */
#include "memory/fragile.h"
#include "memory/share.h"
#include "transport/stream/stream.h"

static void stream_owe(struct stream *stream, struct answer answer)
{
	struct answer *last = stream_answer(stream, stream->answers_tail - 1);

	ASSERT(stream->owed < stream->lane.ledger.depth);
	if (answer.type == PACKET_DONE && stream->owed && last->type == PACKET_DONE)
		last->value++;
	else
		*stream_answer(stream, stream->answers_tail++) = answer;
	stream->owed++;
}

/* Where the rest of the payload belongs, or NULL if it is to be discarded. */
static void *stream_destination(struct stream *stream)
{
	struct arrival *in = &stream->in;
	char *to = NULL;

	if (in->type != PACKET_WRITE)
		return in->to ? in->to + in->got : NULL;
	if (in->refusal)
		return NULL;
	const int error = stream_enter(stream, in->share, HAUL_WRITE, in->offset + in->got,
				       in->length - in->got, &to);
	if (error)
		in->refusal = packet_refusal(error, in->got == 0);
	return to;
}

bool stream_destination_is_fragile(const struct stream *stream)
{
	const struct ledger *ledger = &stream->lane.ledger;

	if (stream->in.type == PACKET_WRITE)
		return share_is_fragile(stream->inside);
	return stream->in.type == PACKET_DATA &&
	       region_is_fragile(ledger_at(ledger, ledger->done)->region);
}

void stream_landing_faulted(struct stream *stream)
{
	const struct ledger *ledger = &stream->lane.ledger;

	if (stream->in.type == PACKET_WRITE) {
		stream->in.refusal = packet_refusal(-EFAULT, false);
	} else {
		ASSERT(stream->in.type == PACKET_DATA);
		ledger_at(ledger, ledger->done)->error = -EFAULT;
		stream->in.to = NULL;
	}
}

static void stream_deliver_bundle(struct stream *stream, const uint8_t *bundle, uint32_t length)
{
	stream_end_input(stream); /* the worker may revoke a share because of this bundle */
	stream->lane.user->received(&stream->lane, bundle, length);
}

static void stream_end_payload(struct stream *stream)
{
	struct arrival *in = &stream->in;

	if (in->type == PACKET_SKIP)
		return;
	if (in->type == PACKET_DATA) {
		in->has_data = true;
	} else if (in->type == PACKET_BUNDLE) {
		stream_deliver_bundle(stream, in->bundle, in->length);
	} else if (in->refusal) {
		stream_owe(stream, (struct answer){ .type = PACKET_REFUSED, .value = in->refusal });
	} else {
		stream_owe(stream, (struct answer){ .type = PACKET_DONE, .value = 1 });
	}
}

static void stream_begin_payload(struct stream *stream, enum packet_type type, uint32_t length,
				 void *to)
{
	struct arrival *in = &stream->in;

	in->type = type;
	in->length = length;
	in->got = 0;
	in->to = to;
	in->refusal = 0;
	if (type != PACKET_SKIP)
		in->large = length >= LARGE_PAYLOAD;
	if (unlikely(!length)) {
		stream_destination(stream); /* an empty write is checked like any other */
		stream_end_payload(stream);
	}
}

static void stream_got_request(struct stream *stream, enum packet_type type, uint32_t length)
{
	struct arrival *in = &stream->in;

	in->share = get64(in->header + PACKET_SHARE_AT);
	in->offset = get64(in->header + PACKET_OFFSET_AT);
	if (stream->owed == stream->lane.ledger.depth)
		stream_violated(stream, "it has more than %u requests outstanding",
				stream->lane.ledger.depth);
	else if (type == PACKET_WRITE)
		stream_begin_payload(stream, type, length, NULL);
	else
		stream_owe(stream, (struct answer){ in->share, in->offset, length, PACKET_DATA });
}

static void stream_got_bundle(struct stream *stream, uint32_t length)
{
	if (!length || length > BUNDLE_MAX)
		stream_violated(stream, "it sent a bundle of %u bytes, not 1 to %u", length,
				BUNDLE_MAX);
	else
		stream_begin_payload(stream, PACKET_BUNDLE, length, stream->in.bundle);
}

/* The slice that an answer is for. One whose buffer the output still needs cannot have one. */
static struct slice *stream_oldest(struct stream *stream)
{
	const struct ledger *ledger = &stream->lane.ledger;
	struct slice *slice = ledger_at(ledger, ledger->done);

	if (ledger->done != ledger->posted && stream_has_sent(stream, slice))
		return slice;
	stream_violated(stream, "it answered a request that has not been sent");
	return NULL;
}

static void stream_retire_oldest(struct stream *stream)
{
	stream->in.has_data = false;
	stream->lane.ledger.done++;
}

static void stream_got_data(struct stream *stream, uint32_t length)
{
	const struct slice *slice = stream_oldest(stream);

	if (!slice)
		return;
	if (slice->kind != SLICE_READ || stream->in.has_data)
		stream_violated(stream, "it sent data that no read awaits");
	else if (length != slice->length)
		stream_violated(stream, "it sent %u bytes for a read of %ju", length,
				(uintmax_t)slice->length);
	else
		stream_begin_payload(stream, PACKET_DATA, length, slice->buf);
}

static void stream_got_done(struct stream *stream, uint32_t requests)
{
	count_on_lane(&stream->lane, completions, 1);
	for (; requests; requests--) {
		const struct slice *slice = stream_oldest(stream);

		if (!slice)
			return;
		if (slice->kind == SLICE_READ && !stream->in.has_data) {
			stream_violated(stream, "it completed a read without its data");
			return;
		}
		stream_retire_oldest(stream);
	}
}

static void stream_got_refused(struct stream *stream, uint32_t refusal)
{
	const int error = wire_to_error((uint8_t)refusal);
	struct slice *slice = stream_oldest(stream);

	if (!slice)
		return;
	if (!error) {
		stream_violated(stream, "it refused a request and gave no reason");
		return;
	}
	count_on_lane(&stream->lane, completions, 1);
	slice->error = (int16_t)error;
	if (refusal & REFUSED_UNTOUCHED && !stream->in.has_data)
		slice->flags |= SLICE_UNTOUCHED;
	stream_retire_oldest(stream);
}

static void stream_got_header(struct stream *stream)
{
	const uint8_t type = stream->in.header[0];
	const uint32_t value = packet_value(stream->in.header);

	switch (type) {
	case PACKET_WRITE:
	case PACKET_READ:
		stream_got_request(stream, type, value);
		break;
	case PACKET_BUNDLE:
		stream_got_bundle(stream, value);
		break;
	case PACKET_DATA:
		stream_got_data(stream, value);
		break;
	case PACKET_DONE:
		stream_got_done(stream, value);
		break;
	case PACKET_SKIP:
		stream_begin_payload(stream, PACKET_SKIP, value, NULL);
		break;
	case PACKET_REFUSED:
		stream_got_refused(stream, value);
		break;
	default:
		stream_violated(stream, "it sent a packet of unknown type %u", type);
	}
}

/* These three return how many of the bytes they took. */
static size_t stream_take_header(struct stream *stream, const uint8_t *bytes, size_t length)
{
	struct arrival *in = &stream->in;
	const size_t had = in->header_length;
	const size_t copied = MIN(length, PACKET_REQUEST - had);

	if (likely(copied == PACKET_REQUEST)) /* a constant length needs no call */
		memcpy(in->header, bytes, PACKET_REQUEST);
	else
		memcpy(in->header + had, bytes, copied);
	const size_t size = packet_header_size(in->header[0]);

	if (had + copied < size) {
		in->header_length = (uint8_t)(had + copied);
		return copied;
	}
	in->header_length = 0;
	stream_got_header(stream);
	return size - had;
}

static size_t stream_take_payload(struct stream *stream, const uint8_t *bytes, size_t length)
{
	const size_t taken = MIN(length, stream->in.length - stream->in.got);
	void *to = stream_destination(stream);

	if (to && likely(!stream_destination_is_fragile(stream)))
		memcpy(to, bytes, taken);
	else if (to && !copy_to_fragile(to, bytes, taken))
		stream_landing_faulted(stream);
	stream_landed(stream, taken);
	return taken;
}

/* A bundle that is all there needs no copy. Returns 0 if the bytes begin with anything else. */
static size_t stream_take_whole_bundle(struct stream *stream, const uint8_t *bytes, size_t length)
{
	if (length < PACKET_PREFIX || stream->in.header_length)
		return 0;
	const uint32_t prefix = get32(bytes);
	const uint32_t size = prefix >> PACKET_TYPE_BITS;

	if ((uint8_t)prefix != PACKET_BUNDLE || !size || size > BUNDLE_MAX ||
	    size > length - PACKET_PREFIX)
		return 0;
	stream->in.large = false;
	stream_deliver_bundle(stream, bytes + PACKET_PREFIX, size);
	return PACKET_PREFIX + size;
}

void stream_input(struct stream *stream, const uint8_t *bytes, size_t length)
{
	for (size_t at = 0, taken; at < length && !stream->ended; at += taken) {
		if (stream->in.got < stream->in.length)
			taken = stream_take_payload(stream, bytes + at, length - at);
		else if (!(taken = stream_take_whole_bundle(stream, bytes + at, length - at)))
			taken = stream_take_header(stream, bytes + at, length - at);
	}
}

struct iovec stream_landing(struct stream *stream)
{
	const size_t left = stream->in.length - stream->in.got;
	void *to = left ? stream_destination(stream) : NULL;

	return (struct iovec){ to, to ? left : 0 };
}

void stream_landed(struct stream *stream, size_t length)
{
	stream->in.got += (uint32_t)length;
	if (length && stream->in.got == stream->in.length)
		stream_end_payload(stream);
}
