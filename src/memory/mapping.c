/* The process's address space: making mappings, and asking about them. Any thread. */
#include "memory/mapping.h"

#include <inttypes.h>
#include <limits.h>
#include <linux/mempolicy.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "base/error.h"

#define NODES_MAX 1024
#define LONG_BITS (CHAR_BIT * sizeof(long))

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

int range_probe(const void *base, size_t length, bool *writable)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	const uintptr_t end = (uintptr_t)base + length;
	uintptr_t reached = (uintptr_t)base;
	uintptr_t from;
	uintptr_t to;
	char access[5];

	*writable = true;
	if (!maps)
		return 0;
	while (reached < end &&
	       fscanf(maps, "%" SCNxPTR "-%" SCNxPTR " %4s%*[^\n]", &from, &to, access) == 3) {
		if (to <= reached)
			continue;
		if (from > reached || (access[0] != 'r' && access[1] != 'w'))
			break;
		*writable &= access[1] == 'w';
		reached = to;
	}
	(void)fclose(maps);
	if (reached < end)
		return fail(-EFAULT, "of the %zu bytes at %p, %#jx is not readable memory", length,
			    base, (uintmax_t)reached);
	return 0;
}
