/*
 * One direction of a shared-memory lane: a pipe of bytes from one worker to another, in slots.
 *
 * A slot's stamp shares a cache line with its first bytes, so a short message costs the reader one
 * miss to find. Slots never move, so old payload cannot pass for a stamp and nothing needs to be
 * cleared. The writer looks at `consumed` only when it runs short.
 *
 * The other process can write anything here at any time. So each end keeps its own place
 * privately, and reads a stamp or index once and checks it.
 */
#pragma once

#include <sys/uio.h>

#include "base/util.h"

#define RING_ALIGNMENT (2 * CACHE_LINE) /* CPUs fetch lines in pairs */
#define RING_SLOTS 16U
/* Not a power of two, which would put every stamp in the same set of the cache. */
#define RING_SLOT_SIZE (8 * KIB - RING_ALIGNMENT)

struct ring_slot {
	_Atomic uint64_t stamp; /* the slot's number, from 1, above its length */
	uint8_t bytes[RING_SLOT_SIZE - sizeof(uint64_t)];
};

struct ring {
	_Alignas(RING_ALIGNMENT) _Atomic uint32_t consumed; /* slots, modulo 2^32 */

	/* An end that stops polling sets its flag. The other clears it, and rings the doorbell. */
	_Alignas(RING_ALIGNMENT) _Atomic uint32_t wants_data;
	_Atomic uint32_t wants_room;
	_Atomic uint32_t mapped;  /* the writer copies straight to or from the reader's exposures */
	_Atomic uint32_t stopped; /* the writer has stopped the lane */

	_Alignas(RING_ALIGNMENT) struct ring_slot slots[RING_SLOTS];
};

struct ring_writer {
	struct ring *ring;
	uint32_t produced, consumed;
};

struct ring_reader {
	struct ring *ring;
	uint32_t consumed;
};

/* How many bytes ring_write() would take, or -EPROTO if the reader's index is impossible. */
ssize_t ring_room(struct ring_writer *writer);

/* Returns how many bytes it took. If the parts are `fragile`, it stops short of one that faults. */
size_t ring_write(struct ring_writer *writer, const struct iovec *parts, unsigned count,
		  bool fragile);

/* The next slot's length and bytes: 0 if there is none yet, -EPROTO if its stamp is impossible. */
ssize_t ring_peek(const struct ring_reader *reader, const uint8_t **bytes);
void ring_consume(struct ring_reader *reader);
