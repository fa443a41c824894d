/* Keeps the fences that other engines have yet to confirm. On the control thread. */
#include "control/fence.h"

#include "base/error.h"
#include "control/peer.h"
#include "control/remotes.h"

/* Beyond this many, each new fence displaces the oldest one whose engine has no session. */
#define FENCES_MAX 16384

void fence_release_gate(struct control *control, struct remote_engine *remote)
{
	ASSERT(!remote_engine_gate_is_open(remote));
	if (atomic_fetch_sub(&remote->fences, 1) == 1 && !control->stopping)
		engine_poke_workers(control->shared);
}

static void fence_lift(struct control *control, struct fence *fence)
{
	list_remove(&fence->in_control);
	list_remove(&fence->in_remote);
	control->fence_count--;
	fence_release_gate(control, fence->remote);
	remotes_drop_if_unused(fence->remote);
	free(fence);
}

static void fence_send(const struct fence *fence, struct conn *conn)
{
	struct record record = { .type = RECORD_LANE_GONE,
				 .lane = {
					 .id = fence->lane_id, .ask = true, .path = fence->path } };

	text_format(record.lane.why, sizeof(record.lane.why), "%s", fence->why);
	conn_send(conn, &record);
}

static void fence_drop_an_orphan(struct control *control)
{
	list_for_each (fence, &control->fences, struct fence, in_control) {
		if (list_empty(&fence->remote->peers)) {
			fence_lift(control, fence);
			return;
		}
	}
}

void fence_ask(struct control *control, struct fence *fence, struct remote_engine *remote,
	       const struct lane_record *gone)
{
	ASSERT(!remote_engine_gate_is_open(remote));
	*fence = (struct fence){ .remote = remote, .lane_id = gone->id, .path = gone->path };
	text_format(fence->why, sizeof(fence->why), "%s", gone->why);
	list_append(&control->fences, &fence->in_control);
	list_append(&remote->unconfirmed, &fence->in_remote);
	list_for_each (peer, &remote->peers, struct control_peer, in_remote) {
		fence_send(fence, peer->conn);
	}
	if (++control->fence_count > FENCES_MAX)
		fence_drop_an_orphan(control);
}

void fence_confirm(struct control *control, struct remote_engine *remote, uint64_t lane_id)
{
	ASSERT(!list_empty(&remote->peers)); /* so the remote engine outlasts its last fence */
	list_for_each (fence, &remote->unconfirmed, struct fence, in_remote)
		if (fence->lane_id == lane_id)
			fence_lift(control, fence);
}

void fences_resend(struct remote_engine *remote, struct conn *conn)
{
	list_for_each (fence, &remote->unconfirmed, struct fence, in_remote)
		fence_send(fence, conn);
}

void fences_free(struct control *control)
{
	list_for_each (fence, &control->fences, struct fence, in_control)
		fence_lift(control, fence);
}
