/*
 * Spinning only pays on a core of one's own. So a spinner soon offers its core, and learns from how
 * long the offer takes: at once means nobody wants it; a moment means a thread that it works with,
 * which gets the core at every turn; a time slice means a stranger, from whom only a sleeper's
 * wake-up wins it back in time.
 */
#include "base/spin.h"

#include <sched.h>

#define FIRST_OFFER (4 * MICROSECOND)
#define OFFER_TAKEN (2 * MICROSECOND)
#define OFFER_KEPT MILLISECOND
#define BARRED_FOR (20 * MILLISECOND)

void spin_offer(struct spin *spin)
{
	const uint64_t before = clock_now();

	sched_yield();
	const uint64_t after = clock_now();

	spin->crowded = after - before > OFFER_TAKEN && after - before <= OFFER_KEPT;
	if (after - before > OFFER_KEPT)
		spin->barred_until = after + BARRED_FOR;
}

bool spin_again(struct spin *spin, uint64_t now, uint64_t limit)
{
	if (!spin->since)
		spin->since = now;
	if (now - spin->since >= limit || now < spin->barred_until)
		return false;
	if (spin->crowded || now - spin->since >= FIRST_OFFER)
		spin_offer(spin);
	return true;
}
