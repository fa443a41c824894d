/* Exponential back-off with jitter. Any thread. */
#include "control/back_off.h"

#include "base/clock.h"
#include "base/thread.h"

#define BACK_OFF_FIRST (10 * MILLISECOND)
#define BACK_OFF_DOUBLINGS 7

uint64_t back_off(uint32_t earlier_failures)
{
	const uint64_t longest = BACK_OFF_FIRST
				 << MIN(earlier_failures, (uint32_t)BACK_OFF_DOUBLINGS);
	uint64_t jitter = 0;

	(void)random_fill(&jitter, sizeof(jitter));
	return longest / 2 + jitter % (longest / 2);
}
