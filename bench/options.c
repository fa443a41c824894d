/* Parses and checks the command line. Runs on the main thread. */
#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SCHEME "haul://"

const char *const op_names[OP_KINDS] = { "write", "read", "send", "call", "lend", "cas", "faa" };
const char *const memory_names[MEMORY_KINDS] = { "arena", "own", "plain" };
const char *const priority_names[PRIORITY_KINDS] = { "normal", "high", "low" };

static const uint64_t sweep[] = { 64, 512, 4 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB };

/* The letters only identify the options. Only -o, -O and -h exist as short options. */
static const struct option long_options[] = {
	{ "listen", required_argument, NULL, 'l' },
	{ "op", required_argument, NULL, 'p' },
	{ "size", required_argument, NULL, 's' },
	{ "span", required_argument, NULL, 'S' },
	{ "scatter", no_argument, NULL, 'x' },
	{ "memory", required_argument, NULL, 'M' },
	{ "peers", required_argument, NULL, 'P' },
	{ "segments", required_argument, NULL, 'g' },
	{ "visible", no_argument, NULL, 'I' },
	{ "depth", required_argument, NULL, 'd' },
	{ "batch", required_argument, NULL, 'b' },
	{ "seconds", required_argument, NULL, 'e' },
	{ "count", required_argument, NULL, 'n' },
	{ "warmup", required_argument, NULL, 'W' },
	{ "deadline", required_argument, NULL, 'D' },
	{ "verify", no_argument, NULL, 'v' },
	{ "mappable", no_argument, NULL, 'm' },
	{ "home", required_argument, NULL, 'H' },
	{ "beside", required_argument, NULL, 'B' },
	{ "priority", required_argument, NULL, 'y' },
	{ "beside-priority", required_argument, NULL, 'Y' },
	{ "limit", required_argument, NULL, 'L' },
	{ "checksum", no_argument, NULL, 'k' },
	{ "idle", required_argument, NULL, 'i' },
	{ "rate", required_argument, NULL, 'R' },
	{ "bidirectional", no_argument, NULL, '2' },
	{ "clients", required_argument, NULL, 'N' },
	{ "interval", required_argument, NULL, 'E' },
	{ "plot", required_argument, NULL, 'G' },
	{ "csv", no_argument, NULL, 'J' },
	{ "json", no_argument, NULL, 'j' },
	{ "transport", required_argument, NULL, 'T' },
	{ "threads", required_argument, NULL, 't' },
	{ "workers", required_argument, NULL, 'w' },
	{ "reactor", no_argument, NULL, 'r' },
	{ "cpus", required_argument, NULL, 'c' },
	{ "target-cpus", required_argument, NULL, 'C' },
	{ "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, 'V' },
	{ NULL, 0, NULL, 0 },
};

static uint64_t parse_number(const char *name, const char *text, uint64_t max)
{
	char *end;

	errno = 0;
	const uint64_t value = strtoull(text, &end, 10);

	if (!isdigit((unsigned char)*text) || *end || errno || value < 1 || value > max)
		refuse("--%s takes a whole number from 1 to %" PRIu64 ", not '%s'", name, max,
		       text);
	return value;
}

static uint64_t parse_bytes(const char *name, const char *text)
{
	uint64_t bytes;

	if (haul_size_parse(text, &bytes))
		refuse("--%s: %s", name, haul_last_error());
	if (bytes < 1 || bytes > BYTES_MAX)
		refuse("--%s takes from 1 byte to 1 TiB, not '%s'", name, text);
	return bytes;
}

static uint64_t parse_seconds(const char *name, const char *text)
{
	char *end;
	const double seconds = strtod(text, &end);

	if (*end || !(seconds * NS_PER_MS >= NS_PER_US && seconds <= SECONDS_MAX))
		refuse("--%s takes from 0.001 to %d seconds, not '%s'", name, SECONDS_MAX, text);
	return (uint64_t)(seconds * NS_PER_S);
}

static unsigned parse_choice(const char *name, const char *text, const char *const *choices,
			     unsigned count)
{
	char list[HAUL_TEXT_MAX] = "";
	size_t used = 0;

	for (unsigned i = 0; i < count; i++) {
		if (!strcmp(text, choices[i]))
			return i;
		used += (size_t)snprintf(list + used, sizeof(list) - used, " %s,", choices[i]);
	}
	refuse("--%s takes one of%s not '%s'", name, list, text);
}

static void add_size(struct options *options, uint64_t size)
{
	if (options->size_count == SIZES_MAX)
		refuse("--size takes at most %d sizes", SIZES_MAX);
	options->sizes[options->size_count++] = size;
}

static void parse_sizes(struct options *options, char *list)
{
	options->size_count = 0;
	while (list) {
		char *upper = strsep(&list, ",");
		const char *lower = *upper == '-' ? upper : strsep(&upper, "-");
		const uint64_t first = parse_bytes("size", lower);
		const uint64_t last = upper ? parse_bytes("size", upper) : first;

		if (first > last)
			refuse("--size takes a range from small to large, not %s-%s", lower, upper);
		for (uint64_t size = first; size < last; size *= 2)
			add_size(options, size);
		add_size(options, last);
	}
}

/* Takes the form that the haul command prints, too. */
static const char *parse_address(char *text)
{
	const size_t length = strlen(text);

	if (strncmp(text, SCHEME, strlen(SCHEME)) != 0)
		return text;
	if (length > strlen(SCHEME) && text[length - 1] == '/')
		text[length - 1] = '\0';
	return text + strlen(SCHEME);
}

static void set_format(struct options *options, enum format format)
{
	if (options->format != FORMAT_TABLE && options->format != format)
		refuse("give --json or --csv, not both");
	options->format = format;
}

static void parse_cpus(const char *name, const char *text, cpu_set_t *cpus)
{
	const char *next = text;
	cpu_set_t allowed;
	char *end;

	CPU_ZERO(cpus);
	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		refuse("--%s: cannot read this process's CPUs: %s", name, strerror(errno));
	do {
		const unsigned long first = strtoul(next, &end, 10);
		const unsigned long last = *end == '-' ? strtoul(end + 1, &end, 10) : first;

		if (!isdigit((unsigned char)*next) || (*end && *end != ',') || first > last)
			refuse("--%s takes a list such as 0,2-3, not '%s'", name, text);
		for (unsigned long cpu = first; cpu <= last; cpu++) {
			if (!CPU_ISSET(cpu, &allowed))
				refuse("--%s: this process may not run on CPU %lu", name, cpu);
			CPU_SET(cpu, cpus);
		}
		next = end + 1;
	} while (*end);
}

static void add_setting(struct settings *settings, const char *text)
{
	if (settings->count == SETTINGS_MAX)
		refuse("at most %d -o or -O options; one may hold several keys", SETTINGS_MAX);
	settings->texts[settings->count++] = text;
}

static void take_option(struct options *options, int letter, const char *name, char *text)
{
	static const char *const transports[] = { "auto", "shm", "verbs", "tcp" };
	static const char *const homes[] = { "cpu", "nic" };

	switch (letter) {
	case 'l':
		options->listen = parse_address(text);
		break;
	case 'p':
		options->op = parse_choice(name, text, op_names, OP_KINDS);
		break;
	case 's':
		parse_sizes(options, text);
		break;
	case 'S':
		options->span = parse_bytes(name, text);
		break;
	case 'x':
		options->scatter = true;
		break;
	case 'M':
		options->memory = parse_choice(name, text, memory_names, MEMORY_KINDS);
		break;
	case 'P':
		options->peers = (uint32_t)parse_number(name, text, PEERS_MAX);
		break;
	case 'g':
		options->segments = (uint32_t)parse_number(name, text, HAUL_SEGMENTS_MAX);
		break;
	case 'I':
		options->visible = true;
		break;
	case 'B':
		options->beside = parse_bytes(name, text);
		break;
	case 'y':
		options->priority = parse_choice(name, text, priority_names, PRIORITY_KINDS);
		break;
	case 'Y':
		options->beside_priority = parse_choice(name, text, priority_names, PRIORITY_KINDS);
		break;
	case 'L':
		options->limit = parse_bytes(name, text);
		break;
	case 'k':
		options->checksum = true;
		break;
	case 'i':
		options->idle = (uint32_t)parse_number(name, text, DEPTH_MAX);
		break;
	case 'd':
		options->depth = (uint32_t)parse_number(name, text, DEPTH_MAX);
		break;
	case 'b':
		options->batch = (uint32_t)parse_number(name, text, DEPTH_MAX);
		break;
	case 't':
		options->threads = (uint32_t)parse_number(name, text, THREADS_MAX);
		break;
	case 'w':
		options->workers = (uint32_t)parse_number(name, text, THREADS_MAX);
		break;
	case 'D':
		options->deadline_ms = (uint32_t)parse_number(name, text, HAUL_FOREVER - 1);
		break;
	case 'n':
		options->count = parse_number(name, text, INT64_MAX);
		break;
	case 'e':
		options->duration_ns = parse_seconds(name, text);
		break;
	case 'W':
		options->warmup_ns = parse_seconds(name, text);
		break;
	case 'T':
		options->transport =
			parse_choice(name, text, transports, COUNT_OF(transports)) ? text : NULL;
		break;
	case 'H':
		options->nic_atomics = parse_choice(name, text, homes, COUNT_OF(homes));
		break;
	case 'v':
		options->verify = true;
		break;
	case 'm':
		options->mappable = true;
		break;
	case 'j':
		set_format(options, FORMAT_JSON);
		break;
	case 'J':
		set_format(options, FORMAT_CSV);
		break;
	case 'G':
		options->plot = text;
		break;
	case 'E':
		options->interval_ns = parse_seconds(name, text);
		break;
	case 'R':
		options->rate = parse_number(name, text, RATE_MAX);
		break;
	case 'N':
		options->clients = (uint32_t)parse_number(name, text, PEERS_MAX);
		break;
	case '2':
		options->bidirectional = true;
		break;
	case 'r':
		options->reactor = true;
		break;
	case 'c':
		parse_cpus(name, text, &options->cpus);
		break;
	case 'C':
		parse_cpus(name, text, &options->target_cpus);
		break;
	case 'o':
		add_setting(&options->settings, text);
		break;
	case 'O':
		add_setting(&options->target_settings, text);
		break;
	case 'h':
		fputs(usage_text, stdout);
		exit(EXIT_SUCCESS);
	case 'V':
		printf("haul-bench %s\n", haul_version());
		exit(EXIT_SUCCESS);
	default: /* getopt has already printed the error */
		exit_with_hint();
	}
}

static void settle_sizes(struct options *options)
{
	if (op_is_atomic(options->op)) {
		options->sizes[0] = sizeof(uint64_t);
		options->size_count = 1;
	} else if (!options->size_count) {
		for (unsigned i = 0; i < COUNT_OF(sweep); i++)
			if (sweep[i] >= options->segments &&
			    (!options->span || sweep[i] <= options->span))
				options->sizes[options->size_count++] = sweep[i];
		if (!options->size_count) /* for the checks below to say why */
			options->sizes[options->size_count++] = sweep[0];
	}
	for (unsigned i = 0; i < options->size_count; i++) {
		if (options->sizes[i] < options->segments)
			refuse("an op of %" PRIu64 " bytes cannot be split into %u segments",
			       options->sizes[i], options->segments);
		if (options->span && options->span < options->sizes[i])
			refuse("--span of %" PRIu64 " bytes cannot hold an op of %" PRIu64,
			       options->span, options->sizes[i]);
	}
}

static void settle_threads(struct options *options)
{
	if (!options->workers)
		options->workers = options->threads;
	if (options->listen)
		return;
	if (!options->workers)
		options->workers = 1;
	if (!options->threads)
		options->threads = options->workers;
	if (options->reactor && options->threads != options->workers)
		refuse("with --reactor each thread drives one worker, so --threads must equal "
		       "--workers");
}

static const char *role_conflict(const struct options *options)
{
	if (options->listen && options->address)
		return "give --listen or an address to drive, not both";
	if (!options->own_target &&
	    (options->target_settings.count || CPU_COUNT(&options->target_cpus)))
		return "-O and --target-cpus are only for a target in this process";
	if (options->clients && !options->listen)
		return "--clients is for a target: give it with --listen";
	if (options->listen &&
	    (options->interval_ns || options->plot || options->rate || options->bidirectional))
		return "--interval, --plot, --rate and --bidirectional are for the client";
	return NULL;
}

const char *options_conflict(const struct options *options)
{
	if (options->depth && options->batch > options->depth)
		return "--batch does not fit in --depth";
	if (options->beside && options->verify)
		return "--verify does not cover --beside";
	if (options->beside_priority != PRIORITY_NORMAL && !options->beside)
		return "--beside-priority is for --beside";
	if ((options->checksum || options->limit) && op_is_atomic(options->op))
		return "--checksum and --limit do not apply to --op cas and faa";
	if (options->nic_atomics && !op_is_atomic(options->op))
		return "--home is for --op cas and faa";
	if (options->memory != MEMORY_ARENA && op_is_atomic(options->op))
		return "--memory does not apply to an atomic, which has no buffer";
	if (options->visible && options->op != OP_WRITE)
		return "--visible is for --op write";
	if (options->segments && !op_is_transfer(options->op))
		return "--segments is for --op read and write";
	if (options->scatter && !op_is_transfer(options->op))
		return "--scatter is for --op read and write";
	if (options->scatter && options->verify)
		return "--verify does not cover --scatter";
	if (options->bidirectional && (options->peers > 1 || options->beside))
		return "--bidirectional does not cover --peers or --beside";
	return role_conflict(options);
}

void options_parse(struct options *options, int argc, char **argv)
{
	int letter, index = 0;

	*options = (struct options){ .op = OP_WRITE, .peers = 1 };
	while ((letter = getopt_long(argc, argv, "ho:O:", long_options, &index)) != -1)
		take_option(options, letter, long_options[index].name, optarg);
	if (optind < argc)
		options->address = parse_address(argv[optind++]);
	if (optind < argc)
		refuse("one address is enough; what is '%s'?", argv[optind]);

	options->own_target = !options->listen && !options->address;
	if (options_conflict(options))
		refuse("%s", options_conflict(options));
	settle_sizes(options);
	settle_threads(options);
	/* The target's CPU checks the bytes. */
	if (options->verify && options->op == OP_WRITE)
		options->visible = true;
	if (!options->count && !options->duration_ns)
		options->duration_ns = NS_PER_S;
}
