/* `haul serve`: runs the file server until a signal stops it. */
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "cli/cli.h"
#include "file/server.h"

#define LISTEN_MAX 16
#define CORES_MAX 32 /* the default limit, because each core needs its own buffers */
/* These settings limit how many requests can be waiting for a buffer. */
#define REQUEST_LIMITS "max_peers=1024 credits=32 message_memory=16K"

enum {
	OPTION_LISTEN = CLI_OWN,
	OPTION_WRITABLE
};

struct serve {
	const struct cli *cli;
	bool writable;
	unsigned listens;
	const char *listen[LISTEN_MAX];
	sigset_t stop;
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
			json_close(&json, '}');
		} else {
			fputs("Serving ", stdout);
			print_escaped(stdout, directory, strlen(directory));
			printf(" (%s) at haul://%s/\n", serve->writable ? "writable" : "read-only",
			       address);
		}
	}
	fflush(stdout);
}

static int serve_store(const struct serve *serve, struct haul_engine *engine, struct store *store)
{
	struct server *server;
	const char *why;
	int status = EXIT_SUCCESS, signal_number;

	/* Start the server before listening, so that even the first call has a subscriber. */
	if (server_start(engine, store, &server, &why))
		return cli_fail("cannot start the server: %s", why);
	if (server->cores[0].ring_error)
		cli_fail("warning: no io_uring (%s), so threads do the disk I/O",
			 strerror(-server->cores[0].ring_error));
	for (unsigned i = 0; i < serve->listens && !status; i++)
		if (haul_listen(engine, serve->listen[i]))
			status = cli_fail("%s", haul_last_error());
	if (!status) {
		announce(serve, engine);
		sigwait(&serve->stop, &signal_number);
	}
	server_stop(server);
	return status;
}

/* Blocks the stop signals. New threads inherit the mask, so only sigwait() receives them. */
static void prepare_process(struct serve *serve)
{
	struct rlimit files;

	sigemptyset(&serve->stop);
	sigaddset(&serve->stop, SIGINT);
	sigaddset(&serve->stop, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &serve->stop, NULL);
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

static int run(struct cli *cli)
{
	static const struct option options[] = {
		{ "listen", required_argument, NULL, OPTION_LISTEN },
		{ "writable", no_argument, NULL, OPTION_WRITABLE },
		CLI_OPTIONS,
	};
	struct serve serve = { .cli = cli };
	struct store *store;

	for (int option; (option = cli_option(cli, "ho:", options)) != -1;)
		if (option == OPTION_WRITABLE)
			serve.writable = true;
		else if (serve.listens < LISTEN_MAX)
			serve.listen[serve.listens++] = optarg;
		else
			cli_misuse(cli, "more than %d addresses to listen on", LISTEN_MAX);
	cli_operands(cli, 1, 1);
	if (!serve.listens)
		cli_misuse(cli, "missing --listen HOST:PORT");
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
		 "      --writable          let clients create and change files\n",
	.run = run,
};
