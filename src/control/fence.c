/* Keeps the fences that other engines have yet to confirm. On the control thread. */
#include "control/fence.h"

#include "base/error.h"
#include "control/peer.h"
#include "control/remotes.h"
#include "session/follower.h"

/* Beyond this many, each new fence displaces one whose engine has no session. */
#define FENCES_MAX 16384

/* More than one, because a connection may be dead for a while before that is known. */
#define CARRIERS_WANTED 4

void fence_release_gate(struct control *control, struct remote_engine *remote)
{
	gate_release(control->shared, remote);
}

static void fence_lift(struct control_remote *remote, struct fence *fence)
{
	list_remove(&fence->in_remote);
	index_remove(&remote->fences_by_lane, &fence->by_lane);
	free(fence);
	remote->control->fence_count--;
	fence_release_gate(remote->control, remote->engine);
	remotes_drop_if_unused(remote->engine);
}

static struct record fence_record(const struct fence *fence)
{
	struct record record = {
		.type = RECORD_LANE_GONE,
		.lane = { .id = fence->by_lane.key, .ask = true, .path = fence->path }
	};

	text_format(record.lane.why, sizeof(record.lane.why), "%s", fence->why);
	return record;
}

static void fence_drop_an_orphan(struct control *control)
{
	struct control_remote *remote =
		list_first(&control->orphans, struct control_remote, orphan);

	fence_lift(remote, list_first(&remote->fences, struct fence, in_remote));
}

void fence_ask(struct control *control, struct fence *fence, struct remote_engine *engine,
	       const struct lane_record *gone)
{
	struct control_remote *remote = control_remote_of(engine);

	ASSERT(!remote_engine_gate_is_open(engine));
	*fence = (struct fence){ .path = gone->path };
	text_format(fence->why, sizeof(fence->why), "%s", gone->why);
	list_append(&remote->fences, &fence->in_remote);
	index_add(&remote->fences_by_lane, &fence->by_lane, gone->id);
	const struct record record = fence_record(fence);

	remotes_send(engine, &record);
	if (++control->fence_count > FENCES_MAX && !list_empty(&control->orphans))
		fence_drop_an_orphan(control);
}

void fence_confirm(struct remote_engine *engine, uint64_t lane_id)
{
	struct control_remote *remote = control_remote_of(engine);

	ASSERT(remote->peer_count); /* so the remote engine outlasts its last fence */
	for (struct index_entry *entry; (entry = index_find(&remote->fences_by_lane, lane_id));)
		fence_lift(remote, container_of(entry, struct fence, by_lane));
}

void fences_free(struct control *control)
{
	while (!list_empty(&control->orphans))
		fence_drop_an_orphan(control);
}

/* ---- Carriers ---- */

void fences_heard_from(struct control_peer *peer, bool asks)
{
	struct control_remote *remote = control_remote_of(peer->snapshot.remote);

	if (peer->is_carrier || (!asks && remote->carrier_count >= CARRIERS_WANTED))
		return;
	peer->is_carrier = true;
	remote->carrier_count++;
	list_remove(&peer->in_remote);
	list_append(&remote->carriers, &peer->in_remote);
	list_for_each (fence, &remote->fences, struct fence, in_remote) {
		const struct record record = fence_record(fence);

		conn_send(peer->conn, &record);
	}
}

void fences_peer_up(struct control_peer *peer)
{
	list_append(&control_remote_of(peer->snapshot.remote)->standby, &peer->in_remote);
	fences_heard_from(peer, false);
}

/*
 * While there are fences to send again, a successor must first be heard from. Otherwise the death
 * of an engine would send all of them over each of its connections in turn.
 */
void fences_peer_down(struct control_peer *peer)
{
	struct control_remote *remote = control_remote_of(peer->snapshot.remote);

	list_remove(&peer->in_remote);
	remote->carrier_count -= peer->is_carrier;
	peer->is_carrier = false;
	if (list_empty(&remote->fences) && !list_empty(&remote->standby))
		fences_heard_from(list_first(&remote->standby, struct control_peer, in_remote),
				  false);
}
