/* The frames that workers send each other: a header, then tickets, then a payload. */
#pragma once

#include "lane/lane.h"

#define FRAME_HEADER 60
#define EAGER_MAX 4096
#define FRAME_TICKETS_MAX (HAUL_LOANS_MAX + 1)

/* How many frames may be unacknowledged. */
#define FRAME_WINDOW 256

enum frame_type {
	FRAME_ACK,  /* has no number: only the acknowledgement and credits that every frame has */
	FRAME_VOID, /* stands in for a frame whose op has ended */
	FRAME_SEND,
	FRAME_CALL,
	FRAME_NOTICE,  /* the method is the notice */
	FRAME_SERVICE, /* a call that the engine answers; the method is an enum service */
	FRAME_REPLY
};

/* The application's classes of credit come first. */
enum {
	CLASS_NOTICE = HAUL_CLASSES,
	CLASS_SERVICE,
	CLASSES,
	CLASS_NONE = CLASSES
};

struct frame {
	uint8_t type;    /* enum frame_type */
	bool rendezvous; /* the payload is behind the last ticket */
	uint8_t class;
	uint8_t ticket_count;
	uint32_t number;
	uint32_t ack;      /* the last frame taken in */
	uint32_t seen;     /* the last of its own frames that the sender knows to be acknowledged */
	uint8_t ack_error; /* frame `ack` was refused */
	uint8_t error;     /* a reply's */
	uint32_t freed[CLASSES]; /* credits given back since the session began */
	uint64_t call;           /* what an answer to this frame must quote; 0 for none */
	uint64_t answers;        /* a reply's; on the wire, in place of the next two */
	uint32_t method, timeout_ms;

	/* Only when decoded. */
	const uint8_t *tickets, *payload;
	uint32_t length;
};

void frame_encode(uint8_t header[FRAME_HEADER], const struct frame *frame);

/* Says whether the bytes are a well-formed frame. */
bool frame_decode(struct frame *frame, const uint8_t *bytes, uint32_t length);

static inline bool frame_fits(uint64_t payload, uint32_t tickets)
{
	return payload <= EAGER_MAX &&
	       FRAME_HEADER + tickets * sizeof(struct ticket) + payload <= FRAME_MAX;
}

/* Whether a comes after b, among numbers that wrap. */
static inline bool is_after(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) > 0;
}
