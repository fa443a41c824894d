/* The frame that an op sends. On its worker, or on its queue's thread before it is submitted. */
#pragma once

#include "worker/message/frame.h"

/* `subject` is the id of the call for a reply, and otherwise the method. */
static inline void outgoing_init(struct outgoing *outgoing, enum frame_type type, unsigned class,
				 uint64_t subject)
{
	outgoing->header = (struct frame_header){
		.type = (uint8_t)type,
		.class = (uint8_t) class,
		.subject = type == FRAME_REPLY ? subject
					       : frame_subject((uint32_t)subject, HAUL_FOREVER),
	};
	outgoing->length = 0;
	outgoing->unpushed = 0;
	outgoing->wants_reply = type == FRAME_CALL || type == FRAME_SERVICE;
	outgoing->posted = false;
	outgoing->may_linger = false;
	outgoing->assembled = false;
	outgoing->inlined = outgoing->fetched = 0;
}

/* The payload will not be in the frame, but in a grant. */
static inline void outgoing_make_long(struct outgoing *outgoing)
{
	outgoing->header.flags |= FRAME_LONG;
	outgoing->header.ticket_count++;
	outgoing->wants_reply = true;
}

static inline bool outgoing_is_long(const struct outgoing *outgoing)
{
	return frame_is_long(&outgoing->header);
}

static inline bool outgoing_is_atomic(const struct outgoing *outgoing)
{
	return outgoing->header.type == FRAME_SERVICE &&
	       frame_method(&outgoing->header) == SERVICE_ATOMIC;
}

/* Whether the frame's arrival counts for the op's outcome. A lookup, for one, changes nothing. */
static inline bool outgoing_has_effect(const struct outgoing *outgoing)
{
	return outgoing->header.type != FRAME_SERVICE || outgoing_is_atomic(outgoing);
}
