/*
 * Any bytes as a ticket: decoded, and then given to a real engine in an op. That gets one result,
 * and reaches the lane only within the ticket's rights and range, at the engine that made it.
 */
#include "rig.h"

/* The input. */
struct script {
	struct haul_ticket ticket;
	uint8_t offset[sizeof(uint64_t)];
	uint8_t length[sizeof(uint16_t)];
	uint8_t kind;
};

static void on_post(const struct slice *slice)
{
	require(slice->kind == SLICE_READ || slice->kind == SLICE_WRITE);
	require(slice->ticket->version == TICKET_VERSION &&
		slice->ticket->instance == PEER_INSTANCE);
	require(slice->ticket->rights & (slice->kind == SLICE_READ ? HAUL_READ : HAUL_WRITE));
	require(!slice->ticket->holder || slice->ticket->holder == PEER_TOKEN);
}

static void round_trip(const struct haul_ticket *bytes)
{
	struct haul_ticket again;
	struct ticket ticket;
	const bool valid = ticket_decode(&ticket, bytes);

	require(haul_ticket_length(bytes) == (valid ? ticket.length : 0));
	require(haul_ticket_rights(bytes) == (valid ? ticket.rights : 0));
	ticket_encode(&again, &ticket);
	require(!memcmp(&again, bytes, sizeof(again)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const enum haul_kind kinds[] = { HAUL_OP_READ, HAUL_OP_WRITE, HAUL_OP_CAS,
						HAUL_OP_FAA, HAUL_OP_REVOKE };
	struct script script = { 0 };

	memcpy(&script, data, MIN(size, sizeof(script)));
	round_trip(&script.ticket);
	rig.on_post = on_post;
	rig_begin();
	rig_submit((struct haul_op){ .kind = kinds[script.kind % COUNT_OF(kinds)],
				     .ticket = &script.ticket,
				     .offset = get64(script.offset),
				     .buf = rig.buffer,
				     .len = get16(script.length) % RIG_BUFFER });
	rig_end();
	return 0;
}
