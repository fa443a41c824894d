/* Reads the plugin's parameters, and keeps its engine and its clients. Runs on nbdkit's threads. */
#include "nbdkit/link.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define CLIENTS_MAX 64 /* calls in flight; each has a queue and a buffer */
#define KEY_MAX 64

struct link_settings link_settings;

static struct {
	struct haul_config *config;
	struct haul_engine *engine;
	haul_peer peer;
	int directory;        /* where nbdkit was started */
	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t returned;
	unsigned made, spare;
	struct file_client *clients[CLIENTS_MAX];
} state = { .lock = PTHREAD_MUTEX_INITIALIZER, .returned = PTHREAD_COND_INITIALIZER };

static int library_failed(void)
{
	nbdkit_error("%s", haul_last_error());
	return -1;
}

static void log_line(void *unused, enum haul_log_level level, const char *line)
{
	(void)unused;
	if (level <= HAUL_LOG_WARNING)
		nbdkit_error("%s", line);
	else
		nbdkit_debug("%s", line);
}

static int make_config(void)
{
	if (state.config)
		return 0;
	if (haul_config_new(&state.config) || haul_config_set(state.config, "pin", "no"))
		return library_failed();
	haul_config_set_log(state.config, log_line, NULL);
	return 0;
}

static int set_option(const char *setting)
{
	const int length = (int)strcspn(setting, "=");
	char key[KEY_MAX];

	if (!setting[length]) {
		nbdkit_error("option takes KEY=VALUE, not '%s'", setting);
		return -1;
	}
	snprintf(key, sizeof(key), "%.*s", length, setting);
	return haul_config_set(state.config, key, setting + length + 1) ? library_failed() : 0;
}

int link_configure(const char *key, const char *value)
{
	if (make_config())
		return -1;
	if (!strcmp(key, "option"))
		return set_option(value);
	if (!strcmp(key, "direct")) {
		const int direct = nbdkit_parse_bool(value);

		link_settings.direct = direct > 0;
		return direct < 0 ? -1 : 0;
	}
	if (strcmp(key, "url") != 0) {
		nbdkit_error("unknown parameter '%s': there are url, option and direct", key);
		return -1;
	}
	if (file_url_parse(value, &link_settings.url)) {
		nbdkit_error("'%s' is not of the form haul://HOST:PORT/PATH", value);
		return -1;
	}
	return 0;
}

int link_check_settings(void)
{
	if (link_settings.url.path)
		return 0;
	nbdkit_error("missing url=haul://HOST:PORT/PATH");
	return -1;
}

static int open_engine(void)
{
	if (haul_engine_open(state.config, &state.engine) ||
	    haul_connect(state.engine, link_settings.url.address, &state.peer))
		return library_failed();
	return 0;
}

/*
 * An engine does not survive fork(), so the real one opens later. This one finds bad settings while
 * nbdkit can still report them and exit with an error.
 */
int link_rehearse(void)
{
	const int status = open_engine();

	if (state.engine)
		haul_engine_close(state.engine);
	state.engine = NULL;
	state.directory = open(".", O_PATH | O_CLOEXEC);
	return status;
}

/*
 * In the background, nbdkit has changed to the root directory. A relative key_file needs the first
 * one. If nbdkit's new user may not enter that, the engine names any file that it misses.
 */
int link_start(void)
{
	const int present = open(".", O_PATH | O_CLOEXEC);
	const bool moved = present >= 0 && !fchdir(state.directory);
	const int status = open_engine();

	if (moved && fchdir(present))
		nbdkit_debug("cannot change directory: %m");
	close(present);
	close(state.directory);
	return status;
}

void link_stop(void)
{
	while (state.spare) {
		struct file_client *client = state.clients[--state.spare];

		haul_queue_close(client->queue, NULL, NULL);
		file_client_free(client);
	}
	if (state.engine)
		haul_engine_close(state.engine);
	if (state.config)
		haul_config_free(state.config);
}

static struct file_client *make_client(void)
{
	const struct haul_queue_attr attr = { .depth = 4 };
	struct haul_queue *queue;

	if (haul_queue_open(state.engine, &attr, &queue)) {
		library_failed();
		return NULL;
	}

	struct file_client *client = file_client_new(state.engine, queue);

	if (!client) {
		library_failed();
		haul_queue_close(queue, NULL, NULL);
		return NULL;
	}
	client->peer = state.peer;
	state.made++;
	return client;
}

struct file_client *link_take(void)
{
	pthread_mutex_lock(&state.lock);
	while (!state.spare && state.made == CLIENTS_MAX)
		pthread_cond_wait(&state.returned, &state.lock);

	struct file_client *client = state.spare ? state.clients[--state.spare] : make_client();

	pthread_mutex_unlock(&state.lock);
	if (!client)
		nbdkit_set_error(ENOMEM);
	return client;
}

int link_return(struct file_client *client, int error)
{
	if (error) {
		nbdkit_error("%s/%s: %s", link_settings.url.address, link_settings.url.path,
			     client->reason);
		/* NBD has few error codes, and nbdkit turns all others into EINVAL. */
		nbdkit_set_error(error == -ENOSPC || error == -EDQUOT ? ENOSPC : EIO);
	}
	pthread_mutex_lock(&state.lock);
	state.clients[state.spare++] = client;
	pthread_mutex_unlock(&state.lock);
	pthread_cond_signal(&state.returned);
	return error ? -1 : 0;
}

uint64_t link_instance(void)
{
	struct haul_peer_info info;

	return haul_peer_describe(state.engine, state.peer, &info, sizeof(info)) ? 0
										 : info.instance;
}
