/* Shares with names, in a hash table whose chains are read under RCU. The application's threads. */
#include <fcntl.h>
#include <sched.h>

#include "base/error.h"
#include "base/rcu.h"
#include "memory/internal.h"

#define FNV_BASIS 2166136261U
#define FNV_PRIME 16777619U

struct exposure {
	struct exposure *_Atomic next;
	struct haul_share *share;
	char name[];
};

/* Finds a name's entry and the link to it, or NULL and the link at the end of its chain. */
static struct exposure *exposure_lookup(struct exposures *exposures, const char *name,
					struct exposure *_Atomic **link)
{
	uint32_t hash = FNV_BASIS;
	struct exposure *entry;

	for (const char *at = name; *at; at++)
		hash = (hash ^ (uint8_t)*at) * FNV_PRIME;
	*link = &exposures->buckets[hash % EXPOSURE_BUCKETS];
	while ((entry = load_acquire(*link)) && strcmp(entry->name, name) != 0)
		*link = &entry->next;
	return entry;
}

int exposure_find(struct memory *memory, const char *name, const char *key_id,
		  struct ticket *ticket)
{
	struct exposure *_Atomic *link;

	rcu_enter();
	const struct exposure *entry = exposure_lookup(&memory->exposures, name, &link);
	const bool found = entry && audience_has(entry->share->audience, key_id);

	if (found)
		share_ticket(entry->share, ticket);
	rcu_leave(&memory->exposures.readers);
	return found ? 0 : -ENOENT;
}

static int exposure_name_taken(const char *name)
{
	return fail(-EEXIST, "\"%s\" is already exposed", name);
}

static int exposure_publish(struct haul_share *share, const char *name)
{
	struct exposures *exposures = &share->memory->exposures;
	struct exposure *entry = calloc(1, sizeof(*entry) + strlen(name) + 1);
	struct exposure *_Atomic *link;

	if (!entry)
		return fail(-ENOMEM, "no memory for an exposure");
	entry->share = share;
	memcpy(entry->name, name, strlen(name) + 1);
	pthread_mutex_lock(&exposures->lock);
	const bool vacant = !exposure_lookup(exposures, name, &link);

	if (vacant) {
		share->exposure = entry;
		store_release(link, entry);
	}
	pthread_mutex_unlock(&exposures->lock);
	if (vacant)
		return 0;
	free(entry);
	return exposure_name_taken(name);
}

static void exposure_withdraw(struct haul_share *share)
{
	struct exposures *exposures = &share->memory->exposures;
	struct exposure *entry = share->exposure;
	struct exposure *_Atomic *link;

	pthread_mutex_lock(&exposures->lock);
	exposure_lookup(exposures, entry->name, &link);
	store_release(link, load_relaxed(&entry->next));
	pthread_mutex_unlock(&exposures->lock);
	rcu_wait(&exposures->readers);
	share->exposure = NULL;
	free(entry);
}

static size_t mappable_size(size_t length)
{
	return MAPPABLE_OFFSET + round_up(length, page_size());
}

static void mappable_unmap(char *base, size_t length, int memfd)
{
	if (memfd < 0)
		return;
	/* An idle peer keeps its mapping, but not the pages. It checks `live` after each copy. */
	(void)madvise(base, round_up(length, page_size()), MADV_REMOVE);
	munmap(base - MAPPABLE_OFFSET, mappable_size(length));
	close(memfd);
}

static void exposure_delete_share(struct haul_share *share)
{
	free(share->audience);
	share->audience = NULL;
	share_delete(share);
}

/* After an error the share is closed but still holds its range, and this may be called again. */
int exposure_remove(struct haul_share *share)
{
	char *base = share->base;

	if (!base)
		return fail(-EINVAL, "the share is no longer exposed");
	if (share->exposure)
		exposure_withdraw(share);
	exposed_remove(share);
	share_close(share);
	while (!share_is_quiet(share))
		sched_yield();
	const int error = share_deregister(share);

	if (error)
		return error;
	share_clear(share);
	mappable_unmap(base, share->length, share->memfd);
	share->memfd = -1;
	exposure_delete_share(share);
	return 0;
}

static int exposure_check(struct memory *memory, const char *name, const void *base,
			  uint32_t rights)
{
	struct exposure *_Atomic *link;

	if (!name || !name[0] || strnlen(name, HAUL_NAME_MAX) == HAUL_NAME_MAX)
		return fail(-EINVAL, "an exposure needs a name of 1 to %d bytes",
			    HAUL_NAME_MAX - 1);
	const int error = share_check_rights(rights, base);

	if (error)
		return error;
	pthread_mutex_lock(&memory->exposures.lock);
	const bool taken = exposure_lookup(&memory->exposures, name, &link);

	pthread_mutex_unlock(&memory->exposures.lock);
	return taken ? exposure_name_taken(name) : 0;
}

static int exposure_open_share(struct memory *memory, void *base, size_t length, uint32_t rights,
			       const char *const *key_ids, struct haul_share **share)
{
	int error = share_new(memory, share);

	if (error)
		return error;
	error = audience_new(key_ids, &(*share)->audience);
	if (!error)
		error = share_open(*share, base, length, rights, 0);
	if (error)
		exposure_delete_share(*share);
	return error;
}

/* Finishes an exposure that has been opened; or removes it, if that or an earlier step failed. */
static int exposure_finish(int error, struct haul_share *made, const char *name,
			   struct range_traits traits, struct haul_share **share)
{
	made->fragile = traits.fragile;
	if (!error)
		error = share_register(made);
	if (!error)
		error = exposure_publish(made, name);
	if (error) {
		(void)exposure_remove(made);
		return error;
	}
	if (!made->region)
		exposed_add(made, traits);
	*share = made;
	return 0;
}

/* Otherwise a peer's op over TCP would be the first to find out, with a fault in a worker. */
static int exposure_check_access(const struct haul_share *share, struct range_traits *traits)
{
	const int error = share->region ? 0
					: range_probe(share->memory->map_query, share->base,
						      share->length, traits);

	if (!error && !traits->writable && share->rights != HAUL_READ)
		return fail(-EFAULT, "the memory at %p is read-only, so peers may only read it",
			    (void *)share->base);
	return error;
}

int exposure_add(struct memory *memory, const char *name, void *base, size_t length,
		 uint32_t rights, const char *const *key_ids, struct haul_share **share)
{
	struct haul_share *made;
	struct range_traits traits = { .writable = true };
	int error = range_check(base, length);

	if (!error)
		error = exposure_check(memory, name, base, rights);
	if (!error)
		error = exposure_open_share(memory, base, length, rights, key_ids, &made);
	if (error)
		return error;
	error = exposure_check_access(made, &traits);
	return exposure_finish(error, made, name, traits, share);
}

/* Sealed, so that no peer can cut the file short under the others' mappings. */
static int mappable_create(const struct memory *memory, size_t length, char **base)
{
	const size_t size = mappable_size(length);
	const int memfd = memfd_create("haul-mappable", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	char *start = NULL;

	if (memfd >= 0 && !ftruncate(memfd, (off_t)size) &&
	    !fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		start = map_aligned(size, HUGE_PAGE, memfd);
	if (!start) {
		const int error = fail_errno("cannot make %zu bytes of mappable memory", length);

		if (memfd >= 0)
			close(memfd);
		return error;
	}
	*base = start + MAPPABLE_OFFSET;
	if (memory->huge_pages)
		(void)madvise(*base, size - MAPPABLE_OFFSET, MADV_HUGEPAGE);
	return memfd;
}

int exposure_add_mappable(struct memory *memory, const char *name, size_t length, uint32_t rights,
			  struct haul_share **share)
{
	struct haul_share *made;
	char *base = NULL;

	if (!length)
		return fail(-EINVAL, "the range's length is 0");
	if (length > LENGTH_MAX)
		return fail(-ENOMEM, "no address space has room for %zu bytes", length);
	int error = exposure_check(memory, name, NULL, rights);
	const int memfd = error ? error : mappable_create(memory, length, &base);

	if (!base)
		return memfd;
	error = exposure_open_share(memory, base, length, rights, NULL, &made);
	if (error) {
		mappable_unmap(base, length, memfd);
		return error;
	}
	made->memfd = memfd;
	*(struct mappable_header *)(void *)(base - MAPPABLE_OFFSET) = (struct mappable_header){
		.instance = memory->instance,
		.share = made->id,
		.length = length,
		.live = 1,
		.rights = rights,
	};
	return exposure_finish(0, made, name, (struct range_traits){ .writable = true }, share);
}

/* No lookups are left by now, so there is no grace period to wait for. */
void exposures_close(struct memory *memory)
{
	for (size_t i = 0; i < EXPOSURE_BUCKETS; i++) {
		for (struct exposure *entry = memory->exposures.buckets[i], *next; entry;
		     entry = next) {
			next = entry->next;
			entry->share->exposure = NULL;
			(void)exposure_remove(entry->share);
			free(entry);
		}
	}
}
