/*
 * Finds a lane for a transfer that not every lane suits: an atomic, or one whose buffer or share
 * has keys for only some devices, or is nearer to some. On the worker.
 */
#pragma once

#include "worker/path/channel.h"

/* The best live lane for the op's cursor, even if it is full. NULL if none suits it. */
struct worker_lane *route_choose(const struct op *op);

/* After that has given NULL: sets the op aside for a lane that may yet come, or else fails it. */
void route_await(struct op *op);
