/*
 * A peer is the control thread's side of a session.
 *
 * A session can outlive its control connection, because the dialler can reconnect and resume it by
 * its wire id. Lanes cannot: they all stop when the connection that made them is lost.
 *
 *   state        meaning                               when the peer's timer expires
 *   CONNECTING   the first attempt has not finished    (it is not set)
 *   UP           there is a control connection         check for silence, and send a PING
 *   DOWN         the connection is lost, or failed     the listener closes the session
 *   CLOSED       the session has ended for good        free the peer, if nothing needs it
 *
 * The state is in `snapshot.state`. A dialler that is DOWN keeps reconnecting until it is closed.
 */
#pragma once

#include "control/conn.h"
#include "control/dial.h"
#include "control/rail.h"

/* What a handshake has settled. */
struct agreement {
	uint64_t features;
	struct key key; /* its id is "" if there is none */
};

/* A struct ports that takes only the memory that it needs. */
struct port_list {
	struct port *all;
	uint8_t count;
};

struct control_peer {
	struct list node, in_remote;
	struct control *control;
	struct session *session;
	struct session_snapshot snapshot; /* the original, which session_publish() copies */
	struct conn *conn;                /* NULL unless the peer is up */
	struct intro theirs;              /* from the latest handshake */
	struct port_list their_ports, their_interfaces;
	struct rail *rails[RAILS_MAX]; /* the first snapshot.rail_count of them */
	struct timer rails_timer;      /* expires when the first rail's back-off ends */
	struct list lanes;
	uint32_t lane_count;
	bool is_carrier; /* of fences: see control/fence.h */
	bool released;   /* the handle is stale, and SESSION_CLOSED_HERE is not on its way */
	struct timer timer;
	uint64_t heard_at;   /* when the last record arrived */
	uint64_t ping_at;    /* when the next PING is due */
	uint64_t changed_at; /* when the state was last set */
	char address[HAUL_ADDRESS_MAX];
	struct key key; /* of the latest handshake */
	enum haul_security security;
	uint8_t claim[CLAIM_SIZE]; /* a dialler's secret: see struct claim */
	struct dial dial[];        /* one if snapshot.dialled, and otherwise none */
};

void control_peers_init(struct control *control);
int control_peer_new(struct control *control, bool dialled, struct control_peer **peer);

/*
 * Finds the session that a dialler wants to resume, or makes a new one. Fails with -ECONNRESET if
 * this side has closed that session.
 */
int control_peer_for_intro(struct control *control, const struct intro *intro, const char *key_id,
			   struct control_peer **peer);

/* Brings the peer up, and takes over the connection. After an error, it has done neither. */
int control_peer_up(struct control_peer *peer, struct conn *conn, const struct record *intro,
		    uint64_t wire_id, const struct agreement *agreement);

/*
 * Drops the connection and stops the lanes. `refused` means that waiting will not help, because the
 * keys, versions or transports do not match.
 */
void control_peer_down(struct control_peer *peer, int error, bool refused, const char *why);

/* Ends the session for good, and tells the other side. It does nothing if the peer is closed. */
void control_peer_close(struct control_peer *peer, int error, const char *why);

/* Ends a session that was accepted, but lets its dialler come back for a new one. */
void control_peer_dismiss(struct control_peer *peer, const char *why);

/* Ends the sessions whose keys the engine no longer has. Their diallers may try other keys. */
void control_peers_check_keys(struct control *control);

/* Tells every peer of a change in this engine's ports, and updates its rails. */
void control_peers_ports_changed(struct control *control);

/*
 * Call this when something that a closed peer waits for has happened. The peer is freed from its
 * timer, so it stays valid for the caller.
 */
static inline void control_peer_wind_down_soon(struct control_peer *peer)
{
	ASSERT(peer->snapshot.state == HAUL_PEER_CLOSED);
	timer_set(&peer->control->timers, &peer->timer, peer->control->now);
}
