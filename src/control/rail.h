/*
 * A rail is one path to a peer: shared memory, TCP, or a pair of RDMA ports. What the workers need
 * to know of it is in the session's snapshot, at the same index. On the control thread.
 */
#pragma once

#include "control/control.h"

struct control_peer;

struct rail {
	struct port local, remote; /* only for verbs */
	bool present;              /* both sides allow it, and its ports exist and are up */
	bool proved;               /* a lane on it has been live */
	uint32_t failures;         /* since it last carried traffic */
	uint32_t lane_count;
	uint64_t retry_at;          /* when its back-off ends */
	char reason[HAUL_TEXT_MAX]; /* why it is not up; the first failure is kept */
};

/* Says why this engine and the peer cannot use a transport, or returns NULL if they can. */
const char *transport_obstacle(const struct control *control, const struct intro *theirs,
			       enum haul_transport transport);

/* Fails with -EPROTONOSUPPORT, and names every obstacle, if they can use no transport at all. */
int transports_check(const struct control *control, const struct intro *theirs);

/* Implements haul_peer_explain(). */
void transport_explain(const struct control_peer *peer, enum haul_transport transport,
		       char text[HAUL_TEXT_MAX]);

void rails_init(struct control_peer *peer);

/*
 * Works out the rails from both sides' ports. Set `afresh` for a new connection, to forget earlier
 * failures. Returns a bit for each rail whose lanes the caller must stop.
 */
uint32_t rails_update(struct control_peer *peer, bool afresh);

/* Returns the index of the rail on which the peer asks for a lane, or an error. */
int rail_find(struct control_peer *peer, const struct lane_record *request);
void rail_name(const struct control_peer *peer, unsigned index, char *text, size_t size);

/* A lane has gone live on the rail, so the rail is up. */
void rail_opened(struct control_peer *peer, unsigned index);

/* Takes the rail down. It is tried again after a back-off. */
void rail_failed(struct control_peer *peer, unsigned index, const char *why);
