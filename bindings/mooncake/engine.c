/* Opens and closes an engine, and runs the thread that reaps its queues. */
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "layer.h"

#define TIMEOUT_MS 30000
#define QUEUE_DEPTH 4096
#define REAP_MAX 64

int complain(int result, const char *format, ...)
{
	char line[4 * HAUL_TEXT_MAX];
	va_list args;

	va_start(args, format);
	(void)vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	(void)fprintf(stderr, "haul-mooncake: %s\n", line);
	return result;
}

static void log_to_stderr(void *arg, enum haul_log_level level, const char *line)
{
	(void)arg, (void)level;
	complain(0, "%s", line);
}

uint64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

bool engine_is_usable(const struct engine *engine)
{
	if (!engine)
		return complain(false,
				"there is no engine: it has not been created, or that failed");
	return engine->process == getpid() ||
	       complain(false, "an engine does not survive fork(): create one in the child");
}

struct engine *engine_lock(transfer_engine_t handle)
{
	struct engine *engine = handle;

	if (!engine_is_usable(engine))
		return NULL;
	pthread_mutex_lock(&engine->lock);
	return engine;
}

void engine_unlock(struct engine *const *engine)
{
	if (*engine)
		pthread_mutex_unlock(&(*engine)->lock);
}

/* ---- The thread ---- */

static void engine_take(void *arg, const struct haul_result *result)
{
	if (result->kind == HAUL_OP_REPLY || result->kind >= HAUL_GOT_MESSAGE)
		serve(arg, result);
	else
		job_hear(arg, result);
}

static void *engine_run(void *arg)
{
	struct engine *engine = arg;
	struct haul_result results[REAP_MAX];
	struct pollfd fds[QUEUES_MAX];

	pthread_mutex_lock(&engine->lock);
	for (unsigned i = 0; i < engine->queue_count; i++)
		fds[i] = (struct pollfd){ haul_queue_fd(engine->queues[i]), POLLIN, 0 };
	while (!engine->closing) {
		for (unsigned i = 0; i < engine->queue_count; i++) {
			const int count = haul_reap(engine->queues[i], results, REAP_MAX, 0);

			for (int j = 0; j < count; j++)
				engine_take(engine, &results[j]);
		}
		jobs_resume(engine);
		pthread_mutex_unlock(&engine->lock);
		poll(fds, engine->queue_count, -1);
		pthread_mutex_lock(&engine->lock);
	}
	pthread_mutex_unlock(&engine->lock);
	return NULL;
}

/* It takes none of the application's signals. */
static int engine_start_thread(struct engine *engine)
{
	pthread_attr_t attr;
	sigset_t all;

	sigfillset(&all);
	pthread_attr_init(&attr);
	int error = pthread_attr_setsigmask_np(&attr, &all);

	if (!error)
		error = pthread_create(&engine->thread, &attr, engine_run, engine);
	pthread_attr_destroy(&attr);
	return error ? complain(-error, "cannot start a thread: %s", strerror(error)) : 0;
}

/* ---- Opening and closing ---- */

static int engine_open_queues(struct engine *engine)
{
	const unsigned count = MIN(haul_worker_count(engine->haul), QUEUES_MAX);

	while (engine->queue_count < count) {
		struct haul_queue **queue = &engine->queues[engine->queue_count];
		int error = haul_queue_open(
			engine->haul, &(struct haul_queue_attr){ .depth = QUEUE_DEPTH }, queue);

		engine->queue_count += !error;
		if (error || (error = haul_queue_fd(*queue)) < 0)
			return error;
	}
	return serve_begin(engine);
}

static bool engine_has_threads(const struct engine *engine)
{
	struct haul_config *config = NULL;
	char reactor[HAUL_WORD_MAX] = "";

	if (!haul_engine_config(engine->haul, &config))
		(void)haul_config_get(config, "reactor", reactor, sizeof(reactor));
	haul_config_free(config);
	return !strcmp(reactor, "no");
}

static int engine_open_haul(struct engine *engine, const char *settings)
{
	struct haul_config *config = NULL;
	int error = haul_config_new(&config);

	if (!error) {
		haul_config_set_log(config, log_to_stderr, NULL);
		(void)((error = haul_config_parse(config, settings)) ||
		       (error = haul_engine_open(config, &engine->haul)) ||
		       (error = engine_open_queues(engine)));
	}
	if (error)
		complain(0, "cannot open an engine: %s", haul_last_error());
	else if (!engine_has_threads(engine))
		error = complain(-EINVAL, "take reactor=yes out of HAUL_OPTIONS");
	haul_config_free(config);
	return error;
}

/* Takes HOST, HOST:PORT, IPv6, [IPv6] or [IPv6]:PORT. Stores the host as haul writes it. */
static const char *split_name(const char *name, char host[HAUL_ADDRESS_MAX])
{
	const char *colon = strrchr(name, ':');
	const bool is_bare = *name != '[' && colon != strchr(name, ':');
	const bool has_port = colon && !is_bare && !strchr(colon, ']');
	const int length = (int)(has_port ? (size_t)(colon - name) : strlen(name));

	(void)snprintf(host, HAUL_ADDRESS_MAX, is_bare ? "[%.*s]" : "%.*s", length, name);
	return has_port ? colon + 1 : "0";
}

/* Mooncake always picks a free port. The named one is better if it is free: it survives a restart.
 */
static int engine_listen(struct engine *engine, const char *name)
{
	char host[HAUL_ADDRESS_MAX], address[2 * HAUL_ADDRESS_MAX], bound[HAUL_ADDRESS_MAX];
	const char *port = split_name(name, host);

	(void)snprintf(address, sizeof(address), "%s:%s", host, port);
	int error = haul_listen(engine->haul, address);

	if (error == -EADDRINUSE) {
		(void)snprintf(address, sizeof(address), "%s:0", host);
		error = haul_listen(engine->haul, address);
	}
	if (error || (error = haul_engine_address(engine->haul, 0, bound)))
		return complain(error, "cannot listen: %s%s", haul_last_error(),
				error == -EACCES
					? ". To use a key, run `haul keygen PATH`, copy the file "
					  "to each host, and set HAUL_OPTIONS=key_file=PATH there"
					: "");
	(void)snprintf(address, sizeof(address), "%s%s", host, strrchr(bound, ':'));
	return segment_named(engine, *host ? address : bound) == LOCAL_SEGMENT ? 0 : -ENOMEM;
}

static void engine_free(struct engine *engine)
{
	engine->closing = true;
	haul_engine_close(engine->haul);
	for (unsigned i = 0; i < engine->queue_count; i++)
		haul_queue_close(engine->queues[i], engine_take, engine);
	batches_free(engine);
	segments_free(engine);
	ranges_clear(&engine->buffers);
	freeNotifsMsgBuf(engine->notifications, (int)engine->notification_count);
	free(engine);
}

static bool read_timeout(uint64_t *timeout_ms)
{
	const char *text = getenv("MC_TRANSFER_TIMEOUT");
	char *end = NULL;
	const long seconds = text ? strtol(text, &end, 10) : TIMEOUT_MS / 1000;

	*timeout_ms = (uint64_t)seconds * 1000;
	return (!text || (!*end && seconds > 0 && seconds <= INT32_MAX)) ||
	       complain(false, "MC_TRANSFER_TIMEOUT must be a number of seconds, not \"%s\"", text);
}

transfer_engine_t haul_mooncake_open(const char *metadata, const char *name, const char *settings)
{
	if (!metadata || strcmp(metadata, "P2PHANDSHAKE") != 0) {
		complain(0,
			 "haul uses no metadata server: pass P2PHANDSHAKE in place of \"%s\", and "
			 "name each peer by its host and the port that its engine reports",
			 metadata ? metadata : "");
		return NULL;
	}
	struct engine *engine = malloc(sizeof(*engine));

	if (!engine) {
		complain(0, "out of memory for an engine");
		return NULL;
	}
	*engine = (struct engine){ .process = getpid(),
				   .registering = PTHREAD_MUTEX_INITIALIZER,
				   .lock = PTHREAD_MUTEX_INITIALIZER,
				   .job_ended = PTHREAD_COND_INITIALIZER,
				   .exposed = TAILQ_HEAD_INITIALIZER(engine->exposed),
				   .stalled = TAILQ_HEAD_INITIALIZER(engine->stalled) };
	if (read_timeout(&engine->timeout_ms) &&
	    !engine_open_haul(engine, settings ? settings : "") &&
	    !engine_listen(engine, name ? name : "") && !engine_start_thread(engine))
		return engine;
	engine_free(engine);
	return NULL;
}

transfer_engine_t createTransferEngine(const char *metadata, const char *name, const char *host,
				       uint64_t port, int discover)
{
	(void)host, (void)port, (void)discover;
	return haul_mooncake_open(metadata, name, "");
}

void destroyTransferEngine(transfer_engine_t handle)
{
	struct engine *engine = handle;

	if (!engine || engine->process != getpid())
		return;
	pthread_mutex_lock(&engine->lock);
	engine->closing = true;
	(void)haul_queue_wake(engine->queues[0]);
	pthread_mutex_unlock(&engine->lock);
	pthread_join(engine->thread, NULL);
	engine_free(engine);
}

int getLocalIpAndPort(transfer_engine_t handle, char *text, size_t size)
{
	LOCKED(engine, handle);

	if (!engine)
		return -CODE_INVALID;
	const char *name = engine->segments[LOCAL_SEGMENT]->name;

	if (!text || strlen(name) >= size)
		return complain(-CODE_INVALID, "the name %s does not fit in %zu bytes", name, size);
	memcpy(text, name, strlen(name) + 1);
	return 0;
}

int discoverTopology(transfer_engine_t engine)
{
	return engine_is_usable(engine) ? 0 : -CODE_INVALID;
}

transport_t installTransport(transfer_engine_t engine, const char *protocol, void **args)
{
	(void)args;
	if (protocol && (!strcmp(protocol, "rdma") || !strcmp(protocol, "tcp")))
		return engine_is_usable(engine) ? engine : NULL;
	complain(0, "haul has no transport \"%s\": use rdma or tcp", protocol ? protocol : "");
	return NULL;
}

int uninstallTransport(transfer_engine_t engine, const char *protocol)
{
	return installTransport(engine, protocol, NULL) ? 0 : -CODE_INVALID;
}
