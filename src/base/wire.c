/* Cursors that encode and decode records. */
#include "base/wire.h"

#include <errno.h>

struct wire wire_encoder(void *bytes, size_t size)
{
	return (struct wire){ .at = bytes, .end = (uint8_t *)bytes + size };
}

struct wire wire_decoder(const void *bytes, size_t size)
{
	struct wire wire = wire_encoder((void *)bytes, size);

	wire.decoding = true;
	return wire;
}

/* Moves past `size` bytes and returns where they are, or NULL if there are not that many. */
static uint8_t *wire_advance(struct wire *wire, size_t size)
{
	uint8_t *at = wire->at;

	wire->bad |= size > (size_t)(wire->end - at);
	if (wire->bad)
		return NULL;
	wire->at += size;
	return at;
}

void wire_bytes(struct wire *wire, void *bytes, size_t size)
{
	uint8_t *at = wire_advance(wire, size);

	if (at && wire->decoding)
		memcpy(bytes, at, size);
	else if (at)
		memcpy(at, bytes, size);
	else if (wire->decoding)
		memset(bytes, 0, size);
}

void wire_u8(struct wire *wire, uint8_t *value)
{
	wire_bytes(wire, value, 1);
}

void wire_bool(struct wire *wire, bool *value)
{
	uint8_t byte = !wire->decoding && *value;

	wire_u8(wire, &byte);
	if (wire->decoding)
		*value = byte;
}

#define WIRE_NUMBER(bits)                                                                          \
	void wire_u##bits(struct wire *wire, uint##bits##_t *value)                                \
	{                                                                                          \
		uint##bits##_t little = wire->decoding ? 0 : htole##bits(*value);                  \
		wire_bytes(wire, &little, sizeof(little));                                         \
		if (wire->decoding)                                                                \
			*value = le##bits##toh(little);                                            \
	}
WIRE_NUMBER(16)
WIRE_NUMBER(32)
WIRE_NUMBER(64)

void wire_text(struct wire *wire, char *text, size_t size)
{
	uint16_t length = wire->decoding ? 0 : (uint16_t)strnlen(text, size);

	wire_u16(wire, &length);
	if (!wire->decoding) {
		wire_bytes(wire, text, length);
		return;
	}
	const uint8_t *at = wire_advance(wire, length);
	const size_t kept = at ? MIN(length, size - 1) : 0;

	for (size_t i = 0; i < kept; i++)
		text[i] = (char)(at[i] < ' ' || at[i] == 0x7f ? '?' : at[i]);
	text[kept] = '\0';
}

struct wire wire_begin(struct wire *outer)
{
	uint16_t length = 0;

	wire_u16(outer, &length);
	struct wire inner = *outer;

	if (outer->decoding && wire_advance(outer, length))
		inner.end = outer->at;
	inner.bad = outer->bad;
	return inner;
}

void wire_end(struct wire *outer, const struct wire *inner)
{
	outer->bad |= inner->bad;
	if (outer->decoding || outer->bad)
		return;
	put16(outer->at - sizeof(uint16_t), (uint16_t)(inner->at - outer->at));
	outer->at = inner->at;
}

/* A code is an index here, so only append. Any other error, or code, means EIO. */
static const int errors[] = {
	0,         EIO,    ESTALE,          EACCES,    ERANGE,   EOPNOTSUPP, ENOENT,    EINVAL,
	ENOMEM,    ENOSYS, ENOMSG,          ETIMEDOUT, EMSGSIZE, EBUSY,      ECANCELED, ECONNRESET,
	ESHUTDOWN, EPROTO, EPROTONOSUPPORT, EUSERS,    EFAULT,   EBADMSG,
};

uint8_t wire_from_error(int error)
{
	for (size_t code = 0; code < COUNT_OF(errors); code++)
		if (errors[code] == -error)
			return (uint8_t)code;
	return 1;
}

int wire_to_error(uint8_t code)
{
	return code < COUNT_OF(errors) ? -errors[code] : -EIO;
}
