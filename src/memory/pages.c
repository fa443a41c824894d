/* Carves runs of pages from the chunks, first fit, for jemalloc and large blocks. Any thread. */
#include "memory/chunk.h"

#define WORD_BITS 64

/* The first page in [from, to) that is taken, or that is not. `to` if there is none. */
static size_t pages_scan(const struct chunk *chunk, size_t from, size_t to, bool taken)
{
	while (from < to) {
		const uint64_t word = chunk->taken[from / WORD_BITS];
		const uint64_t matches = (taken ? word : ~word) >> from % WORD_BITS;

		if (matches)
			return MIN(from + (size_t)__builtin_ctzll(matches), to);
		from += WORD_BITS - from % WORD_BITS;
	}
	return to;
}

static void pages_flip(struct chunk *chunk, const void *base, size_t length)
{
	size_t page = chunk_offset(chunk, base) / CHUNK_PAGE;

	ASSERT((uintptr_t)base % CHUNK_PAGE == 0 && length % CHUNK_PAGE == 0);
	ASSERT(region_contains(&chunk->region, base, length));
	for (size_t left = length / CHUNK_PAGE, count; left; left -= count, page += count) {
		count = MIN(left, WORD_BITS - page % WORD_BITS);
		chunk->taken[page / WORD_BITS] ^= UINT64_MAX >> (WORD_BITS - count)
									<< page % WORD_BITS;
	}
}

static char *pages_find_in_chunk(const struct chunk *chunk, size_t pages, size_t alignment)
{
	const size_t total = chunk->region.length / CHUNK_PAGE;
	const uintptr_t base = (uintptr_t)chunk->region.base;

	for (size_t page = 0; pages <= chunk->free_pages;) {
		page = pages_scan(chunk, page, total, false);
		page = (round_up(base + page * CHUNK_PAGE, alignment) - base) / CHUNK_PAGE;
		if (!range_fits(page, pages, total))
			break;
		const size_t obstacle = pages_scan(chunk, page, page + pages, true);

		if (obstacle == page + pages)
			return chunk->region.base + page * CHUNK_PAGE;
		page = obstacle;
	}
	return NULL;
}

static char *pages_find(const struct chunks *chunks, size_t length, size_t alignment)
{
	char *base = NULL;

	for (const struct chunk *chunk = chunks->first; chunk && !base; chunk = chunk->next)
		base = pages_find_in_chunk(chunk, length / CHUNK_PAGE, MAX(alignment, CHUNK_PAGE));
	return base;
}

void *pages_take(struct chunks *chunks, size_t length, size_t alignment)
{
	pthread_mutex_lock(&chunks->lock);
	char *base = pages_find(chunks, length, alignment);

	if (base) {
		struct chunk *chunk = chunk_find(chunks, base);

		pages_flip(chunk, base, length);
		chunk->free_pages -= length / CHUNK_PAGE;
		atomic_fetch_add(&chunks->carvings, 1);
	}
	pthread_mutex_unlock(&chunks->lock);
	return base;
}

void pages_give(struct chunks *chunks, void *base, size_t length)
{
	struct chunk *chunk = chunk_find(chunks, base);

	pthread_mutex_lock(&chunks->lock);
	pages_flip(chunk, base, length);
	chunk->free_pages += length / CHUNK_PAGE;
	pthread_mutex_unlock(&chunks->lock);
}

bool pages_available(struct chunks *chunks, size_t length)
{
	pthread_mutex_lock(&chunks->lock);
	const bool found = pages_find(chunks, length, CHUNK_PAGE);

	pthread_mutex_unlock(&chunks->lock);
	return found;
}

uint64_t pages_free_bytes(struct chunks *chunks)
{
	uint64_t pages = 0;

	pthread_mutex_lock(&chunks->lock);
	for (const struct chunk *chunk = chunks->first; chunk; chunk = chunk->next)
		pages += chunk->free_pages;
	pthread_mutex_unlock(&chunks->lock);
	return pages * CHUNK_PAGE;
}

bool chunks_overlap(struct chunks *chunks, const void *base, size_t length)
{
	bool found = chunk_find(chunks, base);

	pthread_mutex_lock(&chunks->lock);
	for (const struct chunk *chunk = chunks->first; chunk && !found; chunk = chunk->next)
		found = (uintptr_t)chunk->region.base - (uintptr_t)base < length;
	pthread_mutex_unlock(&chunks->lock);
	return found;
}
