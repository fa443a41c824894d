/* The control thread's side of a lane. */
#pragma once

#include "control/conn.h"
#include "control/control.h"
#include "worker/path/lane.h"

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
