/* The life of a remote engine's record, and the holds on its grants. Any thread. */
#include "session/remote_engine.h"

#include <errno.h>

struct remote_engine *remote_engine_new(uint64_t instance)
{
	struct remote_engine *remote = calloc_lines(sizeof(*remote));

	if (remote) {
		remote->instance = instance;
		remote->refs = 1;
		list_init(&remote->at_gate);
	}
	return remote;
}

struct remote_engine *remote_engine_get(struct remote_engine *remote)
{
	if (remote)
		atomic_fetch_add(&remote->refs, 1);
	return remote;
}

void remote_engine_put(struct remote_engine *remote)
{
	if (!remote || atomic_fetch_sub(&remote->refs, 1) > 1)
		return;
	for (size_t page = 0; page < COUNT_OF(remote->holds); page++)
		free(remote->holds[page]);
	free(remote);
}

static COLD struct hold *remote_engine_add_page(struct hold *_Atomic *place)
{
	struct hold *fresh = calloc(HOLDS_PER_PAGE, sizeof(*fresh));
	struct hold *page = NULL;

	if (!fresh || atomic_compare_exchange_strong(place, &page, fresh))
		return fresh;
	free(fresh);
	return page;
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
int remote_engine_hold(struct remote_engine *remote, uint64_t share, struct hold **hold)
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

int remote_engine_revoked(struct remote_engine *remote, uint64_t share)
{
	struct hold *hold = remote_engine_find_hold(remote, share);

	if (!hold)
		return -ENOMEM;
	if (atomic_load(&hold->revoked) < share)
		atomic_store(&hold->revoked, share);
	return atomic_load(&hold->users) ? -EBUSY : 0;
}
