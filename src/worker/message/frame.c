/* The layout of a frame's header. Any thread. */
#include "worker/message/frame.h"

enum offset {
	AT_TYPE = 0,
	AT_FLAGS = 1,
	AT_CLASS = 2,
	AT_TICKETS = 3,
	AT_HEADER_LENGTH = 4, /* so that a later version can add fields */
	AT_ACK_ERROR = 6,
	AT_ERROR = 7,
	AT_CALL = 8,
	AT_SUBJECT = 16,
	AT_NUMBER = 24,
	AT_ACK = 28,
	AT_SEEN = 32,
	AT_FREED = 36
};

#define FLAG_PULLED 1

_Static_assert(AT_FREED + CLASSES * sizeof(uint32_t) == FRAME_HEADER, "the credits come last");

void frame_encode(uint8_t header[FRAME_HEADER], const struct frame *frame)
{
	header[AT_TYPE] = frame->type;
	header[AT_FLAGS] = frame->rendezvous ? FLAG_PULLED : 0;
	header[AT_CLASS] = frame->class;
	header[AT_TICKETS] = frame->ticket_count;
	put16(header + AT_HEADER_LENGTH, FRAME_HEADER);
	header[AT_ACK_ERROR] = frame->ack_error;
	header[AT_ERROR] = frame->error;
	put64(header + AT_CALL, frame->call);
	put64(header + AT_SUBJECT, frame->type == FRAME_REPLY
					   ? frame->answers
					   : (uint64_t)frame->timeout_ms << 32 | frame->method);
	put32(header + AT_NUMBER, frame->number);
	put32(header + AT_ACK, frame->ack);
	put32(header + AT_SEEN, frame->seen);
	for (size_t class = 0; class < CLASSES; class ++)
		put32(header + AT_FREED + class * sizeof(uint32_t), frame->freed[class]);
}

static bool frame_makes_sense(const struct frame *frame)
{
	const bool plain = !frame->rendezvous && !frame->ticket_count;

	if (frame->rendezvous && (!frame->ticket_count || frame->length || !frame->call))
		return false;
	switch (frame->type) {
	case FRAME_ACK:
	case FRAME_VOID:
		return plain && frame->class <= CLASS_NONE;
	case FRAME_SEND:
		return frame->ticket_count == frame->rendezvous && frame->class < HAUL_CLASSES &&
		       frame->method < HAUL_TOPIC_FIRST;
	case FRAME_CALL:
		return frame->call && frame->ticket_count - frame->rendezvous <= HAUL_LOANS_MAX &&
		       frame->class < HAUL_CLASSES && frame->method < HAUL_TOPIC_FIRST;
	case FRAME_NOTICE:
		return plain && frame->class == CLASS_NOTICE;
	case FRAME_SERVICE:
		return plain && frame->call && frame->class == CLASS_SERVICE;
	case FRAME_REPLY:
		return frame->ticket_count == frame->rendezvous && frame->class == CLASS_NONE;
	default:
		return false;
	}
}

bool frame_decode(struct frame *frame, const uint8_t *bytes, uint32_t length)
{
	if (length < FRAME_HEADER || length > FRAME_MAX)
		return false;
	const uint32_t header = get16(bytes + AT_HEADER_LENGTH);
	const uint32_t payload_at = header + bytes[AT_TICKETS] * (uint32_t)sizeof(struct ticket);

	if (header < FRAME_HEADER || payload_at > length)
		return false;
	frame->type = bytes[AT_TYPE];
	frame->rendezvous = bytes[AT_FLAGS] & FLAG_PULLED;
	frame->class = bytes[AT_CLASS];
	frame->ticket_count = bytes[AT_TICKETS];
	frame->ack_error = bytes[AT_ACK_ERROR];
	frame->error = bytes[AT_ERROR];
	frame->call = get64(bytes + AT_CALL);
	frame->answers = get64(bytes + AT_SUBJECT);
	frame->method = (uint32_t)frame->answers;
	frame->timeout_ms = (uint32_t)(frame->answers >> 32);
	frame->number = get32(bytes + AT_NUMBER);
	frame->ack = get32(bytes + AT_ACK);
	frame->seen = get32(bytes + AT_SEEN);
	for (size_t class = 0; class < CLASSES; class ++)
		frame->freed[class] = get32(bytes + AT_FREED + class * sizeof(uint32_t));
	frame->tickets = bytes + header;
	frame->payload = bytes + payload_at;
	frame->length = length - payload_at;
	return frame_makes_sense(frame);
}
