/* What becomes of slices once they are in a ledger. On the worker. */
#pragma once

#include "worker/path/channel.h"

/* Retires the slices that a lane has completed. */
void slices_done(struct worker_lane *lane);

/* Takes back those slices of a failed op that no transport has posted yet. */
void slices_withdraw(struct op *op);

/* Whether a dead lane held anything that could still change the target's memory. */
bool slices_need_fence(const struct ledger *ledger);

/* Retires all the slices of a detached lane. Their ops post them again, or fail. */
void slices_lost(struct worker_lane *lane);

/* Fails the lanes that still hold slices of an op whose stop time has passed. */
void slices_overdue(struct op *op);
