/* Shares the last entries of a worker's CQ among its lanes. On that worker. */
#pragma once

#include "transport/verbs/lane.h"

/* How many entries no send has reserved. */
static inline uint32_t reserve_left(const struct worker_device *worker_device)
{
	return (uint32_t)(worker_device->room + (int32_t)worker_device->reserve);
}

/*
 * For a lane that has used up its part of `room`. Returns how many more WRs it may have, which is
 * `least` or more, or else 0. After 0, the lane is woken by reserve_serve() or its own completion.
 */
uint32_t reserve_share(struct verbs_lane *lane, uint32_t least);

/* Gives the first starved lane a turn. Call it after each poll while there is such a lane. */
void reserve_serve(struct worker_device *worker_device);
