/*
 * The frames that workers send each other, and how to read them. Any thread.
 *
 * A frame is a header, then tickets, then a payload. A lane carries frames in bundles. The first
 * header of a bundle is followed by a receipt, which speaks for the whole bundle.
 */
#pragma once

#include "lane/lane.h"
#include "worker/core/op.h"

#define EAGER_MAX 4096
#define FRAME_HEADER ((uint32_t)sizeof(struct frame_header))
#define FIRST_HEADER (FRAME_HEADER + (uint32_t)sizeof(struct receipt))

enum frame_type {
	FRAME_ACK,  /* has no number, and is sent only for the sake of its receipt */
	FRAME_VOID, /* stands in for a frame whose op has ended */
	FRAME_SEND,
	FRAME_CALL,
	FRAME_NOTICE,  /* the method is the notice */
	FRAME_SERVICE, /* a call that the engine answers; the method is an enum service */
	FRAME_REPLY,
	FRAME_PART /* has no number: see push.h */
};

enum frame_flags {
	FRAME_LONG = 1 << 0, /* the receiver must read the payload, by the last ticket */
	/*
	 * In the first frame of a bundle: each `size` in the bundle is that of its whole frame.
	 * Without it, the bundle is one frame, and `size` says where its tickets begin.
	 */
	FRAME_SIZED = 1 << 1,
	/* In a reply: no op will present the keys of the call's loans again. */
	FRAME_LOANS_ENDED = 1 << 2,
	/* The next two each add a field after the payload, in this order. */
	FRAME_SUMMED = 1 << 3, /* the checksum of the whole payload */
	/* A long payload begins in the frame. A byte says how many tickets have the rest of it. */
	FRAME_GATHERED = 1 << 4,
	/* In a SERVICE_CHECK: the answer may wait a little, to share a packet with others. */
	FRAME_UNHURRIED = 1 << 5,
	FRAME_TRAILED = FRAME_SUMMED | FRAME_GATHERED
};

enum service {
	SERVICE_LOOKUP = 1, /* takes a name, and returns a ticket */
	SERVICE_REKEY,   /* takes a share's id and any part, and returns a ticket with its keys */
	SERVICE_ATOMIC,  /* performs an atomic with the CPU, and returns the old value */
	SERVICE_REVOKED, /* takes the id of a grant that has ended: see session/remote_engine.h */
	SERVICE_CHECK,   /* takes a share's id, a checksum and ranges: see checksum.h */
	SERVICE_DRAINING /* takes nothing: see drain.h */
};

/* Laid out as on the wire, where it is little-endian. */
struct receipt {
	uint32_t number; /* of the bundle's first numbered frame. The others count up from it */
	uint32_t ack;    /* the last frame that the sender has received */
	uint32_t seen;   /* the last of its own frames that the sender knows to be acknowledged */
	uint32_t freed[CLASSES]; /* credits given back since the session began */
};

_Static_assert(FRAME_HEADER == 24 && FIRST_HEADER == 60, "headers are their bytes");
_Static_assert(FIRST_HEADER <= RECEIPT_MAX, "a lane may keep a bare receipt");

/* A frame that has arrived. */
struct frame {
	struct frame_header header;
	const uint8_t *tickets, *payload;
	size_t length; /* of the payload */
	/* frame_read_trailer() sets those that the flags call for. */
	uint64_t sum;
	uint8_t fetched;
};

static inline uint64_t frame_subject(uint32_t method, uint32_t timeout_ms)
{
	return (uint64_t)timeout_ms << 32 | method;
}

static inline uint32_t frame_method(const struct frame_header *header)
{
	return (uint32_t)header->subject;
}

static inline uint32_t frame_timeout_ms(const struct frame_header *header)
{
	return (uint32_t)(header->subject >> 32);
}

static inline bool frame_is_long(const struct frame_header *header)
{
	return header->flags & FRAME_LONG;
}

/* How many of its last tickets are for the payload. */
static inline unsigned frame_fetched(const struct frame *frame)
{
	return frame->header.flags & FRAME_GATHERED ? frame->fetched
						    : frame_is_long(&frame->header);
}

static inline uint32_t frame_trailer_size(const struct frame_header *header)
{
	return (header->flags & FRAME_SUMMED ? (uint32_t)sizeof(uint64_t) : 0) +
	       !!(header->flags & FRAME_GATHERED);
}

static inline bool frame_fits(uint64_t payload, uint32_t tickets)
{
	return payload <= EAGER_MAX &&
	       (!tickets || FIRST_HEADER + tickets * sizeof(struct ticket) + payload <= BUNDLE_MAX);
}

/* Whether a comes after b, among numbers that wrap. */
static inline bool number_is_after(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) > 0;
}

/* Between host and wire order, either way. They compile to nothing on a little-endian host. */
static inline void frame_header_swap(struct frame_header *header)
{
	header->size = le16toh(header->size);
	header->call = le64toh(header->call);
	header->subject = le64toh(header->subject);
}

static inline void receipt_swap(struct receipt *receipt)
{
	receipt->number = le32toh(receipt->number);
	receipt->ack = le32toh(receipt->ack);
	receipt->seen = le32toh(receipt->seen);
	for (size_t class = 0; class < CLASSES; class ++)
		receipt->freed[class] = le32toh(receipt->freed[class]);
}

/* ---- Reading. The peer may be changing the bytes, so only copies of them are checked. ---- */

static inline bool frame_is_for_a_method(const struct frame_header *header)
{
	return header->class < HAUL_CLASSES && frame_method(header) < HAUL_TOPIC_FIRST;
}

static ALWAYS_INLINE bool frame_suits_its_type(const struct frame_header *header, unsigned loans)
{
	if (header->type == FRAME_REPLY)
		return !loans && header->class == CLASS_NONE;
	if (header->type == FRAME_CALL)
		return frame_is_for_a_method(header) && header->call && loans <= HAUL_LOANS_MAX;
	if (header->type == FRAME_SEND)
		return frame_is_for_a_method(header) && !loans;
	if (header->ticket_count)
		return false;
	if (header->type == FRAME_NOTICE)
		return header->class == CLASS_NOTICE;
	if (header->type == FRAME_SERVICE)
		return header->class == CLASS_SERVICE && header->call;
	return header->class <= CLASS_NONE &&
	       (header->type == FRAME_ACK || header->type == FRAME_VOID ||
		header->type == FRAME_PART);
}

/* For a frame that has had any trailer taken off. */
static inline bool frame_makes_sense(const struct frame *frame)
{
	const struct frame_header *header = &frame->header;
	const unsigned fetched = frame_fetched(frame);

	if (frame_is_long(header) && (!fetched || fetched > header->ticket_count || !header->call ||
				      (frame->length && !(header->flags & FRAME_GATHERED))))
		return false;
	return frame_suits_its_type(header, header->ticket_count - fetched);
}

/* Takes the trailer off the payload of a frame that has one. Returns false if it is impossible. */
static inline bool frame_read_trailer(struct frame *frame)
{
	const struct frame_header *header = &frame->header;
	const uint32_t size = frame_trailer_size(header);

	if (frame->length < size || (header->flags & FRAME_GATHERED && !frame_is_long(header)))
		return false;
	frame->length -= size;
	frame->sum = header->flags & FRAME_SUMMED ? get64(frame->payload + frame->length) : 0;
	frame->fetched = frame->payload[frame->length + size - 1];
	return header->type == FRAME_SEND || header->type == FRAME_CALL ||
	       header->type == FRAME_REPLY;
}

static inline void frame_read_header(struct frame *frame, const uint8_t *bytes)
{
	memcpy(&frame->header, bytes, FRAME_HEADER);
	frame_header_swap(&frame->header);
}

static inline bool frame_read_body(struct frame *frame, const uint8_t *bytes, uint32_t header_size,
				   uint32_t size)
{
	const uint32_t payload_at =
		header_size + frame->header.ticket_count * (uint32_t)sizeof(struct ticket);

	if (unlikely(payload_at > size))
		return false;
	frame->tickets = bytes + header_size;
	frame->payload = bytes + payload_at;
	frame->length = size - payload_at;
	return true;
}

/* Reads the start of a bundle. This and the next return false if the sizes are impossible. */
static inline bool frame_read_first(struct frame *frame, struct receipt *receipt,
				    const uint8_t *bytes, uint32_t length)
{
	if (length < FIRST_HEADER || length > BUNDLE_MAX)
		return false;
	frame_read_header(frame, bytes);
	memcpy(receipt, bytes + FRAME_HEADER, sizeof(*receipt));
	receipt_swap(receipt);
	const uint32_t size = frame->header.size;

	if (frame->header.flags & FRAME_SIZED)
		return size <= length && frame_read_body(frame, bytes, FIRST_HEADER, size);
	return size >= FIRST_HEADER && frame_read_body(frame, bytes, size, length);
}

static inline const uint8_t *frame_end(const struct frame *frame)
{
	return frame->payload + frame->length;
}

/* Replaces a frame by the one after it, in a bundle that ends at `end`. */
static inline bool frame_read_next(struct frame *frame, const uint8_t *end)
{
	const uint8_t *bytes = frame_end(frame);

	if (unlikely(end - bytes < FRAME_HEADER))
		return false;
	frame_read_header(frame, bytes);
	return frame->header.size <= end - bytes &&
	       frame_read_body(frame, bytes, FRAME_HEADER, frame->header.size);
}
