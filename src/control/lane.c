/* A lane's states, and how a lane ends. On the control thread. */
#include "control/lane.h"

#include <unistd.h>

#include "base/error.h"
#include "control/blame.h"
#include "control/fence.h"
#include "control/peer.h"
#include "control/remotes.h"
#include "control/securing.h"
#include "worker/core/worker.h"

#define SETTLE_POLL (10 * MILLISECOND)

static const uint32_t control_lane_moves[] = {
	[CONTROL_LANE_NEW] = STATE(CONTROL_LANE_CREATING) | STATE(CONTROL_LANE_STOPPING),
	[CONTROL_LANE_CREATING] = STATE(CONTROL_LANE_REQUESTED) | STATE(CONTROL_LANE_JOINING) |
				  STATE(CONTROL_LANE_CONNECTING) | STATE(CONTROL_LANE_STOPPING),
	[CONTROL_LANE_REQUESTED] = STATE(CONTROL_LANE_JOINING) | STATE(CONTROL_LANE_CONNECTING) |
				   STATE(CONTROL_LANE_STOPPING),
	[CONTROL_LANE_JOINING] = STATE(CONTROL_LANE_CONNECTING) | STATE(CONTROL_LANE_STOPPING),
	[CONTROL_LANE_CONNECTING] = STATE(CONTROL_LANE_ATTACHING) | STATE(CONTROL_LANE_STOPPING),
	[CONTROL_LANE_ATTACHING] = STATE(CONTROL_LANE_ATTACHED) | STATE(CONTROL_LANE_STOPPING),
	[CONTROL_LANE_ATTACHED] = STATE(CONTROL_LANE_LIVE) | STATE(CONTROL_LANE_STOPPING),
	[CONTROL_LANE_LIVE] = STATE(CONTROL_LANE_CLOSING) | STATE(CONTROL_LANE_STOPPING),
	[CONTROL_LANE_CLOSING] = STATE(CONTROL_LANE_QUIET) | STATE(CONTROL_LANE_STOPPING),
	[CONTROL_LANE_QUIET] = STATE(CONTROL_LANE_STOPPING),
	[CONTROL_LANE_STOPPING] = STATE(CONTROL_LANE_DETACHED),
	[CONTROL_LANE_DETACHED] = 0,
};

void control_lane_set_state(struct control_lane *lane, enum control_lane_state state)
{
	ASSERT_MOVE(control_lane_moves, lane->state, state);
	lane->state = state;
	ASSERT(lane->peer->conn || control_lane_is_ending(lane));
	quota_note_progress(lane);
}

struct control_lane *control_lane_find(const struct control_peer *peer, uint64_t id)
{
	control_lanes_with_id (lane, peer->control, id)
		if (lane->peer == peer)
			return lane;
	return NULL;
}

/* ---- Stopping ---- */

void control_lane_stop(struct control_lane *lane)
{
	if (control_lane_is_ending(lane))
		return;
	control_lane_set_state(lane, CONTROL_LANE_STOPPING);
	timer_stop(&lane->timer);
	list_remove(&lane->held);
	conn_close(lane->joining);
	lane->joining = NULL;
	securing_abandon(lane->securing);
	lane->securing = NULL;
	worker_lane_tell(lane->worker_lane, NEWS_STOP);
}

void control_lanes_stop(struct control_peer *peer, uint32_t rails)
{
	list_for_each (lane, &peer->lanes, struct control_lane, in_peer)
		if (rails >> lane->worker_lane->rail & 1)
			control_lane_stop(lane);
}

void control_lane_fail(struct control_lane *lane)
{
	if (control_lane_is_ending(lane))
		return;
	blame_rail(lane, error_text());
	control_lane_stop(lane);
}

/* Once this end is attached the peer may have posted to it, so the fault may be an op's. */
void control_lane_lost(struct control_lane *lane, const char *why)
{
	if (control_lane_is_ending(lane))
		return;
	lane->history.lost = true;
	if (lane->state != CONTROL_LANE_ATTACHED && !lane->history.was_live)
		blame_rail(lane, why);
	control_lane_stop(lane);
}

/* A fence may come over any session with the lane's remote engine, not only the lane's own. */
static struct control_lane *control_lane_find_in_remote(struct remote_engine *remote, uint64_t id)
{
	control_lanes_with_id (lane, control_remote_of(remote)->control, id)
		if (lane->worker_lane->remote == remote)
			return lane;
	return NULL;
}

void control_lane_gone_there(struct control_peer *peer, const struct lane_record *gone)
{
	struct remote_engine *remote = peer->snapshot.remote;
	struct control_lane *lane = control_lane_find_in_remote(remote, gone->id);

	if (lane) {
		if (lane->far_end < FAR_END_GONE)
			blame_hear(lane, gone);
		if (lane->far_end != FAR_END_FENCING)
			lane->far_end = gone->ask ? FAR_END_FENCING : FAR_END_GONE;
		control_lane_stop(lane);
		return;
	}
	/* This end is already destroyed. Either side, or both, may be waiting for a fence. */
	blame_hear_late(peer, gone);
	if (gone->ask)
		conn_send(peer->conn,
			  &(struct record){ .type = RECORD_LANE_GONE, .lane.id = gone->id });
	fence_confirm(remote, gone->id);
}

/* ---- Closing ---- */

void control_lane_close(struct control_lane *lane)
{
	struct control *control = lane->peer->control;

	if (lane->state != CONTROL_LANE_LIVE)
		return;
	control_lane_set_state(lane, CONTROL_LANE_CLOSING);
	timer_set(&control->timers, &lane->timer,
		  control->now + control->shared->config.lane_timeout);
	worker_lane_tell(lane->worker_lane, NEWS_CLOSE);
}

void control_lane_quiet_here(struct control_lane *lane)
{
	if (lane->state != CONTROL_LANE_CLOSING)
		return;
	control_lane_set_state(lane, CONTROL_LANE_QUIET);
	blame_excuse(lane, "it was closed to make room for another");
	conn_send(lane->peer->conn,
		  &(struct record){ .type = RECORD_LANE_QUIET, .lane.id = lane->spec.id });
	if (lane->far_end == FAR_END_QUIET)
		control_lane_stop(lane);
}

void control_lane_quiet_there(struct control_lane *lane)
{
	lane->far_end = FAR_END_QUIET;
	(lane->state == CONTROL_LANE_QUIET ? control_lane_stop : control_lane_close)(lane);
}

/* ---- Destroying ---- */

/* Tells the peer that this end is destroyed, and asks for a fence if the worker closed the gate. */
static void control_lane_tell_gone(struct control_lane *lane)
{
	struct control_peer *peer = lane->peer;
	struct remote_engine *remote = lane->worker_lane->remote;
	const bool closed_gate = lane->worker_lane->report.fence;
	struct record record = { .type = RECORD_LANE_GONE,
				 .lane = { .id = lane->spec.id,
					   .path = lane->history.fault == LANE_FAULT_RAIL } };

	text_format(record.lane.why, sizeof(record.lane.why), "%s", lane->history.why);
	/* An inquiry belongs to the lane's own session, whichever sessions carry a fence. */
	record.lane.ask = record.lane.path && !lane->history.blamed && lane->far_end < FAR_END_GONE;
	if (peer->snapshot.remote == remote && lane->far_end != FAR_END_UNAWARE &&
	    lane->far_end != FAR_END_GONE)
		conn_send(peer->conn, &record);
	switch (lane->far_end) {
	case FAR_END_OPENING:
	case FAR_END_ATTACHED:
	case FAR_END_QUIET:
		if (closed_gate) {
			fence_ask(peer->control, lane->fence, remote, &record.lane);
			lane->fence = NULL;
		}
		return;
	case FAR_END_FENCING:
		remotes_send(remote, &record);
		break;
	case FAR_END_UNAWARE:
	case FAR_END_GONE:
		break;
	}
	/* The peer has no end of this lane, which is all that a fence would confirm. */
	if (closed_gate)
		fence_release_gate(peer->control, remote);
}

static void control_lane_destroy(struct control_lane *lane)
{
	struct control_peer *peer = lane->peer;

	ASSERT(!lane->joining && !timer_is_running(&lane->timer));
	if (lane->io)
		lane->io->ops->destroy(lane->io);
	if (lane->socket >= 0)
		close(lane->socket);
	control_lane_tell_gone(lane);
	quota_release(lane);
	list_remove(&lane->in_peer);
	index_remove(&peer->control->lanes, &lane->by_id);
	control_remote_of(lane->worker_lane->remote)->lane_count--;
	remotes_drop_if_unused(lane->worker_lane->remote);
	peer->rails[lane->worker_lane->rail]->lane_count--;
	if (--peer->lane_count == 0 && peer->snapshot.state == HAUL_PEER_CLOSED)
		control_peer_wind_down_soon(peer);
	worker_lane_free(lane->worker_lane);
	free(lane->fence);
	free(lane);
}

/*
 * A peer that has mapped an exposure copies to it without this side's help. LANE_GONE promises that
 * no more writes will take effect, so the lane is kept until that peer has stopped copying or
 * has exited. An engine that is closing does not wait.
 */
static void control_lane_destroy_if_settled(struct control_lane *lane)
{
	struct control *control = lane->peer->control;
	struct lane *io = lane->io;

	ASSERT(lane->state == CONTROL_LANE_DETACHED);
	if (io && io->ops->settled && !io->ops->settled(io) && !control->shared->closing &&
	    !control_remote_of(lane->worker_lane->remote)->exited)
		timer_set(&control->timers, &lane->timer, control->now + SETTLE_POLL);
	else
		control_lane_destroy(lane);
}

void control_lane_detached(struct control_lane *lane)
{
	blame_judge(lane);
	control_lane_stop(lane); /* the worker may have stopped it without being told */
	control_lane_set_state(lane, CONTROL_LANE_DETACHED);
	control_lane_destroy_if_settled(lane);
}

/* ---- A new lane, and its timer ---- */

void control_lane_renew_timer(struct control_lane *lane)
{
	struct control *control = lane->peer->control;

	timer_set(&control->timers, &lane->timer,
		  control->now + control->shared->config.connect_timeout);
}

/*
 * When many peers connect at once, a lane waits its turn at this end's devices and at the peer's.
 * That is no failure while the line moves. The peer watches its own line, so it need only be alive.
 */
static bool control_lane_waits_its_turn(const struct control_lane *lane)
{
	const struct control *control = lane->peer->control;
	const uint64_t timeout = control->shared->config.connect_timeout;

	if (lane->state == CONTROL_LANE_CREATING)
		return control->now - control->created_at < timeout;
	return lane->state == CONTROL_LANE_REQUESTED &&
	       control->now - lane->peer->heard_at < timeout;
}

static void control_lane_expire(struct timer *timer)
{
	struct control_lane *lane = container_of(timer, struct control_lane, timer);

	if (lane->state == CONTROL_LANE_DETACHED) {
		control_lane_destroy_if_settled(lane);
		return;
	}
	ASSERT(lane->state != CONTROL_LANE_LIVE && lane->state != CONTROL_LANE_STOPPING);
	if (lane->history.was_live) {
		blame_excuse(lane, "it had to make room for another, and was not quiet in time");
		control_lane_stop(lane);
		return;
	}
	if (control_lane_waits_its_turn(lane)) {
		control_lane_renew_timer(lane);
		return;
	}
	fail(-ETIMEDOUT, "a lane did not open within connect_timeout");
	control_lane_fail(lane);
}

struct control_lane *control_lane_new(struct control_peer *peer, struct worker_lane *worker_lane)
{
	struct rail *rail = peer->rails[worker_lane->rail];
	struct control_lane *lane = malloc(sizeof(*lane));
	struct fence *fence = malloc(sizeof(*fence));

	ASSERT(peer->conn && !worker_lane->control_data);
	if (!lane || !fence) {
		free(lane);
		free(fence);
		return NULL;
	}
	*lane = (struct control_lane){
		.state = CONTROL_LANE_NEW,
		.far_end = FAR_END_UNAWARE,
		.peer = peer,
		.worker_lane = worker_lane,
		.spec = { .session = worker_lane->wire_id,
			  .worker = (uint16_t)worker_lane->worker->index,
			  .priority = worker_lane->priority,
			  .datagram = worker_lane->datagram,
			  .encrypted = worker_lane->transport == HAUL_TRANSPORT_TCP &&
				       peer->security == HAUL_SECURITY_ENCRYPTED,
			  .long_endpoint = peer->snapshot.features & FEATURE_LONG_ENDPOINT,
			  .lore = &rail->lore,
			  .local = rail->local,
			  .remote = rail->remote },
		.fence = fence,
		.socket = -1,
		.history.excused = worker_lane->datagram,
	};
	memcpy(lane->spec.key_id, peer->snapshot.key_id, sizeof(lane->spec.key_id));
	worker_lane->control_data = lane;
	list_init(&lane->held);
	list_append(&peer->lanes, &lane->in_peer);
	list_init(&lane->by_id.node);
	control_remote_of(worker_lane->remote)->lane_count++;
	peer->lane_count++;
	rail->lane_count++;
	timer_init(&lane->timer, control_lane_expire);
	control_lane_renew_timer(lane);
	return lane;
}
