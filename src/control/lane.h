/*
 * The control thread's side of a lane. The control thread creates, connects and destroys a lane,
 * and its worker uses it in between. lane_open.c takes a lane as far as LIVE, and lane.c ends it.
 *
 * A lane always ends the same way, whatever went wrong and whoever noticed. Its worker is told to
 * stop it, the worker answers with NEWS_GONE, and only then is the lane destroyed.
 */
#pragma once

#include "control/conn.h"
#include "control/control.h"
#include "worker/path/lane.h"

enum control_lane_state {
	/* A worker or the peer has asked for the lane. */
	CONTROL_LANE_NEW,
	/* The transport is creating this end. */
	CONTROL_LANE_CREATING,
	/* This end has sent LANE, and waits for the peer to create the other end. */
	CONTROL_LANE_REQUESTED,
	/* Both ends of a stream lane exist, and this end waits for the socket between them. */
	CONTROL_LANE_JOINING,
	/* The transport is connecting this end to the other. */
	CONTROL_LANE_CONNECTING,
	/* This end is connected, and its worker has been told to attach it. */
	CONTROL_LANE_ATTACHING,
	/* The worker has attached this end, which now waits for the peer's LANE_ATTACHED. */
	CONTROL_LANE_ATTACHED,
	/* Both ends are attached, and the worker may post. */
	CONTROL_LANE_LIVE,
	/* The lane must make room for another, and the worker is finishing what it has posted. */
	CONTROL_LANE_CLOSING,
	/* This end has sent LANE_QUIET, and waits for the peer's. */
	CONTROL_LANE_QUIET,
	/* The worker has been told to stop the lane, and may still be using it. */
	CONTROL_LANE_STOPPING,
	/*
	 * The worker has finished with the lane. The lane is destroyed as soon as the peer can no
	 * longer reach this side's memory through it.
	 */
	CONTROL_LANE_DETACHED
};

/* What is known of the peer's end. It only moves down this list, and may skip steps. */
enum far_end {
	/* The peer has not been told of the lane. */
	FAR_END_UNAWARE,
	/* The peer has asked for the lane, or has been asked. */
	FAR_END_OPENING,
	/* The peer has sent LANE_ATTACHED. */
	FAR_END_ATTACHED,
	/* The peer has sent LANE_QUIET. */
	FAR_END_QUIET,
	/* The peer has destroyed its end. */
	FAR_END_GONE,
	/* The peer has destroyed its end, and waits to hear that this end is gone too. */
	FAR_END_FENCING
};

struct control_lane {
	enum control_lane_state state;
	enum far_end far_end;
	struct list in_peer;
	struct index_entry by_id; /* in no index while the peer is unaware of the lane */
	struct list held; /* in its rail's list or its quota's, while it is NEW and must wait */
	struct tenancy tenancy;
	struct control_peer *peer;
	struct worker_lane *worker_lane;
	struct lane *io; /* the transport's lane, or NULL if it could not be created */
	struct lane_spec spec;
	struct timer timer;  /* for opening, for closing, and the next poll while DETACHED */
	struct fence *fence; /* allocated in advance, because asking for a fence must not fail */

	/* These are used only before CONNECTING. */
	struct endpoint theirs;
	struct conn *joining;      /* a stream's socket, while this end connects it */
	struct securing *securing; /* the same, during its TLS handshake */
	uint32_t join_tries;
	int socket; /* a stream's socket until the transport takes it, or -1 */

	/* This and the worker's report decide whether the rail is blamed when the lane ends. */
	struct {
		bool was_live;
		bool lost;    /* the transport reported it lost before it was stopped */
		bool blamed;  /* it failed to open, and has been counted against the rail */
		bool excused; /* however it ends, that says nothing of the rail */
		enum lane_fault fault;   /* as far as this end knows */
		char why[HAUL_TEXT_MAX]; /* the reason for that, which the peer is told too */
	} history;
};

static inline bool control_lane_is_ending(const struct control_lane *lane)
{
	return lane->state == CONTROL_LANE_STOPPING || lane->state == CONTROL_LANE_DETACHED;
}

/* Visits the lanes with an id. An engine that has connected to itself has both ends of a lane. */
#define control_lanes_with_id(lane, control, id)                                                   \
	list_for_each (lane, index_bucket(&(control)->lanes, id), struct control_lane, by_id.node) \
		if ((lane)->by_id.key == (id))

/* ---- lane_open.c ---- */

/* Installs the handlers for the lane events that workers and transports report. */
void control_lanes_init(struct control *control);

/* Creates this end of a NEW lane that a worker wants, and asks the peer for the other. */
void control_lane_ask(struct control_lane *lane);

/* Handles a record from the peer, if it is about a lane, and ignores it otherwise. */
void control_lanes_receive(struct control_peer *peer, const struct record *record);

/* ---- lane.c ---- */

/* Returns NULL if memory is short. Otherwise the lane frees `worker_lane` when it ends. */
struct control_lane *control_lane_new(struct control_peer *peer, struct worker_lane *worker_lane);
struct control_lane *control_lane_find(const struct control_peer *peer, uint64_t id);
void control_lane_set_state(struct control_lane *lane, enum control_lane_state state);

/* Gives a lane that is opening connect_timeout from now. */
void control_lane_renew_timer(struct control_lane *lane);

void control_lane_stop(struct control_lane *lane);

/*
 * Stops a live lane once both ends have finished what they posted. The next two are for NEWS_QUIET
 * and for the peer's LANE_QUIET, which also asks this end to close.
 */
void control_lane_close(struct control_lane *lane);
void control_lane_quiet_here(struct control_lane *lane);
void control_lane_quiet_there(struct control_lane *lane);

/* Stops the peer's lanes on the rails that have a bit in `rails`. */
void control_lanes_stop(struct control_peer *peer, uint32_t rails);

/* Stops a lane that cannot be opened, and blames its rail. The reason is in error_text(). */
void control_lane_fail(struct control_lane *lane);

/* The transport has lost a lane that it had connected. */
void control_lane_lost(struct control_lane *lane, const char *why);

/* The worker has sent NEWS_GONE. This may free the lane. */
void control_lane_detached(struct control_lane *lane);

/* The peer has sent LANE_GONE, about a lane that may or may not still exist here. */
void control_lane_gone_there(struct control_peer *peer, const struct lane_record *gone);
