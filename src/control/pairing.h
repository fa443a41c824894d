/* Decides which pairs of two engines' ports become rails. Any thread. */
#pragma once

#include "control/record.h"

struct pair {
	const struct port *dialler, *listener;
};

/* Whether two ports have the same name. */
static inline bool port_is(const struct port *a, const struct port *b)
{
	return a->number == b->number && !strcmp(a->device, b->device);
}

/* Returns how many pairs it stored, the best first. An older peer may find others. */
size_t ports_pair(const struct ports *dialler, const struct ports *listener,
		  struct pair pairs[PORTS_MAX]);

/* Whether two ports can pair, and are as likely to work as `a` was with `instead_of`, if any. */
bool ports_may_pair(const struct port *a, const struct port *b, const struct port *instead_of);

/* Leaves in each port's `ip` the address that a rail between the two uses. */
void ports_meet(struct port *dialler, struct port *listener);
