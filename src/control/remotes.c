/* The table of remote engines. On the control thread. */
#include "control/remotes.h"

#include "control/peer.h"

struct remote_engine *remotes_find_or_add(struct control *control, uint64_t instance)
{
	list_for_each (remote, &control->remotes, struct remote_engine, node)
		if (remote->instance == instance)
			return remote;
	struct remote_engine *remote = remote_engine_new(instance);

	if (remote) {
		list_init(&remote->peers);
		list_init(&remote->lanes);
		list_init(&remote->unconfirmed);
		list_append(&control->remotes, &remote->node);
	}
	return remote;
}

void remotes_drop_if_unused(struct remote_engine *remote)
{
	ASSERT(!list_empty(&remote->node));
	if (!list_empty(&remote->peers) || !list_empty(&remote->lanes) ||
	    !list_empty(&remote->unconfirmed))
		return;
	list_remove(&remote->node);
	remote_engine_put(remote);
}

void remotes_send(struct remote_engine *remote, const struct record *record)
{
	list_for_each (peer, &remote->peers, struct control_peer, in_remote)
		conn_send(peer->conn, record);
}
