/* What ops do with grants: lend their buffers, take them back, and revoke. On the worker. */
#pragma once

#include "worker/core/op.h"

/*
 * Moves an op to OP_GRANTING, and opens a grant on each of its loans. Unless `rights` is 0, it also
 * opens one on the op's own buffer, which is a long payload or the range of a grant op.
 */
void lend_start(struct op *op, uint32_t rights);

/* For an op that has failed in OP_GRANTING: gives up the registrations that have not begun. */
void lend_withdraw(struct op *op);

/* Closes the grants that an op has opened. Each counts as pending until it has closed. */
void lend_release(struct op *op);

/* Ends a grant op whose grant has opened, and gives the caller the ticket. */
void grant_op_succeed(struct op *op);

void revoke_op_start(struct op *op);
void revoke_all_start(struct op *op);
