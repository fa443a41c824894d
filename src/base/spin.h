/* How a thread with nothing to do waits a little, before it sleeps. */
#pragma once

#include "base/clock.h"

struct spin {
	uint64_t since; /* when it ran out of work; 0 while it has some */
	uint64_t barred_until;
	bool crowded; /* another thread wants this core */
};

static inline void spin_reset(struct spin *spin)
{
	spin->since = 0;
}

/* Call after each turn that found no work. Returns false when it is time to sleep. */
bool spin_again(struct spin *spin, uint64_t now, uint64_t limit);

/* Lets any other thread that wants this core have it. */
void spin_offer(struct spin *spin);
