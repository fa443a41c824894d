/* Maps, registers and publishes the arena's chunks, and gives them back. Any thread. */
#include "base/error.h"
#include "memory/internal.h"

/* The node that the configuration names, or else the one that all devices are on, or -1. */
static int chunk_node(const struct memory *memory)
{
	int node = -1;

	if (memory->numa_node != CONFIG_AUTO)
		return (int)memory->numa_node;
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
	const int node = chunk_node(memory);
	const int error = node < 0 ? 0 : map_prefer_node(base, length, (unsigned)node);

	if (error == -EINVAL && chosen)
		return error;
	if (error)
		log_refusal(memory->log, REFUSED_NUMA);
	return 0;
}

/* The rest of the last huge page is reserved, so that chunk_find() meets no other memory there. */
static void *chunk_map_pages(const struct memory *memory, size_t length, size_t alignment)
{
	const size_t whole = round_up(length, HUGE_PAGE);
	const bool huge = memory->huge_pages && length == whole && alignment <= HUGE_PAGE;
	char *base = huge ? map_huge(length, chunk_node(memory)) : NULL;

	if (base)
		return base;
	if (huge && errno == EFAULT) {
		fail(-EFAULT, "the process's cgroup refuses the host's reserved huge pages; raise "
			      "its hugetlb limit, or set huge_pages=no");
		log_refusal(memory->log, REFUSED_HUGE_PAGES);
	}
	base = map_aligned(whole, MAX(alignment, HUGE_PAGE), -1);
	if (base && length < whole)
		(void)mprotect(base + length, whole - length, PROT_NONE);
	if (base && memory->huge_pages)
		(void)madvise(base, length, MADV_HUGEPAGE);
	return base;
}

static size_t chunk_tables_size(size_t length)
{
	return length / BLOCK_UNIT * (sizeof(uint8_t) + sizeof(uint32_t)) +
	       length / CHUNK_PAGE * (sizeof(struct run) + sizeof(size_t) + sizeof(bool));
}

static int chunk_map_tables(struct chunk *chunk)
{
	const size_t length = chunk->region.length;

	chunk->marks = map_table(chunk_tables_size(length));
	if (!chunk->marks)
		return fail_errno("cannot map the tables for %zu bytes of arena", length);
	chunk->share_starts = (void *)(chunk->marks + length / BLOCK_UNIT);
	chunk->runs = (void *)(chunk->share_starts + length / BLOCK_UNIT);
	chunk->large_lengths = (void *)(chunk->runs + length / CHUNK_PAGE);
	chunk->was_shared = (void *)(chunk->large_lengths + length / CHUNK_PAGE);
	return 0;
}

static struct chunk *chunk_new(struct memory *memory)
{
	struct list *gone = &memory->chunks.gone;
	struct chunk *chunk;

	if (!list_empty(gone)) {
		chunk = list_first(gone, struct chunk, node);
		list_remove(&chunk->node);
	} else if ((chunk = calloc_lines(sizeof(*chunk)))) {
		region_init(&chunk->region, memory, REGION_CHUNK, NULL, 0);
	}
	return chunk;
}

static void chunk_unmap(struct chunks *chunks, struct chunk *chunk)
{
	if (chunk->marks)
		munmap((void *)chunk->marks, chunk_tables_size(chunk->region.length));
	munmap(chunk->region.base, round_up(chunk->region.length, HUGE_PAGE));
	chunk->marks = NULL;
	list_append(&chunks->gone, &chunk->node);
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

/* Makes the chunk's addresses lead to `entry`. */
static void chunk_index(struct chunks *chunks, const struct chunk *chunk, struct chunk *entry)
{
	for (uint64_t i = chunk_first_huge_page(chunk); i <= chunk_last_huge_page(chunk); i++) {
		struct chunk_leaf *leaf = load_relaxed(&chunks->leaves[i / LEAF_SIZE]);

		store_release(&leaf->chunks[i % LEAF_SIZE], entry);
	}
}

static void chunk_publish(struct chunks *chunks, struct chunk *chunk)
{
	chunk_index(chunks, chunk, chunk);
	atomic_fetch_add(&chunks->mapped, chunk->region.length);
	pthread_mutex_lock(&chunks->lock);
	list_append(&chunks->all, &chunk->node);
	chunks->count++;
	chunk->unused = false;
	pages_add_chunk(chunks, chunk);
	pthread_mutex_unlock(&chunks->lock);
}

static int chunk_add_exactly(struct memory *memory, size_t length, size_t alignment)
{
	struct chunk *chunk = chunk_new(memory);
	void *base = chunk ? chunk_map_pages(memory, length, alignment) : NULL;

	if (!base) {
		if (chunk)
			list_append(&memory->chunks.gone, &chunk->node);
		return fail_errno("cannot map %zu bytes for the arena", length);
	}
	region_set_range(&chunk->region, base, length);
	if (!memory->fork_arena)
		(void)madvise(base, length, MADV_DONTFORK);
	int error = chunk_place(memory, base, length);

	if (!error)
		error = chunk_map_tables(chunk);
	if (!error)
		error = chunk_add_leaves(&memory->chunks, chunk);
	if (!error)
		error = registration_set_add(memory, &chunk->region.registered);
	if (error)
		chunk_unmap(&memory->chunks, chunk);
	else
		chunk_publish(&memory->chunks, chunk);
	return error;
}

int chunk_add(struct memory *memory, size_t need, size_t wish, size_t alignment)
{
	const size_t page = page_size();
	const uint64_t mapped = load_relaxed(&memory->chunks.mapped);
	const uint64_t room = (memory->arena_limit - mapped) / page * page;
	/* Ops are slower in a chunk that is in parts, so only a block that needs one gets it. */
	const uint64_t most = MAX(registration_length_max(memory), round_up(need, page));
	/* Growing by half keeps the chunks few, and small uses within a small RLIMIT_MEMLOCK. */
	const uint64_t step = MIN(MAX(mapped / 2, HUGE_PAGE), memory->chunk_size);
	const uint64_t unit = memory->chunk_size < HUGE_PAGE ? page : HUGE_PAGE;

	need = round_up(need, page);
	if (need > room)
		return fail(-ENOMEM,
			    "the arena needs %zu more bytes, but has %ju and arena_limit is %ju",
			    need, (uintmax_t)mapped, (uintmax_t)memory->arena_limit);
	/* When memory or the right to lock it runs short, less will do. */
	for (uint64_t length = MIN(round_up(MAX(wish, step), unit), MIN(room, most));;
	     length = MAX(need, round_up(length / 2, page))) {
		const int error = chunk_add_exactly(memory, length, alignment);

		if (error != -ENOMEM || length == need)
			return error;
	}
}

/* The queues must hear of it before the addresses can be used again, with other keys. */
static void chunk_give_back(struct memory *memory, struct chunk *chunk)
{
	chunk_index(&memory->chunks, chunk, NULL);
	atomic_fetch_add(&memory->region_changes, 1);
	registration_set_drop(memory, &chunk->region.registered);
	chunk_unmap(&memory->chunks, chunk);
	atomic_fetch_sub(&memory->chunks.mapped, chunk->region.length);
}

bool chunks_trim(struct memory *memory, uint64_t spare, enum trim trim)
{
	struct chunks *chunks = &memory->chunks;
	struct list leaving;
	bool found = false;

	list_init(&leaving);
	pthread_mutex_lock(&chunks->lock);
	list_for_each (chunk, &chunks->empty, struct chunk, in_empty) {
		if (chunk->kept) {
			list_remove(&chunk->in_empty);
		} else if (chunk->region.length <= spare) {
			spare -= chunk->region.length;
		} else if (trim == TRIM_UNUSED && !chunk->unused) {
			chunk->unused = found = true;
		} else {
			pages_remove_chunk(chunks, chunk);
			list_remove(&chunk->node);
			list_append(&leaving, &chunk->node);
			chunks->count--;
			found = true;
		}
	}
	pthread_mutex_unlock(&chunks->lock);
	list_for_each (chunk, &leaving, struct chunk, node)
		chunk_give_back(memory, chunk);
	return found;
}

static struct chunk *chunk_of(struct list *node)
{
	return container_of(node, struct chunk, node);
}

void chunks_keep(struct chunks *chunks)
{
	pthread_mutex_lock(&chunks->lock);
	for (struct list *at = chunks->all.prev; at != &chunks->all && !chunk_of(at)->kept;
	     at = at->prev)
		chunk_of(at)->kept = true;
	pthread_mutex_unlock(&chunks->lock);
}

/* The application may rely on what it is told, so the chunk and those before it are kept. */
int arena_chunk(struct memory *memory, unsigned index, struct haul_chunk_info *info)
{
	struct chunks *chunks = &memory->chunks;

	pthread_mutex_lock(&chunks->lock);
	const bool exists = index < chunks->count;

	if (exists) {
		if (chunks->cursor_steps > index + 1) {
			chunks->cursor = &chunks->all;
			chunks->cursor_steps = 0;
		}
		for (; chunks->cursor_steps <= index; chunks->cursor_steps++) {
			chunks->cursor = chunks->cursor->next;
			chunk_of(chunks->cursor)->kept = true;
		}
		const struct haul_region *region = &chunk_of(chunks->cursor)->region;

		*info = (struct haul_chunk_info){ region->base, region->length };
	}
	pthread_mutex_unlock(&chunks->lock);
	return exists ? 0 : fail(-ENOENT, "the arena has no chunk %u", index);
}

bool chunks_overlap(const struct chunks *chunks, const void *base, size_t length)
{
	const uint64_t last = ((uintptr_t)base + length - 1) >> HUGE_PAGE_BITS;

	for (uint64_t i = (uintptr_t)base >> HUGE_PAGE_BITS; i <= last && i < ROOT_SIZE * LEAF_SIZE;
	     i++) {
		const struct chunk_leaf *leaf = load_acquire(&chunks->leaves[i / LEAF_SIZE]);

		if (leaf && load_relaxed(&leaf->chunks[i % LEAF_SIZE]))
			return true;
	}
	return false;
}

void chunks_init(struct chunks *chunks)
{
	list_init(&chunks->all);
	list_init(&chunks->empty);
	list_init(&chunks->gone);
	chunks->cursor = &chunks->all;
	for (size_t i = 0; i < RUN_CLASSES; i++)
		list_init(&chunks->runs[i]);
}

void chunks_deregister(struct memory *memory)
{
	list_for_each (chunk, &memory->chunks.all, struct chunk, node)
		registration_set_drop(memory, &chunk->region.registered);
}

void chunks_free(struct chunks *chunks)
{
	list_for_each (chunk, &chunks->all, struct chunk, node)
		chunk_unmap(chunks, chunk);
	list_for_each (chunk, &chunks->gone, struct chunk, node)
		free(chunk);
	for (size_t i = 0; i < ROOT_SIZE; i++)
		free(load_relaxed(&chunks->leaves[i]));
}
