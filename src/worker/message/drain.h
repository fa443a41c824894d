/*
 * HAUL_OP_DRAIN. On the worker.
 *
 * The first such op makes every worker refuse new sends and calls. A worker is idle once those that
 * it has received are over. But closing the engine then could cut off a frame or its verdict, and
 * leave the sender in doubt. So the worker also tells each channel's other end, which stops
 * sending, and confirms when it has heard the fate of all that it sent. The last worker to finish
 * ends the ops.
 */
#pragma once

#include "worker/core/op.h"

void drain_init(struct haul_worker *worker);

/* The start moves the op to OP_AWAIT_DRAIN. A check ends it, or lets it go on waiting. */
void drain_op_start(struct op *op);
void drain_op_check(struct op *op);

/* Call this for each poke of the worker. */
void drain_poked(struct haul_worker *worker, uint32_t pokes);

/* The finish() of OP_KIND_TELL_DRAINING. */
void drain_told(struct op *op);
