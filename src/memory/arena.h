/* The allocator over the chunks. memory.h has its calls. */
#pragma once

#include <jemalloc/jemalloc.h>

#include "memory/cache.h"
#include "memory/chunk.h"

#define LARGE_BLOCK MIB /* a block of this size or alignment does not come from jemalloc */

struct arena {
	extent_hooks_t hooks;
	unsigned index; /* jemalloc's */
	size_t page; /* likewise. Off x86, distributions make it 64 KiB whatever the kernel's is */
	struct caches *caches;
	pthread_mutex_t growing; /* also held while the arena shrinks */
	void *_Atomic unfreed;   /* see extents_free_later() */
};

/* The jemalloc arena, whose extents are runs of the chunks. */
int extents_open(struct arena *arena);
void extents_close(struct arena *arena);

/* For a thread that cannot call jemalloc, because thread_prepare() fails. */
void extents_free_later(struct arena *arena, void *block);

/* Frees those blocks, and has jemalloc give back the runs that hold no block. */
void extents_reclaim(struct arena *arena);
