/* The process's address space: making mappings, and their limits. Any thread. */
#include "memory/mapping.h"

#include <inttypes.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/mempolicy.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/error.h"
#include "memory/fragile.h"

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

/* A cgroup may refuse huge pages only when they are touched, with SIGBUS. So touch them now. */
void *map_huge(size_t length, int node)
{
	const int huge = MAP_HUGETLB | HUGE_PAGE_BITS << MAP_HUGE_SHIFT;
	void *base = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | huge,
			  -1, 0);

	if (base == MAP_FAILED)
		return NULL;
	if (node >= 0)
		(void)map_prefer_node(base, length, (unsigned)node);
	for (size_t at = 0; at < length; at += HUGE_PAGE) {
		if (!fragile_prepare_word((char *)base + at)) {
			munmap(base, length);
			return NULL;
		}
	}
	return base;
}

void *map_table(size_t size)
{
	void *table = mmap(NULL, size, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (table == MAP_FAILED)
		return NULL;
	(void)madvise(table, size, MADV_NOHUGEPAGE);
	return table;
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

int memlock_is_half_used(void)
{
	struct rlimit limit;
	uint64_t pinned = 0;
	uint64_t capabilities = 0;
	char line[128];

	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY)
		return 0;
	FILE *status = fopen("/proc/self/status", "re");

	if (!status)
		return errno == ENOENT ? 0 : fail_errno("cannot tell how much memory is pinned");
	while (fgets(line, sizeof(line), status)) {
		(void)sscanf(line, "VmPin: %" SCNu64, &pinned);
		(void)sscanf(line, "CapEff: %" SCNx64, &capabilities);
	}
	(void)fclose(status);
	return !(capabilities >> CAP_IPC_LOCK & 1) && pinned * KIB >= limit.rlim_cur / 2;
}
