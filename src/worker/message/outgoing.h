/* The frame that an op sends. On its worker, or on its queue's thread before it is submitted. */
#pragma once

#include "worker/message/frame.h"

static inline void outgoing_init(struct outgoing *outgoing, enum frame_type type, unsigned class,
				 uint32_t method)
{
	outgoing->type = (uint8_t)type;
	outgoing->class = (uint8_t) class;
	outgoing->error = 0;
	outgoing->rendezvous = false;
	outgoing->posted = false;
	outgoing->method = method;
	outgoing->length = 0;
}

static inline bool outgoing_wants_reply(const struct outgoing *outgoing)
{
	return outgoing->type == FRAME_CALL || outgoing->type == FRAME_SERVICE ||
	       outgoing->rendezvous;
}

static inline bool outgoing_is_atomic(const struct outgoing *outgoing)
{
	return outgoing->type == FRAME_SERVICE && outgoing->method == SERVICE_ATOMIC;
}

/* Whether the frame's arrival counts for the op's outcome. A lookup, for one, changes nothing. */
static inline bool outgoing_has_effect(const struct outgoing *outgoing)
{
	return outgoing->type != FRAME_SERVICE || outgoing_is_atomic(outgoing);
}
