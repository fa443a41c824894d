/* haul-bench: runs the target, the client, or both. Runs on the main thread. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "client.h"
#include "side.h"
#include "signals.h"
#include "target.h"

static int serve_until_stopped(const char *address)
{
	printf("listening on %s\n", address);
	fflush(stdout);
	while (!signals_wait(SECONDS_MAX * NS_PER_S))
		continue;
	return EXIT_SUCCESS;
}

/* Runs a target until it is stopped, or else for as long as a client in this process needs it. */
static int run_target(struct options *options, struct options *client)
{
	char address[HAUL_ADDRESS_MAX];
	struct haul_engine *engine;
	int status = side_open(options, &options->target_settings, &engine);

	if (status)
		return status;

	struct target *target = target_start(options, engine);

	if (target) {
		const int error = haul_listen(engine, client ? "127.0.0.1:0" : options->listen)
					  ?: haul_engine_address(engine, 0, address);

		if (error) {
			complain("%s", haul_last_error());
			status = side_exit_status(error);
		} else {
			status =
				client ? client_run(client, address) : serve_until_stopped(address);
		}
		target_stop(target);
	}
	haul_engine_close(engine);
	return target ? status : EXIT_FAILURE;
}

static int run_both_sides(struct options *options)
{
	side_share_cpus(options);

	struct options for_target = *options;

	for_target.cpus = options->target_cpus;
	return run_target(&for_target, options);
}

int main(int argc, char **argv)
{
	struct options options;
	int status;

	options_parse(&options, argc, argv);
	signals_hold(true);
	if (options.listen)
		status = run_target(&options, NULL);
	else if (options.address)
		status = client_run(&options, options.address);
	else
		status = run_both_sides(&options);
	if (fflush(stdout) || ferror(stdout)) {
		complain("cannot write to standard output");
		return EXIT_FAILURE;
	}
	if (status > EXIT_SIGNAL) {
		signals_hold(false);
		raise(status - EXIT_SIGNAL);
	}
	return status;
}
