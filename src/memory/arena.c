/*
 * Blocks of registered memory. Any thread. jemalloc serves the small ones. A large one is a run of
 * pages by itself, since jemalloc's size classes would pin up to a quarter more than was asked for.
 */
#include "base/error.h"
#include "base/thread.h"
#include "memory/internal.h"

#define SLAB_PAGES 8 /* the most that jemalloc takes beyond the block that it was asked for */
#define RESERVE_SLACK (256 * KIB) /* for the slabs that fill a thread's cache */

/*
 * A block's mark lets arena_free() refuse what is not a block, on which jemalloc would corrupt
 * itself, and saves asking for its size. A small block's mark is its size class, one of four to
 * each doubling as jemalloc's are: 1 to 8 BLOCK_UNITs in the low bits, and their shift in the high.
 */
#define MARK_NONE 0
#define MARK_LARGE UINT8_MAX
#define MARK_SHIFT_AT 4

static uint8_t arena_class_of(size_t size)
{
	const unsigned last_unit = (unsigned)((size - 1) / BLOCK_UNIT);
	const unsigned shift = 31 - (unsigned)__builtin_clz(last_unit >> 2 | 1);

	return (uint8_t)(shift << MARK_SHIFT_AT | ((last_unit >> shift) + 1));
}

static size_t arena_class_size(uint8_t mark)
{
	return mark % (1U << MARK_SHIFT_AT) * BLOCK_UNIT << (mark >> MARK_SHIFT_AT);
}

static _Atomic uint8_t *arena_mark_of(const struct chunk *chunk, const void *block)
{
	return &chunk->marks[chunk_offset(chunk, block) / BLOCK_UNIT];
}

static size_t *arena_large_length_of(const struct chunk *chunk, const void *block)
{
	return &chunk->large_lengths[chunk_offset(chunk, block) / CHUNK_PAGE];
}

static int arena_flags(const struct arena *arena, const struct cache *cache)
{
	return MALLOCX_ARENA(arena->index) | (cache ? cache->flags : MALLOCX_TCACHE_NONE);
}

static void arena_count_used(struct arena *arena, struct cache *cache, uint64_t more)
{
	if (likely(cache))
		count(&cache->used, more);
	else
		caches_count(arena->caches, more);
}

static bool arena_is_large(size_t alignment, size_t size)
{
	return size >= LARGE_BLOCK || alignment >= LARGE_BLOCK;
}

static __attribute__((noinline)) void *arena_take_large(struct memory *memory, size_t alignment,
							size_t size)
{
	const size_t length = round_up(size, CHUNK_PAGE);
	void *block = pages_take(&memory->chunks, length, alignment);

	if (!block)
		return NULL;
	const struct chunk *chunk = chunk_find(&memory->chunks, block);

	*arena_large_length_of(chunk, block) = length;
	store_relaxed(arena_mark_of(chunk, block), MARK_LARGE);
	caches_count(memory->arena.caches, length);
	return block;
}

/* Every class is a multiple of BLOCK_UNIT, so jemalloc aligns its blocks to that unasked. */
static inline void *arena_take_small(struct memory *memory, size_t alignment, size_t size)
{
	struct arena *arena = &memory->arena;
	struct cache *cache = cache_get(arena->caches);

	if (unlikely(!cache) && !thread_prepare())
		return NULL;
	const int aligned = alignment > BLOCK_UNIT ? MALLOCX_ALIGN(alignment) : 0;
	const uint8_t mark = arena_class_of(size);
	void *block = je_mallocx(arena_class_size(mark), arena_flags(arena, cache) | aligned);

	if (unlikely(!block))
		return NULL;
	store_relaxed(arena_mark_of(chunk_find(&memory->chunks, block), block), mark);
	arena_count_used(arena, cache, arena_class_size(mark));
	return block;
}

static inline void *arena_take_block(struct memory *memory, size_t alignment, size_t size)
{
	return unlikely(arena_is_large(alignment, size))
		       ? arena_take_large(memory, alignment, size)
		       : arena_take_small(memory, alignment, size);
}

static COLD int arena_grow_and_take(struct memory *memory, size_t alignment, size_t size,
				    void **block)
{
	const size_t need = arena_is_large(alignment, size)
				    ? size
				    : arena_class_size(arena_class_of(size)) + alignment +
					      SLAB_PAGES * memory->arena.page;
	int error = 0;

	if (!thread_prepare())
		return -ENOMEM;
	pthread_mutex_lock(&memory->arena.growing);
	extents_reclaim(&memory->arena);
	void *taken = arena_take_block(memory, alignment, size);

	/* Other threads may use up a new chunk first. If none did, more chunks would not help. */
	while (!taken && !error) {
		const uint64_t carvings = atomic_load(&memory->chunks.carvings);
		const uint64_t room = memory->arena_limit - load_relaxed(&memory->chunks.mapped);

		/* No empty chunk was of any use, so the new one takes their place. */
		chunks_trim(memory, need <= room ? memory->chunk_size : 0, TRIM_EMPTY);
		error = chunk_add(memory, need, need, alignment);
		taken = arena_take_block(memory, alignment, size);
		if (!taken && !error && carvings == atomic_load(&memory->chunks.carvings))
			error = fail(-ENOMEM, "jemalloc has no memory for its own records");
	}
	if (taken)
		trimmer_start(memory);
	pthread_mutex_unlock(&memory->arena.growing);
	if (!taken)
		return error;
	*block = taken;
	return 0;
}

int arena_alloc(struct memory *memory, size_t alignment, size_t size, void **block)
{
	if (unlikely(!powerof2(alignment)))
		return fail(-EINVAL, "an alignment of %zu is not a power of two", alignment);
	if (unlikely(size > LENGTH_MAX || alignment > LENGTH_MAX))
		return fail(-ENOMEM, "no address space has room for %zu bytes aligned to %zu", size,
			    MAX(alignment, BLOCK_UNIT));
	size = MAX(size, 1);
	void *taken = arena_take_block(memory, alignment, size);

	if (unlikely(!taken))
		return arena_grow_and_take(memory, alignment, size, block);
	*block = taken;
	return 0;
}

void *arena_take(struct memory *memory, size_t alignment, size_t size)
{
	return size <= LENGTH_MAX ? arena_take_block(memory, alignment, size) : NULL;
}

/* Whether a share starts in the part of a block that lies in one page. */
static NOINLINE bool arena_page_is_shared(const struct chunk *chunk, size_t page, size_t offset,
					  size_t size)
{
	const size_t from = MAX(offset, page * CHUNK_PAGE);
	const size_t to = MIN(offset + size, (page + 1) * CHUNK_PAGE);

	for (size_t unit = from / BLOCK_UNIT; unit < to / BLOCK_UNIT; unit++)
		if (load_acquire(&chunk->share_starts[unit])) /* pairs with share_clear() */
			return true;
	if (to - from == CHUNK_PAGE) /* so no other block can be getting a share here */
		store_relaxed(&chunk->was_shared[page], false);
	return false;
}

static bool arena_is_shared(const struct chunk *chunk, const void *block, size_t size)
{
	const size_t offset = chunk_offset(chunk, block);

	for (size_t page = offset / CHUNK_PAGE; page * CHUNK_PAGE < offset + size; page++)
		if (unlikely(load_relaxed(&chunk->was_shared[page])) &&
		    arena_page_is_shared(chunk, page, offset, size))
			return true;
	return false;
}

static inline void arena_give_small(struct arena *arena, void *block, size_t size)
{
	struct cache *cache = cache_get(arena->caches);

	arena_count_used(arena, cache, -(uint64_t)size);
	if (likely(cache))
		cache_note_free(cache, size);
	if (likely(cache) || thread_prepare())
		je_dallocx(block, arena_flags(arena, cache));
	else
		extents_free_later(arena, block);
}

int arena_free(struct memory *memory, void *block)
{
	struct arena *arena = &memory->arena;
	const struct chunk *chunk = chunk_find(&memory->chunks, block);

	if (unlikely(!chunk))
		return block ? fail(-EINVAL, "%p is not from this engine's arena", block) : 0;
	const uint8_t mark = load_relaxed(arena_mark_of(chunk, block));

	if (unlikely(mark == MARK_NONE || (uintptr_t)block % BLOCK_UNIT))
		return fail(-EINVAL, "%p is not the start of a block, or is already free", block);
	const size_t size =
		mark == MARK_LARGE ? *arena_large_length_of(chunk, block) : arena_class_size(mark);

	if (arena_is_shared(chunk, block, size))
		return fail(-EBUSY, "the block at %p is still exposed or granted", block);
	store_relaxed(arena_mark_of(chunk, block), MARK_NONE);
	if (unlikely(mark == MARK_LARGE)) {
		caches_count(arena->caches, -(uint64_t)size);
		pages_give(&memory->chunks, block, size);
	} else {
		arena_give_small(arena, block, size);
	}
	trimmer_ask(&memory->trimmer);
	return 0;
}

/*
 * The bytes may be wanted as one block or as many. Those count as in arena_used, each rounded up to
 * its size class, and jemalloc pads them by up to a quarter more.
 */
static int arena_reserve_locked(struct memory *memory, size_t size)
{
	struct chunks *chunks = &memory->chunks;
	const uint64_t most = registration_length_max(memory);
	const uint64_t room = memory->arena_limit - load_relaxed(&chunks->mapped);
	const uint64_t spare = pages_free_bytes(chunks);
	const uint64_t wish = size + size / 4 + RESERVE_SLACK;
	const bool fits = size <= most ? pages_available(chunks, size) : spare >= size;
	int error = 0;

	if (fits && (spare >= wish || room < page_size()))
		return 0;
	if (!fits && size <= most)
		return chunk_add(memory, size, wish, 0);
	if (!fits && size - spare > room)
		return fail(-ENOMEM, "cannot reserve %zu bytes: arena_limit is %ju", size,
			    (uintmax_t)memory->arena_limit);
	for (uint64_t have = spare; have < wish && !error; have = pages_free_bytes(chunks))
		error = chunk_add(memory, 1, wish - have, 0);
	return pages_free_bytes(chunks) >= size ? 0 : error;
}

int arena_reserve(struct memory *memory, size_t size)
{
	if (size > LENGTH_MAX)
		return fail(-ENOMEM, "no address space has room for %zu bytes", size);
	if (!size)
		return 0;
	if (!thread_prepare())
		return -ENOMEM;
	pthread_mutex_lock(&memory->arena.growing);
	extents_reclaim(&memory->arena);
	const int error = arena_reserve_locked(memory, round_up(size, CHUNK_PAGE));

	if (!error)
		chunks_keep(&memory->chunks);
	pthread_mutex_unlock(&memory->arena.growing);
	return error;
}
