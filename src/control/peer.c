/* A session's states: connecting, up, down and closed. On the control thread. */
#include "control/peer.h"

#include "base/error.h"
#include "base/thread.h"

#define KEEPALIVE_MIN (5 * MILLISECOND) /* as for the key, but a peer may ask for anything */
#define NOISY_FAILURES 2                /* in a row; later ones are logged only for debugging */

void peer_publish(struct peer *peer)
{
	session_publish(peer->session, &peer->view);
}

void peer_send(struct peer *peer, const struct record *record)
{
	if (peer->conn)
		conn_send(peer->conn, record);
}

static void announce(struct peer *peer, enum haul_kind kind)
{
	topics_announce(&peer->control->hub->topics, peer->session, kind, &peer->view);
}

static void set_state(struct peer *peer, enum haul_peer_state state, int error, const char *why)
{
	peer->view.state = state;
	peer->view.error = error;
	peer->view.refused = false;
	text_format(peer->view.reason, sizeof(peer->view.reason), "%s", why);
	peer->changed_at = peer->control->now;
	control_sweep_by(peer->control, 0);
}

static void disconnect(struct peer *peer)
{
	conn_close(peer->conn);
	peer->conn = NULL;
	peer_publish(peer); /* first, or the workers would ask for new lanes */
	lines_stop(peer, RAILS_MAX);
}

void peer_down(struct peer *peer, int error, bool refused, const char *why)
{
	const bool news = peer->view.state != HAUL_PEER_DOWN;

	/* The first cause is kept, unless it is now a matter for the operator, or no longer is. */
	if (!news && refused == peer->view.refused)
		return;
	set_state(peer, HAUL_PEER_DOWN, error, why);
	peer->view.refused = refused;
	disconnect(peer);
	log_line(&peer->control->hub->log,
		 peer->dial.failures > NOISY_FAILURES && !refused ? HAUL_LOG_DEBUG
								  : HAUL_LOG_WARNING,
		 "peer %s is down: %s", peer->address, peer->view.reason);
	if (news)
		announce(peer, HAUL_GOT_PEER_DOWN);
}

static void lose(struct peer *peer, int error, const char *why, bool elsewhere)
{
	if (peer->view.dialled)
		dial_again(peer, elsewhere);
	peer_down(peer, error, false, why);
}

void peer_close(struct peer *peer, int error, const char *why)
{
	struct record farewell = {
		.type = RECORD_FAREWELL,
		.farewell = { .error = -ECONNRESET, .final = !peer->control->hub->closing },
	};

	if (peer->view.state == HAUL_PEER_CLOSED)
		return;
	text_format(farewell.farewell.why, HAUL_TEXT_MAX, "the peer closed %s",
		    peer->control->hub->closing ? "its engine" : "the session");
	peer_send(peer, &farewell);
	set_state(peer, HAUL_PEER_CLOSED, error, why);
	disconnect(peer);
	if (peer->view.dialled)
		dial_abandon(peer);
	log_line(&peer->control->hub->log, HAUL_LOG_INFO, "peer %s is closed: %s", peer->address,
		 peer->view.reason);
}

/* ---- While it is up ---- */

static void received(struct conn *conn, const struct record *record)
{
	struct peer *peer = conn->owner;
	const struct farewell *farewell = &record->farewell;

	peer->heard_at = peer->control->now;
	if (record->type == RECORD_FAREWELL && (farewell->final || !peer->view.dialled)) {
		peer_close(peer, farewell->error, farewell->why);
	} else if (record->type == RECORD_FAREWELL) {
		lose(peer, farewell->error, farewell->why, false);
	} else if (record->type == RECORD_PORTS) {
		peer->theirs.ports = record->ports;
		rails_update(peer, false);
	} else {
		lines_receive(peer, record);
	}
}

static void failed(struct conn *conn, int error)
{
	lose(conn->owner, error, error_text(), true);
}

static void set_remote(struct peer *peer, struct remote *remote)
{
	struct remote *old = peer->view.remote;

	if (remote)
		remote->peers++;
	peer->view.remote = remote;
	if (old) {
		old->peers--;
		remotes_tidy(old);
	}
}

int peer_up(struct peer *peer, struct conn *conn, const struct intro *theirs, uint64_t token,
	    const char *key_id)
{
	static const struct conn_user user = { .received = received, .failed = failed };
	struct control *control = peer->control;
	struct view *view = &peer->view;
	const bool fresh = !view->remote || token != view->token;
	const bool restarted = view->remote && fresh;

	if (!fresh && theirs->instance != view->remote->instance)
		return fail(-EPROTO, "another engine claims the session");
	struct remote *remote = remotes_find(control, theirs->instance);

	if (!remote)
		return fail(-ENOMEM, "out of memory for a peer");
	if (view->state == HAUL_PEER_UP)
		peer_down(peer, -ECONNRESET, false, "it has moved to a new connection");
	set_remote(peer, remote);
	conn->user = &user;
	conn->owner = peer;
	peer->conn = conn;
	peer->theirs = *theirs;
	peer->heard_at = control->now;
	text_format(peer->key_id, sizeof(peer->key_id), "%s", key_id);
	if (!view->dialled)
		address_format(&conn->remote, peer->address);
	if (fresh) {
		view->token = token;
		view->workers = theirs->workers;
		view->spread = view->dialled ? theirs->spread : view->spread;
		view->credits = (uint32_t)MIN(theirs->credits, control->hub->config.credits);
	}
	set_state(peer, HAUL_PEER_UP, 0, "");
	rails_update(peer, true);
	fences_resend(peer);
	/* They may have changed since the intro. */
	peer_send(peer, &(struct record){ .type = RECORD_PORTS, .ports = control->ports });
	log_line(&control->hub->log, HAUL_LOG_INFO, "peer %s is up%s, by %s", peer->address,
		 restarted ? " after a restart" : "", haul_transport_name(view_transport(view)));
	announce(peer, restarted ? HAUL_GOT_PEER_RESTARTED : HAUL_GOT_PEER_UP);
	return 0;
}

static bool has_another_way(const struct peer *peer)
{
	return peer->view.dialled && (peer->theirs.place_count > 1 || peer->dial.found_count > 1);
}

static bool control_rail_is_down(const struct peer *peer)
{
	const struct address local = conn_local_address(peer->conn);
	const struct ip ip = address_ip(&local);
	const struct ports *ports = &peer->control->ports;

	for (const struct port *port = ports->all; port < ports->all + ports->count; port++)
		if (!port->up && !memcmp(&port->ip, &ip, sizeof(ip)))
			return true;
	return false;
}

void peers_ports_changed(struct control *control)
{
	list_for_each (peer, &control->peers, struct peer, node) {
		if (peer->conn && has_another_way(peer) && control_rail_is_down(peer))
			lose(peer, -ENETDOWN, "the port of its control connection is down", true);
		if (!peer->conn)
			continue;
		peer_send(peer, &(struct record){ .type = RECORD_PORTS, .ports = control->ports });
		rails_update(peer, false);
	}
}

/* Pings fall on multiples of the interval, so that many peers cost one wake-up. */
static void keep_alive(struct peer *peer)
{
	struct control *control = peer->control;
	const struct config *config = &control->hub->config;
	const uint64_t interval =
		MAX(MIN(config->keepalive, peer->theirs.keepalive_ms * MILLISECOND), KEEPALIVE_MIN);
	/* All traffic waits for a fence, so then it is not worth waiting long on one address. */
	const bool hasty = has_another_way(peer) && !remote_gate_is_open(peer->view.remote);
	const uint64_t patience = hasty ? 2 * config->keepalive : config->peer_timeout;

	if (control->now - peer->heard_at >= patience) {
		lose(peer, -ETIMEDOUT, "it has stopped answering keepalives", true);
	} else if (control_is_due(control, peer->ping_at)) {
		peer_send(peer, &(struct record){ .type = RECORD_PING });
		peer->ping_at = round_up(control->now + 1, interval);
		control_sweep_by(control, peer->ping_at);
	}
}

/* ---- Coming and going ---- */

static void closed_here(struct mail *mail, uint32_t bits)
{
	struct peer *peer = container_of(mail, struct session, closing)->control_data;

	(void)bits;
	peer->released = true;
	if (!peer->view.dialled)
		peer->control->ended[peer->control->next_ended++ % ENDED_MAX] = peer->view.token;
	peer_close(peer, -ECANCELED, "this side closed the session");
	control_sweep_by(peer->control, 0);
}

void peers_init(struct control *control)
{
	control->hub->session_closed = closed_here;
}

int peer_new(struct control *control, bool dialled, struct peer **out)
{
	struct peer *peer = calloc(1, sizeof(*peer));

	if (!peer)
		return fail(-ENOMEM, "out of memory for a peer");
	const int error = session_new(control->hub, dialled, &peer->session);

	if (error) {
		free(peer);
		return error;
	}
	peer->control = control;
	peer->view.dialled = dialled;
	peer->session->control_data = peer;
	list_init(&peer->lines);
	list_append(&control->peers, &peer->node);
	*out = peer;
	return 0;
}

int peer_for_intro(struct control *control, const struct intro *intro, struct peer **out)
{
	uint64_t token = 0;

	list_for_each (peer, &control->peers, struct peer, node) {
		if (!peer->view.dialled && peer->view.state != HAUL_PEER_CLOSED &&
		    peer->view.token == intro->session &&
		    peer->theirs.instance == intro->instance) {
			*out = peer;
			return 0;
		}
	}
	for (size_t i = 0; intro->session && i < ENDED_MAX; i++)
		if (control->ended[i] == intro->session)
			return fail(-ECONNRESET, "the peer closed the session");
	int error = transports_check(control, intro);

	while (!error && !token)
		error = random_fill(&token, sizeof(token));
	if (!error)
		error = peer_new(control, false, out);
	if (error)
		return error;
	(*out)->view.token = token;
	(*out)->view.spread = control->next_spread++;
	return 0;
}

static void wind_down(struct peer *peer)
{
	if (peer->line_count)
		return;
	if (!peer->view.settled) {
		/* A dialler keeps its handle, by which it can learn why. */
		if (!peer->view.dialled && session_forget(peer->session))
			peer->released = true;
		peer->view.settled = true;
		peer_publish(peer);
		announce(peer, HAUL_GOT_PEER_CLOSED);
	}
	if (!peer->released || peer->dial.resolving)
		return;
	set_remote(peer, NULL);
	peer->session->control_data = NULL;
	list_remove(&peer->node);
	session_put(peer->session);
	free(peer);
}

void peers_sweep(struct control *control)
{
	list_for_each (peer, &control->peers, struct peer, node) {
		lines_sweep(peer);
		if (peer->view.state == HAUL_PEER_CLOSED) {
			wind_down(peer);
		} else if (peer->conn) {
			rails_sweep(peer);
			keep_alive(peer);
		} else if (peer->view.dialled) {
			dial_sweep(peer);
		} else if (control_is_due(control, peer->changed_at +
							   control->hub->config.session_timeout)) {
			peer_close(peer, -ETIMEDOUT, "it did not come back within session_timeout");
		}
	}
}
