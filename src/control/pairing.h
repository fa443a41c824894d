/* Decides which pairs of two engines' RDMA ports become rails. Any thread. */
#pragma once

#include "control/record.h"

struct pair {
	const struct port *dialler, *listener;
};

/* Returns how many pairs it stored, the best first. Both ends find the same ones. */
size_t ports_pair(const struct ports *dialler, const struct ports *listener,
		  struct pair pairs[PORTS_MAX]);
