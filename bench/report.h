/* Collects and prints the results for one op size. */
#pragma once

#include "stream.h"

#define RAILS_MAX 64

struct rail_reading {
	struct haul_rail_info info;
	uint64_t ops, bytes; /* over all of --peers */
};

/* The engine's counters at one moment. */
struct reading {
	struct haul_counters engine;
	enum haul_transport transport;
	unsigned rail_count;
	struct rail_reading rails[RAILS_MAX];
};

struct report {
	struct shape shape;
	struct stats stats; /* over all threads */
	struct reading before, after;
	bool verified;
};

void report_take_reading(struct reading *reading, const struct stream *stream);

/* Prints what is measured, which transport is used, and why no preferred transport is. */
void report_print_heading(const struct options *options, struct haul_engine *engine, haul_peer peer,
			  const struct report *first);
void report_print_row(const struct options *options, const struct report *report);
void report_print_json(const struct options *options, const struct report *report);
