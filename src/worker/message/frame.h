/* The frames that workers send each other: a header, then tickets, then a payload. Any thread. */
#pragma once

#include "lane/lane.h"
#include "worker/core/op.h"

#define FRAME_HEADER 60
#define EAGER_MAX 4096
#define FRAME_TICKETS_MAX (HAUL_LOANS_MAX + 1)

enum frame_type {
	FRAME_ACK,  /* has no number, and carries only an acknowledgement and credits */
	FRAME_VOID, /* stands in for a frame whose op has ended */
	FRAME_SEND,
	FRAME_CALL,
	FRAME_NOTICE,  /* the method is the notice */
	FRAME_SERVICE, /* a call that the engine answers; the method is an enum service */
	FRAME_REPLY
};

enum service {
	SERVICE_LOOKUP = 1, /* takes a name, and returns a ticket */
	SERVICE_REKEY,      /* takes an exposure's id, and returns a ticket with the current keys */
	SERVICE_ATOMIC,     /* performs an atomic with the CPU, and returns the old value */
	SERVICE_REVOKED /* takes the id of a grant that has ended: see session/remote_engine.h */
};

struct frame {
	uint8_t type;    /* enum frame_type */
	bool rendezvous; /* the receiver must read the payload, by the last ticket */
	uint8_t class;
	uint8_t ticket_count;
	uint32_t number;
	uint32_t ack;      /* the last frame that the sender has received */
	uint32_t seen;     /* the last of its own frames that the sender knows to be acknowledged */
	uint8_t ack_error; /* frame `ack` was refused */
	uint8_t error;     /* in a reply */
	uint32_t freed[CLASSES]; /* credits given back since the session began */
	uint64_t call;           /* the id that a reply must quote; 0 if none is wanted */
	uint64_t answers;        /* in a reply; on the wire it replaces the next two */
	uint32_t method, timeout_ms;

	/* Only when decoded. */
	const uint8_t *tickets, *payload;
	uint32_t length;
};

void frame_encode(uint8_t header[FRAME_HEADER], const struct frame *frame);

/* Returns whether the bytes are a well-formed frame. */
bool frame_decode(struct frame *frame, const uint8_t *bytes, uint32_t length);

static inline bool frame_fits(uint64_t payload, uint32_t tickets)
{
	return payload <= EAGER_MAX &&
	       FRAME_HEADER + tickets * sizeof(struct ticket) + payload <= FRAME_MAX;
}

/* Whether a comes after b, among numbers that wrap. */
static inline bool number_is_after(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) > 0;
}
