/* The process's address space: making mappings, and their limits. Any thread. */
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"

#define HUGE_PAGE_BITS 21
#define HUGE_PAGE ((size_t)1 << HUGE_PAGE_BITS)
/* Linux maps nothing higher unless it is asked to. */
#define ADDRESS_BITS 48
#define LENGTH_MAX MIN((uint64_t)1 << ADDRESS_BITS, SIZE_MAX / 4)

static inline size_t page_size(void)
{
	return (size_t)sysconf(_SC_PAGESIZE);
}

/* Whole pages of a file, or of private memory for an `fd` of -1. NULL, with errno, on failure. */
void *map_aligned(size_t length, size_t alignment, int fd);

/*
 * From the reserved huge pages, by preference of a `node` that is not -1. NULL if they run out,
 * with errno EFAULT if the host has them and a cgroup refuses them.
 */
void *map_huge(size_t length, int node);

/* Zeros that cost only the pages that get touched. NULL, with errno, on failure. */
void *map_table(size_t size);

/* Asks that pages not yet touched come from a NUMA node. */
int map_prefer_node(void *base, size_t length, unsigned node);

/* Refuses a range that is empty, at NULL or wraps. */
int range_check(const void *base, uint64_t length);

/* 1 if the process has pinned half of what RLIMIT_MEMLOCK lets it, or 0, or an error. May block. */
int memlock_is_half_used(void);
