/* What the bytes of a ticket mean. Any thread. */
#pragma once

#include <haul.h>

#include "base/wire.h"

#define TICKET_VERSION 1
#define DEVICES_MAX 8
#define RIGHTS_ALL (HAUL_READ | HAUL_WRITE | HAUL_ATOMIC | HAUL_ATOMIC_NIC)

/* Laid out as on the wire, where it is little-endian. */
struct ticket {
	uint8_t version;
	uint8_t rights;
	uint8_t atomic_slot; /* with HAUL_ATOMIC_NIC: the device that is their home */
	uint8_t key_mask;    /* the device slots that have a key */
	uint32_t epoch;      /* a device that came later than this has no key here */
	uint64_t instance;   /* of the engine that owns the share */
	uint64_t share;
	uint64_t address; /* of the first byte, as the devices know it */
	uint64_t length;
	uint64_t holder; /* the session that was granted it; 0 for an exposure */
	uint32_t keys[DEVICES_MAX];
	uint32_t map;  /* of a mappable exposure: its descriptor in the owner, plus one */
	uint32_t part; /* that `keys` are for, from 1; or 0 */
	union {
		struct {
			uint8_t in_dmabuf;
			uint8_t near_mask; /* the device slots to prefer, or 0 */
			uint8_t part_bits; /* unless 0, a part of 2^this bytes has its own keys */
			uint8_t reserved[5];
		};
		uint64_t peculiar; /* whether any of those is set */
	};
};

_Static_assert(sizeof(struct ticket) == sizeof(struct haul_ticket), "a ticket is its bytes");

/* Between host and wire order, either way. It compiles to nothing on a little-endian host. */
static inline void ticket_swap(struct ticket *ticket)
{
	ticket->epoch = le32toh(ticket->epoch);
	ticket->instance = le64toh(ticket->instance);
	ticket->share = le64toh(ticket->share);
	ticket->address = le64toh(ticket->address);
	ticket->length = le64toh(ticket->length);
	ticket->holder = le64toh(ticket->holder);
	for (size_t slot = 0; slot < DEVICES_MAX; slot++)
		ticket->keys[slot] = le32toh(ticket->keys[slot]);
	ticket->map = le32toh(ticket->map);
	ticket->part = le32toh(ticket->part);
}

static inline bool ticket_decode(struct ticket *ticket, const void *bytes)
{
	memcpy(ticket, bytes, sizeof(*ticket));
	ticket_swap(ticket);
	return ticket->version == TICKET_VERSION;
}

static inline void ticket_encode(void *bytes, const struct ticket *ticket)
{
	struct ticket swapped;

	if (BYTE_ORDER != LITTLE_ENDIAN) {
		swapped = *ticket;
		ticket_swap(&swapped);
		ticket = &swapped;
	}
	memcpy(bytes, ticket, sizeof(*ticket));
}

/* How many bytes are left in the part that has an offset. A `bits` of 0 means no parts. */
static inline uint64_t part_room(uint8_t bits, uint64_t offset)
{
	return bits ? (~offset & (((uint64_t)1 << bits % 64) - 1)) + 1 : UINT64_MAX;
}

/* The `part` that a ticket needs for an offset. */
static inline uint32_t ticket_part_at(const struct ticket *ticket, uint64_t offset)
{
	return ticket->part_bits ? (uint32_t)(offset >> ticket->part_bits % 64) + 1 : 0;
}

/* A share's id is its slot in the owner's table, under a generation that only grows. */
#define SHARE_SLOT_BITS 18
#define SHARES_MAX (1U << SHARE_SLOT_BITS)

static inline uint32_t share_slot(uint64_t id)
{
	return (uint32_t)id & (SHARES_MAX - 1);
}
