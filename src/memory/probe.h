/* Asks the kernel what kind of memory a range of the process's addresses is. Any thread. */
#pragma once

#include "base/util.h"

struct range_traits {
	bool writable;
	bool fragile; /* see memory/fragile.h */
};

/* A descriptor on which the kernel finds one mapping at a time, or -1 before Linux 6.11. */
int map_query_open(void);

/* The process's mappings: that descriptor, or else a list of them all. */
struct address_map {
	int query;
	struct address_span *spans; /* in order */
	size_t count;
};

/* May block. It may leave out what lies above `last`. Without /proc, all memory is fragile. */
int address_map_read(struct address_map *map, int query, uintptr_t last);
void address_map_free(struct address_map *map);

/* -EFAULT unless all of a range can be read. */
int address_map_probe(const struct address_map *map, const void *base, size_t length,
		      struct range_traits *traits);

/* All three of those, for one range. */
int range_probe(int query, const void *base, size_t length, struct range_traits *traits);

/* Whether an access might fault. It is quick enough for a worker, and says true if in doubt. */
bool range_may_fault(int query, const void *base, size_t length, bool written);
