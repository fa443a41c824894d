/* --plot: draws each size's rate and latencies as an SVG file. Runs on the main thread. */
#pragma once

#include <stdio.h>

#include "report.h"

struct point {
	uint64_t size;
	struct figures figures, reverse;
};

struct plot {
	FILE *file; /* NULL without --plot */
	enum haul_transport transport;
	bool interrupted;
	unsigned count;
	struct point points[SIZES_MAX]; /* in order of size */
};

/* Opens the file before anything is measured, but keeps its content. Prints any error. */
bool plot_open(struct plot *plot, const struct options *options);
void plot_add(struct plot *plot, const struct report *report);

/* Draws the plot, if it has a point. Prints any error. */
bool plot_close(struct plot *plot, const struct options *options);
