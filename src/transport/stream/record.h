/*
 * The records on a stream. Each starts with a little-endian word: its type in the low byte, and a
 * value above that. Requests are answered in the order in which they came.
 */
#pragma once

#include "base/wire.h"

enum record_type {
	RECORD_WRITE = 1, /* value: length. Then the share, the offset, and the payload */
	RECORD_READ,      /* value: length. Then the share and the offset */
	RECORD_FRAME,     /* value: length. Then the frame */
	RECORD_DATA,      /* value: length. Then the payload, and a DONE or REFUSED for the read */
	RECORD_DONE,      /* value: how many of the oldest requests have succeeded */
	RECORD_REFUSED,   /* value: why the oldest request failed, perhaps with REFUSED_UNTOUCHED */
	RECORD_SKIP       /* value: length. Then that many bytes, which mean nothing */
};

#define RECORD_WORD 4U
#define RECORD_SHARE_AT RECORD_WORD
#define RECORD_OFFSET_AT (RECORD_SHARE_AT + 8U)
#define RECORD_REQUEST (RECORD_OFFSET_AT + 8U) /* the longest header */
#define RECORD_TYPE_BITS 8
#define REFUSED_UNTOUCHED 0x100U /* above the error's code */

static inline void record_put(uint8_t *header, enum record_type type, uint32_t value)
{
	put32(header, (uint32_t)type | value << RECORD_TYPE_BITS);
}

static inline uint32_t record_value(const uint8_t *header)
{
	return get32(header) >> RECORD_TYPE_BITS;
}

static inline size_t record_header_size(uint8_t type)
{
	return type == RECORD_WRITE || type == RECORD_READ ? RECORD_REQUEST : RECORD_WORD;
}

static inline uint32_t record_refusal(int error, bool untouched)
{
	return wire_from_error(error) | (untouched ? REFUSED_UNTOUCHED : 0);
}
