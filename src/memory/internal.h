/*
 * What the files of this folder share. Locks are taken in the order arena.growing, jemalloc's own,
 * chunks.lock. Only arena.growing, devices.adding and, after those, exposed.devices_busy are ever
 * held across a registration.
 */
#pragma once

#include "memory/arena.h"
#include "memory/exposed.h"
#include "memory/trimmer.h"

#define SHARES_PER_BLOCK 256
#define EXPOSURE_BUCKETS (SHARES_MAX / 4) /* so that chains stay short however many there are */

struct devices {
	struct device *_Atomic ready[DEVICES_MAX]; /* those with all their keys in place */
	_Atomic uint32_t epoch;                    /* the highest of theirs */
	pthread_mutex_t adding;

	_Alignas(CACHE_LINE) pthread_mutex_t lock; /* for the rest */
	struct device *wanted[DEVICES_MAX];        /* the ready ones, and one that is being added */
	struct list registered;
	struct registration_set
		*visiting; /* being registered with the device that is being added */
	_Atomic uint64_t registrations;
};

struct regions {
	struct tree tree; /* of the caller's regions, which do not overlap */
	pthread_mutex_t lock;
};

struct share_block {
	struct haul_share *_Atomic slots;
	/* The rest is under the lock. */
	struct list node;
	struct haul_share *free;
	uint32_t used;
	uint32_t touched;    /* the slots from here on are free too, but not in that list */
	uint64_t generation; /* the highest that a deleted share had, as it lies in an id */
};

struct shares {
	struct share_block blocks[SHARES_MAX / SHARES_PER_BLOCK];
	_Atomic uint64_t iovas_used;
	pthread_mutex_t lock;
	uint32_t block_count;
	struct list roomy;           /* the blocks with a free slot; those with no pages are last */
	struct share_block *emptied; /* the latest, which keeps its pages in case they are needed */
};

struct exposures {
	struct exposure *_Atomic *buckets;
	pthread_mutex_t lock;
	char readers; /* stands for the table in base/rcu.h, where a store would confuse TSan */
};

struct memory {
	struct log *log;
	uint64_t instance;
	uint64_t arena_limit, chunk_size, numa_node;
	bool huge_pages, fork_arena;
	bool has_streams; /* a transport that needs no keys is allowed */
	int map_query;    /* see map_query_open() */
	struct regions regions;
	_Atomic uint64_t region_changes;
	struct exposed exposed;
	struct chunks chunks;
	struct arena arena;
	struct trimmer trimmer;
	struct devices devices;
	struct shares shares;
	struct exposures exposures;
};

/* The device in a slot, unless it has been removed. */
struct device *device_in_use(const struct memory *memory, unsigned slot);

/* The most whole pages that every device can register at once, in bytes. */
uint64_t registration_length_max(const struct memory *memory);

void registration_set_make_choosy(struct memory *memory, struct registration_set *registered);

/*
 * These block. The first registers the set's request with every device, present and future. A
 * device may refuse it, as long as there is another way to reach the memory.
 */
int registration_set_add(struct memory *memory, struct registration_set *registered);

/* After an error some registrations are left, and it may be called again. */
int registration_set_remove(struct memory *memory, struct registration_set *registered);

/* For callers that cannot pass an error on: it goes to the log. */
void registration_set_drop(struct memory *memory, struct registration_set *registered);

/* Fills in a region of ordinary memory, to be registered at its own address. */
void region_init(struct haul_region *region, struct memory *memory, enum region_kind kind,
		 void *base, size_t length);
void region_set_range(struct haul_region *region, void *base, size_t length);
void regions_close(struct memory *memory);

/* Counts a user, unless the region is closing. Under RCU. */
bool region_hold(struct haul_region *region, unsigned stripe);

void shares_close(struct memory *memory);
void exposures_close(struct memory *memory);
