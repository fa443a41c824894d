/* haul-bench: runs the target, the client, or both. Runs on the main thread. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "client.h"
#include "side.h"
#include "target.h"

static int serve_until_stopped(const struct options *options)
{
	struct target *target;
	sigset_t signals;
	int caught;

	/* Block these before any thread starts, so that only sigwait() receives them. */
	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &signals, NULL);

	const int status = target_start(options, &options->cpus, options->listen, &target);

	if (status)
		return status;
	printf("listening on %s\n", target_address(target));
	fflush(stdout);
	sigwait(&signals, &caught);
	target_stop(target);
	return EXIT_SUCCESS;
}

static int run_both_sides(struct options *options)
{
	struct target *target;

	side_share_cpus(options);

	int status = target_start(options, &options->target_cpus, "127.0.0.1:0", &target);

	if (status)
		return status;
	status = client_run(options, target_address(target));
	target_stop(target);
	return status;
}

int main(int argc, char **argv)
{
	struct options options;
	int status;

	options_parse(&options, argc, argv);
	if (options.listen)
		status = serve_until_stopped(&options);
	else if (options.address)
		status = client_run(&options, options.address);
	else
		status = run_both_sides(&options);
	if (fflush(stdout) || ferror(stdout)) {
		complain("cannot write to standard output");
		return EXIT_FAILURE;
	}
	return status;
}
