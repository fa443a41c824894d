/* The side that is driven. It serves any number of clients. */
#pragma once

#include "options.h"

struct target;

/* Complains of a failure, and returns the exit status. */
int target_start(const struct options *options, const cpu_set_t *cpus, const char *address,
		 struct target **started);
const char *target_address(const struct target *target);
void target_stop(struct target *target);
