/*
 * Carves runs of pages from the chunks, for jemalloc and large blocks. Any thread.
 *
 * Free runs are listed by length, in eight classes to each doubling, and have their length noted at
 * both ends so that neighbours can join. So no call looks through the chunks or the blocks. Taking
 * from the shortest class that fits also lets the large chunks become wholly free.
 */
#include "memory/chunk.h"

#define CLASS_BITS 3
#define QUICK_TRIES 4 /* in each class */

static unsigned pages_class_of(size_t length)
{
	const uint64_t pages = length / CHUNK_PAGE;
	const unsigned shift = 63 - (unsigned)__builtin_clzll(pages >> CLASS_BITS | 1);

	return (shift << CLASS_BITS) + (unsigned)(pages >> shift);
}

static struct run *run_at(const struct chunk *chunk, const char *address)
{
	return &chunk->runs[chunk_offset(chunk, address) / CHUNK_PAGE];
}

static void run_add(struct chunks *chunks, struct chunk *chunk, char *base, size_t length)
{
	if (!length)
		return;
	struct run *run = run_at(chunk, base);

	ASSERT((uintptr_t)base % CHUNK_PAGE == 0 && length % CHUNK_PAGE == 0);
	ASSERT(region_contains(&chunk->region, base, length));
	run->base = base;
	run->length = run[length / CHUNK_PAGE - 1].length = length;
	list_prepend(&chunks->runs[pages_class_of(length)], &run->node);
	chunks->free_bytes += length;
	if (length == chunk->region.length)
		list_prepend(&chunks->empty, &chunk->in_empty);
}

/* Returns its length. */
static size_t run_remove(struct chunks *chunks, struct run *run)
{
	const size_t length = run->length;

	run->length = run[length / CHUNK_PAGE - 1].length = 0;
	list_unlink(&run->node);
	chunks->free_bytes -= length;
	return length;
}

static size_t run_lead(const struct run *run, size_t alignment)
{
	return -(uintptr_t)run->base & (alignment - 1);
}

static struct run *pages_search(struct chunks *chunks, size_t length, size_t alignment,
				size_t tries)
{
	for (unsigned i = pages_class_of(length); i < RUN_CLASSES; i++) {
		size_t left = tries;

		list_for_each (run, &chunks->runs[i], struct run, node) {
			if (range_fits(run_lead(run, alignment), length, run->length))
				return run;
			if (!--left)
				break;
		}
	}
	return NULL;
}

/* It tries every run that might fit only if the arena would otherwise have to grow. */
static struct run *pages_find(struct chunks *chunks, size_t length, size_t alignment)
{
	struct run *run = pages_search(chunks, length, alignment, QUICK_TRIES);

	return run ? run : pages_search(chunks, length, alignment, SIZE_MAX);
}

void *pages_take(struct chunks *chunks, size_t length, size_t alignment)
{
	char *base = NULL;

	alignment = MAX(alignment, CHUNK_PAGE);
	pthread_mutex_lock(&chunks->lock);
	struct run *run = pages_find(chunks, length, alignment);

	if (run) {
		struct chunk *chunk = chunk_find(chunks, run->base);
		const size_t lead = run_lead(run, alignment);
		const size_t rest = run_remove(chunks, run) - lead - length;

		base = run->base + lead;
		run_add(chunks, chunk, base - lead, lead);
		run_add(chunks, chunk, base + length, rest);
		list_remove(&chunk->in_empty);
		chunk->unused = false;
		atomic_fetch_add(&chunks->carvings, 1);
	}
	pthread_mutex_unlock(&chunks->lock);
	return base;
}

void pages_give(struct chunks *chunks, void *base, size_t length)
{
	struct chunk *chunk = chunk_find(chunks, base);
	struct run *first = run_at(chunk, base);
	struct run *after = first + length / CHUNK_PAGE;
	char *start = base;
	char *end = start + length;

	pthread_mutex_lock(&chunks->lock);
	if (start != chunk->region.base && first[-1].length)
		start -= run_remove(chunks, first - first[-1].length / CHUNK_PAGE);
	if (end != chunk->region.base + chunk->region.length && after->length)
		end += run_remove(chunks, after);
	run_add(chunks, chunk, start, (size_t)(end - start));
	pthread_mutex_unlock(&chunks->lock);
}

void pages_add_chunk(struct chunks *chunks, struct chunk *chunk)
{
	run_add(chunks, chunk, chunk->region.base, chunk->region.length);
}

void pages_remove_chunk(struct chunks *chunks, struct chunk *chunk)
{
	ASSERT(chunk->runs->length == chunk->region.length);
	run_remove(chunks, chunk->runs);
	list_remove(&chunk->in_empty);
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
	pthread_mutex_lock(&chunks->lock);
	const uint64_t bytes = chunks->free_bytes;

	pthread_mutex_unlock(&chunks->lock);
	return bytes;
}
