/* Collects and prints results, as a table, JSON or CSV. One thread at a time. */
#pragma once

#include <math.h>

#include "stream.h"

#define RAILS_MAX 64
#define SIZE_TEXT 32

struct rail_reading {
	struct haul_rail_info info;
	uint64_t ops, bytes; /* over all of --peers */
};

/* The clocks and the engine's counters at one moment. */
struct reading {
	uint64_t clock_ns, cpu_ns;
	struct haul_counters engine;
	enum haul_transport transport;
	unsigned rail_count;
	struct rail_reading rails[RAILS_MAX];
};

/* The results for one op size, or for one interval of its run. */
struct report {
	struct shape shape;
	uint64_t origin_ns; /* for an interval, when its run began; otherwise 0 */
	struct figures figures, reverse;
	uint64_t beside_ops, beside_ns;
	double target_cpu_percent; /* NAN if it is not known */
	struct reading before, after;
	bool verified, interrupted;
};

/* The results of clients that ran together. Rates are in bytes a second. */
struct total {
	unsigned clients;
	uint64_t op, size; /* OP_KINDS and 0 if the clients' differ */
	uint64_t ops, errors, elapsed_ns;
	double bytes, least_rate, most_rate, rate_sum, rate_squares;
	double cpu_percent;
};

static inline struct report report_new(struct shape shape, uint64_t origin_ns)
{
	return (struct report){ .shape = shape, .origin_ns = origin_ns, .target_cpu_percent = NAN };
}

static inline double percent(uint64_t part, uint64_t whole)
{
	return 100 * (double)part / (double)MAX(whole, 1U);
}

static inline double seconds(uint64_t ns)
{
	return (double)MAX(ns, 1U) / NS_PER_S;
}

static inline double us(uint64_t ns)
{
	return (double)ns / NS_PER_US;
}

static inline double ops_per_s(const struct figures *figures)
{
	return (double)figures->ops / seconds(figures->elapsed);
}

static inline double mib_per_s(const struct figures *figures, uint64_t size)
{
	return ops_per_s(figures) * (double)size / MIB;
}

/* The two directions start together, and may end apart. */
static inline double both_ops_per_s(const struct report *report)
{
	return (double)(report->figures.ops + report->reverse.ops) /
	       seconds(MAX(report->figures.elapsed, report->reverse.elapsed));
}

void report_take_reading(struct reading *reading, const struct stream *stream);

/* The transport in use at the end of the run, or at the start if the peer was down at the end. */
enum haul_transport report_transport(const struct report *report);
double report_cpu_percent(const struct report *report);
const char *size_text(char text[SIZE_TEXT], uint64_t size);

void total_add(struct total *total, const struct finish *client);

/* Jain's index: 1 if all clients had the same rate, and 1/N if one of N had it all. */
double total_fairness(const struct total *total);

/* For a table: what is measured, which transport is used, and why no preferred transport is. */
void report_print_heading(const struct options *options, struct haul_engine *engine, haul_peer peer,
			  const struct report *first);
void report_print(const struct options *options, const struct report *report, bool first);
void report_print_total(const struct options *options, const struct total *total, bool first);

/* JSON and CSV, in fields.c. */
void fields_print(const struct options *options, const struct report *report, bool first);
void fields_print_total(const struct options *options, const struct total *total, bool first);
