/*
 * Makes lanes and destroys them. Either side may ask for one:
 *
 *   asker                                   other
 *   create             -- LANE -->          create
 *                      <-- LANE_MADE --
 *   connect   (a stream's socket is the dialler's to open, with JOIN and the token)   connect
 *   attach             <-- LANE_ATTACHED -->     attach
 *
 * Whatever goes wrong, a line ends one way: its worker is told to stop it, and answers that it has
 * let go. On the control thread.
 */
#include "control/lane.h"

#include <unistd.h>

#include "base/error.h"
#include "base/thread.h"
#include "control/fence.h"
#include "control/peer.h"
#include "control/places.h"
#include "worker/core/worker.h"

#define LANES_MAX 4096 /* with one peer */
#define SETTLE_POLL (10 * MILLISECOND)

void control_lane_stop(struct control_lane *lane)
{
	if (lane->stopped)
		return;
	lane->stopped = true;
	conn_close(lane->joining);
	lane->joining = NULL;
	worker_lane_tell(lane->worker_lane, NEWS_STOP);
}

void control_lanes_stop(struct control_peer *peer, unsigned rail)
{
	list_for_each (lane, &peer->lanes, struct control_lane, node)
		if (rail == RAILS_MAX || lane->worker_lane->rail == rail)
			control_lane_stop(lane);
}

static void control_lane_blame_rail(struct control_lane *lane, const char *why)
{
	lane->path = true;
	text_format(lane->why, sizeof(lane->why), "%s", why);
	rail_failed(lane->peer, lane->worker_lane->rail, lane->why);
}

/* The words are in error_text(). */
static void control_lane_fail_to_open(struct control_lane *lane)
{
	if (!lane->stopped)
		control_lane_blame_rail(lane, error_text());
	control_lane_stop(lane);
}

static void control_lane_send(const struct control_lane *lane, struct record *record)
{
	record->lane.id = lane->spec.id;
	control_peer_send(lane->peer, record);
}

/* ---- Connecting ---- */

static void control_lane_on_opened(struct transport_host *host, struct lane *io, int error)
{
	struct control_lane *lane = io->control_data;

	(void)host;
	if (error) {
		control_lane_fail_to_open(lane);
	} else if (!lane->stopped) {
		lane->worker_lane->opened = io;
		worker_lane_tell(lane->worker_lane, NEWS_OPENED);
	}
}

static void control_lane_on_lost(struct transport_host *host, struct lane *io, const char *why)
{
	struct control_lane *lane = io->control_data;

	(void)host;
	lane->lost |= !lane->stopped;
	if (!lane->live && !lane->stopped)
		control_lane_blame_rail(lane, why);
	control_lane_stop(lane);
}

static void control_lane_connect(struct control_lane *lane, int socket)
{
	lane->socket = -1;
	lane->connecting = true;
	const int result = lane->io->ops->connect(lane->io, &lane->theirs, socket);

	if (result)
		control_lane_on_opened(NULL, lane->io, MIN(result, 0));
}

static void control_lane_joined(struct conn *conn)
{
	struct control_lane *lane = conn->owner;

	lane->joining = NULL;
	control_lane_connect(lane, conn_release(conn));
}

static void control_lane_join_failed(struct conn *conn, int error)
{
	(void)error;
	control_lane_fail_to_open(conn->owner);
}

static void control_lane_dial_socket(struct control_lane *lane)
{
	static const struct conn_user user = { .failed = control_lane_join_failed,
					       .connected = control_lane_joined };
	struct control_peer *peer = lane->peer;
	const struct address address = lane->worker_lane->transport == HAUL_TRANSPORT_SHM
					       ? place_for_shm(peer->theirs.instance)
					       : peer->conn->remote;
	struct record join = { .type = RECORD_JOIN, .lane.id = lane->spec.id };

	if (conn_dial(&peer->control->poller, &address, &lane->joining)) {
		control_lane_fail_to_open(lane);
		return;
	}
	lane->joining->user = &user;
	lane->joining->owner = lane;
	memcpy(join.lane.token, lane->spec.token, TOKEN_SIZE);
	conn_send(lane->joining, &join);
}

static void control_lane_other_end_made(struct control_lane *lane, const struct endpoint *endpoint)
{
	lane->made = true;
	lane->theirs = *endpoint;
	if (lane->worker_lane->transport == HAUL_TRANSPORT_VERBS || lane->socket >= 0)
		control_lane_connect(lane, lane->socket);
	else if (lane->spec.dials)
		control_lane_dial_socket(lane);
}

struct control_lane *control_lane_find(const struct control_peer *peer, uint64_t id)
{
	list_for_each (lane, &peer->lanes, struct control_lane, node)
		if (lane->announced && lane->spec.id == id)
			return lane;
	return NULL;
}

static bool control_lane_admits(const struct control_lane *lane, const struct conn *conn,
				const struct lane_record *join)
{
	const bool local = conn->remote.any.sa_family == AF_UNIX;

	return lane && !lane->spec.dials && !lane->stopped && !lane->connecting &&
	       lane->socket < 0 &&
	       lane->worker_lane->transport == (local ? HAUL_TRANSPORT_SHM : HAUL_TRANSPORT_TCP) &&
	       auth_equal(lane->spec.token, join->token, TOKEN_SIZE);
}

void control_lane_join(struct control *control, struct conn *conn, const struct lane_record *join)
{
	list_for_each (peer, &control->peers, struct control_peer, node) {
		struct control_lane *lane = control_lane_find(peer, join->id);

		if (!control_lane_admits(lane, conn, join))
			continue;
		lane->socket = conn_release(conn);
		if (lane->made)
			control_lane_connect(lane, lane->socket);
		return;
	}
	conn_close(conn);
}

static void control_lane_go_if_both_attached(struct control_lane *lane)
{
	if (!lane->attached || !lane->attached_there || lane->live || lane->stopped)
		return;
	lane->live = true;
	rail_opened(lane->peer, lane->worker_lane->rail);
	worker_lane_tell(lane->worker_lane, NEWS_GO);
}

/* ---- Creating ---- */

static struct control_lane *control_lane_new(struct worker_lane *worker_lane,
					     struct control_peer *peer)
{
	struct control_lane *lane = calloc(1, sizeof(*lane));

	if (!lane)
		return NULL;
	lane->peer = peer;
	lane->remote = worker_lane->remote;
	lane->worker_lane = worker_lane;
	lane->socket = -1;
	lane->deadline = peer->control->now + peer->control->shared->config.connect_timeout;
	lane->spec = (struct lane_spec){
		.session = worker_lane->wire_id,
		.worker = (uint16_t)worker_lane->worker->index,
		.local = peer->rails[worker_lane->rail].local,
		.remote = peer->rails[worker_lane->rail].remote,
	};
	worker_lane->control_data = lane;
	lane->remote->lanes++;
	peer->lane_count++;
	list_append(&peer->lanes, &lane->node);
	control_sweep_by(peer->control, lane->deadline);
	return lane;
}

static int control_lane_create(struct control_lane *lane, bool asker, struct endpoint *endpoint)
{
	const enum haul_transport kind = lane->worker_lane->transport;
	struct transport *transport = lane->peer->control->shared->transports[kind];

	if (lane->peer->lane_count > LANES_MAX)
		return fail(-ENOSPC, "the peer has its limit of %d lanes", LANES_MAX);
	lane->spec.dials = kind == HAUL_TRANSPORT_VERBS ? asker : lane->peer->snapshot.dialled;
	const int error = transport->ops->create(transport, &lane->spec, &lane->io, endpoint);

	if (!error)
		lane->io->control_data = lane;
	return error;
}

static struct port_name control_lane_port_name(const struct port *port)
{
	return (struct port_name){ port->slot, port->number, port->epoch };
}

static void control_lane_ask(struct control_lane *lane)
{
	struct record record = {
		.type = RECORD_LANE,
		.lane = { .transport = (uint8_t)lane->worker_lane->transport,
			  .from_worker = lane->spec.worker,
			  .to_worker = lane->worker_lane->remote_worker,
			  .from_port = control_lane_port_name(&lane->spec.local),
			  .to_port = control_lane_port_name(&lane->spec.remote) },
	};

	if (random_fill(&lane->spec.id, sizeof(lane->spec.id)) ||
	    random_fill(lane->spec.token, TOKEN_SIZE) ||
	    control_lane_create(lane, true, &record.lane.endpoint)) {
		control_lane_fail_to_open(lane);
		return;
	}
	memcpy(record.lane.token, lane->spec.token, TOKEN_SIZE);
	lane->announced = true;
	control_lane_send(lane, &record);
}

/* The worker's view may be out of date. It asks again when it has seen the new one. */
static void control_lane_on_wanted(struct worker_lane *worker_lane)
{
	struct control_peer *peer = worker_lane->session->control_data;
	const struct rail_snapshot *rail = peer ? &peer->snapshot.rails[worker_lane->rail] : NULL;

	if (!rail || !peer->conn || peer->snapshot.wire_id != worker_lane->wire_id ||
	    rail->state == RAIL_DOWN || rail->transport != worker_lane->transport) {
		worker_lane_tell(worker_lane, NEWS_STOP);
	} else if (control_lane_new(worker_lane, peer)) {
		control_lane_ask(worker_lane->control_data);
	} else {
		rail_failed(peer, worker_lane->rail, "out of memory for a lane");
		worker_lane_tell(worker_lane, NEWS_STOP);
	}
}

static struct control_lane *control_lane_for(struct control_peer *peer,
					     const struct lane_record *request)
{
	if (request->to_worker >= peer->control->shared->config.workers ||
	    request->from_worker >= peer->snapshot.workers || peer->lane_count >= LANES_MAX) {
		fail(-EPROTO, "there is no such worker, or there are %d lanes already", LANES_MAX);
		return NULL;
	}
	const int rail = rail_find(peer, request);

	if (rail < 0)
		return NULL;
	struct worker_lane *worker_lane =
		worker_lane_new(peer->session, &peer->snapshot, request->to_worker,
				request->from_worker, (unsigned)rail);
	struct control_lane *lane = worker_lane ? control_lane_new(worker_lane, peer) : NULL;

	if (!lane)
		fail(-ENOMEM, "out of memory for a lane");
	if (worker_lane && !lane)
		worker_lane_free(worker_lane);
	return lane;
}

static void control_lane_on_asked(struct control_peer *peer, const struct lane_record *request)
{
	struct record answer = { .type = RECORD_LANE_MADE, .lane.id = request->id };
	struct control_lane *lane = control_lane_for(peer, request);

	if (!lane) {
		answer.type = RECORD_LANE_GONE;
		answer.lane.path = true;
		text_format(answer.lane.why, sizeof(answer.lane.why), "%s", error_text());
		control_peer_send(peer, &answer);
		return;
	}
	lane->spec.id = request->id;
	lane->announced = true;
	memcpy(lane->spec.token, request->token, TOKEN_SIZE);
	worker_lane_tell(lane->worker_lane, NEWS_OFFERED);
	if (control_lane_create(lane, false, &answer.lane.endpoint)) {
		control_lane_fail_to_open(lane);
		return;
	}
	control_lane_send(lane, &answer);
	control_lane_other_end_made(lane, &request->endpoint);
}

void control_lanes_receive(struct control_peer *peer, const struct record *record)
{
	const struct lane_record *about = &record->lane;
	struct control_lane *lane = control_lane_find(peer, about->id);
	const bool opening = lane && !lane->stopped;

	if (record->type == RECORD_LANE && !lane) {
		control_lane_on_asked(peer, about);
	} else if (record->type == RECORD_LANE_MADE && opening && !lane->made) {
		control_lane_other_end_made(lane, &about->endpoint);
	} else if (record->type == RECORD_LANE_ATTACHED && opening) {
		lane->attached_there = true;
		control_lane_go_if_both_attached(lane);
	} else if (record->type == RECORD_LANE_GONE) {
		if (opening && (about->path || !lane->live)) {
			fail(-ECONNRESET, "the peer says: %s",
			     *about->why ? about->why : "the lane was closed");
			rail_failed(peer, lane->worker_lane->rail, error_text());
		}
		fences_receive(peer, about);
	}
}

/* ---- Destroying ---- */

static void control_lane_destroy_if_settled(struct control_lane *lane)
{
	struct control_peer *peer = lane->peer;
	struct control *control = peer->control;
	struct worker_lane *worker_lane = lane->worker_lane;
	struct lane *io = lane->io;

	if (io && io->ops->settled && !io->ops->settled(io) && !control->shared->closing) {
		control_sweep_by(control, control->now + SETTLE_POLL);
		return;
	}
	if (io)
		io->ops->destroy(io);
	if (lane->socket >= 0)
		close(lane->socket);
	list_remove(&lane->node);
	if (--peer->lane_count == 0 && peer->snapshot.state == HAUL_PEER_CLOSED)
		control_sweep_by(control, 0);
	fence_or_free(control, lane, worker_lane->report.fence);
	worker_lane_free(worker_lane);
}

/* Such a lane counts against its rail, or it would be replaced in a hot loop. */
static bool control_lane_broke_before_it_worked(const struct control_lane *lane)
{
	const struct lane_report *report = &lane->worker_lane->report;
	const bool broke = lane->gone_there || lane->lost || (report->error && !lane->stopped);

	if (report->used || report->needed)
		return broke && !report->fruitful;
	return broke && report->error && !lane->live;
}

static void control_lane_on_gone(struct control_lane *lane)
{
	const struct lane_report *report = &lane->worker_lane->report;

	if (report->fruitful)
		lane->peer->rails[lane->worker_lane->rail].failures = 0;
	if (!lane->path && (report->path || control_lane_broke_before_it_worked(lane)))
		control_lane_blame_rail(
			lane, report->error ? report->why
					    : "the peer closed a lane that had done nothing");
	control_lane_stop(lane);
	lane->gone = true;
	control_lane_destroy_if_settled(lane);
}

static void control_lane_on_news(struct mail *mail, uint32_t news)
{
	struct worker_lane *worker_lane = container_of(mail, struct worker_lane, to_control);

	if ((news & (NEWS_WANTED | NEWS_GONE)) == NEWS_WANTED)
		control_lane_on_wanted(worker_lane);
	struct control_lane *lane = worker_lane->control_data;

	if (news & NEWS_GONE && !lane) {
		worker_lane_free(worker_lane);
	} else if (news & NEWS_GONE) {
		control_lane_on_gone(lane);
	} else if (news & NEWS_ATTACHED && !lane->stopped) {
		lane->attached = true;
		control_lane_send(lane, &(struct record){ .type = RECORD_LANE_ATTACHED });
		control_lane_go_if_both_attached(lane);
	}
}

void control_lanes_sweep(struct control_peer *peer)
{
	list_for_each (lane, &peer->lanes, struct control_lane, node) {
		if (lane->gone) {
			control_lane_destroy_if_settled(lane);
		} else if (!lane->live && !lane->stopped &&
			   control_is_due(peer->control, lane->deadline)) {
			fail(-ETIMEDOUT, "a lane did not open within connect_timeout");
			control_lane_fail_to_open(lane);
		}
	}
}

void control_lanes_init(struct control *control)
{
	control->shared->lane_news = control_lane_on_news;
	control->host.opened = control_lane_on_opened;
	control->host.lost = control_lane_on_lost;
}
