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

struct hold *remote_engine_add_page(struct hold *_Atomic *place)
{
	struct hold *fresh = calloc(HOLDS_PER_PAGE, sizeof(*fresh));
	struct hold *page = NULL;

	if (!fresh || atomic_compare_exchange_strong(place, &page, fresh))
		return fresh;
	free(fresh);
	return page;
}
