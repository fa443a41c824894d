/* The arena's chunks, and the runs of pages that are carved from them. Any thread. */
#pragma once

#include "memory/mapping.h"
#include "memory/region.h"

#define CHUNK_PAGE ((size_t)4096)       /* the unit of carving, whatever the host's pages are */
#define BLOCK_UNIT ((size_t)CACHE_LINE) /* every block starts at a multiple */

#define RUN_CLASSES 280 /* enough for LENGTH_MAX; see pages.c */

/* No two chunks share a huge page, so a radix tree over those finds one with no RCU. */
#define LEAF_BITS 14
#define LEAF_SIZE ((size_t)1 << LEAF_BITS)
#define ROOT_SIZE ((size_t)1 << (ADDRESS_BITS - HUGE_PAGE_BITS - LEAF_BITS))

/* What is known about one page of a chunk. */
struct run {
	size_t length; /* of the free run that starts or ends here, or else 0 */
	char *base;    /* this and the node are for a run that starts here */
	struct list node;
};

/* A queue's lease may point at a chunk that has gone. So the struct is reused, and never freed. */
struct chunk {
	struct haul_region region;
	/* The arena's: what starts at each BLOCK_UNIT, and a run's length by its first page. */
	_Atomic uint8_t *marks;
	size_t *large_lengths;
	/* How many shares start in each BLOCK_UNIT, and the pages where that may not be 0. */
	_Atomic uint32_t *share_starts;
	_Atomic bool *was_shared;
	struct run *runs;
	/* Under the lock, on a line of their own. */
	_Alignas(CACHE_LINE) struct list node;
	struct list in_empty;
	bool kept;   /* it has been listed or reserved, and so have all older chunks */
	bool unused; /* since a trim found it empty */
};

struct chunk_leaf {
	struct chunk *_Atomic chunks[LEAF_SIZE];
};

struct chunks {
	struct chunk_leaf *_Atomic leaves[ROOT_SIZE];
	_Atomic uint64_t mapped;
	_Atomic uint64_t carvings; /* how many runs were ever taken */
	pthread_mutex_t lock;
	struct list all;   /* oldest first */
	struct list empty; /* the latest to become so is first */
	struct list gone;  /* structs to reuse; under arena.growing */
	unsigned count;
	struct list *cursor;   /* where arena_chunk() last was in `all` */
	unsigned cursor_steps; /* from the head */
	uint64_t free_bytes;
	struct list runs[RUN_CLASSES];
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

/* These two block, under arena.growing. Adds `wish` bytes or more if it can, or else `need`. */
int chunk_add(struct memory *memory, size_t need, size_t wish, size_t alignment);

enum trim {
	TRIM_EMPTY,
	TRIM_UNUSED /* only those that the last such trim found empty too, with no use since */
};

/* Gives back empty chunks, but for `spare` bytes of them. Returns whether there were more. */
bool chunks_trim(struct memory *memory, uint64_t spare, enum trim trim);

/* No chunk that the arena has now will be given back. */
void chunks_keep(struct chunks *chunks);

/* For a range that is mapped. Lock-free. */
bool chunks_overlap(const struct chunks *chunks, const void *base, size_t length);

void chunks_init(struct chunks *chunks);
void chunks_deregister(struct memory *memory);
void chunks_free(struct chunks *chunks);

/* Under the lock, for an empty chunk. */
void pages_add_chunk(struct chunks *chunks, struct chunk *chunk);
void pages_remove_chunk(struct chunks *chunks, struct chunk *chunk);

/* Runs lie in one chunk, and their lengths are multiples of CHUNK_PAGE. NULL if none is free. */
void *pages_take(struct chunks *chunks, size_t length, size_t alignment);
void pages_give(struct chunks *chunks, void *base, size_t length);
bool pages_available(struct chunks *chunks, size_t length);
uint64_t pages_free_bytes(struct chunks *chunks);
