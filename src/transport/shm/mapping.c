/* Maps the peer's mappable exposures, and copies straight to and from them. On a lane's worker. */
#include "transport/shm/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "memory/fragile.h"
#include "memory/share.h"
#include "transport/shm/handover.h"

#define PROC_PATH_MAX 48
#define SWEEP_LOOKUPS 4096 /* between sweeps, and for which a used entry is safe from eviction */

/* A ticket may name any descriptor, and merely opening a device or FIFO has effects. */
static int mapping_open_memfd(pid_t owner, uint32_t number, int access)
{
	static const char prefix[] = "/memfd:";
	char path[PROC_PATH_MAX];
	char name[sizeof(prefix) - 1];
	int fd = -1;

	text_format(path, sizeof(path), "/proc/%d/fd/%u", owner, number);
	const int path_fd = open(path, O_PATH | O_CLOEXEC);

	if (path_fd < 0)
		return -1;
	text_format(path, sizeof(path), "/proc/thread-self/fd/%d", path_fd);
	if (readlink(path, name, sizeof(name)) == sizeof(name) &&
	    !memcmp(name, prefix, sizeof(name)))
		fd = open(path, access | O_CLOEXEC | O_NONBLOCK);
	close(path_fd);
	return fd;
}

/* The owner may have closed the descriptor and used its number again, so the header decides. */
static void mapping_map_memfd(struct mapping *mapping, int fd, const struct ticket *ticket)
{
	const off_t size = sealed_size(fd);
	struct mappable_header header;

	if (size < 0 || (uint64_t)size > SIZE_MAX ||
	    pread(fd, &header, sizeof(header), 0) != sizeof(header) ||
	    header.instance != ticket->instance || header.share != ticket->share ||
	    !range_fits(MAPPABLE_OFFSET, header.length, (uint64_t)size))
		return;
	const int protection = PROT_READ | (header.rights & HAUL_WRITE ? PROT_WRITE : 0);
	void *memory = mmap(NULL, (size_t)size, protection, MAP_SHARED, fd, 0);

	if (memory == MAP_FAILED)
		return;
	(void)madvise(memory, (size_t)size, MADV_DONTFORK);
	(void)madvise(memory, (size_t)size, MADV_DONTDUMP);
	mapping->header = memory;
	mapping->size = (size_t)size;
	mapping->length = header.length;
	mapping->rights = header.rights;
}

static void mapping_open(struct mapping *mapping, pid_t owner, const struct ticket *ticket)
{
	const int access = ticket->rights & HAUL_WRITE ? O_RDWR : O_RDONLY;
	const int fd = mapping_open_memfd(owner, ticket->map - 1, access);

	*mapping = (struct mapping){ .share = ticket->share };
	if (fd < 0)
		return;
	mapping_map_memfd(mapping, fd, ticket);
	close(fd);
}

static void mappings_drop(struct mappings *mappings, struct mapping *mapping)
{
	if (mapping->header)
		munmap(mapping->header, mapping->size);
	*mapping = mappings->entries[--mappings->count];
}

static bool mapping_is_dead(const struct mapping *mapping)
{
	return mapping->header && !load_relaxed(&mapping->header->live);
}

void mappings_sweep(struct mappings *mappings)
{
	for (uint32_t i = mappings->count; i--;)
		if (mapping_is_dead(&mappings->entries[i]))
			mappings_drop(mappings, &mappings->entries[i]);
}

void mappings_clear(struct mappings *mappings)
{
	while (mappings->count)
		mappings_drop(mappings, &mappings->entries[0]);
	free(mappings->entries);
	mappings->entries = NULL;
}

/* With more exposures in use than entries, the ring is much cheaper than mapping them in turn. */
static bool mappings_make_room(struct mappings *mappings)
{
	if (!mappings->entries)
		mappings->entries = calloc(MAPPINGS_MAX, sizeof(struct mapping));
	if (!mappings->entries)
		return false;
	struct mapping *victim = &mappings->entries[mappings->hand++ % MAPPINGS_MAX];

	if (mappings->count == MAPPINGS_MAX &&
	    (mapping_is_dead(victim) || mappings->lookups - victim->used > SWEEP_LOOKUPS))
		mappings_drop(mappings, victim);
	return mappings->count < MAPPINGS_MAX;
}

static uint32_t mappings_find(const struct mappings *mappings, uint64_t share)
{
	uint32_t i = mappings->hints[share % MAPPING_HINTS];

	if (likely(i < mappings->count && mappings->entries[i].share == share))
		return i;
	for (i = 0; i < mappings->count && mappings->entries[i].share != share;)
		i++;
	return i;
}

const struct mapping *mappings_get(struct mappings *mappings, const struct ticket *ticket)
{
	if (unlikely(++mappings->lookups % SWEEP_LOOKUPS == 0))
		mappings_sweep(mappings);
	uint32_t index = mappings_find(mappings, ticket->share);

	if (unlikely(index == mappings->count)) {
		if (!mappings_make_room(mappings))
			return NULL;
		index = mappings->count++;
		mapping_open(&mappings->entries[index], mappings->owner, ticket);
	}
	struct mapping *mapping = &mappings->entries[index];

	mappings->hints[ticket->share % MAPPING_HINTS] = (uint8_t)index;
	mapping->used = mappings->lookups;
	return mapping->header ? mapping : NULL;
}

static int mapping_admit(const struct mapping *mapping, const struct slice *slice)
{
	if (!load_acquire(&mapping->header->live))
		return -ESTALE;
	if (!(mapping->rights & (slice->kind == SLICE_WRITE ? HAUL_WRITE : HAUL_READ)))
		return -EACCES;
	return range_fits(slice->offset, slice->length, mapping->length) ? 0 : -ERANGE;
}

void mapping_copy(const struct mapping *mapping, struct copier *copier, struct slice *slice)
{
	const int error = mapping_admit(mapping, slice);

	if (unlikely(error)) {
		slice->error = (int16_t)error;
		slice->flags |= SLICE_UNTOUCHED;
		return;
	}
	char *remote = (char *)mapping->header + MAPPABLE_OFFSET + slice->offset;
	const bool fragile = region_is_fragile(slice->region);

	if (slice->kind == SLICE_WRITE) {
		/* If it dies meanwhile, the bytes go to memory that its owner has given up. */
		if (likely(!fragile))
			copier_copy(copier, remote, slice->buf, slice->length);
		else if (!copy_from_fragile(remote, slice->buf, slice->length))
			slice->error = -EFAULT;
		return;
	}
	if (likely(!fragile))
		copier_copy(copier, slice->buf, remote, slice->length);
	else if (!copy_to_fragile(slice->buf, remote, slice->length))
		slice->error = -EFAULT;
	/* Pairs with the barrier in share_close(), after which the owner may discard the pages. */
	atomic_thread_fence(memory_order_acquire);
	if (!load_relaxed(&mapping->header->live))
		slice->error = -ESTALE;
}
