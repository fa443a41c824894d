/* Reads the engine's counters, and prints figures as a table. */
#include "report.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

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

	*reading = (struct reading){ .clock_ns = now_ns(), .cpu_ns = cpu_ns() };
	haul_engine_counters(engine, &reading->engine, sizeof(reading->engine));
	if (!haul_peer_describe(engine, stream->remotes[0].peer, &info, sizeof(info)))
		reading->transport = info.transport;
	for (unsigned i = 0; i < stream->options->peers; i++)
		add_rails(reading, engine, stream->remotes[i].peer);
}

enum haul_transport report_transport(const struct report *report)
{
	return report->after.transport ? report->after.transport : report->before.transport;
}

double report_cpu_percent(const struct report *report)
{
	return percent(report->after.cpu_ns - report->before.cpu_ns,
		       report->after.clock_ns - report->before.clock_ns);
}

const char *size_text(char text[SIZE_TEXT], uint64_t size)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB" };
	unsigned unit = 0;

	for (; size % KIB == 0 && unit + 1 < COUNT_OF(units); unit++)
		size /= KIB;
	snprintf(text, SIZE_TEXT, "%" PRIu64 " %s", size, units[unit]);
	return text;
}

void total_add(struct total *total, const struct finish *client)
{
	const struct figures *figures = &client->figures;
	const double bytes = (double)figures->ops * (double)client->size;
	const double rate = bytes / seconds(figures->elapsed);
	const bool first = !total->clients++;

	total->op = first || total->op == client->op ? client->op : OP_KINDS;
	total->size = first || total->size == client->size ? client->size : 0;
	total->ops += figures->ops;
	total->errors += figures->errors;
	total->elapsed_ns = MAX(total->elapsed_ns, figures->elapsed);
	total->bytes += bytes;
	total->least_rate = first ? rate : MIN(total->least_rate, rate);
	total->most_rate = MAX(total->most_rate, rate);
	total->rate_sum += rate;
	total->rate_squares += rate * rate;
}

double total_fairness(const struct total *total)
{
	return total->rate_sum * total->rate_sum / (total->clients * total->rate_squares);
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
	if (options->rate)
		printf(", %" PRIu64 " ops a second offered", options->rate);
	if (options->bidirectional)
		printf(", in both directions");
	if (options->verify)
		printf(", checking every byte\n  the rates include the time that --verify takes%s",
		       options->rate ? ", and so do the latencies" : "");
	if (options->own_target)
		printf("\n  the CPU use is that of both sides, which share this process");
}

void report_print_heading(const struct options *options, struct haul_engine *engine, haul_peer peer,
			  const struct report *first)
{
	const enum haul_transport transport = report_transport(first);
	char why[HAUL_TEXT_MAX];

	if (options->format != FORMAT_TABLE)
		return;
	printf("%s over %s, %u %s%s", op_names[options->op], haul_transport_name(transport),
	       options->threads, options->reactor ? "reactor" : "thread",
	       options->threads > 1 ? "s" : "");
	if (options->workers != options->threads)
		printf(", %u worker%s", options->workers, options->workers > 1 ? "s" : "");
	print_pattern(options);
	putchar('\n');
	for (enum haul_transport t = HAUL_TRANSPORT_SHM; !options->transport && t < transport; t++)
		if (!haul_peer_explain(engine, peer, t, why))
			printf("  not %s: %s\n", haul_transport_name(t), why);
	printf("%10s %6s %12s %10s %10s %10s %10s %7s %8s %10s %6s%s\n", "size", "depth", "ops/s",
	       "MiB/s", "p50 us", "p99 us", "max us", "errors", "min us", "p99.9 us", "CPU %",
	       options->own_target ? "" : " target");
}

static void print_latency(int width, const struct figures *figures, uint64_t ns)
{
	if (figures->max)
		printf(" %*.2f", width, us(ns));
	else
		printf(" %*s", width, "-");
}

static void print_figures(const char *label, const struct shape *shape,
			  const struct figures *figures)
{
	printf("%10s %6u %12.0f %10.1f", label, shape->depth, ops_per_s(figures),
	       mib_per_s(figures, shape->size));
	print_latency(10, figures, figures->p50);
	print_latency(10, figures, figures->p99);
	print_latency(10, figures, figures->max);
	printf(" %7" PRIu64, figures->errors);
	print_latency(8, figures, figures->min);
	print_latency(10, figures, figures->p999);
}

static void print_warnings(const struct options *options, const struct figures *figures)
{
	if (figures->errors)
		printf("  failed ops are in the latencies, but not in the rates; for %.1f ms, none "
		       "succeeded\n",
		       us(figures->max_gap) / 1000);
	/* The last ones may have become due just as the time ran out. */
	if (figures->unsent > figures->ops / 100 + options->threads)
		printf("  --rate was not reached: %" PRIu64
		       " ops, or %.3f s of the load, were never sent, "
		       "and are not in the latencies\n",
		       figures->unsent, (double)figures->unsent / (double)options->rate);
}

static void print_rows(const struct options *options, const struct report *report)
{
	const uint64_t size = report->shape.size;
	char label[SIZE_TEXT];

	if (report->origin_ns)
		snprintf(label, sizeof(label), "%.3f s",
			 seconds(report->after.clock_ns - report->origin_ns));
	print_figures(report->origin_ns ? label : size_text(label, size), &report->shape,
		      &report->figures);
	printf(" %6.0f", report_cpu_percent(report));
	if (!isnan(report->target_cpu_percent))
		printf(" %6.0f", report->target_cpu_percent);
	if (report->beside_ops)
		printf("  beside writes of %.0f us", us(report->beside_ns / report->beside_ops));
	puts(report->interrupted ? "  interrupted" : "");
	if (report->origin_ns)
		return;
	print_warnings(options, &report->figures);
	if (!options->bidirectional)
		return;
	if (!report->reverse.elapsed) {
		printf("%10s  not known: the target gave no figures\n", "reverse");
		return;
	}
	print_figures("reverse", &report->shape, &report->reverse);
	putchar('\n');
	print_warnings(options, &report->reverse);
	printf("%10s %6s %12.0f %10.1f\n", "both", "", both_ops_per_s(report),
	       both_ops_per_s(report) * (double)size / MIB);
}

void report_print(const struct options *options, const struct report *report, bool first)
{
	if (options->format == FORMAT_TABLE)
		print_rows(options, report);
	else
		fields_print(options, report, first);
	fflush(stdout);
}

static void print_total_row(const struct total *total, bool first)
{
	const double time = seconds(total->elapsed_ns);
	char size[SIZE_TEXT];

	if (first)
		printf("%7s %6s %10s %12s %10s %12s %12s %8s %7s %6s\n", "clients", "op", "size",
		       "ops/s", "MiB/s", "least MiB/s", "most MiB/s", "fairness", "errors",
		       "CPU %");
	printf("%7u %6s %10s %12.0f %10.1f %12.1f %12.1f %8.3f %7" PRIu64 " %6.0f\n",
	       total->clients, total->op < OP_KINDS ? op_names[total->op] : "mixed",
	       total->size ? size_text(size, total->size) : "mixed", (double)total->ops / time,
	       total->bytes / MIB / time, total->least_rate / MIB, total->most_rate / MIB,
	       total_fairness(total), total->errors, total->cpu_percent);
}

void report_print_total(const struct options *options, const struct total *total, bool first)
{
	if (options->format == FORMAT_TABLE)
		print_total_row(total, first);
	else
		fields_print_total(options, total, first);
	fflush(stdout);
}
