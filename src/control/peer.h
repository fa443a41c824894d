/*
 * The control thread's side of a session. Lanes last no longer than the control connection that
 * made them. The session outlasts both: the dialler resumes it by its token.
 */
#pragma once

#include "control/control.h"
#include "worker/path/lane.h"

struct rail {
	struct port local, remote; /* verbs only */
	bool present;              /* its ports are there and up */
	bool proved;               /* it has had a lane */
	uint32_t failures;         /* in a row */
	uint64_t retry_at;
	char reason[HAUL_TEXT_MAX]; /* the first of those failures */
};

/* What only the side that called haul_connect() has. */
struct dial {
	struct host_port where;
	struct address found[ADDRESSES_MAX]; /* what `where` resolves to */
	int found_count;                     /* or an error, in `cause` */
	uint32_t first, tried, at; /* of found[] and then the acceptor's places, in this round */
	uint32_t failures;         /* rounds, and connections that did not last */
	uint64_t retry_at;
	bool resolving;
	struct job resolve;
	int error; /* the round's first */
	bool refused;
	char cause[HAUL_TEXT_MAX];
};

struct control_peer {
	struct list node;
	struct control *control;
	struct session *session;
	struct session_snapshot snapshot; /* with each rail's transport and state */
	struct conn *conn;                /* while it is up */
	struct intro theirs;
	struct rail rails[RAILS_MAX];
	struct list lanes;
	uint32_t lane_count;
	bool released; /* its handle is stale, and no mail is on its way about that */
	uint64_t heard_at, ping_at, changed_at;
	char address[HAUL_ADDRESS_MAX];
	char key_id[KEY_ID_MAX];
	struct dial dial;
};

/* ---- peer.c ---- */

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

/* Shows the workers its view. */
void control_peer_publish(struct control_peer *peer);

/* Sends a record if it is up. */
void control_peer_send(struct control_peer *peer, const struct record *record);
void control_peers_sweep(struct control *control);
void control_peers_ports_changed(struct control *control);

/* ---- dial.c ---- */

void dial_init(struct control_peer *peer, const struct host_port *where);

/* Starts a round of attempts after a pause that fits how things have gone. */
void dial_again(struct control_peer *peer, bool elsewhere);
void dial_failed(struct control_peer *peer, int error, bool refused);
void dial_sweep(struct control_peer *peer);
void dial_abandon(struct control_peer *peer);

/* ---- rail.c ---- */

/* Why two engines can never use a transport, or NULL. */
const char *transport_obstacle(const struct control *control, const struct intro *theirs,
			       enum haul_transport transport);

/* -EPROTONOSUPPORT, with every obstacle, if they can use none. */
int transports_check(const struct control *control, const struct intro *theirs);
void transport_explain(const struct control_peer *peer, enum haul_transport transport,
		       char text[HAUL_TEXT_MAX]);

/* Works out the rails from both sides' ports. `afresh` forgets their failures. */
void rails_update(struct control_peer *peer, bool afresh);

/* The rail of a lane that the peer asks for. */
int rail_find(struct control_peer *peer, const struct lane_record *request);
void rail_name(const struct control_peer *peer, unsigned index, char *text, size_t size);
void rail_opened(struct control_peer *peer, unsigned index);
void rail_failed(struct control_peer *peer, unsigned index, const char *why);
void rails_sweep(struct control_peer *peer);

/* ---- line.c: a line is the control thread's side of a lane ---- */

struct control_lane {
	struct list node; /* among its peer's; then, if it needs one, among the fences */
	struct control_peer *peer;
	struct remote_engine *remote;
	struct worker_lane *worker_lane;
	struct lane *io;
	struct lane_spec spec;
	struct endpoint theirs;
	struct conn *joining;  /* a stream's socket, while this end dials it */
	int socket;            /* or once it has come, until the other end's endpoint has */
	uint64_t deadline;     /* for opening */
	bool announced;        /* the other end may know of it */
	bool made, connecting; /* the other end is; this end has begun to */
	bool attached, attached_there, live;
	bool stopped, gone;     /* its worker has been told; has let go */
	bool gone_there, asked; /* the other end has gone; and wants to hear that this one has */
	bool lost;              /* the transport said so first */
	bool path;
	char why[HAUL_TEXT_MAX];
};

void control_lanes_init(struct control *control);
void control_lanes_receive(struct control_peer *peer, const struct record *record);
struct control_lane *control_lane_find(const struct control_peer *peer, uint64_t id);

/* Takes the connection of a stream lane, by its token. */
void control_lane_join(struct control *control, struct conn *conn, const struct lane_record *join);

/* Tells its worker to stop it. */
void control_lane_stop(struct control_lane *lane);

/* Stops those that are on a rail, or on any for RAILS_MAX. */
void control_lanes_stop(struct control_peer *peer, unsigned rail);
void control_lanes_sweep(struct control_peer *peer);

/* ---- fence.c ---- */

/* The one for an instance, kept while it has `peers` or `lines`. NULL if memory is short. */
struct remote_engine *remote_engine_find(struct control *control, uint64_t instance);
void remote_engine_tidy(struct remote_engine *remote);

/* Ends a line whose lane is destroyed: tells the other end, and frees it or awaits its fence. */
void fence_or_free(struct control *control, struct control_lane *lane, bool fence);
void fences_receive(struct control_peer *peer, const struct lane_record *gone);

/* Asks again for all that the peer's instance has not confirmed. */
void fences_resend(struct control_peer *peer);
void fences_free(struct control *control);
