/* Exponential back-off with jitter. Any thread. */
#include "control/back_off.h"

#include "base/clock.h"
#include "base/thread.h"

#define BACK_OFF_FIRST (10 * MILLISECOND)
#define BACK_OFF_DOUBLINGS 32U /* enough for any limit */

uint64_t back_off(uint32_t earlier_failures, uint64_t limit)
{
	const uint64_t longest =
		MIN(BACK_OFF_FIRST << MIN(earlier_failures, BACK_OFF_DOUBLINGS), limit);
	uint64_t jitter = 0;

	(void)random_fill(&jitter, sizeof(jitter));
	return longest / 2 + jitter % (longest / 2);
}
