/*
 * The short path. A plain op is a read or write of one arena buffer to an exposure, with no flag
 * that needs extra work. Similar neighbours in a batch are posted as one burst, and share their
 * checks. On the worker.
 *
 * A plain op in OP_IN_FLIGHT is in the same state as transfer.c would have left it. So when
 * anything wakes it, it becomes a HANDOFF_OP and goes on by the general path.
 */
#pragma once

#include "worker/path/channel.h"

/* Starts ops from the head of a list, and moves past them. Returns how many, which may be 0. */
unsigned plain_start(struct haul_worker *worker, struct handoff **list);

static inline bool plain_succeeded(const struct slice *slice)
{
	const struct op *op = slice->op;

	return op && op->handoff.kind == HANDOFF_PLAIN && !slice->error;
}

/* Retires slices from the head of a lane's ledger. plain_succeeded() must be true of the first. */
void plain_finish(struct worker_lane *lane);
