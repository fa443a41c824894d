/* Sums the counters, and prints them in Prometheus's text format. On the application's threads. */
#include <stdio.h>

#include "api/engine.h"
#include "base/error.h"
#include "worker/core/worker.h"

static void counters_add_worker(struct haul_worker *worker, struct haul_counters *sum)
{
	counters_add_ops(sum, &worker->counters.ops);
	counters_add_rail(sum, &worker->counters.rails, false);
}

int haul_worker_counters(struct haul_worker *worker, struct haul_counters *counters, size_t size)
{
	REQUIRE(worker);
	REQUIRE(counters);
	struct haul_counters sum = { 0 };

	counters_add_worker(worker, &sum);
	copy_out(counters, size, &sum, sizeof(sum));
	return 0;
}

int haul_engine_counters(struct haul_engine *engine, struct haul_counters *counters, size_t size)
{
	REQUIRE(engine);
	REQUIRE(counters);
	struct haul_counters sum = { 0 };

	for (size_t i = 0; i < engine->shared.config.workers; i++)
		counters_add_worker(engine->shared.workers[i], &sum);
	memory_counters(engine->shared.memory, &sum);
	copy_out(counters, size, &sum, sizeof(sum));
	return 0;
}

/* ---- Prometheus ---- */

enum scope {
	ENGINE,
	WORKER,
	PEER,
	RAIL,
	PORT,
	SCOPES
};

static const char *const prefixes[SCOPES] = { "haul", "haul_worker", "haul_peer", "haul_rail",
					      "haul_port" };

static const struct metric {
	const char *name, *type, *help;
	size_t offset;
	enum scope narrowest;
} metrics[] = {
#define METRIC(field, name, type, narrowest, help)                                                 \
	{                                                                                          \
		name, type, help, offsetof(struct haul_counters, field), narrowest                 \
	}
	METRIC(ops, "ops_total", "counter", RAIL, "Results of any status; on a rail, slices."),
	METRIC(errors, "errors_total", "counter", RAIL,
	       "Ops that failed; on a rail, lanes lost or not opened."),
	METRIC(timeouts, "timeouts_total", "counter", PEER, "Ops whose deadline passed."),
	METRIC(replays, "replays_total", "counter", RAIL, "Slices and frames posted again."),
	METRIC(bytes, "bytes_total", "counter", RAIL,
	       "Moved by this side's reads, writes and messages."),
	METRIC(wrs, "work_requests_total", "counter", RAIL, "Work requests, or packets."),
	METRIC(doorbells, "doorbells_total", "counter", RAIL,
	       "Posts to a QP, or writes to a socket or ring."),
	METRIC(completions, "completions_total", "counter", RAIL,
	       "CQ entries, or acknowledgements."),
	METRIC(datagrams, "datagrams_total", "counter", RAIL,
	       "Sent, with acknowledgements and resends."),
	METRIC(resends, "resends_total", "counter", RAIL, "Datagrams that were sent again."),
	METRIC(op_registrations, "op_registrations_total", "counter", PEER,
	       "Registrations for one op or grant."),
	METRIC(registrations, "registrations_total", "counter", ENGINE, "Memory registrations."),
	METRIC(arena_mapped, "arena_mapped_bytes", "gauge", ENGINE, "In the arena's chunks."),
	METRIC(arena_used, "arena_used_bytes", "gauge", ENGINE, "Allocated from the arena."),
#undef METRIC
};

/* The format needs the lines of each metric to be together, so all counters are read first. */
struct sample {
	struct list node;
	enum scope scope;
	struct haul_counters counters;
	char labels[4 * HAUL_ADDRESS_MAX];
};

/* A peer chooses its devices' names, so a value is cut down to printable ASCII. */
static void sample_add_label(struct sample *sample, const char *name, const char *value)
{
	char escaped[2 * HAUL_ADDRESS_MAX];
	const size_t used = strlen(sample->labels);
	size_t length = 0;

	for (; *value && length + 2 < sizeof(escaped); value++) {
		if (*value == '\\' || *value == '"' || *value == '\n')
			escaped[length++] = '\\';
		escaped[length++] = (char)(*value == '\n'                   ? 'n'
					   : *value >= ' ' && *value <= '~' ? *value
									    : '?');
	}
	text_format(sample->labels + used, sizeof(sample->labels) - used, "%s%s=\"%.*s\"",
		    used ? "," : "", name, (int)length, escaped);
}

static void sample_add_number_label(struct sample *sample, const char *name, uint64_t value)
{
	char text[24];

	text_format(text, sizeof(text), "%ju", (uintmax_t)value);
	sample_add_label(sample, name, text);
}

static bool samples_keep(struct list *samples, const struct sample *sample)
{
	struct sample *copy = malloc(sizeof(*copy));

	if (copy) {
		*copy = *sample;
		list_append(samples, &copy->node);
	}
	return copy;
}

/* A peer that closes meanwhile is left out. This and the next return false if memory is short. */
static bool sample_peer(struct haul_engine *engine, haul_peer peer, struct list *samples)
{
	struct sample sample = { .scope = PEER };
	struct haul_peer_info info;
	struct haul_rail_info rail;

	if (haul_peer_describe(engine, peer, &info, sizeof(info)) ||
	    haul_peer_counters(engine, peer, &sample.counters, sizeof(sample.counters)))
		return true;
	sample_add_number_label(&sample, "peer", peer);
	sample_add_label(&sample, "address", info.address);
	bool kept = samples_keep(samples, &sample);

	for (unsigned i = 0; kept && !haul_rail_describe(engine, peer, i, &rail, sizeof(rail));
	     i++) {
		struct sample of_rail = sample;

		of_rail.scope = RAIL;
		sample_add_label(&of_rail, "rail", rail.name);
		if (!haul_rail_counters(engine, peer, i, &of_rail.counters,
					sizeof(of_rail.counters)))
			kept = samples_keep(samples, &of_rail);
	}
	return kept;
}

static bool sample_all(struct haul_engine *engine, struct list *samples)
{
	struct sample sample = { .scope = ENGINE };

	haul_engine_counters(engine, &sample.counters, sizeof(sample.counters));
	bool kept = samples_keep(samples, &sample);

	for (size_t i = 0; kept && i < engine->shared.config.workers; i++) {
		sample = (struct sample){ .scope = WORKER };
		sample_add_number_label(&sample, "worker", i);
		counters_add_worker(engine->shared.workers[i], &sample.counters);
		kept = samples_keep(samples, &sample);
	}
	for (haul_peer peer = 0; kept && !session_next(&engine->shared, &peer);)
		kept = sample_peer(engine, peer, samples);
	return kept;
}

static void metrics_print_name(FILE *out, const struct sample *sample, const char *name)
{
	if (*sample->labels)
		(void)fprintf(out, "%s_%s{%s} ", prefixes[sample->scope], name, sample->labels);
	else
		(void)fprintf(out, "%s_%s ", prefixes[sample->scope], name);
}

static void metrics_print_heading(FILE *out, enum scope scope, const char *name, const char *type,
				  const char *help)
{
	(void)fprintf(out, "# HELP %s_%s %s\n", prefixes[scope], name, help);
	(void)fprintf(out, "# TYPE %s_%s %s\n", prefixes[scope], name, type);
}

/* Seconds are printed as nanoseconds with an exponent, which no locale alters. */
static void metrics_print_histogram(FILE *out, const struct sample *sample)
{
	uint64_t below = 0;

	for (unsigned i = 0; i < HAUL_LATENCY_BUCKETS; i++) {
		struct sample bucket = *sample;
		char bound[32] = "+Inf";

		if (i + 1 < HAUL_LATENCY_BUCKETS)
			text_format(bound, sizeof(bound), "%jue-9",
				    (uintmax_t)LATENCY_FIRST_NS << i);
		sample_add_label(&bucket, "le", bound);
		below += sample->counters.latency[i];
		metrics_print_name(out, &bucket, "op_duration_seconds_bucket");
		(void)fprintf(out, "%ju\n", (uintmax_t)below);
	}
	metrics_print_name(out, sample, "op_duration_seconds_sum");
	(void)fprintf(out, "%jue-9\n", (uintmax_t)sample->counters.latency_ns);
	metrics_print_name(out, sample, "op_duration_seconds_count");
	(void)fprintf(out, "%ju\n", (uintmax_t)below);
}

static void metrics_print_scope(FILE *out, struct list *samples, enum scope scope)
{
	for (const struct metric *metric = metrics; metric < metrics + COUNT_OF(metrics);
	     metric++) {
		if (scope > metric->narrowest)
			continue;
		metrics_print_heading(out, scope, metric->name, metric->type, metric->help);
		list_for_each (sample, samples, struct sample, node) {
			uint64_t value;

			if (sample->scope != scope)
				continue;
			memcpy(&value, (const char *)&sample->counters + metric->offset,
			       sizeof(value));
			metrics_print_name(out, sample, metric->name);
			(void)fprintf(out, "%ju\n", (uintmax_t)value);
		}
	}
	if (scope == RAIL)
		return;
	metrics_print_heading(out, scope, "op_duration_seconds", "histogram",
			      "From submission to result.");
	list_for_each (sample, samples, struct sample, node)
		if (sample->scope == scope)
			metrics_print_histogram(out, sample);
}

static void metrics_print_port(FILE *out, struct haul_engine *engine, unsigned index,
			       const struct haul_port_info *port)
{
	struct haul_port_counter reading;

	for (unsigned i = 0; !haul_port_counter_get(engine, index, i, &reading, sizeof(reading));
	     i++) {
		struct sample sample = { .scope = PORT };

		sample_add_label(&sample, "device", port->device);
		sample_add_number_label(&sample, "port", port->port);
		sample_add_label(&sample, "name", reading.name);
		sample_add_label(&sample, "kind", reading.kind);
		metrics_print_name(out, &sample, "hardware_total");
		(void)fprintf(out, "%ju\n", (uintmax_t)reading.value);
	}
}

static void metrics_print_ports(FILE *out, struct haul_engine *engine)
{
	struct haul_port_info port;

	metrics_print_heading(out, PORT, "hardware_total", "counter",
			      "Kept by an RDMA port, for every process that uses it.");
	for (unsigned i = 0; !haul_port_describe(engine, i, &port, sizeof(port)); i++)
		if (port.usable)
			metrics_print_port(out, engine, i, &port);
}

int haul_engine_metrics(struct haul_engine *engine, char **text)
{
	REQUIRE(engine);
	REQUIRE(text);
	struct list samples;
	char *printed = NULL;
	size_t size;

	list_init(&samples);
	FILE *out = sample_all(engine, &samples) ? open_memstream(&printed, &size) : NULL;

	for (enum scope scope = ENGINE; out && scope <= RAIL; scope++)
		metrics_print_scope(out, &samples, scope);
	if (out)
		metrics_print_ports(out, engine);
	list_for_each (sample, &samples, struct sample, node)
		free(sample);
	const bool whole = out && !ferror(out);

	if ((out && fclose(out)) || !whole) {
		free(printed);
		return fail(-ENOMEM, "out of memory for the metrics");
	}
	*text = printed;
	return 0;
}
