/* Maps, registers and publishes the arena's chunks, which last as long as the engine. */
#include "base/error.h"
#include "memory/internal.h"

/* The node that all devices are on, or -1. */
static int chunk_node_of_devices(const struct memory *memory)
{
	int node = -1;

	for (unsigned slot = 0; slot < DEVICES_MAX; slot++) {
		const struct device *device = device_in_use(memory, slot);

		if (!device || device->numa_node < 0)
			continue;
		if (node >= 0 && node != device->numa_node)
			return -1;
		node = device->numa_node;
	}
	return node;
}

/* Containers often forbid mbind(), so only a node that the caller got wrong is an error. */
static int chunk_place(struct memory *memory, void *base, size_t length)
{
	const bool chosen = memory->numa_node != CONFIG_AUTO;
	const int node = chosen ? (int)memory->numa_node : chunk_node_of_devices(memory);
	const int error = node < 0 ? 0 : map_prefer_node(base, length, (unsigned)node);

	if (error == -EINVAL && chosen)
		return error;
	if (error)
		log_line(memory->log, chosen ? HAUL_LOG_WARNING : HAUL_LOG_INFO, "%s",
			 error_text());
	return 0;
}

static void *chunk_map_pages(const struct memory *memory, size_t length, size_t alignment)
{
	const bool huge = memory->huge_pages && length % HUGE_PAGE == 0 && alignment <= HUGE_PAGE;
	void *base = huge ? map_huge(length) : NULL;

	if (base)
		return base;
	base = map_aligned(length, MAX(alignment, HUGE_PAGE), -1);
	if (base && memory->huge_pages)
		(void)madvise(base, length, MADV_HUGEPAGE);
	return base;
}

static size_t chunk_bitmap_words(size_t length)
{
	return (length / CHUNK_PAGE + 63) / 64;
}

/* A chunk's tables share a mapping, so that they cost only the pages that get touched. */
static size_t chunk_tables_size(size_t length)
{
	return chunk_bitmap_words(length) * sizeof(uint64_t) +
	       length / CHUNK_PAGE * (sizeof(size_t) + sizeof(uint32_t)) + length / BLOCK_UNIT;
}

static int chunk_map_tables(struct chunk *chunk)
{
	const size_t length = chunk->region.length;
	void *tables = mmap(NULL, chunk_tables_size(length), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (tables == MAP_FAILED)
		return fail_errno("cannot map the tables for %zu bytes of arena", length);
	chunk->free_pages = length / CHUNK_PAGE;
	chunk->marks = tables;
	chunk->taken = (void *)(chunk->marks + length / BLOCK_UNIT);
	chunk->large_lengths = (void *)(chunk->taken + chunk_bitmap_words(length));
	chunk->region.share_starts = (void *)(chunk->large_lengths + chunk->free_pages);
	return 0;
}

static void chunk_free(struct chunk *chunk)
{
	if (chunk->marks)
		munmap((void *)chunk->marks, chunk_tables_size(chunk->region.length));
	munmap(chunk->region.base, chunk->region.length);
	free(chunk);
}

static uint64_t chunk_first_huge_page(const struct chunk *chunk)
{
	return (uintptr_t)chunk->region.base >> HUGE_PAGE_BITS;
}

static uint64_t chunk_last_huge_page(const struct chunk *chunk)
{
	return ((uintptr_t)chunk->region.base + chunk->region.length - 1) >> HUGE_PAGE_BITS;
}

static int chunk_add_leaves(struct chunks *chunks, const struct chunk *chunk)
{
	const uint64_t last = chunk_last_huge_page(chunk) / LEAF_SIZE;

	if (last >= ROOT_SIZE)
		return fail(-ENOMEM, "the arena cannot lie above 2^%d", ADDRESS_BITS);
	for (uint64_t i = chunk_first_huge_page(chunk) / LEAF_SIZE; i <= last; i++) {
		if (load_relaxed(&chunks->leaves[i]))
			continue;
		struct chunk_leaf *leaf = calloc(1, sizeof(*leaf));

		if (!leaf)
			return fail(-ENOMEM, "no memory for the arena's index");
		store_release(&chunks->leaves[i], leaf);
	}
	return 0;
}

static void chunk_publish(struct chunks *chunks, struct chunk *chunk)
{
	struct chunk **link = &chunks->first;

	for (uint64_t i = chunk_first_huge_page(chunk); i <= chunk_last_huge_page(chunk); i++) {
		struct chunk_leaf *leaf = load_relaxed(&chunks->leaves[i / LEAF_SIZE]);

		store_release(&leaf->chunks[i % LEAF_SIZE], chunk);
	}
	atomic_fetch_add(&chunks->mapped, chunk->region.length);
	pthread_mutex_lock(&chunks->lock);
	while (*link)
		link = &(*link)->next;
	*link = chunk;
	pthread_mutex_unlock(&chunks->lock);
}

static int chunk_add_exactly(struct memory *memory, size_t length, size_t alignment)
{
	struct chunk *chunk = calloc_lines(sizeof(*chunk));
	void *base = chunk ? chunk_map_pages(memory, length, alignment) : NULL;

	if (!base) {
		const int error = fail_errno("cannot map %zu bytes for the arena", length);

		free(chunk);
		return error;
	}
	region_init(&chunk->region, memory, REGION_CHUNK, base, length);
	int error = chunk_place(memory, base, length);

	if (!error)
		error = chunk_map_tables(chunk);
	if (!error)
		error = chunk_add_leaves(&memory->chunks, chunk);
	if (!error)
		error = registration_set_add(memory, &chunk->region.registered);
	if (error)
		chunk_free(chunk);
	else
		chunk_publish(&memory->chunks, chunk);
	return error;
}

uint64_t chunk_length_max(const struct memory *memory)
{
	uint64_t most = LENGTH_MAX;

	for (unsigned slot = 0; slot < DEVICES_MAX; slot++) {
		const struct device *device = device_in_use(memory, slot);

		if (device)
			most = MIN(most, device->max_registration);
	}
	return most / page_size() * page_size();
}

int chunk_add(struct memory *memory, size_t need, size_t wish, size_t alignment)
{
	const size_t page = page_size();
	const uint64_t mapped = load_relaxed(&memory->chunks.mapped);
	const uint64_t room = (memory->arena_limit - mapped) / page * page;
	const uint64_t most = chunk_length_max(memory);
	/* Growing by half keeps the chunks few, and small uses within a small RLIMIT_MEMLOCK. */
	const uint64_t step = MIN(MAX(mapped / 2, HUGE_PAGE), memory->chunk_size);
	const uint64_t unit = memory->chunk_size < HUGE_PAGE ? page : HUGE_PAGE;

	need = round_up(need, page);
	if (need > room)
		return fail(-ENOMEM,
			    "the arena needs %zu more bytes, but has %ju and arena_limit is %ju",
			    need, (uintmax_t)mapped, (uintmax_t)memory->arena_limit);
	if (need > most)
		return fail(-ENOMEM,
			    "a block of %zu bytes needs one registration, and a device takes at "
			    "most %ju (max_mr_size); use smaller blocks",
			    need, (uintmax_t)most);
	/* When memory or the right to lock it runs short, less will do. */
	for (uint64_t length = MIN(round_up(MAX(wish, step), unit), MIN(room, most));;
	     length = MAX(need, round_up(length / 2, page))) {
		const int error = chunk_add_exactly(memory, length, alignment);

		if (error != -ENOMEM || length == need)
			return error;
	}
}

int arena_chunk(struct memory *memory, unsigned index, struct haul_chunk_info *info)
{
	pthread_mutex_lock(&memory->chunks.lock);
	const struct chunk *chunk = memory->chunks.first;

	for (unsigned i = 0; chunk && i < index; i++)
		chunk = chunk->next;
	pthread_mutex_unlock(&memory->chunks.lock);
	if (!chunk)
		return fail(-ENOENT, "the arena has no chunk %u", index);
	*info = (struct haul_chunk_info){ chunk->region.base, chunk->region.length };
	return 0;
}

void chunks_close(struct memory *memory)
{
	for (struct chunk *chunk = memory->chunks.first, *next; chunk; chunk = next) {
		next = chunk->next;
		registration_set_drop(memory, &chunk->region.registered);
		chunk_free(chunk);
	}
	for (size_t i = 0; i < ROOT_SIZE; i++)
		free(load_relaxed(&memory->chunks.leaves[i]));
}
