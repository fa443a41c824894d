/* Opens an engine with the command line's settings, and places threads. Runs on the main thread. */
#include "side.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void log_line(void *arg, enum haul_log_level level, const char *line)
{
	(void)arg;
	(void)level;
	complain("%s", line);
}

static int nth_cpu(const cpu_set_t *cpus, unsigned n)
{
	int cpu = 0;

	while (!CPU_ISSET(cpu, cpus) || n--)
		cpu++;
	return cpu;
}

static int set_cpus(struct haul_config *config, const cpu_set_t *cpus)
{
	char list[CPU_SETSIZE * sizeof("1023,")];
	size_t used = 0;

	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, cpus))
			used += (size_t)snprintf(list + used, sizeof(list) - used, ",%d", cpu);
	return used ? haul_config_set(config, "cpus", list + 1) : 0;
}

static int set_workers(struct haul_config *config, uint32_t workers)
{
	char number[sizeof("4294967295")];

	snprintf(number, sizeof(number), "%u", workers);
	return workers ? haul_config_set(config, "workers", number) : 0;
}

static int apply(struct haul_config *config, const struct settings *settings)
{
	int error = 0;

	for (unsigned i = 0; settings && !error && i < settings->count; i++)
		error = haul_config_parse(config, settings->texts[i]);
	return error;
}

static bool configure(struct haul_config *config, const struct options *options,
		      const struct settings *more)
{
	haul_config_set_log(config, log_line, NULL);
	if (options->reactor && haul_config_set(config, "reactor", "yes"))
		return false;
	if (options->transport && haul_config_set(config, "transports", options->transport))
		return false;
	return !set_workers(config, options->workers) && !set_cpus(config, &options->cpus) &&
	       !apply(config, &options->settings) && !apply(config, more);
}

int side_exit_status(int error)
{
	if (error == -EINVAL)
		return EXIT_USAGE;
	return error ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int adopt_settings(struct options *options, struct haul_engine *engine)
{
	char transports[HAUL_TEXT_MAX] = "", reactor[HAUL_WORD_MAX] = "";
	struct haul_config *config;

	if (haul_engine_config(engine, &config)) {
		complain("%s", haul_last_error());
		return EXIT_FAILURE;
	}
	haul_config_get(config, "transports", transports, sizeof(transports));
	haul_config_get(config, "reactor", reactor, sizeof(reactor));
	haul_config_free(config);
	options->workers = haul_worker_count(engine);
	options->reactor = !strcmp(reactor, "yes");
	/* A client goes on to check which transport it gets. A target cannot. */
	if (!options->transport || !strcmp(transports, options->transport) ||
	    (!options->listen && strstr(transports, options->transport)))
		return EXIT_SUCCESS;
	complain("--transport %s conflicts with transports=%s, from HAUL_OPTIONS or -o",
		 options->transport, transports);
	return EXIT_USAGE;
}

int side_open(struct options *options, const struct settings *more, struct haul_engine **engine)
{
	struct haul_config *config = NULL;
	int error = haul_config_new(&config);

	if (!error)
		error = configure(config, options, more) ? haul_engine_open(config, engine)
							 : -EINVAL;
	if (error)
		complain("%s", haul_last_error());
	haul_config_free(config);
	if (error)
		return side_exit_status(error);

	const int status = adopt_settings(options, *engine);

	if (status)
		haul_engine_close(*engine);
	return status;
}

struct haul_queue *side_open_queue(struct haul_engine *engine, unsigned index, uint32_t depth)
{
	const struct haul_queue_attr attr = {
		.depth = depth,
		.peer_depth = depth,
		.flags = HAUL_QUEUE_ON_WORKER,
		.worker = index % haul_worker_count(engine),
	};
	struct haul_queue *queue = NULL;

	if (haul_queue_open(engine, &attr, &queue))
		complain("%s", haul_last_error());
	return queue;
}

cpu_set_t side_thread_cpus(const struct options *options, unsigned index)
{
	const cpu_set_t *cpus = &options->cpus;
	const unsigned count = (unsigned)CPU_COUNT(cpus);
	cpu_set_t one;

	if (!options->reactor || !count)
		return *cpus;
	CPU_ZERO(&one);
	CPU_SET(nth_cpu(cpus, index % count), &one);
	return one;
}

bool side_start_thread(pthread_t *thread, const cpu_set_t *cpus, void *(*run)(void *), void *arg)
{
	pthread_attr_t attr;
	int error = 0;

	pthread_attr_init(&attr);
	if (CPU_COUNT(cpus))
		error = pthread_attr_setaffinity_np(&attr, sizeof(*cpus), cpus);
	if (!error)
		error = pthread_create(thread, &attr, run, arg);
	pthread_attr_destroy(&attr);
	if (error)
		complain("cannot start a thread: %s", strerror(error));
	return !error;
}

void side_share_cpus(struct options *options)
{
	cpu_set_t allowed;

	if (CPU_COUNT(&options->cpus) || CPU_COUNT(&options->target_cpus) ||
	    sched_getaffinity(0, sizeof(allowed), &allowed))
		return;

	const unsigned half = (unsigned)CPU_COUNT(&allowed) / 2;

	if (half < MAX(options->threads, options->workers))
		return;
	for (unsigned i = 0; i < half; i++) {
		CPU_SET(nth_cpu(&allowed, i), &options->cpus);
		CPU_SET(nth_cpu(&allowed, half + i), &options->target_cpus);
	}
}
