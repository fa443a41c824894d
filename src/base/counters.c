/* Reads counters into the sums that the application gets. Any thread. */
#include "base/counters.h"

void counters_add_rail(struct haul_counters *sum, struct rail_counters *rail, bool alone)
{
	if (alone) {
		sum->ops += load_relaxed(&rail->ops);
		sum->errors += load_relaxed(&rail->errors);
	}
	sum->replays += load_relaxed(&rail->replays);
	sum->bytes += load_relaxed(&rail->bytes);
	sum->wrs += load_relaxed(&rail->wrs);
	sum->doorbells += load_relaxed(&rail->doorbells);
	sum->completions += load_relaxed(&rail->completions);
	sum->datagrams += load_relaxed(&rail->datagrams);
	sum->resends += load_relaxed(&rail->resends);
}

void counters_add_ops(struct haul_counters *sum, struct op_counters *ops)
{
	sum->errors += load_relaxed(&ops->errors);
	sum->timeouts += load_relaxed(&ops->timeouts);
	sum->op_registrations += load_relaxed(&ops->op_registrations);
	sum->latency_ns += load_relaxed(&ops->latency_ns);
	for (size_t bucket = 0; bucket < HAUL_LATENCY_BUCKETS; bucket++) {
		const uint64_t ops_there = load_relaxed(&ops->latency[bucket]);

		sum->latency[bucket] += ops_there;
		sum->ops += ops_there;
	}
}
