/* Assembles an engine, and takes it down. On the application's threads. */
#include "api/engine.h"

#include <glob.h>
#include <unistd.h>

#include "base/error.h"
#include "base/thread.h"
#include "queue/queue.h"
#include "transport/transports.h"

const char *haul_version(void)
{
	return PACKAGE_VERSION;
}

static int numa_node_of(int cpu)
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

static int next_cpu(const cpu_set_t *cpus, int cpu)
{
	do
		cpu = (cpu + 1) % CPU_SETSIZE;
	while (!CPU_ISSET((size_t)cpu, cpus));
	return cpu;
}

/*
 * Unless they are named, CPUs are taken from just after the caller's own. That keeps the first
 * worker off it, and keeps engines in different processes from all choosing the same ones.
 */
static int start_workers(struct hub *hub)
{
	const struct config *config = &hub->config;
	cpu_set_t cpus = config->cpus;
	int cpu = CPU_COUNT(&cpus) ? -1 : sched_getcpu();
	const bool known =
		CPU_COUNT(&cpus) || sched_getaffinity(getpid(), sizeof(cpus), &cpus) == 0;
	const bool pin = known && (config->reactor ? CPU_COUNT(&config->cpus) > 0 : config->pin);
	int error = 0;

	for (size_t i = 0; i < config->workers && !error; i++) {
		if (pin) {
			cpu = next_cpu(&cpus, cpu);
			hub->workers[i]->numa_node = numa_node_of(cpu);
		}
		if (!config->reactor)
			error = worker_start(hub->workers[i], pin ? cpu : -1);
	}
	return error;
}

static int open_transports(struct haul_engine *engine)
{
	static const struct transport_ops *const all[TRANSPORTS] = {
		[HAUL_TRANSPORT_SHM] = &shm_transport,
		[HAUL_TRANSPORT_VERBS] = &verbs_transport,
		[HAUL_TRANSPORT_TCP] = &tcp_transport,
	};
	int error = 0;

	for (enum haul_transport kind = HAUL_TRANSPORT_SHM; kind < TRANSPORTS && !error; kind++)
		if (config_allows(&engine->hub.config, kind))
			error = all[kind]->open(&engine->control.host,
						&engine->hub.transports[kind]);
	return error;
}

static int assemble(struct haul_engine *engine)
{
	struct hub *hub = &engine->hub;
	int error = 0;

	while (!error && !hub->instance)
		error = random_fill(&hub->instance, sizeof(hub->instance));
	if (!error)
		error = memory_open(&hub->config, &hub->log, hub->instance, &hub->memory);
	for (unsigned i = 0; i < hub->config.workers && !error; i++)
		error = worker_new(hub, i, &hub->workers[i]);
	if (!error)
		error = control_init(&engine->control, hub);
	engine->has_control = !error;
	if (!error)
		error = open_transports(engine);
	if (!error)
		error = runner_start(&hub->registrar);
	if (!error)
		error = runner_start(&hub->revoker);
	if (!error)
		error = start_workers(hub);
	return error ? error : control_start(&engine->control);
}

int haul_engine_open(const struct haul_config *config, struct haul_engine **out)
{
	REQUIRE(out);
	struct haul_engine *engine = calloc_lines(sizeof(*engine));

	if (!engine)
		return fail(-ENOMEM, "out of memory for an engine");
	struct hub *hub = &engine->hub;
	int error = config_load(&hub->config, config);

	if (!error)
		error = sessions_init(&hub->sessions, &hub->config);
	if (error) {
		free(engine);
		return error;
	}
	engine->refs = 1;
	log_init(&hub->log, &hub->config);
	topics_init(&hub->topics);
	runner_init(&hub->registrar, "haul-registrar");
	runner_init(&hub->revoker, "haul-revoker");
	error = assemble(engine);
	if (!error) {
		*out = engine;
		return 0;
	}
	char words[4 * HAUL_TEXT_MAX];

	text_format(words, sizeof(words), "%s", error_text());
	haul_engine_close(engine);
	return fail(error, "%s", words);
}

void haul_engine_close(struct haul_engine *engine)
{
	if (!engine)
		return;
	struct hub *hub = &engine->hub;

	if (engine->has_control) {
		control_close(&engine->control);
		for (size_t i = 0; i < hub->config.workers; i++)
			worker_stop(hub->workers[i]);
		control_stop(&engine->control);
		for (size_t i = 0; i < hub->config.workers; i++)
			queues_shut(hub->workers[i]);
	}
	runner_fini(&hub->registrar);
	runner_fini(&hub->revoker);
	for (size_t i = 0; i < TRANSPORTS; i++)
		if (hub->transports[i] && hub->transports[i]->ops->halt)
			hub->transports[i]->ops->halt(hub->transports[i]);
	engine_put(engine);
}

void engine_put(struct haul_engine *engine)
{
	struct hub *hub = &engine->hub;

	if (atomic_fetch_sub(&engine->refs, 1) > 1)
		return;
	for (size_t i = 0; i < hub->config.workers && hub->workers[i]; i++)
		worker_empty(hub->workers[i]);
	if (hub->memory)
		memory_close(hub->memory);
	for (size_t i = 0; i < TRANSPORTS; i++)
		if (hub->transports[i])
			hub->transports[i]->ops->close(hub->transports[i]);
	if (engine->has_control)
		control_fini(&engine->control);
	for (size_t i = 0; i < hub->config.workers && hub->workers[i]; i++)
		worker_free(hub->workers[i]);
	topics_fini(&hub->topics);
	sessions_fini(&hub->sessions);
	log_fini(&hub->log);
	free(engine);
}

int haul_port_describe(struct haul_engine *engine, unsigned index, struct haul_port_info *info,
		       size_t size)
{
	REQUIRE(engine);
	REQUIRE(info);
	struct transport *verbs = engine->hub.transports[HAUL_TRANSPORT_VERBS];
	struct haul_port_info port = { 0 };

	if (!verbs)
		return fail(-ENOENT, "`transports` forbids verbs, so no port was looked at");
	const int error = verbs->ops->describe(verbs, index, &port);

	if (!error)
		copy_out(info, size, &port, sizeof(port));
	return error;
}
