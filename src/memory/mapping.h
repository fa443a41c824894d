/* The process's address space: making mappings, and asking about them. Any thread. */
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

/* From the reserved huge pages. NULL if there are too few. */
void *map_huge(size_t length);

/* Asks that pages not yet touched come from a NUMA node. */
int map_prefer_node(void *base, size_t length, unsigned node);

/* Refuses a range that is empty, at NULL or wraps. */
int range_check(const void *base, uint64_t length);

/* Which addresses could be read and written when the process's mappings were last looked at. */
struct address_map {
	struct address_span *spans; /* in order */
	size_t count;
};

/* May block. It leaves out what lies above `last`. Without /proc it assumes the best. */
int address_map_read(struct address_map *map, uintptr_t last);
void address_map_free(struct address_map *map);

/* -EFAULT unless all of a range can be read. */
int address_map_probe(const struct address_map *map, const void *base, size_t length,
		      bool *writable);

/* All three of those, for one range. */
int range_probe(const void *base, size_t length, bool *writable);

/* Whether the process has pinned half of what RLIMIT_MEMLOCK lets it. May block. */
bool memlock_is_half_used(void);
