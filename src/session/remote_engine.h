/*
 * What this engine knows of another engine's instance. All sessions with it share one, so that
 * reconnecting cannot bypass a fence. Any thread.
 */
#pragma once

#include <errno.h>

#include "base/list.h"
#include "base/ticket.h"

#define HOLDS_PER_PAGE 1024

/* This side's use of the grants in one slot of the other engine's table. */
struct hold {
	_Atomic uint64_t revoked; /* the newest grant that the owner says it has revoked */
	_Atomic uint32_t users;
};

struct remote_engine {
	/*
	 * The gate. Nothing is posted to this engine while an abandoned write may still take effect
	 * there. This counts those that are on a live lane, the sessions that are being closed, and
	 * the lost lanes that await a fence.
	 */
	_Atomic uint32_t fences;
	uint64_t instance;
	_Alignas(CACHE_LINE) _Atomic uint32_t refs;
	struct list at_gate; /* the followers that wait for it: see session/follower.h */
	void *control_data;
	struct hold *_Atomic holds[SHARES_MAX / HOLDS_PER_PAGE];
};

struct remote_engine *remote_engine_new(uint64_t instance);
struct remote_engine *remote_engine_get(struct remote_engine *remote);
void remote_engine_put(struct remote_engine *remote);

static inline void remote_engine_close_gate(struct remote_engine *remote)
{
	atomic_fetch_add(&remote->fences, 1);
}

static inline bool remote_engine_gate_is_open(struct remote_engine *remote)
{
	return load_acquire(&remote->fences) == 0;
}

/*
 * A memory window's key has only 8 bits. So an owner reuses a window only after the holder has
 * promised never to present the old key, either in its reply or when the owner asks.
 *
 * Each op on a grant takes a hold. remote_engine_revoked() makes the promise: later holds fail with
 * -ESTALE. It returns -EBUSY while ops that took their holds earlier are still running.
 */

/* Returns NULL if memory is short. */
COLD struct hold *remote_engine_add_page(struct hold *_Atomic *place);

static inline void hold_drop(struct hold *hold)
{
	atomic_fetch_sub(&hold->users, 1);
}

static inline struct hold *remote_engine_find_hold(struct remote_engine *remote, uint64_t share)
{
	const uint32_t slot = share_slot(share);
	struct hold *_Atomic *place = &remote->holds[slot / HOLDS_PER_PAGE];
	struct hold *page = load_acquire(place);

	return likely(page) || (page = remote_engine_add_page(place)) ? &page[slot % HOLDS_PER_PAGE]
								      : NULL;
}

/* This and the next each write one field and then read the other. So one sees the other's write. */
static inline int remote_engine_hold(struct remote_engine *remote, uint64_t share,
				     struct hold **hold)
{
	struct hold *found = remote_engine_find_hold(remote, share);

	if (!found)
		return -ENOMEM;
	atomic_fetch_add(&found->users, 1);
	if (atomic_load(&found->revoked) >= share) {
		hold_drop(found);
		return -ESTALE;
	}
	*hold = found;
	return 0;
}

static inline int remote_engine_revoked(struct remote_engine *remote, uint64_t share)
{
	struct hold *hold = remote_engine_find_hold(remote, share);

	if (!hold)
		return -ENOMEM;
	if (atomic_load(&hold->revoked) < share)
		atomic_store(&hold->revoked, share);
	return atomic_load(&hold->users) ? -EBUSY : 0;
}
