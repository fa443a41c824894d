/* Starts and stops the file server's threads. Runs on the main thread. */
#include "file/server.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#define RING_ENTRIES (CORE_BUFFERS + SHARED_BUFFERS) /* a buffer has one operation at a time */
#define POOL_THREADS_MIN 8u
/* How long a draining server waits for one more call: after a file, and within one. */
#define LINGER_MS 50
#define ABANDONED_MS 2000

static int explain(int error, const char **why, const char *text)
{
	*why = text;
	return error;
}

static int subscribe(struct haul_queue *queue, bool to_peers)
{
	int error = to_peers ? haul_subscribe(queue, HAUL_TOPIC_PEERS) : 0;

	for (uint32_t method = FILE_METHOD_FIRST; method < FILE_METHOD_END && !error; method++)
		error = haul_subscribe(queue, method);
	return error;
}

static int open_core(struct server *server, unsigned index, const char **why)
{
	const struct haul_queue_attr attr = { .flags = HAUL_QUEUE_ON_WORKER, .worker = index };
	struct core *core = &server->cores[index];
	int error = inbox_open(&core->inbox);

	if (error)
		return explain(error, why, strerror(-error));
	core->server = server;
	TAILQ_INIT(&core->waiting);
	TAILQ_INIT(&core->holding);
	core->ring_error = io_uring_queue_init(RING_ENTRIES, &core->ring, 0);
	server->opened++;
	error = haul_worker_get(server->engine, index, &core->worker);
	if (!error)
		error = haul_queue_open(server->engine, &attr, &core->queue);
	if (!error)
		error = subscribe(core->queue, index == 0);
	return explain(error, why, haul_last_error());
}

static int stock(struct server *server, unsigned count, const char **why)
{
	server->buffers = calloc(count, sizeof(*server->buffers));
	if (!server->buffers)
		return explain(-ENOMEM, why, strerror(ENOMEM));
	server->memory = haul_alloc_aligned(server->engine, FILE_BLOCK, (size_t)count * FILE_CHUNK);
	if (!server->memory)
		return explain(-ENOMEM, why, haul_last_error());
	while (count)
		server->buffers[server->spare++] = server->memory + (size_t)--count * FILE_CHUNK;
	server->shared = SHARED_BUFFERS;
	return 0;
}

static int launch(struct server *server, unsigned cores, const char **why)
{
	int error = stock(server, cores * CORE_BUFFERS + SHARED_BUFFERS, why);

	while (!error && server->opened < cores)
		error = open_core(server, server->opened, why);
	while (!error && server->running < cores) {
		struct core *core = &server->cores[server->running];

		error = -pthread_create(&core->thread, NULL, core_run, core);
		if (error)
			*why = strerror(-error);
		else
			server->running++;
	}
	return error;
}

int server_start(struct haul_engine *engine, struct store *store, server_log_fn *log,
		 struct server **out, const char **why)
{
	const unsigned cores = haul_worker_count(engine);
	struct server *server = calloc(1, sizeof(*server) + cores * sizeof(server->cores[0]));

	if (!server)
		return explain(-ENOMEM, why, strerror(ENOMEM));
	server->engine = engine;
	server->store = store;
	server->log = log;
	pthread_mutex_init(&server->lock, NULL);

	int error = pool_start(&server->pool, MAX(POOL_THREADS_MIN, 2 * cores));

	if (error)
		*why = strerror(-error);
	else
		error = launch(server, cores, why);
	if (error)
		server_stop(server);
	else
		*out = server;
	return error;
}

static bool copies_have_finished(struct server *server)
{
	const uint64_t ended = server->ended, begun = server->begun;

	server->idle_steps =
		ended == server->begun_before && ended == begun ? server->idle_steps + 1 : 0;
	server->begun_before = begun;
	return server->idle_steps * SERVER_STEP_MS >=
	       (handle_any_copying(server->store) ? ABANDONED_MS : LINGER_MS);
}

/* The replies to a client that is down would wait for it to come back. */
static void dismiss_absent_clients(struct haul_engine *engine)
{
	struct haul_peer_info info;

	for (haul_peer peer = 0; !haul_peer_next(engine, &peer);)
		if (!haul_peer_describe(engine, peer, &info, sizeof(info)) &&
		    info.state == HAUL_PEER_DOWN)
			haul_peer_dismiss(engine, peer);
}

bool server_drain_step(struct server *server)
{
	dismiss_absent_clients(server->engine);
	if (server->phase == SERVER_SERVING) {
		server->phase = SERVER_FINISHING;
	} else if (server->phase == SERVER_FINISHING && copies_have_finished(server)) {
		server->phase = SERVER_DRAINING;
		haul_queue_wake(server->cores[0].queue); /* it then submits the drain */
	}
	return server->phase == SERVER_DRAINED;
}

void server_stop(struct server *server)
{
	server->phase = SERVER_STOPPING;
	for (unsigned i = 0; i < server->running; i++)
		eventfd_write(server->cores[i].inbox.fd, 1);
	for (unsigned i = 0; i < server->running; i++)
		pthread_join(server->cores[i].thread, NULL);
	pool_stop(&server->pool);
	for (unsigned i = 0; i < server->opened; i++) {
		struct core *core = &server->cores[i];

		if (i >= server->running && core->queue)
			haul_queue_close(core->queue, NULL, NULL);
		if (!core->ring_error)
			io_uring_queue_exit(&core->ring);
		inbox_close(&core->inbox);
	}
	haul_free(server->engine, server->memory);
	pthread_mutex_destroy(&server->lock);
	free(server->buffers);
	free(server);
}
