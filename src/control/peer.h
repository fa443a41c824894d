/*
 * The control thread's side of a session. Lanes last no longer than the control connection that
 * made them. The session outlasts both, because the dialler can resume it by its wire id.
 */
#pragma once

#include "control/conn.h"
#include "control/dial.h"
#include "control/rail.h"

struct control_peer {
	struct list node, in_remote;
	struct control *control;
	struct session *session;
	struct session_snapshot snapshot; /* with each rail's transport and state */
	struct conn *conn;                /* while it is up */
	struct intro theirs;
	struct rail rails[RAILS_MAX];
	struct timer rails_timer;
	struct list lanes;
	uint32_t lane_count;
	bool released; /* its handle is stale, and no mail is on its way about that */
	struct timer timer;
	uint64_t heard_at, ping_at, changed_at;
	char address[HAUL_ADDRESS_MAX];
	char key_id[KEY_ID_MAX];
	struct dial dial;
};

void control_peers_init(struct control *control);
int control_peer_new(struct control *control, bool dialled, struct control_peer **peer);

/* The session that a dialler resumes, or a new one. -ECONNRESET if this side ended it. */
int control_peer_for_intro(struct control *control, const struct intro *intro,
			   struct control_peer **peer);

/* Takes the connection. After an error it has not, and the peer is as it was. */
int control_peer_up(struct control_peer *peer, struct conn *conn, const struct intro *theirs,
		    uint64_t wire_id, uint64_t features, const char *key_id);
void control_peer_down(struct control_peer *peer, int error, bool refused, const char *why);
void control_peer_close(struct control_peer *peer, int error, const char *why);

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
