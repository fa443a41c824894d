/* Assembles an engine, and takes it down. On the application's threads. */
#include "api/engine.h"

#include <glob.h>

#include "base/error.h"
#include "base/process.h"
#include "base/thread.h"
#include "queue/queue.h"
#include "transport/transports.h"
#include "worker/loop.h"

const char *haul_version(void)
{
	return PACKAGE_VERSION;
}

static int cpu_numa_node(int cpu)
{
	char pattern[64];
	glob_t found;
	int node = -1;

	text_format(pattern, sizeof(pattern), "/sys/devices/system/cpu/cpu%d/node[0-9]*", cpu);
	if (glob(pattern, GLOB_NOSORT, NULL, &found) == 0) {
		node = (int)strtol(strrchr(found.gl_pathv[0], 'e') + 1, NULL, 10);
		globfree(&found);
	}
	return node;
}

static int cpu_next(const cpu_set_t *cpus, int cpu)
{
	do
		cpu = (cpu + 1) % CPU_SETSIZE;
	while (!CPU_ISSET((size_t)cpu, cpus));
	return cpu;
}

/* For a `cpu` of -1, the worker may use any of those that the configuration names. */
static void engine_pin_worker(struct haul_worker *worker, int cpu)
{
	struct engine_shared *shared = worker->shared;
	cpu_set_t cpus = shared->config.cpus;

	if (cpu >= 0) {
		CPU_ZERO(&cpus);
		CPU_SET((size_t)cpu, &cpus);
	}
	if (CPU_COUNT(&cpus) &&
	    (errno = pthread_setaffinity_np(worker->thread, sizeof(cpus), &cpus))) {
		fail_errno("cannot pin the workers to CPUs (see pin and cpus)");
		log_refusal(&shared->log, REFUSED_PINNING);
	}
}

/*
 * Unless the configuration names the CPUs, workers take those that follow the caller's own. So the
 * first worker avoids the caller's CPU, and engines in different processes choose different ones.
 */
static int engine_start_workers(struct engine_shared *shared)
{
	const struct config *config = &shared->config;
	const bool named = CPU_COUNT(&config->cpus);
	cpu_set_t cpus = config->cpus;
	int cpu = named ? -1 : sched_getcpu();

	if (!named)
		process_cpus(&cpus);
	const bool pin = CPU_COUNT(&cpus) && (config->reactor ? named : config->pin);

	for (size_t i = 0; i < config->workers; i++) {
		struct haul_worker *worker = shared->workers[i];

		if (pin) {
			cpu = cpu_next(&cpus, cpu);
			worker->numa_node = cpu_numa_node(cpu);
		}
		worker_find_transports(worker);
		if (config->reactor)
			continue;
		const int error = worker_start(worker);

		if (error)
			return error;
		engine_pin_worker(worker, pin ? cpu : -1);
	}
	return 0;
}

static int engine_open_transports(struct haul_engine *engine)
{
	static const struct transport_ops *const all[TRANSPORTS] = {
		[HAUL_TRANSPORT_SHM] = &shm_transport,
		[HAUL_TRANSPORT_VERBS] = &verbs_transport,
		[HAUL_TRANSPORT_TCP] = &tcp_transport,
	};
	int error = 0;

	for (enum haul_transport kind = HAUL_TRANSPORT_SHM; kind < TRANSPORTS && !error; kind++)
		if (config_allows(&engine->shared.config, kind))
			error = all[kind]->open(&engine->control.host,
						&engine->shared.transports[kind]);
	return error;
}

static int engine_assemble(struct haul_engine *engine)
{
	struct engine_shared *shared = &engine->shared;
	int error = process_watch_forks();

	while (!error && !shared->instance)
		error = random_fill(&shared->instance, sizeof(shared->instance));
	if (!error)
		error = memory_open(&shared->config, &shared->log, shared->instance,
				    &shared->memory);
	for (unsigned i = 0; i < shared->config.workers && !error; i++)
		error = worker_new(shared, i, &shared->workers[i]);
	if (!error)
		error = control_init(&engine->control, shared);
	engine->has_control = !error;
	if (!error)
		error = engine_open_transports(engine);
	if (!error) /* first, so that the other threads may use the workers' CPUs too */
		error = engine_start_workers(shared);
	if (!error)
		error = job_thread_start(&shared->registrar);
	if (!error)
		error = job_thread_start(&shared->revoker);
	return error ? error : control_start(&engine->control);
}

int haul_engine_open(const struct haul_config *config, struct haul_engine **out)
{
	REQUIRE(out);
	struct haul_engine *engine = calloc_lines(sizeof(*engine));

	if (!engine)
		return fail(-ENOMEM, "out of memory for an engine");
	struct engine_shared *shared = &engine->shared;
	int error = config_load(&shared->config, config);

	if (!error)
		error = sessions_init(&shared->sessions, &shared->config);
	if (error) {
		free(engine);
		return error;
	}
	engine->refs = 1;
	log_init(&shared->log, &shared->config);
	subscriptions_init(&shared->subscriptions);
	inbound_init(&shared->inbound, shared->config.inbound_memory);
	for (size_t i = 0; i < ATOMIC_LOCKS; i++)
		pthread_mutex_init(&shared->atomic_locks[i], NULL);
	job_thread_init(&shared->registrar, "haul-registrar");
	job_thread_init(&shared->revoker, "haul-revoker");
	error = engine_assemble(engine);
	if (!error) {
		*out = engine;
		return 0;
	}
	char words[4 * HAUL_TEXT_MAX];

	text_format(words, sizeof(words), "%s", error_text());
	haul_engine_close(engine);
	return fail(error, "%s", words);
}

int engine_check_has_keys(const struct haul_engine *engine)
{
	if (config_has_keys(&engine->shared.config))
		return 0;
	return fail(-EINVAL, "the engine has no keys; set key_file, and leave out auth=none");
}

int haul_engine_config(struct haul_engine *engine, struct haul_config **config)
{
	REQUIRE(engine);
	REQUIRE(config);
	return config_copy(&engine->shared.config, config);
}

void haul_engine_close(struct haul_engine *engine)
{
	if (!engine)
		return;
	struct engine_shared *shared = &engine->shared;

	if (engine->has_control) {
		control_close(&engine->control);
		for (size_t i = 0; i < shared->config.workers; i++)
			worker_stop(shared->workers[i]);
		control_stop(&engine->control);
		for (size_t i = 0; i < shared->config.workers; i++)
			queues_shut(shared->workers[i]);
	}
	job_thread_fini(&shared->registrar);
	job_thread_fini(&shared->revoker);
	for (size_t i = 0; i < TRANSPORTS; i++)
		if (shared->transports[i] && shared->transports[i]->ops->halt)
			shared->transports[i]->ops->halt(shared->transports[i]);
	engine_put(engine);
}

void engine_put(struct haul_engine *engine)
{
	struct engine_shared *shared = &engine->shared;

	if (atomic_fetch_sub(&engine->refs, 1) > 1)
		return;
	for (size_t i = 0; i < shared->config.workers && shared->workers[i]; i++)
		worker_empty(shared->workers[i]);
	if (shared->memory)
		memory_close(shared->memory);
	for (size_t i = 0; i < TRANSPORTS; i++)
		if (shared->transports[i])
			shared->transports[i]->ops->close(shared->transports[i]);
	if (engine->has_control)
		control_fini(&engine->control);
	for (size_t i = 0; i < shared->config.workers && shared->workers[i]; i++)
		worker_free(shared->workers[i]);
	inbound_fini(&shared->inbound);
	subscriptions_fini(&shared->subscriptions);
	sessions_fini(&shared->sessions);
	log_fini(&shared->log);
	free(engine);
}

static int engine_has_no_ports(void)
{
	return fail(-ENOENT, "`transports` or `encrypt` forbids verbs, so no port was looked at");
}

int haul_port_describe(struct haul_engine *engine, unsigned index, struct haul_port_info *info,
		       size_t size)
{
	REQUIRE(engine);
	REQUIRE(info);
	struct transport *verbs = engine->shared.transports[HAUL_TRANSPORT_VERBS];
	struct haul_port_info port = { 0 };
	const int error = verbs ? verbs->ops->describe(verbs, index, &port) : engine_has_no_ports();

	if (!error)
		copy_out(info, size, &port, sizeof(port));
	return error;
}

int haul_port_counter_get(struct haul_engine *engine, unsigned port, unsigned index,
			  struct haul_port_counter *reading, size_t size)
{
	REQUIRE(engine);
	REQUIRE(reading);
	struct transport *verbs = engine->shared.transports[HAUL_TRANSPORT_VERBS];
	struct haul_port_counter ours = { 0 };
	const int error =
		verbs ? verbs->ops->counter(verbs, port, index, &ours) : engine_has_no_ports();

	if (!error)
		copy_out(reading, size, &ours, sizeof(ours));
	return error;
}
