/* Fence ops and evictions, which wait for the control thread to finish something. On the worker. */
#pragma once

#include "worker/core/op.h"

/* A start moves the op to its waiting state. A check ends the op, or lets it go on waiting. */
void fence_op_start(struct op *op);
void fence_op_check(struct op *op);
void evict_op_start(struct op *op);
void evict_op_check(struct op *op);
