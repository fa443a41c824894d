/*
 * Gives an exposure of unregistered memory a region, for the engine's own ops. Any thread.
 *
 * The region cannot use the exposure's registration. That one must go as soon as the exposure ends,
 * to shut peers out, but an op that was submitted earlier still needs its keys. So the region has a
 * second registration, with no remote rights. When the exposure ends the region is closed: no new
 * op finds it, and it is deregistered once its last user has gone. That user may not block, so it
 * wakes a thread to do this.
 *
 * The second registration counts against the memlock limit, and ops can do without it. So it is
 * optional, and gives way to all others. An exposure that has lost its region does not get it back.
 */
#include "base/error.h"
#include "base/rcu.h"
#include "base/thread.h"
#include "memory/internal.h"

struct exposed_region {
	struct haul_region region; /* first, for tree_free_region() */
	struct haul_share *share;  /* while it is open */
	struct list node;
	_Atomic uint32_t stripes_left; /* that have not drained, once it is closed */
	struct exposed_region *next_drained;
};

struct haul_region *exposed_get(struct exposed *exposed, const void *buf, uintptr_t last,
				unsigned stripe)
{
	struct haul_region *region;

	if (!load_relaxed(&exposed->tree.root))
		return NULL;
	rcu_enter();
	/* A region leaves the tree before it is closed, so the next search does not find it. */
	do
		region = tree_find(&exposed->tree, (uintptr_t)buf, last);
	while (region && !region_hold(region, stripe));
	rcu_leave(&exposed->tree.readers);
	return region;
}

/* ---- Closing ---- */

/* Returns whether that was the last stripe. If so, the region may already have been freed. */
static bool exposed_count_stripe(struct exposed *exposed, struct exposed_region *entry)
{
	struct exposed_region *next = load_relaxed(&exposed->drained);

	if (atomic_fetch_sub(&entry->stripes_left, 1) > 1)
		return false;
	do
		entry->next_drained = next;
	while (!atomic_compare_exchange_weak(&exposed->drained, &next, entry));
	return true;
}

void region_stripe_drained(struct haul_region *region)
{
	struct exposed *exposed = &region->memory->exposed;

	if (exposed_count_stripe(exposed, container_of(region, struct exposed_region, region)))
		sem_post(&exposed->wake);
}

/* Under the lock. */
static void exposed_close(struct exposed *exposed, struct exposed_region *entry)
{
	tree_remove(&exposed->tree, &entry->region);
	atomic_store(&entry->region.closing, true);
	atomic_fetch_add(&entry->region.memory->region_changes, 1);
	store_relaxed(&entry->stripes_left, REGION_STRIPES);
	for (size_t stripe = 0; stripe < REGION_STRIPES; stripe++)
		if (!atomic_fetch_or(&entry->region.users[stripe].count, REGION_AWAITED))
			exposed_count_stripe(exposed, entry);
	entry->share->exposed = NULL;
	list_remove(&entry->node);
	list_append(&exposed->closed, &entry->node);
}

static void exposed_deregister(struct memory *memory, struct exposed_region *entry)
{
	registration_set_drop(memory, &entry->region.registered);
	atomic_fetch_add(&memory->exposed.releases, 1);
}

static void *exposed_thread_main(void *arg);

/*
 * With `devices_busy` and the lock, which it lets go of meanwhile. Deregisters the closed regions
 * that have no users, and leaves the others to the thread. If that cannot start, they wait for the
 * next call.
 */
static void exposed_release(struct memory *memory)
{
	struct exposed *exposed = &memory->exposed;
	struct list unused;

	list_init(&unused);
	for (struct exposed_region *entry = atomic_exchange(&exposed->drained, NULL); entry;
	     entry = entry->next_drained) {
		list_remove(&entry->node);
		list_append(&unused, &entry->node);
	}
	while (exposed->stopping && !list_empty(&exposed->closed)) {
		struct list *node = exposed->closed.next;

		list_remove(node);
		list_append(&unused, node);
	}
	if (!list_empty(&exposed->closed) && !exposed->started)
		exposed->started = !thread_start(&exposed->thread, "haul-releaser",
						 exposed_thread_main, memory);
	pthread_mutex_unlock(&exposed->lock);
	list_for_each (entry, &unused, struct exposed_region, node)
		exposed_deregister(memory, entry);
	pthread_mutex_lock(&exposed->lock);
	list_for_each (entry, &unused, struct exposed_region, node)
		tree_free_region(&exposed->tree, &entry->region);
}

static void exposed_unlock(struct exposed *exposed)
{
	pthread_mutex_unlock(&exposed->lock);
	pthread_rwlock_unlock(&exposed->devices_busy);
}

static void *exposed_thread_main(void *arg)
{
	struct memory *memory = arg;
	struct exposed *exposed = &memory->exposed;

	for (bool stopping = false; !stopping;) {
		sem_wait(&exposed->wake);
		pthread_rwlock_rdlock(&exposed->devices_busy);
		pthread_mutex_lock(&exposed->lock);
		stopping = exposed->stopping;
		exposed_release(memory);
		exposed_unlock(exposed);
	}
	return NULL;
}

void exposed_remove(struct haul_share *share)
{
	struct exposed *exposed = &share->memory->exposed;

	pthread_rwlock_rdlock(&exposed->devices_busy);
	pthread_mutex_lock(&exposed->lock);
	if (share->exposed) {
		exposed_close(exposed, share->exposed);
		exposed_release(share->memory);
	}
	exposed_unlock(exposed);
}

/* Closes the regions that have no key in a device's slot, or all of them for DEVICES_MAX. */
static void exposed_give_up(struct memory *memory, unsigned slot)
{
	struct exposed *exposed = &memory->exposed;
	size_t count = 0;

	pthread_rwlock_wrlock(&exposed->devices_busy);
	pthread_mutex_lock(&exposed->lock);
	list_for_each (entry, &exposed->open, struct exposed_region, node) {
		if (slot == DEVICES_MAX ||
		    !load_relaxed(&registration_set_at(&entry->region.registered, 0)->on[slot])) {
			exposed_close(exposed, entry);
			count++;
		}
	}
	exposed_release(memory);
	exposed_unlock(exposed);
	if (count)
		log_line(memory->log, HAUL_LOG_INFO,
			 "%zu exposures no longer count as regions, to save locked memory", count);
}

bool exposed_make_room(struct memory *memory, uint64_t releases)
{
	exposed_give_up(memory, DEVICES_MAX);
	return atomic_load(&memory->exposed.releases) != releases;
}

/* Queue pairs and their buffers count against the limit too, and cannot ask for room. */
void exposed_keep_room(struct memory *memory)
{
	if (load_relaxed(&memory->exposed.tree.root) && memlock_is_half_used() > 0)
		exposed_give_up(memory, DEVICES_MAX);
}

void exposed_check_device(struct memory *memory, unsigned slot)
{
	exposed_give_up(memory, slot);
}

/* ---- Opening ---- */

static int exposed_open(struct exposed *exposed, struct exposed_region *entry)
{
	const int half_used = memlock_is_half_used();

	if (half_used < 0)
		return half_used;
	if (half_used)
		return fail(-ENOMEM, "half of the memlock limit (`ulimit -l`) would be in use");
	pthread_mutex_lock(&exposed->lock);
	const int error = tree_add(&exposed->tree, &entry->region);

	if (!error) {
		list_append(&exposed->open, &entry->node);
		entry->share->exposed = entry;
	}
	pthread_mutex_unlock(&exposed->lock);
	return error;
}

void exposed_add(struct haul_share *share, struct range_traits traits)
{
	struct memory *memory = share->memory;
	struct exposed_region *entry = calloc_lines(sizeof(*entry));

	if (!entry)
		return;
	region_init(&entry->region, memory, REGION_EXPOSED, share->base, share->length);
	entry->region.registered.request.read_only = !traits.writable;
	entry->region.fragile = traits.fragile;
	entry->region.registered.optional = true;
	entry->share = share;
	pthread_rwlock_rdlock(&memory->exposed.devices_busy);
	int error = registration_set_add(memory, &entry->region.registered);

	if (!error)
		error = exposed_open(&memory->exposed, entry);
	if (error) {
		log_line(memory->log, HAUL_LOG_INFO,
			 "the exposure at %p does not count as a region: %s", (void *)share->base,
			 error_text());
		exposed_deregister(memory, entry);
		free(entry);
	}
	pthread_rwlock_unlock(&memory->exposed.devices_busy);
}

void exposed_init(struct exposed *exposed)
{
	pthread_rwlock_init(&exposed->devices_busy, NULL);
	pthread_mutex_init(&exposed->lock, NULL);
	sem_init(&exposed->wake, 0, 0);
	list_init(&exposed->open);
	list_init(&exposed->closed);
}

void exposed_fini(struct memory *memory)
{
	struct exposed *exposed = &memory->exposed;

	pthread_mutex_lock(&exposed->lock);
	exposed->stopping = true;
	pthread_mutex_unlock(&exposed->lock);
	sem_post(&exposed->wake);
	if (exposed->started)
		pthread_join(exposed->thread, NULL);
	exposed_give_up(memory, DEVICES_MAX);
	tree_fini(&exposed->tree);
	sem_destroy(&exposed->wake);
	pthread_mutex_destroy(&exposed->lock);
	pthread_rwlock_destroy(&exposed->devices_busy);
}
