/*
 * A rail is one path to a peer: shared memory, TCP at the dialled address, or a pair of RDMA ports
 * or network interfaces. What the workers need to know of it is in the session's snapshot, at the
 * same index. On the control thread.
 */
#pragma once

#include "control/transports.h"

struct control_lane;
struct control_peer;

struct rail {
	/* Their `number` is 0 for shm, and for TCP at the dialled address. */
	struct port local, remote;
	bool present;         /* both sides allow it, its ports are up, and neither has moved on */
	uint64_t proved_with; /* the instance of the peer when a lane on it was last live, or 0 */
	uint32_t unanswered;  /* how often a lane had both of its ends, and did not connect */
	uint32_t failures;    /* since it last carried traffic */
	uint32_t lane_count;
	uint64_t retry_at; /* when its back-off ends */
	struct rail_lore lore;
	char reason[HAUL_TEXT_MAX]; /* why it is not up, or is suspected; the first is kept */

	/* In a pause or an inquiry the rail keeps its state, but this side opens no lane on it. */
	uint64_t held_until; /* 0 at other times */
	struct list held;    /* the lanes that workers have asked for meanwhile */
	bool inquiring;
	uint64_t suspect; /* the id of the lane that the inquiry is about */
};

/* ---- Which rails there are, in rail_table.c ---- */

/*
 * Works out the rails from both sides' ports. Set `afresh` for a new connection, to forget earlier
 * failures. Returns a bit for each rail whose lanes the caller must stop.
 */
uint32_t rails_update(struct control_peer *peer, bool afresh);

/* Returns the index of the rail on which the peer asks for a lane, or an error. */
int rail_find(struct control_peer *peer, const struct lane_record *request);
void rail_name(const struct control_peer *peer, unsigned index, char *text, size_t size);

/* Updates the parts of the snapshot that depend on the rails, and shows it to the workers. */
void rail_publish(struct control_peer *peer);

/* Before a retry. If the rail gives its port to another, it is absent, and its lanes must stop. */
void rail_review_partner(struct control_peer *peer, unsigned index);

/* ---- Failing and recovering ---- */

void rails_init(struct control_peer *peer);
void rails_fini(struct control_peer *peer);

/* Whether it has failed, and no lane has opened on it since. */
bool rail_is_in_doubt(const struct control_peer *peer, unsigned index);

/* A lane has gone live on the rail, so the rail is up. */
void rail_opened(struct control_peer *peer, unsigned index);

/* Takes the rail down. It is tried again after a back-off. */
void rail_failed(struct control_peer *peer, unsigned index, const char *why);

/* Starts an inquiry, unless there is one. The rail fails if the peer does not excuse the lane. */
void rail_suspect(struct control_peer *peer, unsigned index, uint64_t lane_id, const char *why);

/* The peer has given its view of a lane. There need not be an inquiry about that lane. */
void rails_end_inquiry(struct control_peer *peer, uint64_t lane_id, bool excused);

/* Delays new lanes briefly, so that a frame which breaks each of them does not keep a core busy. */
void rail_pause(struct control_peer *peer, unsigned index);

/* Returns whether a new lane must wait. If so, the rail later asks for it or stops it. */
bool rail_holds(struct control_lane *lane);
