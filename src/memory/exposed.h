/* The regions that let the engine's own ops use exposed memory. All but the first call block. */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "memory/probe.h"
#include "memory/share.h"
#include "memory/tree.h"

struct exposed {
	/* Held for reading while a region is registered or deregistered. */
	pthread_rwlock_t devices_busy;
	_Atomic uint64_t releases;              /* how many regions were ever deregistered */
	struct exposed_region *_Atomic drained; /* closed regions whose users have all gone */
	sem_t wake;                             /* for the thread */

	pthread_mutex_t lock; /* for the rest */
	struct tree tree;     /* of the open regions */
	struct list open, closed;
	pthread_t thread;
	bool started, stopping;
};

/* As region_get(), for a range whose last byte is at `last`. Lock-free. */
struct haul_region *exposed_get(struct exposed *exposed, const void *buf, uintptr_t last,
				unsigned stripe);

/* Gives an exposure a region, if the devices have room for one. */
void exposed_add(struct haul_share *share, struct range_traits traits);

/* No new op finds the exposure's region after this. It does not wait for earlier ops. */
void exposed_remove(struct haul_share *share);

/* Closes every region. Returns whether any has been deregistered since `releases` was read. */
bool exposed_make_room(struct memory *memory, uint64_t releases);

/* After other registrations: closes every region if little of the memlock limit is left. */
void exposed_keep_room(struct memory *memory);

/* Closes the regions that a new device could not register. */
void exposed_check_device(struct memory *memory, unsigned slot);

void exposed_init(struct exposed *exposed);

/* After the exposures have been removed. */
void exposed_fini(struct memory *memory);
