/* Removes the partial files that a crash left in a served directory, on a thread of its own. */
#pragma once

#include "file/store.h"

struct sweep {
	const struct store *store;
	struct timespec start;
	pthread_t thread;
	bool running;
	_Atomic bool stopping;
};

/* Waits up to a second for the sweep. In a large tree, it then goes on in the background. */
int sweep_start(struct sweep *sweep, const struct store *store);

/* The sweep may be zeroed, and never have started. */
void sweep_stop(struct sweep *sweep);
