/* Both ends of a stream lane's JOIN. On the control thread. */
#include "control/join.h"

#include "base/error.h"
#include "base/openssl.h"
#include "control/peer.h"
#include "control/places.h"
#include "control/securing.h"

#define TRIES_MAX 128 /* after so many the rail backs off */

static void join_finish(struct control_lane *lane)
{
	lane->socket = conn_release(lane->joining);
	lane->joining = NULL;
	lane->peer->control->joined(lane, true);
}

static void join_retry(struct control_lane *lane)
{
	if (++lane->join_tries == TRIES_MAX)
		lane->peer->control->joined(lane, false);
	else
		join_dial(lane);
}

/* The listener may have its socket before it has LANE_MADE. */
static void join_take_socket(struct control_lane *lane, int fd)
{
	lane->socket = fd;
	if (lane->state == CONTROL_LANE_JOINING)
		lane->peer->control->joined(lane, true);
}

static void join_secured(void *owner, int fd, struct tls *tls)
{
	struct control_lane *lane = owner;

	lane->securing = NULL;
	lane->io->tls = tls;
	if (fd >= 0)
		join_take_socket(lane, fd);
	else if (lane->spec.dials)
		join_retry(lane);
}

/* Takes over the connection. At the listener, the latest to name the lane displaces any other. */
static void join_secure(struct control_lane *lane, struct conn *conn)
{
	struct key key = { .id = "lane", .length = TOKEN_SIZE };
	const struct securing_request request = { &key, lane->spec.dials, true, join_secured,
						  lane };

	memcpy(key.secret, lane->spec.token, TOKEN_SIZE);
	securing_abandon(lane->securing);
	lane->securing = NULL;
	if (securing_start(lane->peer->control, conn, &request, &lane->securing))
		lane->peer->control->joined(lane, false);
}

static void join_connected(struct conn *conn)
{
	struct control_lane *lane = conn->owner;

	if (lane->spec.encrypted) {
		lane->joining = NULL;
		join_secure(lane, conn);
	} else if (lane->worker_lane->transport == HAUL_TRANSPORT_SHM) {
		join_finish(lane);
	}
}

void join_confirmed(struct control_lane *lane)
{
	if (lane->joining && !lane->joining->connecting)
		join_finish(lane);
}

static void join_failed(struct conn *conn, int error)
{
	struct control_lane *lane = conn->owner;

	(void)error;
	if (conn->connecting) {
		lane->peer->control->joined(lane, false);
		return;
	}
	conn_close(conn);
	lane->joining = NULL;
	join_retry(lane);
}

static void join_answered(struct conn *conn, const struct record *record)
{
	join_failed(conn, fail(-EPROTO, "a lane's socket got a record of type %u", record->type));
}

static int join_open_socket(struct control_lane *lane)
{
	const struct control_peer *peer = lane->peer;
	const struct transport_host *host = &peer->control->host;
	const struct lane_spec *spec = &lane->spec;

	if (lane->worker_lane->transport == HAUL_TRANSPORT_SHM) {
		const struct address local = place_for_shm(peer->theirs.instance);

		return conn_dial(host, NULL, &local, &lane->joining);
	}
	if (!spec->local.number)
		return conn_dial(host, NULL, &peer->conn->remote, &lane->joining);
	/* What goes to this host's own address does not pass through the interface. */
	const bool near = hosts_share_a_network(&peer->control->identity, &peer->theirs.host);
	const struct source from = { spec->local.ip, near ? NULL : spec->local.device };
	const struct address to = address_from_ip(&spec->remote.ip, peer->theirs.tcp_port);

	return conn_dial(host, &from, &to, &lane->joining);
}

void join_dial(struct control_lane *lane)
{
	static const struct conn_user user = { .received = join_answered,
					       .failed = join_failed,
					       .connected = join_connected };
	struct record join = { .type = RECORD_JOIN, .lane.id = lane->spec.id };

	if (join_open_socket(lane)) {
		lane->peer->control->joined(lane, false);
		return;
	}
	lane->joining->user = &user;
	lane->joining->owner = lane;
	if (!lane->spec.encrypted)
		memcpy(join.lane.token, lane->spec.token, TOKEN_SIZE);
	conn_send(lane->joining, &join);
}

/* JOIN comes on a socket of its own, so it may overtake LANE_MADE. */
static bool join_is_for(const struct control_lane *lane, const struct conn *conn,
			const struct lane_record *join)
{
	const bool local = conn->remote.any.sa_family == AF_UNIX;

	return (lane->state == CONTROL_LANE_REQUESTED || lane->state == CONTROL_LANE_JOINING) &&
	       !lane->spec.dials && lane->socket < 0 &&
	       lane->worker_lane->transport == (local ? HAUL_TRANSPORT_SHM : HAUL_TRANSPORT_TCP) &&
	       (lane->spec.encrypted || secrets_equal(lane->spec.token, join->token, TOKEN_SIZE));
}

void join_accept(struct control *control, struct conn *conn, const struct lane_record *join)
{
	control_lanes_with_id (lane, control, join->id) {
		if (!join_is_for(lane, conn, join))
			continue;
		if (lane->spec.encrypted)
			join_secure(lane, conn);
		else
			join_take_socket(lane, conn_release(conn));
		return;
	}
	conn_close(conn);
}
