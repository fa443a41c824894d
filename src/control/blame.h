/* Decides whether the end of a lane counts against its rail. On the control thread. */
#pragma once

#include "control/lane.h"

/* Blames the rail for a lane that could not be opened. */
void blame_rail(struct control_lane *lane, const char *why);

/* Takes in the peer's first LANE_GONE for a lane that still exists here. */
void blame_hear(struct control_lane *lane, const struct lane_record *gone);

/* Decides, or starts an inquiry, once the worker has reported. Call it before stopping the lane. */
void blame_judge(struct control_lane *lane);

/* The peer's LANE_GONE for a lane that is already destroyed here. It may end an inquiry. */
void blame_hear_late(struct control_peer *peer, const struct lane_record *gone);

/* However the lane ends now, neither end will count that against the rail. */
void blame_excuse(struct control_lane *lane, const char *why);
