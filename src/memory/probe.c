/* Asks the kernel what kind of memory a range of the process's addresses is. Any thread. */
#include "memory/probe.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/error.h"

#define MAPS_PATH "/proc/self/maps"

/* PROCMAP_QUERY of <linux/fs.h>, which the headers of most distributions still lack. */
struct map_query {
	uint64_t size, flags, address;
	uint64_t start, end, access, page_size, offset, inode;
	uint32_t major, minor;
	uint64_t unused[3];
};

#define MAP_QUERY _IOWR('f', 17, struct map_query)
#define QUERY_READABLE 1U
#define QUERY_WRITABLE 2U

/* Readable memory. */
struct address_span {
	uintptr_t start, end;
	struct range_traits traits;
};

/* Returns 1 if the address is readable, 0 if it is not, or an error. */
static int map_query_find(int fd, uintptr_t address, struct address_span *span)
{
	struct map_query query = { .size = sizeof(query), .address = address };

	if (ioctl(fd, MAP_QUERY, &query))
		return errno == ENOENT ? 0 : fail_errno("cannot look up a mapping of the process");
	*span = (struct address_span){
		query.start,
		query.end,
		{ .writable = query.access & QUERY_WRITABLE,
		  .fragile = query.major || query.minor },
	};
	return !!(query.access & (QUERY_READABLE | QUERY_WRITABLE));
}

int map_query_open(void)
{
	const int fd = open(MAPS_PATH, O_RDONLY | O_CLOEXEC);
	struct address_span span;

	if (fd < 0 || map_query_find(fd, (uintptr_t)&span, &span) == 1)
		return fd;
	close(fd);
	return -1;
}

static int address_map_append(struct address_map *map, struct address_span span)
{
	/* The array doubles whenever its count reaches a power of 2. */
	if (!(map->count & (map->count - 1))) {
		void *larger = reallocarray(map->spans, MAX(2 * map->count, 1), sizeof(span));

		if (!larger)
			return fail(-ENOMEM, "no memory for a list of the process's mappings");
		map->spans = larger;
	}
	map->spans[map->count++] = span;
	return 0;
}

int address_map_read(struct address_map *map, int query, uintptr_t last)
{
	static const struct address_span unknown = { 0, UINTPTR_MAX, { true, true } };
	struct address_span span = { 0 };
	char access[5];
	char device[16];
	int error = 0;

	*map = (struct address_map){ .query = query };
	if (query >= 0)
		return 0;
	FILE *maps = fopen(MAPS_PATH, "re");

	if (!maps && (errno == ENOENT || errno == EACCES || errno == EPERM))
		return address_map_append(map, unknown);
	if (!maps)
		return fail_errno("cannot list the process's mappings");
	while (!error && span.end <= last &&
	       fscanf(maps, "%" SCNxPTR "-%" SCNxPTR " %4s %*s %15s%*[^\n]", &span.start, &span.end,
		      access, device) == 4) {
		span.traits.writable = access[1] == 'w';
		span.traits.fragile = strcmp(device, "00:00") != 0;
		if (access[0] == 'r' || span.traits.writable)
			error = address_map_append(map, span);
	}
	if (!error && ferror(maps))
		error = fail_errno("cannot list the process's mappings");
	(void)fclose(maps);
	return error;
}

void address_map_free(struct address_map *map)
{
	free(map->spans);
}

/* Returns what map_query_find() does. */
static int address_map_find(const struct address_map *map, uintptr_t address,
			    struct address_span *span)
{
	if (map->query >= 0)
		return map_query_find(map->query, address, span);
	for (size_t low = 0, high = map->count; low < high;) {
		const size_t middle = (low + high) / 2;

		*span = map->spans[middle];
		if (span->end <= address)
			low = middle + 1;
		else if (span->start > address)
			high = middle;
		else
			return 1;
	}
	return 0;
}

int address_map_probe(const struct address_map *map, const void *base, size_t length,
		      struct range_traits *traits)
{
	struct address_span span = { 0 };

	*traits = (struct range_traits){ .writable = true };
	for (uintptr_t at = (uintptr_t)base; at < (uintptr_t)base + length; at = span.end) {
		const int found = address_map_find(map, at, &span);

		if (found < 0)
			return found;
		if (!found)
			return fail(-EFAULT, "of the %zu bytes at %p, %#jx is not readable memory",
				    length, base, (uintmax_t)at);
		traits->writable &= span.traits.writable;
		traits->fragile |= span.traits.fragile;
	}
	return 0;
}

int range_probe(int query, const void *base, size_t length, struct range_traits *traits)
{
	struct address_map map;
	int error = address_map_read(&map, query, (uintptr_t)base + length - 1);

	if (!error)
		error = address_map_probe(&map, base, length, traits);
	address_map_free(&map);
	return error;
}

bool range_may_fault(int query, const void *base, size_t length, bool written)
{
	struct range_traits traits;

	return query < 0 || range_probe(query, base, length, &traits) || traits.fragile ||
	       (written && !traits.writable);
}
