/*
 * The jemalloc arena and its extent hooks, which run on whichever thread allocates. They only take
 * runs from the chunks and give them back. Nothing is registered under jemalloc's locks,
 * and since it has no hook to purge or decommit, it never drops a registered page.
 *
 * jemalloc takes its own records through the same hooks, and those get ordinary memory.
 */
#include "base/error.h"
#include "memory/internal.h"
#include "memory/mapping.h"

static struct chunks *extent_chunks(extent_hooks_t *hooks)
{
	return &container_of(hooks, struct memory, arena.hooks)->chunks;
}

static void *extent_alloc(extent_hooks_t *hooks, void *at, size_t size, size_t alignment,
			  bool *zero, bool *commit, unsigned index)
{
	(void)index;
	/*
	 * jemalloc first asks for uncommitted space to keep for later, more each time. That is
	 * nearly free elsewhere, but pinned here. Refused, it asks for exactly what it needs.
	 */
	if (at || !*commit)
		return NULL;
	/* It aligns its records to a huge page, and a block like that never gets here. */
	if (alignment >= LARGE_BLOCK)
		return map_aligned(size, alignment, -1);
	void *base = pages_take(extent_chunks(hooks), size, alignment);

	return base && *zero ? memset(base, 0, size) : base;
}

/* These return false for success. */
static bool extent_dalloc(extent_hooks_t *hooks, void *base, size_t size, bool committed,
			  unsigned index)
{
	(void)committed, (void)index;
	if (!chunk_find(extent_chunks(hooks), base))
		return munmap(base, size);
	pages_give(extent_chunks(hooks), base, size);
	return false;
}

static bool extent_split(extent_hooks_t *hooks, void *base, size_t size, size_t first,
			 size_t second, bool committed, unsigned index)
{
	(void)hooks, (void)base, (void)size, (void)first, (void)second, (void)committed,
		(void)index;
	return false;
}

/* Chunks may be neighbours, and a block across two would have no one key. */
static bool extent_merge(extent_hooks_t *hooks, void *first, size_t first_size, void *second,
			 size_t second_size, bool committed, unsigned index)
{
	(void)first_size, (void)second_size, (void)committed, (void)index;
	return chunk_find(extent_chunks(hooks), first) != chunk_find(extent_chunks(hooks), second);
}

static void extents_mallctl(const struct arena *arena, const char *what, void *value, size_t size)
{
	char name[64];

	text_format(name, sizeof(name), "arena.%u.%s", arena->index, what);
	(void)je_mallctl(name, NULL, NULL, value, size);
}

int extents_open(struct arena *arena)
{
	extent_hooks_t *hooks = &arena->hooks;
	size_t size = sizeof(arena->index);
	ssize_t never = -1;

	arena->hooks = (extent_hooks_t){ .alloc = extent_alloc,
					 .dalloc = extent_dalloc,
					 .split = extent_split,
					 .merge = extent_merge };
	if (je_mallctl("arenas.create", &arena->index, &size, &hooks, sizeof(extent_hooks_t *)))
		return fail(-ENOMEM, "jemalloc has no memory for another arena, or has too many");
	size = sizeof(arena->page);
	(void)je_mallctl("arenas.page", &arena->page, &size, NULL, 0);
	extents_mallctl(arena, "dirty_decay_ms", &never, sizeof(never));
	return 0;
}

/* The blocks are linked through their first bytes. */
void extents_free_later(struct arena *arena, void *block)
{
	void *next = load_relaxed(&arena->unfreed);

	do
		*(void **)block = next;
	while (!atomic_compare_exchange_weak(&arena->unfreed, &next, block));
}

void extents_reclaim(struct arena *arena)
{
	for (void *block = atomic_exchange(&arena->unfreed, NULL), *next; block; block = next) {
		next = *(void **)block;
		je_dallocx(block, MALLOCX_ARENA(arena->index) | MALLOCX_TCACHE_NONE);
	}
	cache_flush(cache_get(arena->caches));
	extents_mallctl(arena, "purge", NULL, 0);
}

void extents_close(struct arena *arena)
{
	extents_mallctl(arena, "destroy", NULL, 0);
}
