/*
 * HAUL_OP_DRAIN. The first such op makes every worker refuse new sends and calls. Each worker then
 * waits until those that it has received are over, and the last to get there ends the ops.
 */
#pragma once

#include "worker/core/op.h"

void drain_init(struct haul_worker *worker);

/* The start moves the op to OP_AWAIT_DRAIN. A check ends it, or lets it go on waiting. */
void drain_op_start(struct op *op);
void drain_op_check(struct op *op);

/* Call this for each poke of the worker. */
void drain_poked(struct haul_worker *worker, uint32_t pokes);
