/* `haul cp`: reads the command line, and runs the copy, on the main thread. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/operands.h"
#include "cli/single.h"

#define PATIENCE_DEFAULT (15ull * NS_PER_S)
/*
 * The time-out is long because a call may wait for a slow disk. --wait detects a dead server
 * sooner.
 */
#define ENGINE_DEFAULTS "workers=1 pin=no timeout=600s log_level=error"

static volatile sig_atomic_t interrupted;

static void note_signal(int number)
{
	interrupted = number;
}

/* The first signal lets the copy remove its partial files. A second one kills the process. */
static void catch_signals(void)
{
	static const int numbers[] = { SIGINT, SIGTERM, SIGHUP };
	const struct sigaction action = {
		.sa_handler = note_signal,
		.sa_flags = SA_RESETHAND | SA_RESTART,
	};
	struct sigaction old;

	signal(SIGXFSZ, SIG_IGN);
	for (size_t i = 0; i < COUNT(numbers); i++)
		if (!sigaction(numbers[i], NULL, &old) && old.sa_handler != SIG_IGN)
			sigaction(numbers[i], &action, NULL);
}

static void print_summary(const struct copy *copy, uint64_t nanoseconds)
{
	struct haul_peer_info info;
	struct json json = { 0 };

	json_open(&json, NULL, '{');
	json_value(&json, "files", "%" PRIu64, copy->counts.files);
	json_value(&json, "directories", "%" PRIu64, copy->counts.directories);
	json_value(&json, "links", "%" PRIu64, copy->counts.links);
	json_value(&json, "bytes", "%" PRIu64, copy->counts.bytes);
	json_value(&json, "unchanged", "%" PRIu64, copy->counts.unchanged);
	json_value(&json, "errors", "%" PRIu64, copy->errors);
	json_value(&json, "seconds", "%.3f", (double)nanoseconds / NS_PER_S);
	json_open(&json, "servers", '[');
	for (const struct end *end = copy->jobs->ends; end; end = end->next) {
		if (!end->peer ||
		    haul_peer_describe(copy->jobs->engine, end->peer, &info, sizeof(info)))
			continue;
		json_open(&json, NULL, '{');
		json_text(&json, "address", end->address);
		json_text(&json, "transport", haul_transport_name(info.transport));
		json_close(&json, '}');
	}
	json_close(&json, ']');
	json_close(&json, '}');
}

/* Returns the id of a server's directory, which changes when its host boots, or else 0. */
static uint64_t boot_mark(struct copy *copy)
{
	struct file_entry entry;

	return !copy->to->peer || single_stat(copy, copy->to, ".", true, &entry)
		       ? 0
		       : entry.head.attr.id;
}

/*
 * If the destination's host went down, it may have lost names that it had not yet synced. An update
 * then copies whatever is missing.
 */
static void copy_all(struct operands *operands)
{
	struct copy *copy = &operands->copy;
	uint64_t instance = jobs_instance(copy->jobs, copy->to), mark = boot_mark(copy);

	if (copy->update && !(copy->to->features & FILE_HAS_UPDATE))
		cli_fail("warning: the server at %s is too old for -u, so trees are copied in full",
			 copy->to->address);
	operands_copy(operands);

	const struct counts counts = copy->counts;

	while (!copy->errors && !copy->stopping &&
	       instance != jobs_instance(copy->jobs, copy->to)) {
		const uint64_t earlier = mark;

		instance = jobs_instance(copy->jobs, copy->to);
		mark = boot_mark(copy);
		if (mark && mark == earlier)
			break;
		copy->update = true;
		copy->progress.enabled = false;
		operands_copy(operands);
	}
	copy->counts = counts;
}

static int copy_with(const struct cli *cli, struct operands *operands, struct haul_engine *engine)
{
	const uint64_t start = cli_now();
	struct copy *copy = &operands->copy;

	copy->jobs = jobs_open(engine);
	if (!copy->jobs)
		return EXIT_FAILURE;
	catch_signals();
	if (operands_examine_destination(operands))
		copy_all(operands);
	progress_clear(&copy->progress);
	if (cli->json)
		print_summary(copy, cli_now() - start);
	jobs_close(copy->jobs);
	return copy->errors || copy->stopping ? EXIT_FAILURE : EXIT_SUCCESS;
}

/*
 * To scp and rsync, a colon before the first slash names a host. Such a source is taken as local if
 * it exists, because a shell's pattern may have produced it.
 */
static struct file_url parse_operand(const struct cli *cli, const char *text, enum side side)
{
	struct stat st;

	if (file_url_has_scheme(text))
		return cli_url(cli, text);
	if (text[strcspn(text, ":/")] == ':' && (side == AT_TARGET || lstat(text, &st)))
		cli_misuse(cli,
			   "'%s' looks like an address. For a server, write haul://HOST:PORT/PATH. "
			   "For a local file, write './%s'",
			   text, text);
	return (struct file_url){ .path = text };
}

static void parse_options(struct cli *cli, struct operands *operands)
{
	static const struct option options[] = {
		{ "recursive", no_argument, NULL, 'r' },
		{ "no-target-directory", no_argument, NULL, 'T' },
		{ "update", no_argument, NULL, 'u' },
		{ "quiet", no_argument, NULL, 'q' },
		{ "wait", required_argument, NULL, CLI_OWN },
		CLI_OPTIONS,
	};
	struct copy *copy = &operands->copy;

	for (int option; (option = cli_option(cli, "rRapfTuqho:", options)) != -1;)
		if (option == 'r' || option == 'R' || option == 'a')
			copy->follow = false;
		else if (option == 'T')
			operands->no_directory = true;
		else if (option == 'u')
			copy->update = true;
		else if (option == 'q')
			copy->progress.enabled = false;
		else if (option == CLI_OWN)
			copy->patience = cli_time(cli, "--wait", optarg);
	cli_operands(cli, 2, operands->no_directory ? 2 : INT_MAX);
}

static int run(struct cli *cli)
{
	struct operands operands = {
		.copy.follow = true,
		.copy.patience = PATIENCE_DEFAULT,
		.copy.interrupted = &interrupted,
		.copy.progress.enabled = isatty(STDERR_FILENO),
	};

	parse_options(cli, &operands);
	operands.count = (size_t)cli->argc - 1;
	operands.destination = parse_operand(cli, cli->argv[operands.count], AT_TARGET);
	operands.sources = calloc(operands.count, sizeof(*operands.sources));
	if (!operands.sources)
		return cli_fail("%s", strerror(ENOMEM));
	for (size_t i = 0; i < operands.count; i++)
		operands.sources[i].url = parse_operand(cli, cli->argv[i], AT_SOURCE);

	struct haul_engine *engine = cli_engine(cli, ENGINE_DEFAULTS);
	const int status = engine ? copy_with(cli, &operands, engine) : EXIT_FAILURE;

	if (engine)
		haul_engine_close(engine);
	free(operands.sources);
	if (interrupted) {
		fflush(stdout);
		raise(interrupted);
	}
	return status;
}

const struct command cp_command = {
	.name = "cp",
	.summary = "copy files and trees; any operand may be haul://HOST:PORT/PATH",
	.usage = "[-r] SOURCE... DESTINATION\n\n"
		 "  -r, -R, -a, --recursive copy directories, and copy symbolic links as links\n"
		 "  -T, --no-target-directory\n"
		 "                          use DESTINATION as the name of the copy, even if it\n"
		 "                          is an existing directory\n"
		 "  -u, --update            skip a file whose copy has its size, time and mode\n"
		 "  -q, --quiet             show no progress bar\n"
		 "      --wait TIME         give up on a server that has been down for this long\n"
		 "                          (default: 15s)\n"
		 "  -p, -f                  ignored: modes and times are always kept, and\n"
		 "                          existing files are always replaced\n",
	.run = run,
};
