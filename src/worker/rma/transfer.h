/*
 * Transfers are the ops that reach a share by slices: reads, writes, and the atomics that a NIC
 * performs. On the worker.
 */
#pragma once

#include "worker/path/channel.h"

void transfer_start(struct op *op);

/*
 * Starts up to `most` ops in OP_NEW from the head of the worker's `taken`, and moves past them. It
 * stops at the first that has another peer, or cannot go on the lane at once as one slice. The
 * first must have SHAPE_SLICE. Returns how many it started.
 */
unsigned transfers_start(struct haul_worker *worker, unsigned most);

/* Gives one turn to an op in OP_POSTING that is on no list. */
enum post_result transfer_post(struct op *op);

/* Makes an op go on posting from its cursor, unless it has failed. */
void transfer_resume(struct op *op);

/*
 * For an op in OP_IN_FLIGHT whose slices are all back. Returns true if it has finished, and false
 * if it has gone back to OP_POSTING.
 */
bool transfer_conclude(struct op *op);
