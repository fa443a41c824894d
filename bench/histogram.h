/*
 * A histogram of latencies in nanoseconds, accurate to 1%. One thread adds to it, and any other may
 * merge it into one of its own meanwhile.
 */
#pragma once

#include <stdint.h>

#define HISTOGRAM_BITS 7 /* each power of two has 2^7 buckets */
#define HISTOGRAM_BUCKETS ((64 - HISTOGRAM_BITS + 1) << HISTOGRAM_BITS)

struct histogram {
	uint64_t count, sum, min, max; /* `min` is 0 while it is empty */
	uint64_t buckets[HISTOGRAM_BUCKETS];
};

void histogram_add(struct histogram *histogram, uint64_t ns, uint64_t count);
void histogram_merge(struct histogram *into, const struct histogram *from);

/* Leaves only what was added after `earlier`. Even `min` and `max` are then only within 1%. */
void histogram_subtract(struct histogram *histogram, const struct histogram *earlier);

/* Both return 0 for an empty histogram. */
uint64_t histogram_quantile(const struct histogram *histogram, unsigned per_mille);
uint64_t histogram_mean(const struct histogram *histogram);
