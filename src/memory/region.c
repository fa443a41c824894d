/*
 * The caller's regions, in a tree that is read under RCU. Any thread.
 *
 * A user counts itself and then reads `closing`; region_deregister() sets `closing` and then reads
 * the counts. All four are sequentially consistent, so at least one sees the other.
 *
 * A new region enters the tree with `closing` set. That reserves its range while the devices
 * register it, and keeps it from being used until the registration can no longer be undone.
 */
#include <fcntl.h>

#include "base/error.h"
#include "base/rcu.h"
#include "base/thread.h"
#include "memory/internal.h"

const _Atomic uint64_t *region_changes(const struct memory *memory)
{
	return &memory->region_changes;
}

bool region_hold(struct haul_region *region, unsigned stripe)
{
	ASSERT(stripe < REGION_STRIPES);
	const uint32_t before = atomic_fetch_add(&region->users[stripe].count, 1);

	if (likely(!atomic_load(&region->closing)))
		return true;
	if (before != REGION_AWAITED) /* or else the stripe would drain a second time */
		region_put(region, stripe);
	return false;
}

/* An empty buffer counts as one byte, and one that wraps ends with the address space. */
static uintptr_t buffer_last(const void *buf, uint64_t length)
{
	return (uintptr_t)buf + MIN(length ? length - 1 : 0, UINTPTR_MAX - (uintptr_t)buf);
}

/* Under RCU. It visits each of the caller's regions that the range touches. */
static int region_get_from(const struct tree *tree, const void *buf, uint64_t length,
			   unsigned stripe, struct haul_region **found)
{
	const uintptr_t last = buffer_last(buf, length);
	struct haul_region *region;

	for (uintptr_t from = (uintptr_t)buf;
	     from <= last && (region = tree_find(tree, last, from));
	     from = region_last(region) + 1) {
		if (region_contains(region, buf, length) && region_hold(region, stripe)) {
			*found = region;
			break;
		}
		if (region->kind == REGION_DMABUF)
			return fail(-EFAULT, "the %ju bytes at %p are not all in one live dmabuf",
				    (uintmax_t)length, buf);
	}
	return 0;
}

static NOINLINE int region_get_from_trees(struct memory *memory, const void *buf, uint64_t length,
					  unsigned stripe, struct haul_region **region)
{
	int error = 0;

	if (!thread_prepare())
		return -ENOMEM;
	if (load_relaxed(&memory->regions.tree.root)) {
		rcu_enter();
		error = region_get_from(&memory->regions.tree, buf, length, stripe, region);
		rcu_leave(&memory->regions.tree.readers);
	}
	if (!error && !*region)
		*region = exposed_get(&memory->exposed, buf, buffer_last(buf, length), stripe);
	return error;
}

int region_get(struct memory *memory, const void *buf, uint64_t length, unsigned stripe,
	       struct haul_region **region)
{
	struct chunk *chunk = chunk_holding(&memory->chunks, buf, length);

	*region = chunk ? &chunk->region : NULL;
	if (chunk || (!load_relaxed(&memory->regions.tree.root) &&
		      !load_relaxed(&memory->exposed.tree.root)))
		return 0;
	return region_get_from_trees(memory, buf, length, stripe, region);
}

/* Under the lock. */
static int region_check_vacant(struct memory *memory, const struct haul_region *region)
{
	const struct haul_region *other =
		tree_find(&memory->regions.tree, region_last(region), (uintptr_t)region->base);

	if (other)
		return fail(-EEXIST, "the %zu bytes at %p overlap the region of %zu bytes at %p",
			    region->length, (void *)region->base, other->length,
			    (void *)other->base);
	if (chunks_overlap(&memory->chunks, region->base, region->length))
		return fail(-EEXIST, "the %zu bytes at %p overlap the arena, which is registered",
			    region->length, (void *)region->base);
	return 0;
}

void region_set_range(struct haul_region *region, void *base, size_t length)
{
	region->base = base;
	region->length = length;
	region->registered = (struct registration_set){
		.request = { .base = base,
			     .length = length,
			     .iova = (uintptr_t)base,
			     .dmabuf = -1 },
	};
}

void region_init(struct haul_region *region, struct memory *memory, enum region_kind kind,
		 void *base, size_t length)
{
	region->kind = kind;
	region->memory = memory;
	region_set_range(region, base, length);
}

static struct haul_region *region_new(struct memory *memory, enum region_kind kind, void *base,
				      size_t length)
{
	struct haul_region *region = calloc_lines(sizeof(*region));

	if (region)
		region_init(region, memory, kind, base, length);
	else
		fail(-ENOMEM, "no memory for a region");
	return region;
}

static void region_release_dmabuf(const struct haul_region *region)
{
	const size_t lead = (uintptr_t)region->base % page_size();

	if (region->kind == REGION_DMABUF)
		munmap(region->base - lead, lead + region->length);
	if (region->registered.request.dmabuf >= 0)
		close(region->registered.request.dmabuf);
}

/* For a region that was never in the tree. */
static void region_free(struct haul_region *region)
{
	region_release_dmabuf(region);
	free(region);
}

/* Takes a closed region out of the tree, and frees it. */
static void region_delete(struct haul_region *region)
{
	struct regions *regions = &region->memory->regions;

	pthread_mutex_lock(&regions->lock);
	tree_remove(&regions->tree, region);
	region_release_dmabuf(region);
	tree_free_region(&regions->tree, region);
	pthread_mutex_unlock(&regions->lock);
}

/* Puts a new region in the tree, closed. After an error the region has been freed. */
static int region_reserve(struct haul_region *region)
{
	struct memory *memory = region->memory;

	store_relaxed(&region->closing, true);
	pthread_mutex_lock(&memory->regions.lock);
	int error = region_check_vacant(memory, region);

	if (!error)
		error = tree_add(&memory->regions.tree, region);
	pthread_mutex_unlock(&memory->regions.lock);
	if (error)
		region_free(region);
	return error;
}

/* Registers reserved regions. After an error none is registered, and `*failed` says which. */
static int regions_register(struct haul_region **made, size_t count, size_t *failed)
{
	for (size_t i = 0; i < count; i++) {
		const int error = registration_set_add(made[i]->memory, &made[i]->registered);

		if (!error)
			continue;
		for (*failed = i; i--;)
			registration_set_drop(made[i]->memory, &made[i]->registered);
		return error;
	}
	return 0;
}

/* Opens reserved regions and gives them to the caller, or deletes them if there was an error. */
static int regions_finish(int error, struct haul_region **made, size_t count,
			  struct haul_region **regions)
{
	for (size_t i = 0; i < count; i++) {
		if (error) {
			region_delete(made[i]);
		} else {
			atomic_store(&made[i]->closing, false);
			atomic_fetch_add(&made[i]->memory->region_changes, 1);
			regions[i] = made[i];
		}
	}
	return error;
}

static int region_hand_over(int error, struct haul_region *made, struct haul_region **region)
{
	if (error)
		region_free(made);
	else
		*region = made;
	return error;
}

static int region_reserve_range(struct memory *memory, const struct address_map *map,
				const struct haul_range *range, struct haul_region **made)
{
	struct range_traits traits;
	int error = range_check(range->base, range->length);

	if (!error)
		error = address_map_probe(map, range->base, range->length, &traits);
	if (error)
		return error;
	*made = region_new(memory, REGION_CALLER, range->base, range->length);
	if (!*made)
		return -ENOMEM;
	(*made)->registered.request.read_only = !traits.writable;
	(*made)->fragile = traits.fragile;
	return region_reserve(*made);
}

static uintptr_t ranges_last(const struct haul_range *ranges, size_t count)
{
	uintptr_t last = 0;

	for (size_t i = 0; i < count; i++)
		last = MAX(last, (uintptr_t)ranges[i].base + ranges[i].length - 1);
	return last;
}

int region_register_many(struct memory *memory, const struct haul_range *ranges, size_t count,
			 struct haul_region **regions)
{
	struct haul_region **made = calloc(count, sizeof(void *));
	struct address_map map;
	size_t reserved = 0;

	if (!made)
		return fail(-ENOMEM, "no memory for %zu regions", count);
	int error = address_map_read(&map, memory->map_query, ranges_last(ranges, count));

	/* Every range is checked before the devices do any work. */
	while (!error && reserved < count) {
		error = region_reserve_range(memory, &map, &ranges[reserved], &made[reserved]);
		reserved += !error;
	}
	address_map_free(&map);
	size_t failed = reserved;

	if (!error)
		error = regions_register(made, count, &failed);
	if (error && count > 1)
		fail(error, "ranges[%zu]: %s", failed, error_text());
	regions_finish(error, made, reserved, regions);
	free(made);
	return error;
}

int region_register(struct memory *memory, void *base, size_t length, struct haul_region **region)
{
	return region_register_many(memory, &(struct haul_range){ base, length }, 1, region);
}

int region_register_dmabuf(struct memory *memory, int fd, uint64_t offset, size_t length,
			   struct haul_region **region)
{
	/* Devices want an address and its offset in the dmabuf at the same place in a page. */
	const size_t lead = offset % page_size();

	if (!length || length > LENGTH_MAX || offset > UINT64_MAX - length)
		return fail(-EINVAL, "%zu bytes at offset %ju are not a part of a dmabuf", length,
			    (uintmax_t)offset);
	char *room = mmap(NULL, lead + length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (room == MAP_FAILED)
		return fail_errno("cannot reserve addresses for %zu bytes of a dmabuf", length);
	struct haul_region *made = region_new(memory, REGION_DMABUF, room + lead, length);

	if (!made) {
		munmap(room, lead + length);
		return -ENOMEM;
	}
	/* Later shares and devices need the descriptor, and the caller may close its own. */
	made->registered.request.dmabuf = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	made->registered.request.dmabuf_offset = offset;
	if (made->registered.request.dmabuf < 0)
		return region_hand_over(fail_errno("cannot use descriptor %d as a dmabuf", fd),
					made, region);
	const int error = region_reserve(made);

	if (error)
		return error;
	return regions_finish(registration_set_add(memory, &made->registered), &made, 1, region);
}

static int region_find_device(const struct memory *memory, const char *name, size_t length)
{
	for (int slot = 0; slot < DEVICES_MAX; slot++) {
		const struct device *device = device_in_use(memory, (unsigned)slot);

		if (device && strlen(device->name) == length &&
		    !strncmp(device->name, name, length))
			return slot;
	}
	return fail(-ENODEV, "the engine uses no RDMA device \"%.*s\"; `haul info` lists them",
		    (int)length, name);
}

int region_set_near(struct haul_region *region, const char *devices)
{
	uint8_t mask = 0;

	for (const char *name = devices; *(name += strspn(name, ", "));) {
		const size_t length = strcspn(name, ", ");
		const int slot = region_find_device(region->memory, name, strcspn(name, ":, "));

		if (slot < 0)
			return slot;
		mask |= (uint8_t)(1U << slot);
		name += length;
	}
	store_relaxed(&region->near_mask, mask);
	if (mask)
		registration_set_make_choosy(region->memory, &region->registered);
	return 0;
}

static bool region_in_use(const struct haul_region *region)
{
	for (size_t stripe = 0; stripe < REGION_STRIPES; stripe++)
		if (atomic_load(&region->users[stripe].count))
			return true;
	return false;
}

/* It looks before it sets `closing` too, so that a refusal does not disturb the region's users. */
static bool region_try_close(struct haul_region *region)
{
	if (atomic_load(&region->closing))
		return true;
	if (region_in_use(region))
		return false;
	atomic_store(&region->closing, true);
	if (!region_in_use(region))
		return true;
	atomic_store(&region->closing, false);
	return false;
}

int region_deregister(struct haul_region *region)
{
	struct memory *memory = region->memory;

	if (!region_try_close(region))
		return fail(-EBUSY,
			    "the region at %p is shared, or an op in it has not been reaped",
			    (void *)region->base);
	const int error = registration_set_remove(memory, &region->registered);

	if (!error)
		region_delete(region);
	return error;
}

int region_register_temporary(struct memory *memory, void *base, size_t length, bool read_only,
			      struct haul_region **temporary)
{
	int error = range_check(base, length);

	if (error)
		return error;
	struct haul_region *made = region_new(memory, REGION_TEMPORARY, base, length);

	if (!made)
		return -ENOMEM;
	made->registered.request.read_only = read_only;
	error = registration_set_add(memory, &made->registered);
	made->fragile = region_is_choosy(made); /* a device refuses mostly files */
	return region_hand_over(error, made, temporary);
}

void region_deregister_temporary(struct haul_region *temporary)
{
	registration_set_drop(temporary->memory, &temporary->registered);
	region_free(temporary);
}

void regions_close(struct memory *memory)
{
	struct haul_region *region;

	while ((region = tree_find(&memory->regions.tree, UINTPTR_MAX, 0))) {
		registration_set_drop(memory, &region->registered);
		region_delete(region);
	}
	tree_fini(&memory->regions.tree);
}
