/* `haul serve --metrics`: serves the engine's counters over HTTP, on a thread of its own. */
#pragma once

#include <haul.h>

struct metrics {
	struct MHD_Daemon *daemon;
	char url[HAUL_ADDRESS_MAX + sizeof("http://:65535/metrics")];
};

/* Prints any error, and returns the exit status. */
int metrics_start(struct metrics *metrics, struct haul_engine *engine, const char *address);

/* The struct may be zeroed, and never have started. */
void metrics_stop(struct metrics *metrics);
