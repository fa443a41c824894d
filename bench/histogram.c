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

static uint64_t lesser(uint64_t min, uint64_t other)
{
	return min && (!other || min < other) ? min : other;
}

void histogram_add(struct histogram *histogram, uint64_t ns, uint64_t count)
{
	uint64_t *bucket = &histogram->buckets[bucket_of(ns)];

	PUBLISH(histogram->min, lesser(histogram->min, ns));
	PUBLISH(histogram->max, MAX(histogram->max, ns));
	PUBLISH(histogram->sum, histogram->sum + ns * count);
	PUBLISH(*bucket, *bucket + count);
	histogram->count += count;
}

void histogram_merge(struct histogram *into, const struct histogram *from)
{
	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
		const uint64_t count = OBSERVE(from->buckets[i]);

		into->buckets[i] += count;
		into->count += count;
	}

	const uint64_t max = OBSERVE(from->max);

	into->sum += OBSERVE(from->sum);
	into->min = lesser(into->min, OBSERVE(from->min));
	into->max = MAX(into->max, max);
}

void histogram_subtract(struct histogram *histogram, const struct histogram *earlier)
{
	histogram->count -= earlier->count;
	histogram->sum -= earlier->sum;
	histogram->min = histogram->max = 0;
	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
		histogram->buckets[i] -= earlier->buckets[i];
		if (histogram->buckets[i]) {
			histogram->min = lesser(histogram->min, middle_of(i));
			histogram->max = middle_of(i);
		}
	}
}

uint64_t histogram_quantile(const struct histogram *histogram, unsigned per_mille)
{
	uint64_t seen = 0;

	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
		seen += histogram->buckets[i];
		if (seen * 1000 >= histogram->count * per_mille)
			return MAX(histogram->min, MIN(middle_of(i), histogram->max));
	}
	return histogram->max;
}

uint64_t histogram_mean(const struct histogram *histogram)
{
	return histogram->count ? histogram->sum / histogram->count : 0;
}
