/* The side that drives. */
#pragma once

#include "options.h"

/* Measures and prints each size, up to the first that fails. Returns the exit status. */
int client_run(const struct options *options, const char *address);
