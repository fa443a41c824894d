/*
 * The life of thread caches. A thread may exit while its engine closes, so the two meet at a lock
 * in `struct caches`, which the last of them frees. Whichever comes first destroys the tcache, and
 * only the thread frees its `struct cache`.
 */
#include "memory/cache.h"

#include <jemalloc/jemalloc.h>
#include <pthread.h>
#include <unistd.h>

#include "base/thread.h"

#define REVIEW_BYTES (8 * MIB)

struct caches {
	pthread_mutex_t lock;
	struct list all;
	size_t references;
	_Atomic bool closed;
	_Atomic uint64_t used; /* by threads that have exited, or have no cache */
	pid_t process;
	pthread_key_t watch; /* set by each thread that has a cache, so that its exit is seen */
};

_Thread_local struct thread_caches thread_caches;

static void caches_unlock_and_release(struct caches *caches)
{
	const bool last = --caches->references == 0;

	pthread_mutex_unlock(&caches->lock);
	if (last) {
		pthread_key_delete(caches->watch);
		pthread_mutex_destroy(&caches->lock);
		free(caches);
	}
}

/* If jemalloc cannot make a tcache, the thread does without. */
static void cache_make_tcache(struct cache *cache)
{
	size_t size = sizeof(cache->tcache);

	cache->flags = je_mallctl("tcache.create", &cache->tcache, &size, NULL, 0)
			       ? MALLOCX_TCACHE_NONE
			       : MALLOCX_TCACHE(cache->tcache);
}

static void cache_destroy_tcache(struct cache *cache)
{
	if (cache->flags != MALLOCX_TCACHE_NONE)
		(void)je_mallctl("tcache.destroy", NULL, NULL, &cache->tcache,
				 sizeof(cache->tcache));
}

static void cache_retire(struct cache *cache)
{
	cache_destroy_tcache(cache);
	caches_count(cache->owner, load_relaxed(&cache->used));
	list_remove(&cache->node);
}

/* Frees the calling thread's caches of closed engines; or all of them, when it is exiting. */
static void caches_prune(void)
{
	for (struct cache **link = &thread_caches.first, *cache; (cache = *link);) {
		struct caches *owner = cache->owner;
		const bool done = thread_caches.exiting || load_relaxed(&owner->closed);

		/* In a forked child, the lock may be held by a thread that is not there. */
		if (!done || owner->process != getpid()) {
			link = &cache->next;
			continue;
		}
		*link = cache->next;
		pthread_mutex_lock(&owner->lock);
		if (!list_empty(&cache->node))
			cache_retire(cache);
		caches_unlock_and_release(owner);
		free(cache);
	}
}

static void caches_thread_exits(void *unused)
{
	(void)unused;
	thread_caches.exiting = true;
	caches_prune();
}

struct caches *caches_open(void)
{
	struct caches *caches = malloc(sizeof(*caches));

	if (!caches)
		return NULL;
	*caches = (struct caches){ .lock = PTHREAD_MUTEX_INITIALIZER,
				   .references = 1,
				   .process = getpid() };
	list_init(&caches->all);
	if (!pthread_key_create(&caches->watch, caches_thread_exits))
		return caches;
	free(caches);
	return NULL;
}

void caches_close(struct caches *caches)
{
	pthread_mutex_lock(&caches->lock);
	list_for_each (cache, &caches->all, struct cache, node)
		cache_retire(cache);
	store_relaxed(&caches->closed, true);
	caches_unlock_and_release(caches);
	caches_prune();
}

static struct cache *cache_new(struct caches *caches)
{
	if (thread_caches.exiting || !thread_prepare())
		return NULL;
	caches_prune();
	struct cache *cache = calloc_lines(sizeof(*cache));

	if (!cache || pthread_setspecific(caches->watch, cache)) {
		free(cache);
		return NULL;
	}
	cache->owner = caches;
	cache_make_tcache(cache);
	pthread_mutex_lock(&caches->lock);
	caches->references++;
	list_append(&caches->all, &cache->node);
	pthread_mutex_unlock(&caches->lock);
	return cache;
}

struct cache *cache_find(struct caches *caches)
{
	struct cache **link = &thread_caches.first;

	while (*link && (*link)->owner != caches)
		link = &(*link)->next;
	struct cache *cache = *link;

	if (cache)
		*link = cache->next;
	else
		cache = cache_new(caches);
	if (cache) {
		cache->next = thread_caches.first;
		thread_caches.first = cache;
	}
	return cache;
}

/* After "tcache.flush", jemalloc would abort if it had no memory to make the tcache again. */
void cache_flush(struct cache *cache)
{
	if (!cache)
		return;
	cache_destroy_tcache(cache);
	cache_make_tcache(cache);
}

void cache_review(struct cache *cache)
{
	const uint64_t used = caches_used(cache->owner);

	if (used + REVIEW_BYTES / 2 < cache->reviewed) {
		cache_destroy_tcache(cache);
		cache->flags = MALLOCX_TCACHE_NONE;
	} else if (cache->flags == MALLOCX_TCACHE_NONE) {
		cache_make_tcache(cache);
	}
	cache->reviewed = used;
	cache->until_review = REVIEW_BYTES;
}

void caches_count(struct caches *caches, uint64_t more)
{
	atomic_fetch_add_explicit(&caches->used, more, memory_order_relaxed);
}

uint64_t caches_used(struct caches *caches)
{
	pthread_mutex_lock(&caches->lock);
	uint64_t used = load_relaxed(&caches->used);

	list_for_each (cache, &caches->all, struct cache, node)
		used += load_relaxed(&cache->used);
	pthread_mutex_unlock(&caches->lock);
	/* The sum is not a snapshot, and may have a block's free without its allocation. */
	return (int64_t)used < 0 ? 0 : used;
}
