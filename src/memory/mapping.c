/* The process's address space: making mappings, and asking about them. Any thread. */
#include "memory/mapping.h"

#include <inttypes.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/mempolicy.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/error.h"

#define NODES_MAX 1024
#define LONG_BITS (CHAR_BIT * sizeof(long))

/* Readable memory. */
struct address_span {
	uintptr_t start, end;
	bool writable;
};

void *map_aligned(size_t length, size_t alignment, int fd)
{
	const int private = MAP_PRIVATE | MAP_ANONYMOUS;
	char *room = mmap(NULL, length + alignment, PROT_NONE, private, -1, 0);

	if (room == MAP_FAILED)
		return NULL;
	const size_t lead = -(uintptr_t)room & (alignment - 1);
	char *base = mmap(room + lead, length, PROT_READ | PROT_WRITE,
			  MAP_FIXED | (fd < 0 ? private : MAP_SHARED), fd, 0);

	if (base == MAP_FAILED) {
		const int error = errno;

		munmap(room, length + alignment);
		errno = error;
		return NULL;
	}
	if (lead)
		munmap(room, lead);
	munmap(base + length, alignment - lead);
	return base;
}

void *map_huge(size_t length)
{
	const int huge = MAP_HUGETLB | HUGE_PAGE_BITS << MAP_HUGE_SHIFT;
	void *base = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | huge,
			  -1, 0);

	return base == MAP_FAILED ? NULL : base;
}

int map_prefer_node(void *base, size_t length, unsigned node)
{
	unsigned long nodes[NODES_MAX / LONG_BITS] = { 0 };

	if (node >= NODES_MAX)
		return fail(-EINVAL, "there is no NUMA node %u", node);
	nodes[node / LONG_BITS] = 1UL << node % LONG_BITS;
	/* Under MPOL_BIND a full node would end the process. The kernel counts one bit less. */
	if (syscall(SYS_mbind, base, length, MPOL_PREFERRED, nodes, NODES_MAX + 1UL, 0U))
		return fail_errno("cannot place memory on NUMA node %u (see numa_node)", node);
	return 0;
}

int range_check(const void *base, uint64_t length)
{
	if (!length)
		return fail(-EINVAL, "the range's length is 0");
	if (!base || length > UINTPTR_MAX - (uintptr_t)base)
		return fail(-EINVAL, "%ju bytes at %p are not a range of memory", (uintmax_t)length,
			    base);
	return 0;
}

static int address_map_append(struct address_map *map, struct address_span span)
{
	/* The array doubles whenever its count reaches a power of 2. */
	if (!(map->count & (map->count - 1))) {
		void *larger = reallocarray(map->spans, MAX(2 * map->count, 1), sizeof(span));

		if (!larger) {
			address_map_free(map);
			return fail(-ENOMEM, "no memory for a list of the process's mappings");
		}
		map->spans = larger;
	}
	map->spans[map->count++] = span;
	return 0;
}

int address_map_read(struct address_map *map, uintptr_t last)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	struct address_span span = { 0 };
	char access[5];
	int error = 0;

	*map = (struct address_map){ 0 };
	if (!maps)
		return address_map_append(map, (struct address_span){ 0, UINTPTR_MAX, true });
	while (!error && span.end <= last &&
	       fscanf(maps, "%" SCNxPTR "-%" SCNxPTR " %4s%*[^\n]", &span.start, &span.end,
		      access) == 3) {
		span.writable = access[1] == 'w';
		if (access[0] == 'r' || span.writable)
			error = address_map_append(map, span);
	}
	(void)fclose(maps);
	return error;
}

void address_map_free(struct address_map *map)
{
	free(map->spans);
	*map = (struct address_map){ 0 };
}

/* The index of the first span that ends above an address. */
static size_t address_map_search(const struct address_map *map, uintptr_t address)
{
	size_t low = 0;

	for (size_t high = map->count; low < high;) {
		const size_t middle = (low + high) / 2;

		if (map->spans[middle].end <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

int address_map_probe(const struct address_map *map, const void *base, size_t length,
		      bool *writable)
{
	const uintptr_t end = (uintptr_t)base + length;
	uintptr_t reached = (uintptr_t)base;

	*writable = true;
	for (size_t i = address_map_search(map, reached); reached < end; i++) {
		if (i == map->count || map->spans[i].start > reached)
			return fail(-EFAULT, "of the %zu bytes at %p, %#jx is not readable memory",
				    length, base, (uintmax_t)reached);
		*writable &= map->spans[i].writable;
		reached = map->spans[i].end;
	}
	return 0;
}

int range_probe(const void *base, size_t length, bool *writable)
{
	struct address_map map;
	int error = address_map_read(&map, (uintptr_t)base + length - 1);

	if (!error)
		error = address_map_probe(&map, base, length, writable);
	address_map_free(&map);
	return error;
}

bool memlock_is_half_used(void)
{
	struct rlimit limit;
	uint64_t pinned = 0;
	uint64_t capabilities = 0;
	char line[128];

	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY)
		return false;
	FILE *status = fopen("/proc/self/status", "re");

	if (!status)
		return false;
	while (fgets(line, sizeof(line), status)) {
		(void)sscanf(line, "VmPin: %" SCNu64, &pinned);
		(void)sscanf(line, "CapEff: %" SCNx64, &capabilities);
	}
	(void)fclose(status);
	return !(capabilities >> CAP_IPC_LOCK & 1) && pinned * KIB >= limit.rlim_cur / 2;
}
