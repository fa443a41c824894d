/* Registered local memory, and the lock-free way from a pointer to its keys. */
#pragma once

#include "base/list.h"
#include "lane/ledger.h"
#include "memory/memory.h"

#define REGION_STRIPES 16
#define REGION_AWAITED (1U << 31) /* in a count of users: the last one must say so */

enum region_kind {
	REGION_CHUNK, /* of the arena; it counts no users, as a block keeps it in being */
	REGION_CALLER,
	REGION_DMABUF,
	REGION_EXPOSED,  /* of an exposure; see exposed.c */
	REGION_TEMPORARY /* made for one op, and never found by address */
};

/* One range on every device. A slot is written before its device is used, or once it is gone. */
struct registration_set {
	_Atomic uint32_t lkeys[DEVICES_MAX];
	struct registration *_Atomic on[DEVICES_MAX];
	struct registration_request request;
	struct list node;
	_Atomic uint32_t rkeys[DEVICES_MAX];
	uint8_t atomic_slot; /* the one device that gets HAUL_ATOMIC_NIC */
	bool optional; /* it gives way to other sets, and a new device may fail to register it */
	/* Some devices do not suit it, or it is in parts, so an op must choose its lane. */
	_Atomic bool choosy;
	/* A range that is too long for a device has no keys itself, but a set for each part. */
	uint8_t part_bits;
	struct registration_set *parts;
};

static inline const struct registration_set *
registration_set_at(const struct registration_set *registered, uint64_t offset)
{
	return registered->parts ? &registered->parts[offset >> registered->part_bits] : registered;
}

/* The public handle is the region itself. */
struct haul_region {
	char *base;
	size_t length;
	enum region_kind kind;
	bool fragile;              /* see memory/fragile.h */
	_Atomic uint8_t near_mask; /* the device slots to prefer, or 0 */
	struct memory *memory;
	struct registration_set registered;
	_Atomic bool closing;          /* it takes no new users */
	struct haul_region *next_dead; /* for tree_free_region() */
	/* Striped, so that threads which use one region do not write one cache line. */
	struct {
		_Alignas(CACHE_LINE) _Atomic uint32_t count;
	} users[REGION_STRIPES];
};

static inline uintptr_t region_last(const struct haul_region *region)
{
	return (uintptr_t)region->base + region->length - 1;
}

static inline bool region_contains(const struct haul_region *region, const void *buf,
				   uint64_t length)
{
	return range_fits((uintptr_t)buf - (uintptr_t)region->base, length, region->length);
}

static inline bool region_is_choosy(const struct haul_region *region)
{
	return load_relaxed(&region->registered.choosy);
}

/* The slice_flags of a buffer in a region, or in none. */
static inline uint8_t region_slice_flags(const struct haul_region *region)
{
	if (!region)
		return SLICE_UNREGISTERED;
	return (region->kind == REGION_DMABUF ? SLICE_DEVICE_MEMORY : 0) |
	       (region_is_choosy(region) ? SLICE_CHOOSY : 0);
}

static inline bool region_is_fragile(const struct haul_region *region)
{
	return region && region->fragile;
}

/*
 * Finds the region that has all of a range, and keeps it from being deregistered until
 * region_put() with the same stripe. Gives NULL for ordinary memory, and -EFAULT for a range that
 * is only partly in a dmabuf. The caller's own regions come before those of exposures. Lock-free.
 */
int region_get(struct memory *memory, const void *buf, uint64_t length, unsigned stripe,
	       struct haul_region **region);

/*
 * A count that grows whenever region_get() might stop giving a chunk or an exposure's region, or a
 * region turns choosy.
 */
const _Atomic uint64_t *region_changes(const struct memory *memory);

void region_stripe_drained(struct haul_region *region);

/* Never blocks. */
static inline void region_put(struct haul_region *region, unsigned stripe)
{
	if (region->kind == REGION_CHUNK || region->kind == REGION_TEMPORARY)
		return;
	ASSERT(load_relaxed(&region->users[stripe].count) & ~REGION_AWAITED);
	/* Pairs with region_in_use(), and with the other users of an awaited stripe. */
	if (unlikely(atomic_fetch_sub_explicit(&region->users[stripe].count, 1,
					       memory_order_acq_rel) == REGION_AWAITED + 1))
		region_stripe_drained(region);
}

int region_set_near(struct haul_region *region, const char *devices);

/* These block. The first four are the public calls of like names. */
int region_register(struct memory *memory, void *base, size_t length, struct haul_region **region);
int region_register_many(struct memory *memory, const struct haul_range *ranges, size_t count,
			 struct haul_region **regions);
int region_register_dmabuf(struct memory *memory, int fd, uint64_t offset, size_t length,
			   struct haul_region **region);
int region_deregister(struct haul_region *region);
int region_register_temporary(struct memory *memory, void *base, size_t length, bool read_only,
			      struct haul_region **temporary);
void region_deregister_temporary(struct haul_region *temporary);
