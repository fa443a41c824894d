/* Reads the engine's counters, and prints a size's figures as a row or as JSON. */
#include "report.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define GROWTH(report, field) ((report)->after.engine.field - (report)->before.engine.field)

/* Returns the entry with this rail's name, or a new one, or NULL if there is no room. */
static struct rail_reading *find_rail(struct reading *reading, const struct haul_rail_info *info)
{
	for (unsigned i = 0; i < reading->rail_count; i++)
		if (!strcmp(reading->rails[i].info.name, info->name))
			return &reading->rails[i];
	if (reading->rail_count == RAILS_MAX)
		return NULL;
	reading->rails[reading->rail_count].info = *info;
	return &reading->rails[reading->rail_count++];
}

static void add_rails(struct reading *reading, struct haul_engine *engine, haul_peer peer)
{
	struct haul_counters counters;
	struct haul_rail_info info;

	for (unsigned i = 0; !haul_rail_describe(engine, peer, i, &info, sizeof(info)) &&
			     !haul_rail_counters(engine, peer, i, &counters, sizeof(counters));
	     i++) {
		struct rail_reading *rail = find_rail(reading, &info);

		if (rail) {
			rail->ops += counters.ops;
			rail->bytes += counters.bytes;
		}
	}
}

void report_take_reading(struct reading *reading, const struct stream *stream)
{
	struct haul_engine *engine = stream->engine;
	struct haul_peer_info info;

	*reading = (struct reading){ 0 };
	haul_engine_counters(engine, &reading->engine, sizeof(reading->engine));
	if (!haul_peer_describe(engine, stream->remotes[0].peer, &info, sizeof(info)))
		reading->transport = info.transport;
	for (unsigned i = 0; i < stream->options->peers; i++)
		add_rails(reading, engine, stream->remotes[i].peer);
}

/* The transport in use at the end of the run, or at the start if the peer was down at the end. */
static enum haul_transport transport_of(const struct report *report)
{
	return report->after.transport ? report->after.transport : report->before.transport;
}

static double seconds_of(const struct stats *stats)
{
	return (double)MAX(stats->end_ns - stats->start_ns, 1U) / NS_PER_S;
}

static double ops_per_s(const struct report *report)
{
	return (double)report->stats.latency.count / seconds_of(&report->stats);
}

static double mib_per_s(const struct report *report)
{
	return ops_per_s(report) * (double)report->shape.size / MIB;
}

static double us(uint64_t ns)
{
	return (double)ns / NS_PER_US;
}

static double beside_mean_us(const struct stats *stats)
{
	return us(stats->beside_ns / MAX(stats->beside_ops, 1U));
}

static void print_pattern(const struct options *options)
{
	if (options->memory != MEMORY_ARENA)
		printf(", %s memory", memory_names[options->memory]);
	if (options->peers > 1)
		printf(", %u peers", options->peers);
	if (options->segments > 1)
		printf(", %u segments", options->segments);
	if (options->visible && !options->verify)
		printf(", visible");
	if (options->scatter)
		printf(", scattered");
	if (options->mappable)
		printf(", mappable span");
	if (options->priority != PRIORITY_NORMAL)
		printf(", %s priority", priority_names[options->priority]);
	if (options->limit)
		printf(", limited to %" PRIu64 " bytes a second", options->limit);
	if (options->checksum)
		printf(", with checksums");
	if (options->verify)
		printf(", checking every byte");
}

void report_print_heading(const struct options *options, struct haul_engine *engine, haul_peer peer,
			  const struct report *first)
{
	const enum haul_transport transport = transport_of(first);
	char why[HAUL_TEXT_MAX];

	printf("%s over %s, %u %s%s", op_names[options->op], haul_transport_name(transport),
	       options->threads, options->reactor ? "reactor" : "thread",
	       options->threads > 1 ? "s" : "");
	print_pattern(options);
	putchar('\n');
	for (enum haul_transport t = HAUL_TRANSPORT_SHM; !options->transport && t < transport; t++)
		if (!haul_peer_explain(engine, peer, t, why))
			printf("  not %s: %s\n", haul_transport_name(t), why);
	printf("%10s %6s %12s %10s %10s %10s %10s %7s\n", "size", "depth", "ops/s", "MiB/s",
	       "p50 us", "p99 us", "max us", "errors");
}

static void print_size(uint64_t size)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB" };
	unsigned unit = 0;

	for (; size % KIB == 0 && unit + 1 < COUNT_OF(units); unit++)
		size /= KIB;
	printf("%6" PRIu64 " %-3s", size, units[unit]);
}

void report_print_row(const struct options *options, const struct report *report)
{
	const struct histogram *latency = &report->stats.latency;

	print_size(report->shape.size);
	printf(" %6u %12.0f %10.1f %10.2f %10.2f %10.2f %7" PRIu64, report->shape.depth,
	       ops_per_s(report), mib_per_s(report), us(histogram_percentile(latency, 50)),
	       us(histogram_percentile(latency, 99)), us(latency->max), report->stats.errors);
	if (options->beside)
		printf("  beside writes of %.0f us", beside_mean_us(&report->stats));
	putchar('\n');
}

static void print_json_string(const char *text)
{
	putchar('"');
	for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
		if (*c < ' ' || *c > '~' || *c == '"' || *c == '\\')
			printf("\\u%04x", *c);
		else
			putchar(*c);
	}
	putchar('"');
}

/* Prints only the rails that carried data. */
static void print_json_rails(const struct report *report)
{
	const char *separator = "";

	printf(", \"rails\": [");
	for (unsigned i = 0; i < report->after.rail_count; i++) {
		const struct rail_reading *before = &report->before.rails[i];
		const struct rail_reading *after = &report->after.rails[i];

		if (after->ops == before->ops && after->bytes == before->bytes)
			continue;
		printf("%s{\"name\": ", separator);
		print_json_string(after->info.name);
		printf(", \"bytes\": %" PRIu64 "}", after->bytes - before->bytes);
		separator = ", ";
	}
	putchar(']');
}

static void print_count(const char *name, uint64_t value)
{
	printf(", \"%s\": %" PRIu64, name, value);
}

static void print_real(const char *name, double value)
{
	printf(", \"%s\": %.9g", name, value);
}

static void print_flag(const char *name, bool value)
{
	printf(", \"%s\": %s", name, value ? "true" : "false");
}

static void print_json_mode(const struct options *options, const struct shape *shape)
{
	print_count("span", shape->slots * shape->size);
	print_count("depth", shape->depth);
	print_count("batch", shape->batch);
	print_count("threads", options->threads);
	print_count("workers", options->workers);
	print_flag("reactor", options->reactor);
	print_flag("mappable", options->mappable);
	printf(", \"memory\": \"%s\"", memory_names[options->memory]);
	print_flag("visible", options->visible);
	print_count("peers", options->peers);
	print_count("segments", MAX(options->segments, 1U));
	print_flag("scatter", options->scatter);
	printf(", \"priority\": \"%s\"", priority_names[options->priority]);
	print_count("limit", options->limit);
	print_flag("checksum", options->checksum);
}

void report_print_json(const struct options *options, const struct report *report)
{
	const struct stats *stats = &report->stats;

	printf("{\"op\": \"%s\", \"size\": %" PRIu64 ", \"transport\": \"%s\"",
	       op_names[options->op], report->shape.size,
	       haul_transport_name(transport_of(report)));
	print_count("ops", stats->latency.count);
	print_count("errors", stats->errors);
	print_real("seconds", seconds_of(stats));
	print_real("ops_per_s", ops_per_s(report));
	print_real("mib_per_s", mib_per_s(report));
	print_real("mean_us", us(histogram_mean(&stats->latency)));
	print_real("p50_us", us(histogram_percentile(&stats->latency, 50)));
	print_real("p99_us", us(histogram_percentile(&stats->latency, 99)));
	print_real("max_us", us(stats->latency.max));
	print_flag("verified", report->verified);
	print_count("wrs", GROWTH(report, wrs));
	print_count("doorbells", GROWTH(report, doorbells));
	print_count("completions", GROWTH(report, completions));
	print_count("replays", GROWTH(report, replays));
	print_count("registrations", GROWTH(report, registrations));
	print_count("op_registrations", GROWTH(report, op_registrations));
	print_json_rails(report);
	print_json_mode(options, &report->shape);
	if (options->beside) {
		print_count("beside_ops", stats->beside_ops);
		print_real("beside_mean_us", beside_mean_us(stats));
		printf(", \"beside_priority\": \"%s\"", priority_names[options->beside_priority]);
	}
	puts("}");
}
