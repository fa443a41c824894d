/* Little-endian encoding, at fixed places and through cursors that cannot overrun. */
#pragma once

#include <endian.h>

#include "base/util.h"

#define WIRE_ACCESSORS(bits)                                                                       \
	static inline uint##bits##_t get##bits(const void *from)                                   \
	{                                                                                          \
		uint##bits##_t value;                                                              \
		memcpy(&value, from, sizeof(value));                                               \
		return le##bits##toh(value);                                                       \
	}                                                                                          \
	static inline void put##bits(void *to, uint##bits##_t value)                               \
	{                                                                                          \
		value = htole##bits(value);                                                        \
		memcpy(to, &value, sizeof(value));                                                 \
	}
WIRE_ACCESSORS(16)
WIRE_ACCESSORS(32)
WIRE_ACCESSORS(64)

/*
 * One function describes a record in both directions: each wire_*() call writes its field when
 * encoding and reads it when decoding. Past the end, reads give zeros and `bad` is set.
 */
struct wire {
	uint8_t *at, *end;
	bool decoding, bad;
};

struct wire wire_encoder(void *bytes, size_t size);
struct wire wire_decoder(const void *bytes, size_t size);
void wire_bytes(struct wire *wire, void *bytes, size_t size);
void wire_bool(struct wire *wire, bool *value);
void wire_u8(struct wire *wire, uint8_t *value);
void wire_u16(struct wire *wire, uint16_t *value);
void wire_u32(struct wire *wire, uint32_t *value);
void wire_u64(struct wire *wire, uint64_t *value);

/* A 16-bit length and the bytes. Decoding cuts it to fit, and makes control characters '?'. */
void wire_text(struct wire *wire, char *text, size_t size);

/*
 * A record inside another: a 16-bit length, then fields. A decoder skips those that it does not
 * know, so the record can grow. Describe the fields on the cursor that wire_begin() returns.
 */
struct wire wire_begin(struct wire *outer);
void wire_end(struct wire *outer, const struct wire *inner);

/* Errors travel as codes of their own, since errno values differ between architectures. */
uint8_t wire_from_error(int error);
int wire_to_error(uint8_t code);
