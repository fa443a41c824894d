/* What becomes of slices after they are posted. On the worker. */
#pragma once

#include "worker/path/channel.h"

/* Retires the slices that a lane has completed. */
void slices_done(struct worker_lane *lane);

/* Whether a dead lane held anything that could still change the target's memory. */
bool slices_need_fence(const struct ledger *ledger);

/* Retires all the slices of a detached lane. Their ops post them again, or fail. */
void slices_lost(struct worker_lane *lane);

/* Fails the lanes that still hold slices of an op whose stop time has passed. */
void slices_overdue(struct op *op);
