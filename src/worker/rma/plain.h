/*
 * The short path. A plain op is a read or write of one arena buffer to an exposure, with nothing
 * else to it. A run of them pays once for all that they have in common. The short path leaves an op
 * just as transfer.c would, so at any trouble the op becomes a HANDOFF_OP and goes on from there.
 */
#pragma once

#include "worker/path/peer.h"

/* Starts ops from the head of a chain, and moves past them. Returns how many, which may be 0. */
unsigned plain_start(struct haul_worker *worker, struct handoff **list);

static inline bool plain_succeeded(const struct slice *slice)
{
	const struct op *op = slice->op;

	return op && op->handoff.kind == HANDOFF_PLAIN && !slice->error;
}

/* Retires slices from the head of a lane's ledger, of which the first is plain_succeeded(). */
void plain_finish(struct worker_lane *lane);
