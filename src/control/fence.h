/*
 * Fences make abandoned writes harmless. On the control thread.
 *
 * When a lane stops, a write that it abandoned may still be in the network. Only the target can
 * keep that write from taking effect, by destroying its own end of the lane. So the worker closes
 * the "gate" to that remote engine, which stops all posting to it. The control thread opens the
 * gate when the target confirms that its end is gone.
 *
 * A fence names a lane by its random id. It belongs to the remote engine and not to a session, so
 * it may be sent over any connection to that engine, now or later, any number of times. A target
 * that does not know the lane has already destroyed it, and confirms at once.
 *
 * Two engines may have thousands of sessions, so only a few connections, the "carriers", take
 * fences and their answers. Each carrier is sent every unconfirmed fence. A connection on which the
 * other engine asks for a fence becomes a carrier too, so an answer goes wherever it was asked for.
 */
#pragma once

#include "control/conn.h"
#include "control/control.h"

struct control_peer;

/* A fence that has been asked for, and not yet confirmed. */
struct fence {
	struct list in_remote;
	struct index_entry by_lane;
	bool path; /* the rail caused the failure; sent with `why` in each LANE_GONE */
	char why[HAUL_TEXT_MAX];
};

/*
 * Asks for a fence on a lane whose worker has closed the gate. This cannot fail, because the caller
 * supplies the memory. `fence` must come from malloc(), and is freed when it is confirmed.
 */
void fence_ask(struct control *control, struct fence *fence, struct remote_engine *engine,
	       const struct lane_record *gone);

/* The remote engine has destroyed its end of a lane. There need not be a fence on that lane. */
void fence_confirm(struct remote_engine *engine, uint64_t lane_id);

/* Undoes one closing of the gate. The gate opens when every closing is undone. */
void fence_release_gate(struct control *control, struct remote_engine *remote);

/* These choose the carriers. `asks` says that the record which was heard is a fence. */
void fences_peer_up(struct control_peer *peer);
void fences_heard_from(struct control_peer *peer, bool asks);
void fences_peer_down(struct control_peer *peer);

/* Once every peer and lane is gone. */
void fences_free(struct control *control);
