/* The target of haul-bench: the side that the ops go to. It serves any number of clients. */
#pragma once

#include "options.h"

struct target;

/* Prints any error, and returns the exit status. */
int target_start(const struct options *options, const cpu_set_t *cpus, const char *address,
		 struct target **started);
const char *target_address(const struct target *target);
void target_stop(struct target *target);
