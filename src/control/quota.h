/*
 * Keeps a worker's connected lanes on a device within max_lanes. On the control thread.
 *
 * A new lane needs a place, whichever end asked for it. If there is none, it waits in line, and the
 * least recently used lane is closed. That lane may be busy, so that every peer gets a turn.
 *
 * The NIC serves the peer's reads and writes unseen, so only the peer knows when it last used a
 * lane. It is asked before the lane is closed, and its answer may point to another.
 *
 * Two engines could each give all their places to lanes that wait in the other's line. So lanes
 * that the peer has yet to answer may hold only half of the places.
 *
 * Lanes to frozen peers could take every place. So once nothing has moved for a quarter of a
 * second, the lanes that wait for their peers are *stuck*, and do not count until they move again.
 */
#pragma once

#include "base/timer.h"
#include "control/record.h"

struct control;
struct control_lane;

struct quota {
	struct control *control;
	struct list holders;
	struct list ours, theirs; /* the lanes that wait, by which end asked for them */
	uint32_t count;           /* of holders that are not stuck */
	uint32_t reprieves;       /* answers that have spared a lane, since one was last closed */
	uint32_t still_reviews;   /* since any holder moved, */
	uint64_t counted_at;      /* and when the last of them was */
	struct timer review;      /* runs while places are short */
};

/* A lane's part in a quota. */
struct tenancy {
	struct quota *quota; /* NULL unless it holds a place */
	struct list node;
	uint64_t since;       /* when it began to wait, and then when it went live */
	uint64_t far_used_at; /* as the peer last said; 0 for never */
	uint64_t asked_at;
	bool asking, stuck;
};

int quotas_init(struct control *control);
void quotas_fini(struct control *control);

/* Returns whether a NEW lane must wait. If so, admitted() follows, unless the lane stops. */
bool quota_holds(struct control_lane *lane);

/* The lane has changed its state. */
void quota_note_progress(struct control_lane *lane);

/* The lane is being destroyed. */
void quota_release(struct control_lane *lane);

/* Handles LANE_USE. Returns whether the lane is now to be closed. */
bool quota_hear(struct control_lane *lane, const struct lane_record *use);
