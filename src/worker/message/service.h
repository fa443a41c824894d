/* The calls that one engine's worker answers for another's, with no application involved. */
#pragma once

#include "worker/message/message.h"

enum service {
	SERVICE_LOOKUP = 1, /* a name, for a ticket */
	SERVICE_REKEY,      /* an exposure's id, for a ticket with today's keys */
	SERVICE_ATOMIC,     /* on a share whose atomics live in the CPU, for the old value */
	SERVICE_REVOKED     /* a grant's id: see remote.h */
};

/* Sends the request that an op's fields imply. */
void service_call(struct op *op, enum service service);
void service_answered(struct op *op, const uint8_t *answer, uint32_t length);
void service_serve(struct message *request);

/* What an atomic op makes of a value. */
uint64_t atomic_apply(unsigned kind, const struct atomic_args *args, uint64_t old);

/* Whether a frame's arrival would change anything that the op's outcome speaks of. */
static inline bool service_has_effect(const struct outgoing *outgoing)
{
	return outgoing->type != FRAME_SERVICE || outgoing->method == SERVICE_ATOMIC;
}
