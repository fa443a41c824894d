/*
 * Opens a lane, from the request for it until it is LIVE. On the control thread.
 *
 * Either end may ask for a lane:
 *
 *   the end that asks                       the other end
 *   create             --- LANE -------->   create
 *                      <-- LANE_MADE ----
 *   connect                                 connect
 *   attach             <- LANE_ATTACHED ->  attach
 *
 * A connected verbs lane needs a place at each end before it is created: see control/quota.h.
 * A stream lane (tcp or shm) needs a socket before it can connect: see control/join.h.
 */
#include "base/error.h"
#include "base/thread.h"
#include "control/join.h"
#include "control/lane.h"
#include "control/peer.h"
#include "control/remotes.h"

#define LANES_MAX 4096 /* with one peer */

/* ---- Attaching ---- */

static void control_lane_go_if_both_attached(struct control_lane *lane)
{
	if (lane->state != CONTROL_LANE_ATTACHED || lane->far_end != FAR_END_ATTACHED)
		return;
	control_lane_set_state(lane, CONTROL_LANE_LIVE);
	timer_stop(&lane->timer);
	lane->history.was_live = true;
	lane->tenancy.since = lane->peer->control->now;
	if (!lane->spec.datagram) /* that has sent no packet yet */
		rail_opened(lane->peer, lane->worker_lane->rail);
	worker_lane_tell(lane->worker_lane, NEWS_GO);
}

static void control_lane_on_attached(struct control_lane *lane)
{
	if (control_lane_is_ending(lane))
		return;
	control_lane_set_state(lane, CONTROL_LANE_ATTACHED);
	conn_send(lane->peer->conn,
		  &(struct record){ .type = RECORD_LANE_ATTACHED, .lane.id = lane->spec.id });
	control_lane_go_if_both_attached(lane);
}

/* ---- Connecting ---- */

static void control_lane_on_opened(struct transport_host *host, struct lane *io, int error)
{
	struct control_lane *lane = io->control_data;

	(void)host;
	if (error) {
		control_lane_fail(lane);
	} else if (!control_lane_is_ending(lane)) {
		control_lane_set_state(lane, CONTROL_LANE_ATTACHING);
		lane->worker_lane->opened = io;
		worker_lane_tell(lane->worker_lane, NEWS_OPENED);
	}
}

static void control_lane_on_lost(struct transport_host *host, struct lane *io, const char *why)
{
	(void)host;
	control_lane_lost(io->control_data, why);
}

/* The transport takes over `socket`, even if it fails. */
static void control_lane_connect(struct control_lane *lane)
{
	const int socket = lane->socket;

	control_lane_set_state(lane, CONTROL_LANE_CONNECTING);
	lane->socket = -1;
	const int result = lane->io->ops->connect(lane->io, &lane->theirs, socket);
	int error = MIN(result, 0);

	if (!error && lane->worker_lane->transport == HAUL_TRANSPORT_SHM)
		error = remotes_watch_process(lane->worker_lane->remote, socket);
	if (result || error)
		control_lane_on_opened(&lane->peer->control->host, lane->io, error);
}

static void control_lane_on_joined(struct control_lane *lane, bool succeeded)
{
	(succeeded ? control_lane_connect : control_lane_fail)(lane);
}

static void control_lane_both_made(struct control_lane *lane)
{
	control_lane_renew_timer(lane);
	if (lane->worker_lane->transport == HAUL_TRANSPORT_VERBS || lane->socket >= 0) {
		control_lane_connect(lane);
		return;
	}
	control_lane_set_state(lane, CONTROL_LANE_JOINING);
	if (lane->spec.dials)
		join_dial(lane);
}

/* ---- Creating ---- */

static struct port_name control_lane_port_name(const struct port *port)
{
	return (struct port_name){ port->slot, port->number, port->epoch };
}

/* From now on the peer knows of the lane, and may name it. */
static void control_lane_make_known(struct control_lane *lane)
{
	lane->far_end = FAR_END_OPENING;
	index_add(&lane->peer->control->lanes, &lane->by_id, lane->spec.id);
}

/* Asks the peer for the other end, or answers it if it was the one that asked. */
static void control_lane_made(struct control_lane *lane, const struct endpoint *ours)
{
	const bool asker = lane->far_end == FAR_END_UNAWARE;
	struct record record = {
		.type = asker ? RECORD_LANE : RECORD_LANE_MADE,
		.lane = { .id = lane->spec.id,
			  .transport = (uint8_t)lane->worker_lane->transport,
			  .priority = (uint8_t)lane->spec.priority,
			  .datagram = lane->spec.datagram,
			  .from_worker = lane->spec.worker,
			  .to_worker = lane->worker_lane->remote_worker,
			  .from_port = control_lane_port_name(&lane->spec.local),
			  .to_port = control_lane_port_name(&lane->spec.remote),
			  .endpoint = *ours },
	};

	memcpy(record.lane.token, lane->spec.token, TOKEN_SIZE);
	conn_send(lane->peer->conn, &record);
	if (!asker) {
		control_lane_both_made(lane);
		return;
	}
	control_lane_make_known(lane);
	control_lane_set_state(lane, CONTROL_LANE_REQUESTED);
	control_lane_renew_timer(lane);
}

static void control_lane_on_created(struct transport_host *host, struct lane *io,
				    const struct endpoint *ours)
{
	struct control *control = container_of(host, struct control, host);

	control->created_at = control->now;
	if (!control_lane_is_ending(io->control_data))
		control_lane_made(io->control_data, ours);
}

static void control_lane_create(struct control_lane *lane)
{
	const struct control_peer *peer = lane->peer;
	const enum haul_transport kind = lane->worker_lane->transport;
	struct transport *transport = peer->control->shared->transports[kind];
	struct endpoint ours = { 0 };

	control_lane_set_state(lane, CONTROL_LANE_CREATING);
	control_lane_renew_timer(lane);
	lane->spec.dials = kind == HAUL_TRANSPORT_VERBS ? lane->far_end == FAR_END_UNAWARE
							: peer->snapshot.dialled;
	lane->spec.wary = rail_is_in_doubt(peer, lane->worker_lane->rail);
	const int result =
		peer->lane_count > LANES_MAX
			? fail(-ENOSPC, "the peer has its limit of %d lanes", LANES_MAX)
			: transport->ops->create(transport, &lane->spec, &lane->io, &ours);

	if (result < 0) {
		control_lane_fail(lane);
		return;
	}
	lane->io->control_data = lane;
	if (result)
		control_lane_made(lane, &ours);
}

void control_lane_ask(struct control_lane *lane)
{
	if (random_fill(&lane->spec.id, sizeof(lane->spec.id)) ||
	    random_fill(lane->spec.token, TOKEN_SIZE))
		control_lane_fail(lane);
	else if (!quota_holds(lane))
		control_lane_create(lane);
}

/* A worker asks according to its own copy of the snapshot, which may be out of date. */
static bool control_lane_may_be_asked_for(const struct control_peer *peer,
					  const struct worker_lane *wanted)
{
	const struct rail_snapshot *rail = &peer->snapshot.rails[wanted->rail];

	return peer->conn && peer->snapshot.wire_id == wanted->wire_id &&
	       peer->snapshot.remote == wanted->remote && rail->state != RAIL_DOWN &&
	       rail->transport == wanted->transport;
}

/* A worker that is refused asks again once it has seen a newer snapshot. */
static void control_lane_on_wanted(struct worker_lane *worker_lane)
{
	struct control_peer *peer = worker_lane->session->control_data;

	if (!peer || !control_lane_may_be_asked_for(peer, worker_lane)) {
		worker_lane_tell(worker_lane, NEWS_STOP);
	} else if (control_lane_new(peer, worker_lane)) {
		if (!rail_holds(worker_lane->control_data))
			control_lane_ask(worker_lane->control_data);
	} else {
		rail_failed(peer, worker_lane->rail, "out of memory for a lane");
		worker_lane_tell(worker_lane, NEWS_STOP);
	}
}

/* Checks the peer's request, and makes a lane for it. If it returns NULL, see error_text(). */
static struct control_lane *control_lane_for(struct control_peer *peer,
					     const struct lane_record *request)
{
	if (request->to_worker >= peer->control->shared->config.workers ||
	    request->from_worker >= peer->snapshot.workers || peer->lane_count >= LANES_MAX) {
		fail(-EPROTO, "there is no such worker, or there are %d lanes already", LANES_MAX);
		return NULL;
	}
	if (request->datagram && (request->transport != HAUL_TRANSPORT_VERBS ||
				  !(peer->snapshot.features & FEATURE_DATAGRAMS))) {
		fail(-EPROTO, "the two ends have not agreed on datagrams");
		return NULL;
	}
	const int rail = rail_find(peer, request);

	if (rail < 0)
		return NULL;
	struct worker_lane *worker_lane = worker_lane_new(
		peer->session, &peer->snapshot, request->to_worker, request->from_worker,
		request->priority, (struct lane_kind){ (uint8_t)rail, request->datagram });
	struct control_lane *lane = worker_lane ? control_lane_new(peer, worker_lane) : NULL;

	if (!lane)
		fail(-ENOMEM, "out of memory for a lane");
	if (worker_lane && !lane)
		worker_lane_free(worker_lane);
	return lane;
}

static void control_lane_on_asked(struct control_peer *peer, const struct lane_record *request)
{
	struct control_lane *lane = control_lane_for(peer, request);

	if (!lane) {
		struct record refusal = { .type = RECORD_LANE_GONE,
					  .lane = { .id = request->id, .path = true } };

		text_format(refusal.lane.why, sizeof(refusal.lane.why), "%s", error_text());
		conn_send(peer->conn, &refusal);
		return;
	}
	lane->theirs = request->endpoint;
	lane->spec.id = request->id;
	control_lane_make_known(lane);
	memcpy(lane->spec.token, request->token, TOKEN_SIZE);
	worker_lane_tell(lane->worker_lane, NEWS_OFFERED);
	if (!quota_holds(lane))
		control_lane_create(lane);
}

/* ---- Records from the peer, and news from the workers ---- */

/* A record that does not fit its lane's state is late or wrong. Either way it is ignored. */
void control_lanes_receive(struct control_peer *peer, const struct record *record)
{
	struct control_lane *lane;

	switch (record->type) {
	case RECORD_LANE:
		if (!control_lane_find(peer, record->lane.id))
			control_lane_on_asked(peer, &record->lane);
		break;
	case RECORD_LANE_MADE:
		lane = control_lane_find(peer, record->lane.id);
		if (lane && lane->state == CONTROL_LANE_REQUESTED) {
			lane->theirs = record->lane.endpoint;
			control_lane_both_made(lane);
		}
		break;
	case RECORD_LANE_ATTACHED:
		lane = control_lane_find(peer, record->lane.id);
		if (lane && lane->far_end == FAR_END_OPENING) {
			lane->far_end = FAR_END_ATTACHED;
			join_confirmed(lane);
			control_lane_go_if_both_attached(lane);
		}
		break;
	case RECORD_LANE_USE:
		lane = control_lane_find(peer, record->lane.id);
		if (lane && quota_hear(lane, &record->lane))
			control_lane_close(lane);
		break;
	case RECORD_LANE_QUIET:
		lane = control_lane_find(peer, record->lane.id);
		if (lane && lane->tenancy.quota && lane->history.was_live &&
		    lane->far_end == FAR_END_ATTACHED)
			control_lane_quiet_there(lane);
		break;
	case RECORD_LANE_GONE:
		control_lane_gone_there(peer, &record->lane);
		break;
	default:
		break;
	}
}

/* One mail may carry several pieces of news. NEWS_GONE is always last, and overrides the rest. */
static void control_lane_on_news(struct mail *mail, uint32_t news)
{
	struct worker_lane *worker_lane = container_of(mail, struct worker_lane, to_control);
	struct control_lane *lane = worker_lane->control_data;

	if (news & NEWS_GONE && lane)
		control_lane_detached(lane);
	else if (news & NEWS_GONE)
		worker_lane_free(worker_lane);
	else if (news & NEWS_QUIET)
		control_lane_quiet_here(lane);
	else if (news & NEWS_ATTACHED)
		control_lane_on_attached(lane);
	else if (news & NEWS_WANTED)
		control_lane_on_wanted(worker_lane);
}

void control_lanes_init(struct control *control)
{
	control->shared->lane_news = control_lane_on_news;
	control->admitted = control_lane_create;
	control->joined = control_lane_on_joined;
	control->host.created = control_lane_on_created;
	control->host.opened = control_lane_on_opened;
	control->host.lost = control_lane_on_lost;
}
