/* Prints figures as JSON or CSV. Both have the same fields, except that CSV has no rails. */
#include <inttypes.h>
#include <stdio.h>

#include "report.h"

#define GROWTH(report, field) ((report)->after.engine.field - (report)->before.engine.field)

enum line_kind {
	LINE_JSON,
	LINE_HEADER,
	LINE_VALUES
};

struct line {
	enum line_kind kind;
	const char *prefix; /* of the names */
	bool begun;
	bool hollow; /* the values from here on are not known */
};

/* Prints what goes before the value. Returns whether the value must follow. */
static bool begin(struct line *line, const char *name)
{
	if (line->kind == LINE_JSON)
		printf("%s\"%s%s\": ", line->begun ? ", " : "{", line->prefix, name);
	else if (line->begun)
		putchar(',');
	if (line->kind == LINE_HEADER)
		printf("%s%s", line->prefix, name);
	line->begun = true;
	if (line->hollow && line->kind == LINE_JSON)
		fputs("null", stdout);
	return line->kind != LINE_HEADER && !line->hollow;
}

static void end(const struct line *line)
{
	puts(line->kind == LINE_JSON ? "}" : "");
}

static void put_count(struct line *line, const char *name, uint64_t value)
{
	if (begin(line, name))
		printf("%" PRIu64, value);
}

/* NAN stands for a value that is not known. */
static void put_real(struct line *line, const char *name, double value)
{
	if (!begin(line, name))
		return;
	if (isfinite(value))
		printf("%.9g", value);
	else if (line->kind == LINE_JSON)
		fputs("null", stdout);
}

static void put_flag(struct line *line, const char *name, bool value)
{
	if (begin(line, name))
		fputs(value ? "true" : "false", stdout);
}

/* The word needs no escapes. */
static void put_word(struct line *line, const char *name, const char *word)
{
	if (begin(line, name))
		printf(line->kind == LINE_JSON ? "\"%s\"" : "%s", word);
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

static void put_figures(struct line *line, const struct figures *figures, uint64_t size, bool whole)
{
	put_count(line, "ops", figures->ops);
	put_count(line, "errors", figures->errors);
	put_real(line, "seconds", seconds(figures->elapsed));
	put_real(line, "ops_per_s", ops_per_s(figures));
	put_real(line, "mib_per_s", mib_per_s(figures, size));

	const bool hollow = line->hollow;

	line->hollow |= !whole && !figures->max; /* an interval in which no op ended */
	put_real(line, "min_us", us(figures->min));
	put_real(line, "mean_us", us(figures->mean));
	put_real(line, "p50_us", us(figures->p50));
	put_real(line, "p99_us", us(figures->p99));
	put_real(line, "p999_us", us(figures->p999));
	put_real(line, "max_us", us(figures->max));
	line->hollow = hollow;
	put_real(line, "max_gap_us", whole ? us(figures->max_gap) : NAN);
	put_real(line, "unsent", whole ? (double)figures->unsent : NAN);
}

static void put_mode(struct line *line, const struct options *options, const struct shape *shape)
{
	put_count(line, "span", shape->slots * shape->size);
	put_count(line, "depth", shape->depth);
	put_count(line, "batch", shape->batch);
	put_count(line, "threads", options->threads);
	put_count(line, "workers", options->workers);
	put_flag(line, "reactor", options->reactor);
	put_flag(line, "mappable", options->mappable);
	put_word(line, "memory", memory_names[options->memory]);
	put_flag(line, "visible", options->visible);
	put_count(line, "peers", options->peers);
	put_count(line, "segments", MAX(options->segments, 1U));
	put_flag(line, "scatter", options->scatter);
	put_word(line, "priority", priority_names[options->priority]);
	put_count(line, "limit", options->limit);
	put_flag(line, "checksum", options->checksum);
	put_flag(line, "verify", options->verify);
	put_count(line, "rate", options->rate);
	put_flag(line, "bidirectional", options->bidirectional);
}

/* An interval has the same fields, so that its line fits the header, but no figures in them. */
static void put_other_traffic(struct line *line, const struct options *options,
			      const struct report *report)
{
	line->hollow = report->origin_ns;
	if (options->beside) {
		put_count(line, "beside_ops", report->beside_ops);
		put_real(line, "beside_mean_us",
			 us(report->beside_ns / MAX(report->beside_ops, 1U)));
		put_word(line, "beside_priority", priority_names[options->beside_priority]);
	}
	if (options->bidirectional) {
		line->hollow = !report->reverse.elapsed;
		put_real(line, "both_ops_per_s", both_ops_per_s(report));
		put_real(line, "both_mib_per_s",
			 both_ops_per_s(report) * (double)report->shape.size / MIB);
		line->prefix = "reverse_";
		put_figures(line, &report->reverse, report->shape.size, true);
	}
}

static void print_line(enum line_kind kind, const struct options *options,
		       const struct report *report)
{
	struct line line = { .kind = kind, .prefix = "" };

	put_word(&line, "op", op_names[options->op]);
	put_count(&line, "size", report->shape.size);
	put_word(&line, "transport", haul_transport_name(report_transport(report)));
	if (options->interval_ns) {
		put_flag(&line, "interval", report->origin_ns);
		put_real(&line, "end_s",
			 seconds(report->after.clock_ns -
				 (report->origin_ns ?: report->before.clock_ns)));
	}
	put_figures(&line, &report->figures, report->shape.size, !report->origin_ns);
	put_real(&line, "cpu_percent", report_cpu_percent(report));
	put_real(&line, "target_cpu_percent", report->target_cpu_percent);
	put_flag(&line, "verified", report->verified);
	put_flag(&line, "interrupted", report->interrupted);
	put_count(&line, "wrs", GROWTH(report, wrs));
	put_count(&line, "doorbells", GROWTH(report, doorbells));
	put_count(&line, "completions", GROWTH(report, completions));
	put_count(&line, "replays", GROWTH(report, replays));
	put_count(&line, "registrations", GROWTH(report, registrations));
	put_count(&line, "op_registrations", GROWTH(report, op_registrations));
	if (kind == LINE_JSON)
		print_json_rails(report);
	put_mode(&line, options, &report->shape);
	put_other_traffic(&line, options, report);
	end(&line);
}

void fields_print(const struct options *options, const struct report *report, bool first)
{
	if (first && options->format == FORMAT_CSV)
		print_line(LINE_HEADER, options, report);
	print_line(options->format == FORMAT_CSV ? LINE_VALUES : LINE_JSON, options, report);
}

static void print_total_line(enum line_kind kind, const struct total *total)
{
	const double time = seconds(total->elapsed_ns);
	struct line line = { .kind = kind, .prefix = "" };

	put_count(&line, "clients", total->clients);
	put_word(&line, "op", total->op < OP_KINDS ? op_names[total->op] : "mixed");
	put_count(&line, "size", total->size);
	put_count(&line, "ops", total->ops);
	put_count(&line, "errors", total->errors);
	put_real(&line, "seconds", time);
	put_real(&line, "ops_per_s", (double)total->ops / time);
	put_real(&line, "mib_per_s", total->bytes / MIB / time);
	put_real(&line, "least_mib_per_s", total->least_rate / MIB);
	put_real(&line, "most_mib_per_s", total->most_rate / MIB);
	put_real(&line, "fairness", total_fairness(total));
	put_real(&line, "cpu_percent", total->cpu_percent);
	end(&line);
}

void fields_print_total(const struct options *options, const struct total *total, bool first)
{
	if (first && options->format == FORMAT_CSV)
		print_total_line(LINE_HEADER, total);
	print_total_line(options->format == FORMAT_CSV ? LINE_VALUES : LINE_JSON, total);
}
