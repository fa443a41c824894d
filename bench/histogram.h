/* A histogram of latencies in nanoseconds, accurate to 1%. For one thread at a time. */
#pragma once

#include <stdint.h>

#define HISTOGRAM_BITS 7 /* each power of two has 2^7 buckets */
#define HISTOGRAM_BUCKETS ((64 - HISTOGRAM_BITS + 1) << HISTOGRAM_BITS)

struct histogram {
	uint64_t count, sum, max;
	uint64_t buckets[HISTOGRAM_BUCKETS];
};

void histogram_add(struct histogram *histogram, uint64_t ns, uint64_t count);
void histogram_merge(struct histogram *into, const struct histogram *from);

/* Both return 0 for an empty histogram. */
uint64_t histogram_percentile(const struct histogram *histogram, unsigned percent);
uint64_t histogram_mean(const struct histogram *histogram);
