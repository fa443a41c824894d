/*
 * The packets on a stream. Each starts with a little-endian word: its type in the low byte, and a
 * value above that. Requests are answered in the order in which they came.
 */
#pragma once

#include "base/wire.h"

enum packet_type {
	PACKET_WRITE = 1, /* value: length. Then the share, the offset, and the payload */
	PACKET_READ,      /* value: length. Then the share and the offset */
	PACKET_BUNDLE,    /* value: length. Then the bundle of frames */
	PACKET_DATA,      /* value: length. Then the payload, and a DONE or REFUSED for the read */
	PACKET_DONE,      /* value: how many of the oldest requests have succeeded */
	PACKET_REFUSED,   /* value: why the oldest request failed, perhaps with REFUSED_UNTOUCHED */
	PACKET_SKIP       /* value: length. Then that many bytes, which mean nothing */
};

#define PACKET_PREFIX 4U
#define PACKET_SHARE_AT PACKET_PREFIX
#define PACKET_OFFSET_AT (PACKET_SHARE_AT + 8U)
#define PACKET_REQUEST (PACKET_OFFSET_AT + 8U) /* the longest header */
#define PACKET_TYPE_BITS 8
#define REFUSED_UNTOUCHED 0x100U /* above the error's code */

static inline void packet_put(uint8_t *header, enum packet_type type, uint32_t value)
{
	put32(header, (uint32_t)type | value << PACKET_TYPE_BITS);
}

static inline uint32_t packet_value(const uint8_t *header)
{
	return get32(header) >> PACKET_TYPE_BITS;
}

static inline size_t packet_header_size(uint8_t type)
{
	return type == PACKET_WRITE || type == PACKET_READ ? PACKET_REQUEST : PACKET_PREFIX;
}

static inline uint32_t packet_refusal(int error, bool untouched)
{
	return wire_from_error(error) | (untouched ? REFUSED_UNTOUCHED : 0);
}
