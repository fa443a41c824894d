/* The client of haul-bench: the side that submits the ops and measures them. */
#pragma once

#include "options.h"

/* Measures and prints each size, and stops at the first that fails. Returns the exit status. */
int client_run(struct options *options, const char *address);
