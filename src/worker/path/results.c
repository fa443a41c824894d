/* Counts and stages a list of ops that have succeeded. On the worker. */
#include "worker/path/results.h"

void results_stage(struct channel *channel, struct op *first, struct op *last, uint32_t count)
{
	struct haul_worker *worker = channel->worker;

	ASSERT(channel->refs > count && worker->op_count >= count);
	channel->refs -= count;
	worker->op_count -= count;
	count_latency(&channel->peer->counters->ops, &worker->counters.ops, first->submitted,
		      worker->now, count);
	queue_stage(first->queue, &first->handoff, &last->handoff);
}
