/*
 * Gives results to the ops of one channel that succeed together, as from one completion or one
 * bundle. Neighbours from one batch share the work of counting and staging them. On the worker.
 */
#pragma once

#include "worker/path/channel.h"

struct results {
	struct channel *channel; /* something other than these ops must hold a reference to it */
	struct op *first, *last;
	struct queue_shared *queue;
	uint64_t submitted;
	uint32_t count;
};

void results_stage(struct channel *channel, struct op *first, struct op *last, uint32_t count);

/* Call this last. */
static inline void results_flush(const struct results *results)
{
	if (results->count)
		results_stage(results->channel, results->first, results->last, results->count);
}

/* Ends an op that has no chores and nothing pending. Its slot is not reused within this turn. */
static ALWAYS_INLINE void results_add(struct results *results, struct op *op)
{
	ASSERT(!op->chores && !op->pending && op->queue && op->channel == results->channel);
	ASSERT(list_empty(&op->wait) && list_empty(&op->outgoing.call.node));
	op_move(op, OP_DONE);
	list_unlink(&op->member);
	if (likely(op->queue == results->queue && op->submitted == results->submitted)) {
		results->last->handoff.next = &op->handoff;
		results->count++;
	} else {
		results_flush(results);
		results->first = op;
		results->queue = op->queue;
		results->submitted = op->submitted;
		results->count = 1;
	}
	results->last = op;
}
