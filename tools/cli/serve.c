/* `haul serve`: runs the file server until a signal stops it. */
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "cli/cli.h"
#include "cli/journal.h"
#include "cli/metrics.h"
#include "file/server.h"
#include "file/sweep.h"

#define LISTEN_MAX 16
#define DRAIN_DEFAULT (10ull * NS_PER_S)
#define CORES_MAX 32 /* the default limit, because each core needs its own buffers */
/* These settings limit how many requests can be waiting for a buffer. */
#define REQUEST_LIMITS "max_peers=1024 credits=32 message_memory=16K"

enum {
	OPTION_LISTEN = CLI_OWN,
	OPTION_WRITABLE,
	OPTION_METRICS,
	OPTION_LOG,
	OPTION_DRAIN
};

struct serve {
	const struct cli *cli;
	bool writable, log;
	uint64_t drain_ns;
	unsigned listens;
	struct file_url listen[LISTEN_MAX], metrics_at;
	struct metrics metrics;
	struct sweep sweep;
	sigset_t signals;
};

static void announce(const struct serve *serve, struct haul_engine *engine)
{
	const char *directory = serve->cli->argv[0];
	char address[HAUL_ADDRESS_MAX];
	struct json json = { 0 };

	for (unsigned i = 0; !haul_engine_address(engine, i, address); i++) {
		if (serve->cli->json) {
			json_open(&json, NULL, '{');
			json_text(&json, "address", address);
			json_text(&json, "directory", directory);
			json_bool(&json, "writable", serve->writable);
			if (*serve->metrics.url)
				json_text(&json, "metrics", serve->metrics.url);
			json_close(&json, '}');
		} else {
			fputs("Serving ", stdout);
			print_escaped(stdout, directory, strlen(directory));
			printf(" (%s) at haul://%s/\n", serve->writable ? "writable" : "read-only",
			       address);
		}
	}
	if (*serve->metrics.url && !serve->cli->json)
		printf("Metrics are at %s\n", serve->metrics.url);
	fflush(stdout);
}

static void reload_keys(struct haul_engine *engine)
{
	if (haul_reload_keys(engine, HAUL_END_SESSIONS))
		cli_fail("the keys were not reloaded: %s", haul_last_error());
	else
		cli_fail("reloaded the keys");
}

/* Waits for a signal, without limit if `time` is NULL. Returns whether one says to stop. */
static bool told_to_stop(const struct serve *serve, struct haul_engine *engine,
			 const struct timespec *time)
{
	const int number = sigtimedwait(&serve->signals, NULL, time);

	if (number == SIGHUP)
		reload_keys(engine);
	return number == SIGINT || number == SIGTERM;
}

static bool drain(const struct serve *serve, struct server *server)
{
	const struct timespec step = { .tv_nsec = SERVER_STEP_MS * (NS_PER_S / 1000) };

	for (const uint64_t start = cli_now(); !server_drain_step(server);)
		if (cli_now() - start >= serve->drain_ns ||
		    told_to_stop(serve, server->engine, &step))
			return false;
	return true;
}

/* Something may be stuck, such as a disk or the log. So one more signal kills the process. */
static void give_up_draining(struct serve *serve)
{
	sigdelset(&serve->signals, SIGHUP);
	pthread_sigmask(SIG_UNBLOCK, &serve->signals, NULL);
	cli_fail("warning: stopping before all clients have finished");
}

static int open_for_clients(struct serve *serve, struct haul_engine *engine,
			    const struct store *store)
{
	const int error = serve->writable ? sweep_start(&serve->sweep, store) : 0;

	if (error)
		return cli_fail("cannot start a thread: %s", strerror(-error));
	if (*serve->metrics_at.address &&
	    metrics_start(&serve->metrics, engine, serve->metrics_at.address))
		return EXIT_FAILURE;
	for (unsigned i = 0; i < serve->listens; i++)
		if (haul_listen(engine, serve->listen[i].address))
			return cli_fail("%s", haul_last_error());
	return EXIT_SUCCESS;
}

static int serve_store(struct serve *serve, struct haul_engine *engine, struct store *store)
{
	struct server *server;
	const char *why;

	/* Start the server before listening, so that even the first call has a subscriber. */
	if (server_start(engine, store, serve->log ? journal_call : NULL, &server, &why))
		return cli_fail("cannot start the server: %s", why);
	if (server->cores[0].ring_error)
		cli_fail("warning: no io_uring (%s), so threads do the disk I/O",
			 strerror(-server->cores[0].ring_error));

	const int status = open_for_clients(serve, engine, store);

	if (!status) {
		announce(serve, engine);
		while (!told_to_stop(serve, engine, NULL))
			continue;
		if (!drain(serve, server))
			give_up_draining(serve);
	}
	sweep_stop(&serve->sweep);
	metrics_stop(&serve->metrics);
	server_stop(server);
	return status;
}

/* Blocks the signals. New threads inherit the mask, so only told_to_stop() receives them. */
static void prepare_process(struct serve *serve)
{
	struct rlimit files;

	sigemptyset(&serve->signals);
	sigaddset(&serve->signals, SIGINT);
	sigaddset(&serve->signals, SIGTERM);
	sigaddset(&serve->signals, SIGHUP);
	pthread_sigmask(SIG_BLOCK, &serve->signals, NULL);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGPIPE, SIG_IGN);
	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
}

static struct haul_engine *open_engine(const struct cli *cli)
{
	char defaults[HAUL_TEXT_MAX];
	cpu_set_t cpus;
	const int cores = sched_getaffinity(0, sizeof(cpus), &cpus) ? CORES_MAX : CPU_COUNT(&cpus);

	snprintf(defaults, sizeof(defaults),
		 "reactor=yes workers=%d max_message=%u " REQUEST_LIMITS, MIN(cores, CORES_MAX),
		 FILE_REQUEST_MAX);
	return cli_engine(cli, defaults);
}

static void parse(struct cli *cli, struct serve *serve)
{
	static const struct option options[] = {
		{ "listen", required_argument, NULL, OPTION_LISTEN },
		{ "writable", no_argument, NULL, OPTION_WRITABLE },
		{ "metrics", required_argument, NULL, OPTION_METRICS },
		{ "log", no_argument, NULL, OPTION_LOG },
		{ "drain", required_argument, NULL, OPTION_DRAIN },
		CLI_OPTIONS,
	};

	for (int option; (option = cli_option(cli, "ho:", options)) != -1;)
		if (option == OPTION_WRITABLE)
			serve->writable = true;
		else if (option == OPTION_METRICS)
			serve->metrics_at = cli_address(cli, optarg);
		else if (option == OPTION_LOG)
			serve->log = true;
		else if (option == OPTION_DRAIN)
			serve->drain_ns = cli_time(cli, "--drain", optarg);
		else if (serve->listens < LISTEN_MAX)
			serve->listen[serve->listens++] = cli_address(cli, optarg);
		else
			cli_misuse(cli, "more than %d addresses to listen on", LISTEN_MAX);
	cli_operands(cli, 1, 1);
	if (!serve->listens)
		cli_misuse(cli, "missing --listen HOST:PORT");
}

static int run(struct cli *cli)
{
	struct serve serve = { .cli = cli, .drain_ns = DRAIN_DEFAULT };
	struct store *store;

	parse(cli, &serve);
	prepare_process(&serve);

	const int error = store_open(cli->argv[0], serve.writable, &store);

	if (error)
		return cli_fail("cannot serve '%s': %s", cli->argv[0],
				error == -ENOSYS ? "this needs openat2, from Linux 5.6"
						 : strerror(-error));

	struct haul_engine *engine = open_engine(cli);
	const int status = engine ? serve_store(&serve, engine, store) : EXIT_FAILURE;

	if (engine)
		haul_engine_close(engine);
	store_close(store);
	return status;
}

const struct command serve_command = {
	.name = "serve",
	.summary = "serve a directory to haul cp, haul ls and the nbdkit plugin",
	.usage = "DIR --listen HOST:PORT [--writable]\n\n"
		 "      --listen HOST:PORT  accept clients at this address; may be repeated;\n"
		 "                          port 0 picks a free port\n"
		 "      --writable          let clients create and change files\n"
		 "      --log               print each write and each refusal\n"
		 "      --metrics HOST:PORT serve /metrics there, for Prometheus\n"
		 "      --drain TIME        on SIGTERM, give copies this long to finish the files\n"
		 "                          that they have begun (default: 10s)\n",
	.run = run,
};
