/*
 * A write that its lane has given up may still be on the wire. Only the target can make it
 * harmless, by destroying its own end. So the worker closes the gate to that instance, and it opens
 * when the target says that the lane is gone. A fence names a lane by its random id and belongs to
 * the instance, not the session: it goes over any connection to it, now or later, any number of
 * times. A target that does not know the lane has destroyed it. On the control thread.
 */
#include "control/fence.h"

#include "base/error.h"
#include "control/peer.h"

/* Beyond this many, fences are dropped for the instances that have had no session for longest. */
#define FENCES_MAX 16384

struct remote_engine *remote_engine_find(struct control *control, uint64_t instance)
{
	list_for_each (remote, &control->remotes, struct remote_engine, node)
		if (remote->instance == instance)
			return remote;
	struct remote_engine *remote = remote_engine_new(instance);

	if (remote)
		list_append(&control->remotes, &remote->node);
	return remote;
}

void remote_engine_tidy(struct remote_engine *remote)
{
	if (remote->peers || remote->lanes)
		return;
	list_remove(&remote->node);
	remote_engine_put(remote);
}

static void fence_free_lane(struct control_lane *lane)
{
	lane->remote->lanes--;
	remote_engine_tidy(lane->remote);
	free(lane);
}

static void fence_open_gate(struct control *control, struct control_lane *lane)
{
	if (atomic_fetch_sub(&lane->remote->fences, 1) == 1 && !control->stopping)
		engine_poke_workers(control->shared);
	fence_free_lane(lane);
}

static void fence_lift(struct control *control, struct control_lane *fence)
{
	list_remove(&fence->node);
	control->fence_count--;
	fence_open_gate(control, fence);
}

static void fence_tell_gone(struct control_peer *peer, const struct control_lane *lane, bool ask)
{
	struct record record = { .type = RECORD_LANE_GONE,
				 .lane = { .id = lane->spec.id, .ask = ask, .path = lane->path } };

	text_format(record.lane.why, sizeof(record.lane.why), "%s", lane->why);
	control_peer_send(peer, &record);
}

static void fence_drop_an_orphan(struct control *control)
{
	list_for_each (fence, &control->fences, struct control_lane, node) {
		if (!fence->remote->peers) {
			fence_lift(control, fence);
			return;
		}
	}
}

void fence_or_free(struct control *control, struct control_lane *lane, bool fence)
{
	const bool ask = fence && !lane->gone_there;

	if (ask || lane->asked) {
		list_for_each (peer, &control->peers, struct control_peer, node)
			if (peer->snapshot.remote == lane->remote)
				fence_tell_gone(peer, lane, ask);
	} else if (lane->announced && !lane->gone_there &&
		   lane->peer->snapshot.remote == lane->remote) {
		fence_tell_gone(lane->peer, lane, false);
	}
	if (ask) {
		list_append(&control->fences, &lane->node);
		if (++control->fence_count > FENCES_MAX)
			fence_drop_an_orphan(control);
	} else if (fence) {
		fence_open_gate(control, lane);
	} else {
		fence_free_lane(lane);
	}
}

static struct control_lane *fence_find_lane(struct control_peer *peer, uint64_t id)
{
	struct control_lane *lane = control_lane_find(peer, id);

	list_for_each (other, &peer->control->peers, struct control_peer, node)
		if (!lane)
			lane = control_lane_find(other, id);
	return lane && lane->remote == peer->snapshot.remote ? lane : NULL;
}

void fences_receive(struct control_peer *peer, const struct lane_record *gone)
{
	struct control *control = peer->control;
	struct control_lane *lane = fence_find_lane(peer, gone->id);

	if (lane) {
		lane->gone_there = true;
		lane->asked |= gone->ask;
		control_lane_stop(lane);
		return;
	}
	if (gone->ask)
		control_peer_send(
			peer, &(struct record){ .type = RECORD_LANE_GONE, .lane.id = gone->id });
	list_for_each (fence, &control->fences, struct control_lane, node)
		if (fence->remote == peer->snapshot.remote && fence->spec.id == gone->id)
			fence_lift(control, fence);
}

void fences_resend(struct control_peer *peer)
{
	list_for_each (fence, &peer->control->fences, struct control_lane, node)
		if (fence->remote == peer->snapshot.remote)
			fence_tell_gone(peer, fence, true);
}

void fences_free(struct control *control)
{
	list_for_each (fence, &control->fences, struct control_lane, node)
		fence_lift(control, fence);
}
