/* Counters that one thread writes, with no locked instruction, and any thread reads. */
#pragma once

#include <haul.h>

#include "base/util.h"

#define LATENCY_FIRST_NS 256 /* the bound of the first bucket; each next is twice the last */

typedef _Atomic uint64_t counter;

/* The fields mean what they do in struct haul_counters. */
struct rail_counters {
	counter ops, errors, replays, bytes, wrs, doorbells, completions, datagrams, resends;
};

/* The number of ops is the sum of the latency buckets. */
struct op_counters {
	counter errors, timeouts, op_registrations, latency_ns;
	counter latency[HAUL_LATENCY_BUCKETS];
};

/* A worker counts everything twice, here and for its peer, so that no reader sums the peers. */
struct worker_counters {
	struct op_counters ops;
	struct rail_counters rails; /* its `ops` and `errors` are not kept */
};

static inline void count(counter *total, uint64_t more)
{
#ifdef __x86_64__ /* gcc would use three instructions */
	__asm__("addq %1, %0" : "+m"(*(uint64_t *)total) : "er"(more));
#else
	store_relaxed(total, load_relaxed(total) + more);
#endif
}

static inline void count_twice(counter *part, counter *total, uint64_t more)
{
	count(part, more);
	count(total, more);
}

/* A worker reads the clock once a turn, so an op may have started after its `end`. */
static inline void count_latency(struct op_counters *part, struct op_counters *total,
				 uint64_t start, uint64_t end, uint64_t ops)
{
	const uint64_t ns = MAX(start, end) - start;
	const unsigned bits = 63 - (unsigned)__builtin_clzll(ns / (LATENCY_FIRST_NS / 2) | 1);
	const unsigned bucket = MIN(bits, HAUL_LATENCY_BUCKETS - 1U);

	count_twice(&part->latency[bucket], &total->latency[bucket], ops);
	count_twice(&part->latency_ns, &total->latency_ns, ns * ops);
}

/* These add to `sum`. A rail's `ops` and `errors` count only if it is reported `alone`. */
void counters_add_ops(struct haul_counters *sum, struct op_counters *ops);
void counters_add_rail(struct haul_counters *sum, struct rail_counters *rail, bool alone);
