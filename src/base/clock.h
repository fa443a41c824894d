/* Time, as nanoseconds of CLOCK_MONOTONIC. Any thread. */
#pragma once

#include <limits.h>
#include <time.h>

#include "base/util.h"

#define MICROSECOND ((uint64_t)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER UINT64_MAX

static inline uint64_t clock_read(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t clock_now(void)
{
	return clock_read(CLOCK_MONOTONIC);
}

/* An earlier reading, unless the kernel has ticked since: at most 10 ms old, and far cheaper. */
static inline uint64_t clock_recent(uint64_t reading)
{
	return clock_read(CLOCK_MONOTONIC_COARSE) <= reading ? reading : clock_now();
}

/* A time-out for poll(2) that does not end before `when`. */
static inline int clock_timeout_ms(uint64_t now, uint64_t when)
{
	if (when == NEVER)
		return -1;
	if (when <= now)
		return 0;
	return (int)MIN((when - now - 1) / MILLISECOND + 1, (uint64_t)INT_MAX);
}
