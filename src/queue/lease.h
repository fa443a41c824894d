/*
 * The regions that a queue's ops are using. Finding a region and counting as its user cost far more
 * than an op should. So a queue does that once, and then counts its own ops in a lease, which ends
 * with the last of them. On the queue's thread.
 *
 * If no lease is free, an op counts as a user by itself. Either kind of count keeps the region, so
 * it does not matter if an op that took one kind gives back the other.
 */
#pragma once

#include "memory/region.h"

#define LEASES 8

struct lease {
	uintptr_t base;
	uintptr_t ends[2]; /* for buffers that are only read, and for those that are written */
	struct haul_region *region; /* NULL if the lease is free */
	uint64_t users;
};

struct leases {
	struct lease all[LEASES]; /* those in use come first, and the likeliest before the others */
	unsigned count;
	const struct lease *rival; /* the last other than the first that was used */
	struct memory *memory;
	unsigned stripe;
	const _Atomic uint64_t *changes; /* see region_changes() */
	uint64_t changes_seen;
};

void leases_renew(struct leases *leases);

/* Call this before each batch. */
static inline void leases_check(struct leases *leases)
{
	if (unlikely(load_acquire(leases->changes) != leases->changes_seen))
		leases_renew(leases);
}

/* An empty buffer is in no lease. */
static inline bool lease_covers(const struct lease *lease, const void *buf, uint64_t length,
				bool written)
{
	const uintptr_t start = (uintptr_t)buf;

	return start >= lease->base && start + length > start &&
	       start + length <= lease->ends[written];
}

/* Counts an op in the first lease if that has the buffer. If so, it needs no slice_flags. */
static inline bool leases_get_first(struct leases *leases, const void *buf, uint64_t length,
				    bool written)
{
	if (unlikely(!lease_covers(&leases->all[0], buf, length, written)))
		return false;
	leases->all[0].users++;
	return true;
}

/* The same for the other leases. Returns its region, or NULL. */
struct haul_region *leases_get_any(struct leases *leases, const void *buf, uint64_t length,
				   bool written);

/* As region_get(), for a buffer that no lease has. */
int leases_get_new(struct leases *leases, const void *buf, uint64_t length,
		   struct haul_region **region);

void leases_end(struct leases *leases, struct lease *lease);
void leases_put_slowly(struct leases *leases, struct haul_region *region);

/* The region may be NULL. A chunk of the arena need not be put. */
static inline void leases_put(struct leases *leases, struct haul_region *region)
{
	if (likely(region == leases->all[0].region)) {
		if (unlikely(!--leases->all[0].users) && region)
			leases_end(leases, &leases->all[0]);
	} else if (region) {
		leases_put_slowly(leases, region);
	}
}
