/*
 * Holds a queue to its limit, with a token bucket. On the worker, except where noted.
 *
 * An op pays before it moves bytes, and may go ahead whenever the queue is not in debt. A read or
 * write pays for a few milliseconds' worth at a time. A message pays for its payload, its loans and
 * the start of any reply. When it ends, it settles for what it really moved.
 */
#pragma once

#include "worker/core/op.h"

/* These two are for the queue's thread. The second puts an op that was loaded under the limit. */
void pacer_init(struct pacer *pacer);
void pacer_mark(struct op *op);

/*
 * Whether an op with OP_PACED has paid for more than `position` bytes. If not, it waits: a transfer
 * is scheduled again once it has paid, and a message is woken.
 */
bool pacer_allows(struct op *op, uint64_t position);

/* For such an op when it ends. */
void pacer_settle(struct op *op);

static inline bool pacer_holds(const struct op *op)
{
	return !list_empty(&op->in_pacer);
}
