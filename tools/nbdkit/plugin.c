/*
 * An nbdkit plugin that presents a served file as a block device. Runs on nbdkit's threads, in
 * parallel.
 */
#define NBDKIT_API_VERSION 2
#define THREAD_MODEL NBDKIT_THREAD_MODEL_PARALLEL

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#pragma GCC visibility push(default)
#include <nbdkit-plugin.h>
#pragma GCC visibility pop

#include "file/client.h"

#define CLIENTS_MAX 64 /* calls in flight; each has a queue and a buffer */
#define KEY_MAX 64

/* One NBD connection. */
struct disk {
	uint64_t handle, size;
	bool writable;
};

static struct {
	struct haul_config *config;
	struct file_url url;
	bool direct;
	struct haul_engine *engine;
	haul_peer peer;
	/*
	 * Set when a write got no answer. That write could still overwrite a newer one, so all
	 * further writes are refused.
	 */
	_Atomic bool in_doubt;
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

static int configure(const char *key, const char *value)
{
	if (make_config())
		return -1;
	if (!strcmp(key, "option"))
		return set_option(value);
	if (!strcmp(key, "direct")) {
		const int direct = nbdkit_parse_bool(value);

		state.direct = direct > 0;
		return direct < 0 ? -1 : 0;
	}
	if (strcmp(key, "url") != 0) {
		nbdkit_error("unknown parameter '%s': there are url, option and direct", key);
		return -1;
	}
	if (file_url_parse(value, &state.url) || !*state.url.address) {
		nbdkit_error("'%s' is not of the form haul://HOST:PORT/PATH", value);
		return -1;
	}
	return 0;
}

static int check_config(void)
{
	if (state.url.path)
		return 0;
	nbdkit_error("missing url=haul://HOST:PORT/PATH");
	return -1;
}

/* Runs after nbdkit has forked into the background, because an engine does not survive fork(). */
static int start(void)
{
	if (haul_engine_open(state.config, &state.engine) ||
	    haul_connect(state.engine, state.url.address, &state.peer))
		return library_failed();
	return 0;
}

static void stop(void)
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

static struct file_client *take_client(void)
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

/*
 * Returns a client to the pool, and reports its last call if that failed. Returns 0 or -1, as
 * nbdkit expects.
 */
static int return_client(struct file_client *client, int error)
{
	if (error) {
		nbdkit_error("%s/%s: %s", state.url.address, state.url.path, client->reason);
		/* NBD has few error codes, and nbdkit turns all others into EINVAL. */
		nbdkit_set_error(error == -ENOSPC || error == -EDQUOT ? ENOSPC : EIO);
	}
	pthread_mutex_lock(&state.lock);
	state.clients[state.spare++] = client;
	pthread_mutex_unlock(&state.lock);
	pthread_cond_signal(&state.returned);
	return error ? -1 : 0;
}

static int open_file(struct file_client *client, bool writable)
{
	file_client_prepare(client, FILE_OPEN, state.url.path)->flags =
		(writable ? FILE_WRITABLE : 0) | (state.direct ? FILE_ALIGNED : 0);
	return file_client_call(client);
}

static void *open_disk(int readonly)
{
	struct disk *disk = malloc(sizeof(*disk));
	struct file_client *client = disk ? take_client() : NULL;

	if (!client) {
		free(disk);
		return NULL;
	}
	disk->writable = !readonly;

	int error = open_file(client, disk->writable);

	if (disk->writable && !client->unanswered &&
	    (error == -EROFS || error == -EACCES || error == -EPERM)) {
		disk->writable = false;
		error = open_file(client, false);
	}
	disk->handle = client->call.reply.handle;
	disk->size = client->call.reply.attr.size;
	if (!return_client(client, error))
		return disk;
	free(disk);
	return NULL;
}

static int call_on(const struct disk *disk, enum file_method method)
{
	struct file_client *client = take_client();

	if (!client)
		return -1;
	file_client_prepare(client, method, NULL)->handle = disk->handle;
	return return_client(client, file_client_call(client));
}

static void close_disk(void *disk)
{
	call_on(disk, FILE_CLOSE);
	free(disk);
}

static int flush(void *disk, uint32_t flags)
{
	(void)flags;
	return call_on(disk, FILE_SYNC);
}

static int read_chunk(struct file_client *client, const struct file_request *request, uint8_t *buf)
{
	const struct file_call *call = &client->call;

	*file_client_prepare(client, FILE_READ, NULL) = *request;

	const int error = file_client_call(client);

	if (error)
		return error;
	if (call->reply.length != request->length ||
	    file_hash(call->buf, request->length, request->offset) != call->reply.hash)
		return file_client_fail(client, -EBADMSG);
	memcpy(buf, call->buf, request->length);
	return 0;
}

static int write_chunk(struct file_client *client, struct file_request *request, const uint8_t *buf)
{
	if (state.in_doubt) {
		snprintf(client->reason, sizeof(client->reason),
			 "An earlier write went unanswered; restart nbdkit to write again");
		return -EIO;
	}
	memcpy(client->call.buf, buf, request->length);
	request->hash = file_hash(buf, request->length, request->offset);
	*file_client_prepare(client, FILE_WRITE, NULL) = *request;

	const int error = file_client_call(client);

	if (client->unanswered)
		state.in_doubt = true;
	return error;
}

/* Reads into `in`, or writes from `out`. */
static int transfer(const struct disk *disk, uint8_t *in, const uint8_t *out, uint32_t count,
		    uint64_t offset, uint64_t flags)
{
	struct file_client *client = take_client();
	int error = 0;

	if (!client)
		return -1;
	for (uint64_t done = 0; done < count && !error; done += FILE_CHUNK) {
		struct file_request request = {
			.flags = flags,
			.handle = disk->handle,
			.offset = offset + done,
			.length = MIN(FILE_CHUNK, count - done),
		};

		error = in ? read_chunk(client, &request, in + done)
			   : write_chunk(client, &request, out + done);
	}
	return return_client(client, error);
}

static int read_disk(void *disk, void *buf, uint32_t count, uint64_t offset, uint32_t flags)
{
	(void)flags;
	return transfer(disk, buf, NULL, count, offset, 0);
}

static int write_disk(void *disk, const void *buf, uint32_t count, uint64_t offset, uint32_t flags)
{
	return transfer(disk, NULL, buf, count, offset, flags & NBDKIT_FLAG_FUA ? FILE_DURABLE : 0);
}

static int64_t get_size(void *disk)
{
	return (int64_t)((struct disk *)disk)->size;
}

static int can_write(void *disk)
{
	return ((struct disk *)disk)->writable;
}

static int can_fua(void *disk)
{
	(void)disk;
	return NBDKIT_FUA_NATIVE;
}

/* Nothing is cached here, and the server's sync covers the whole file. */
static int can_multi_conn(void *disk)
{
	(void)disk;
	return true;
}

static int block_size(void *disk, uint32_t *minimum, uint32_t *preferred, uint32_t *maximum)
{
	*minimum = state.direct && get_size(disk) % FILE_BLOCK == 0 ? FILE_BLOCK : 1;
	*preferred = FILE_BLOCK;
	*maximum = UINT32_MAX;
	return 0;
}

static struct nbdkit_plugin plugin = {
	.name = "haul",
	.longname = "nbdkit haul plugin",
	.version = PACKAGE_VERSION,
	.config = configure,
	.config_complete = check_config,
	.config_help = "[url=]haul://HOST:PORT/PATH  (required) A file on a `haul serve` server.\n"
		       "option=KEY=VALUE             Set a configuration key; see `haul keys`.\n"
		       "direct=true                  Bypass the server's page cache.",
	.magic_config_key = "url",
	.after_fork = start,
	.unload = stop,
	.open = open_disk,
	.close = close_disk,
	.get_size = get_size,
	.block_size = block_size,
	.can_write = can_write,
	.can_fua = can_fua,
	.can_multi_conn = can_multi_conn,
	.pread = read_disk,
	.pwrite = write_disk,
	.flush = flush,
};

__attribute__((visibility("default"))) struct nbdkit_plugin *plugin_init(void);

NBDKIT_REGISTER_PLUGIN(plugin)
