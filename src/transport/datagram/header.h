/* What begins every datagram. Any thread. */
#pragma once

#include "base/wire.h"

/* How far ahead of the first one that is missing a datagram's number may be. */
#define DATAGRAM_WINDOW 32U

enum datagram_flags {
	DATAGRAM_NUMBERED = 1 << 0, /* without this, any payload is a receipt */
	DATAGRAM_MORE = 1 << 1,     /* the next one continues its bundle */
	DATAGRAM_HURRY = 1 << 2     /* others wait for its acknowledgement */
};

/* Laid out as on the wire, where it is little-endian. */
struct datagram_header {
	uint64_t key;    /* the receiver's, for this lane */
	uint32_t number; /* from 0 */
	uint32_t ack;    /* the first number that has not arrived */
	uint32_t early;  /* bit i: the number ack + i has arrived */
	uint32_t stamp;  /* the sender's clock, and different for each time that one is sent */
	uint32_t echo;   /* the stamp of the last one to arrive */
	uint8_t window;  /* how many the other end may have in flight */
	uint8_t flags;   /* enum datagram_flags */
	uint16_t reserved;
};

#define DATAGRAM_HEADER ((uint32_t)sizeof(struct datagram_header))

_Static_assert(DATAGRAM_HEADER == 32, "a header is its bytes");

/* Between host and wire order, either way. */
static inline void datagram_header_swap(struct datagram_header *header)
{
	header->key = le64toh(header->key);
	header->number = le32toh(header->number);
	header->ack = le32toh(header->ack);
	header->early = le32toh(header->early);
	header->stamp = le32toh(header->stamp);
	header->echo = le32toh(header->echo);
}
