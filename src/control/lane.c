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
#include <unistd.h>

#include "base/error.h"
#include "base/thread.h"
#include "control/peer.h"

#define LINES_MAX 4096 /* with one peer */
#define SETTLE_POLL (10 * MILLISECOND)

void line_stop(struct line *line)
{
	if (line->stopped)
		return;
	line->stopped = true;
	conn_close(line->joining);
	line->joining = NULL;
	tether_tell(line->tether, TETHER_STOP);
}

void lines_stop(struct peer *peer, unsigned rail)
{
	list_for_each (line, &peer->lines, struct line, node)
		if (rail == RAILS_MAX || line->tether->rail == rail)
			line_stop(line);
}

static void blame_rail(struct line *line, const char *why)
{
	line->path = true;
	text_format(line->why, sizeof(line->why), "%s", why);
	rail_failed(line->peer, line->tether->rail, line->why);
}

/* The words are in error_text(). */
static void fail_to_open(struct line *line)
{
	if (!line->stopped)
		blame_rail(line, error_text());
	line_stop(line);
}

static void send_about(const struct line *line, struct record *record)
{
	record->lane.id = line->spec.id;
	peer_send(line->peer, record);
}

/* ---- Connecting ---- */

static void on_opened(struct transport_host *host, struct lane *lane, int error)
{
	struct line *line = lane->control_data;

	(void)host;
	if (error) {
		fail_to_open(line);
	} else if (!line->stopped) {
		line->tether->lane = lane;
		tether_tell(line->tether, TETHER_OPENED);
	}
}

static void on_lost(struct transport_host *host, struct lane *lane, const char *why)
{
	struct line *line = lane->control_data;

	(void)host;
	line->lost |= !line->stopped;
	if (!line->live && !line->stopped)
		blame_rail(line, why);
	line_stop(line);
}

static void connect_lane(struct line *line, int socket)
{
	line->socket = -1;
	line->connecting = true;
	const int result = line->lane->ops->connect(line->lane, &line->theirs, socket);

	if (result)
		on_opened(NULL, line->lane, MIN(result, 0));
}

static void joined(struct conn *conn)
{
	struct line *line = conn->owner;

	line->joining = NULL;
	connect_lane(line, conn_release(conn));
}

static void join_failed(struct conn *conn, int error)
{
	(void)error;
	fail_to_open(conn->owner);
}

static void dial_socket(struct line *line)
{
	static const struct conn_user user = { .failed = join_failed, .connected = joined };
	struct peer *peer = line->peer;
	const struct address address = line->tether->transport == HAUL_TRANSPORT_SHM
					       ? listener_local_address(peer->theirs.instance)
					       : peer->conn->remote;
	struct record join = { .type = RECORD_JOIN, .lane.id = line->spec.id };

	if (conn_dial(&peer->control->poller, &address, &line->joining)) {
		fail_to_open(line);
		return;
	}
	line->joining->user = &user;
	line->joining->owner = line;
	memcpy(join.lane.token, line->spec.token, TOKEN_SIZE);
	conn_send(line->joining, &join);
}

static void other_end_made(struct line *line, const struct endpoint *endpoint)
{
	line->made = true;
	line->theirs = *endpoint;
	if (line->tether->transport == HAUL_TRANSPORT_VERBS || line->socket >= 0)
		connect_lane(line, line->socket);
	else if (line->spec.dials)
		dial_socket(line);
}

struct line *line_find(const struct peer *peer, uint64_t id)
{
	list_for_each (line, &peer->lines, struct line, node)
		if (line->announced && line->spec.id == id)
			return line;
	return NULL;
}

static bool admits(const struct line *line, const struct conn *conn, const struct lane_record *join)
{
	const bool local = conn->remote.any.sa_family == AF_UNIX;

	return line && !line->spec.dials && !line->stopped && !line->connecting &&
	       line->socket < 0 &&
	       line->tether->transport == (local ? HAUL_TRANSPORT_SHM : HAUL_TRANSPORT_TCP) &&
	       auth_equal(line->spec.token, join->token, TOKEN_SIZE);
}

void line_join(struct control *control, struct conn *conn, const struct lane_record *join)
{
	list_for_each (peer, &control->peers, struct peer, node) {
		struct line *line = line_find(peer, join->id);

		if (!admits(line, conn, join))
			continue;
		line->socket = conn_release(conn);
		if (line->made)
			connect_lane(line, line->socket);
		return;
	}
	conn_close(conn);
}

static void go_if_both_attached(struct line *line)
{
	if (!line->attached || !line->attached_there || line->live || line->stopped)
		return;
	line->live = true;
	rail_opened(line->peer, line->tether->rail);
	tether_tell(line->tether, TETHER_GO);
}

/* ---- Creating ---- */

static struct line *line_new(struct tether *tether, struct peer *peer)
{
	struct line *line = calloc(1, sizeof(*line));

	if (!line)
		return NULL;
	line->peer = peer;
	line->remote = tether->remote;
	line->tether = tether;
	line->socket = -1;
	line->deadline = peer->control->now + peer->control->hub->config.connect_timeout;
	line->spec = (struct lane_spec){
		.session = tether->token,
		.worker = (uint16_t)tether->worker->index,
		.local = peer->rails[tether->rail].local,
		.remote = peer->rails[tether->rail].remote,
	};
	tether->control_data = line;
	line->remote->lines++;
	peer->line_count++;
	list_append(&peer->lines, &line->node);
	control_sweep_by(peer->control, line->deadline);
	return line;
}

static int create(struct line *line, bool asker, struct endpoint *endpoint)
{
	const enum haul_transport kind = line->tether->transport;
	struct transport *transport = line->peer->control->hub->transports[kind];

	if (line->peer->line_count > LINES_MAX)
		return fail(-ENOSPC, "the peer has its limit of %d lanes", LINES_MAX);
	line->spec.dials = kind == HAUL_TRANSPORT_VERBS ? asker : line->peer->view.dialled;
	const int error = transport->ops->create(transport, &line->spec, &line->lane, endpoint);

	if (!error)
		line->lane->control_data = line;
	return error;
}

static struct port_name name_of(const struct port *port)
{
	return (struct port_name){ port->slot, port->number, port->epoch };
}

static void ask(struct line *line)
{
	struct record record = {
		.type = RECORD_LANE,
		.lane = { .transport = (uint8_t)line->tether->transport,
			  .from_worker = line->spec.worker,
			  .to_worker = line->tether->remote_worker,
			  .from_port = name_of(&line->spec.local),
			  .to_port = name_of(&line->spec.remote) },
	};

	if (random_fill(&line->spec.id, sizeof(line->spec.id)) ||
	    random_fill(line->spec.token, TOKEN_SIZE) ||
	    create(line, true, &record.lane.endpoint)) {
		fail_to_open(line);
		return;
	}
	memcpy(record.lane.token, line->spec.token, TOKEN_SIZE);
	line->announced = true;
	send_about(line, &record);
}

/* The worker's view may be out of date. It asks again when it has seen the new one. */
static void on_wanted(struct tether *tether)
{
	struct peer *peer = tether->session->control_data;
	const struct rail_view *rail = peer ? &peer->view.rails[tether->rail] : NULL;

	if (!rail || !peer->conn || peer->view.token != tether->token || rail->state == RAIL_DOWN ||
	    rail->transport != tether->transport) {
		tether_tell(tether, TETHER_STOP);
	} else if (line_new(tether, peer)) {
		ask(tether->control_data);
	} else {
		rail_failed(peer, tether->rail, "out of memory for a lane");
		tether_tell(tether, TETHER_STOP);
	}
}

static struct line *line_for(struct peer *peer, const struct lane_record *request)
{
	if (request->to_worker >= peer->control->hub->config.workers ||
	    request->from_worker >= peer->view.workers || peer->line_count >= LINES_MAX) {
		fail(-EPROTO, "there is no such worker, or there are %d lanes already", LINES_MAX);
		return NULL;
	}
	const int rail = rail_find(peer, request);

	if (rail < 0)
		return NULL;
	struct tether *tether = tether_new(peer->session, &peer->view, request->to_worker,
					   request->from_worker, (unsigned)rail);
	struct line *line = tether ? line_new(tether, peer) : NULL;

	if (!line)
		fail(-ENOMEM, "out of memory for a lane");
	if (tether && !line)
		tether_free(tether);
	return line;
}

static void on_asked(struct peer *peer, const struct lane_record *request)
{
	struct record answer = { .type = RECORD_LANE_MADE, .lane.id = request->id };
	struct line *line = line_for(peer, request);

	if (!line) {
		answer.type = RECORD_LANE_GONE;
		answer.lane.path = true;
		text_format(answer.lane.why, sizeof(answer.lane.why), "%s", error_text());
		peer_send(peer, &answer);
		return;
	}
	line->spec.id = request->id;
	line->announced = true;
	memcpy(line->spec.token, request->token, TOKEN_SIZE);
	tether_tell(line->tether, TETHER_OFFERED);
	if (create(line, false, &answer.lane.endpoint)) {
		fail_to_open(line);
		return;
	}
	send_about(line, &answer);
	other_end_made(line, &request->endpoint);
}

void lines_receive(struct peer *peer, const struct record *record)
{
	const struct lane_record *about = &record->lane;
	struct line *line = line_find(peer, about->id);
	const bool opening = line && !line->stopped;

	if (record->type == RECORD_LANE && !line) {
		on_asked(peer, about);
	} else if (record->type == RECORD_LANE_MADE && opening && !line->made) {
		other_end_made(line, &about->endpoint);
	} else if (record->type == RECORD_LANE_ATTACHED && opening) {
		line->attached_there = true;
		go_if_both_attached(line);
	} else if (record->type == RECORD_LANE_GONE) {
		if (opening && (about->path || !line->live)) {
			fail(-ECONNRESET, "the peer says: %s",
			     *about->why ? about->why : "the lane was closed");
			rail_failed(peer, line->tether->rail, error_text());
		}
		fences_receive(peer, about);
	}
}

/* ---- Destroying ---- */

static void destroy_if_settled(struct line *line)
{
	struct peer *peer = line->peer;
	struct control *control = peer->control;
	struct tether *tether = line->tether;
	struct lane *lane = line->lane;

	if (lane && lane->ops->settled && !lane->ops->settled(lane) && !control->hub->closing) {
		control_sweep_by(control, control->now + SETTLE_POLL);
		return;
	}
	if (lane)
		lane->ops->destroy(lane);
	if (line->socket >= 0)
		close(line->socket);
	list_remove(&line->node);
	if (--peer->line_count == 0 && peer->view.state == HAUL_PEER_CLOSED)
		control_sweep_by(control, 0);
	fence_or_free(control, line, tether->ending.fence);
	tether_free(tether);
}

/* Such a lane counts against its rail, or it would be replaced in a hot loop. */
static bool broke_before_it_worked(const struct line *line)
{
	const struct ending *ending = &line->tether->ending;
	const bool broke = line->gone_there || line->lost || (ending->error && !line->stopped);

	if (ending->used || ending->needed)
		return broke && !ending->fruitful;
	return broke && ending->error && !line->live;
}

static void on_gone(struct line *line)
{
	const struct ending *ending = &line->tether->ending;

	if (ending->fruitful)
		line->peer->rails[line->tether->rail].failures = 0;
	if (!line->path && (ending->path || broke_before_it_worked(line)))
		blame_rail(line, ending->error ? ending->why
					       : "the peer closed a lane that had done nothing");
	line_stop(line);
	line->gone = true;
	destroy_if_settled(line);
}

static void on_tether_news(struct mail *mail, uint32_t news)
{
	struct tether *tether = container_of(mail, struct tether, to_control);

	if ((news & (TETHER_WANTED | TETHER_GONE)) == TETHER_WANTED)
		on_wanted(tether);
	struct line *line = tether->control_data;

	if (news & TETHER_GONE && !line) {
		tether_free(tether);
	} else if (news & TETHER_GONE) {
		on_gone(line);
	} else if (news & TETHER_ATTACHED && !line->stopped) {
		line->attached = true;
		send_about(line, &(struct record){ .type = RECORD_LANE_ATTACHED });
		go_if_both_attached(line);
	}
}

void lines_sweep(struct peer *peer)
{
	list_for_each (line, &peer->lines, struct line, node) {
		if (line->gone) {
			destroy_if_settled(line);
		} else if (!line->live && !line->stopped &&
			   control_is_due(peer->control, line->deadline)) {
			fail(-ETIMEDOUT, "a lane did not open within connect_timeout");
			fail_to_open(line);
		}
	}
}

void lines_init(struct control *control)
{
	control->hub->tether_news = on_tether_news;
	control->host.opened = on_opened;
	control->host.lost = on_lost;
}
