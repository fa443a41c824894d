/* The arena's chunks, and the runs of pages that are carved from them. Any thread. */
#pragma once

#include "memory/mapping.h"
#include "memory/region.h"

#define CHUNK_PAGE ((size_t)4096)       /* the unit of carving, whatever the host's pages are */
#define BLOCK_UNIT ((size_t)CACHE_LINE) /* every block starts at a multiple */

/* Chunks start on huge pages, so a radix tree over those finds one with two loads and no RCU. */
#define LEAF_BITS 14
#define LEAF_SIZE ((size_t)1 << LEAF_BITS)
#define ROOT_SIZE ((size_t)1 << (ADDRESS_BITS - HUGE_PAGE_BITS - LEAF_BITS))

struct chunk {
	struct haul_region region;
	/* The arena's: what starts at each BLOCK_UNIT, and a run's length by its first page. */
	_Atomic uint8_t *marks;
	size_t *large_lengths;
	/* Under the lock, on a line of their own. */
	_Alignas(CACHE_LINE) uint64_t *taken; /* a bit for each page */
	size_t free_pages;
	struct chunk *next;
};

struct chunk_leaf {
	struct chunk *_Atomic chunks[LEAF_SIZE];
};

struct chunks {
	struct chunk_leaf *_Atomic leaves[ROOT_SIZE];
	_Atomic uint64_t mapped;
	_Atomic uint64_t carvings; /* how many runs were ever taken */
	pthread_mutex_t lock;
	struct chunk *first; /* oldest first */
};

/* Lock-free. NULL for an address outside the arena. */
static inline struct chunk *chunk_find(const struct chunks *chunks, const void *address)
{
	const uint64_t huge_page = (uintptr_t)address >> HUGE_PAGE_BITS;

	if (huge_page >= ROOT_SIZE * LEAF_SIZE)
		return NULL;
	const struct chunk_leaf *leaf = load_acquire(&chunks->leaves[huge_page / LEAF_SIZE]);
	struct chunk *chunk = leaf ? load_acquire(&leaf->chunks[huge_page % LEAF_SIZE]) : NULL;

	return chunk && region_contains(&chunk->region, address, 1) ? chunk : NULL;
}

/* The same for a whole range. */
static inline struct chunk *chunk_holding(const struct chunks *chunks, const void *buf,
					  uint64_t length)
{
	struct chunk *chunk = chunk_find(chunks, buf);

	return chunk && length <= chunk->region.length -
					       (size_t)((const char *)buf - chunk->region.base)
		       ? chunk
		       : NULL;
}

static inline size_t chunk_offset(const struct chunk *chunk, const void *address)
{
	return (size_t)((const char *)address - chunk->region.base);
}

/* The longest chunk that every device can register. */
uint64_t chunk_length_max(const struct memory *memory);

/* Blocks, and is for one thread at a time. Adds `wish` bytes or more if it can, or else `need`. */
int chunk_add(struct memory *memory, size_t need, size_t wish, size_t alignment);
bool chunks_overlap(struct chunks *chunks, const void *base, size_t length);
void chunks_close(struct memory *memory);

/* Runs lie in one chunk, and their lengths are multiples of CHUNK_PAGE. NULL if none is free. */
void *pages_take(struct chunks *chunks, size_t length, size_t alignment);
void pages_give(struct chunks *chunks, void *base, size_t length);
bool pages_available(struct chunks *chunks, size_t length);
uint64_t pages_free_bytes(struct chunks *chunks);
