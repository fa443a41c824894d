/*
 * A log-linear histogram. Like a floating-point number, a bucket's index consists of an exponent
 * and the leading bits of the value.
 */
#include "histogram.h"

#include "util.h"

#define PER_POWER (1U << HISTOGRAM_BITS)

static unsigned bucket_of(uint64_t ns)
{
	const unsigned shift = 63 - HISTOGRAM_BITS - (unsigned)__builtin_clzll(ns | PER_POWER);

	return shift * PER_POWER + (unsigned)(ns >> shift);
}

static uint64_t middle_of(unsigned bucket)
{
	const unsigned shift = MAX(bucket / PER_POWER, 1U) - 1;

	return ((uint64_t)(bucket - shift * PER_POWER) << shift) + (1ULL << shift) / 2;
}

void histogram_add(struct histogram *histogram, uint64_t ns, uint64_t count)
{
	histogram->buckets[bucket_of(ns)] += count;
	histogram->count += count;
	histogram->sum += ns * count;
	histogram->max = MAX(histogram->max, ns);
}

void histogram_merge(struct histogram *into, const struct histogram *from)
{
	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
		into->buckets[i] += from->buckets[i];
	into->count += from->count;
	into->sum += from->sum;
	into->max = MAX(into->max, from->max);
}

uint64_t histogram_percentile(const struct histogram *histogram, unsigned percent)
{
	uint64_t seen = 0;

	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
		seen += histogram->buckets[i];
		if (seen * 100 >= histogram->count * percent)
			return MIN(middle_of(i), histogram->max);
	}
	return histogram->max;
}

uint64_t histogram_mean(const struct histogram *histogram)
{
	return histogram->count ? histogram->sum / histogram->count : 0;
}
