/* The target of haul-bench: the side that the ops go to. It serves any number of clients. */
#pragma once

#include "options.h"

struct target;

/* Serves the engine's peers, on threads of its own. Prints any error, and returns NULL. */
struct target *target_start(const struct options *options, struct haul_engine *engine);
void target_stop(struct target *target);
