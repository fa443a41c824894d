/* A jemalloc thread cache for each thread and engine, since the automatic one mixes arenas. */
#pragma once

#include "base/counters.h"
#include "base/list.h"

/* One engine's caches. It outlives the engine for as long as a thread still points at it. */
struct caches;

struct cache {
	struct caches *owner;
	int flags;            /* for mallocx() and dallocx() */
	counter used;         /* bytes that this thread allocated, less those that it freed */
	int64_t until_review; /* bytes to free before cache_review() */
	uint64_t reviewed;    /* the bytes that all threads had in use at the last review */
	unsigned tcache;
	struct cache *next; /* of the thread's */
	struct list node;   /* among the owner's */
};

struct thread_caches {
	struct cache *first; /* the one used last */
	bool exiting;
};

extern _Thread_local struct thread_caches thread_caches;

struct caches *caches_open(void);

/* Empties and destroys every thread's cache. None may be in use. */
void caches_close(struct caches *caches);

/* The bytes that are allocated. A thread with no cache counts its own with caches_count(). */
uint64_t caches_used(struct caches *caches);
void caches_count(struct caches *caches, uint64_t more);

struct cache *cache_find(struct caches *caches);
void cache_flush(struct cache *cache);

/*
 * One cached block keeps its whole chunk, and only its own thread can flush it. So a thread does
 * without a tcache while the arena is being emptied.
 */
COLD void cache_review(struct cache *cache);

static inline void cache_note_free(struct cache *cache, size_t size)
{
	if (unlikely((cache->until_review -= (int64_t)size) < 0))
		cache_review(cache);
}

/* The calling thread's cache, or NULL if it cannot have one. A thread with a cache is prepared. */
static inline struct cache *cache_get(struct caches *caches)
{
	struct cache *cache = thread_caches.first;

	return likely(cache && cache->owner == caches) ? cache : cache_find(caches);
}
