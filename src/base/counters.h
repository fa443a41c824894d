/* Counters that one thread writes, with no locked instruction, and any thread reads. */
#pragma once

#include <haul.h>

#include "base/util.h"

#define LATENCY_FIRST_NS 256 /* the bound of the first bucket; each next is twice the last */

typedef _Atomic uint64_t counter;

/* The fields mean what they do in struct haul_counters. */
struct rail_counters {
	counter ops, errors, replays, bytes, wrs, doorbells, completions;
};

/* The number of ops is the sum of the latency buckets. */
struct op_counters {
	counter errors, timeouts, op_registrations, latency_ns;
	counter latency[HAUL_LATENCY_BUCKETS];
};

static inline void count(counter *total, uint64_t more)
{
	store_relaxed(total, load_relaxed(total) + more);
}

/* A worker reads the clock once a turn, so an op may have started after its `end`. */
static inline void count_latency(struct op_counters *counters, uint64_t start, uint64_t end,
				 uint64_t ops)
{
	const uint64_t ns = MAX(start, end) - start;
	const unsigned bucket = 63 - (unsigned)__builtin_clzll(ns / (LATENCY_FIRST_NS / 2) | 1);

	count(&counters->latency[MIN(bucket, HAUL_LATENCY_BUCKETS - 1U)], ops);
	count(&counters->latency_ns, ns * ops);
}
