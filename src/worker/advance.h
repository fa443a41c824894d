/* Runs the state machine of ops. Only the loop calls these functions. On the worker. */
#pragma once

#include "worker/core/op.h"

/* Takes over an op that the application has submitted, and runs it as far as it can go. */
void op_start(struct op *op);

/* Runs ops that have been woken, until there are none. Returns how many ran. */
unsigned ops_run_woken(struct haul_worker *worker);
