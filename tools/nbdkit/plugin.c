/*
 * An nbdkit plugin that presents a served file as a block device. Runs on nbdkit's threads, in
 * parallel.
 */
#define THREAD_MODEL NBDKIT_THREAD_MODEL_PARALLEL

#include <endian.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "nbdkit/link.h"

#define EXTENTS_MAX 4096 /* in one answer; an NBD client asks again for the rest */

/* One NBD connection. */
struct disk {
	uint64_t handle, size;
	uint64_t instance; /* of the server that has the handle */
	bool writable, has_holes;
};

/*
 * The instance of a server that left a write unanswered. That write could still overwrite a newer
 * one, so this server gets no more.
 */
static _Atomic uint64_t in_doubt;

static int open_file(struct file_client *client, bool writable)
{
	file_client_prepare(client, FILE_OPEN, link_settings.url.path)->flags =
		(writable ? FILE_WRITABLE : 0) | (link_settings.direct ? FILE_ALIGNED : 0);
	return file_client_call(client);
}

static void *open_disk(int readonly)
{
	struct disk *disk = malloc(sizeof(*disk));
	struct file_client *client = disk ? link_take() : NULL;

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
	disk->has_holes = client->call.reply.features & FILE_HAS_HOLES;
	disk->instance = link_instance();
	if (!link_return(client, error))
		return disk;
	free(disk);
	return NULL;
}

static int call_on(const struct disk *disk, enum file_method method)
{
	struct file_client *client = link_take();

	if (!client)
		return -1;
	file_client_prepare(client, method, NULL)->handle = disk->handle;
	return link_return(client, file_client_call(client));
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

/* Makes a call that fills the client's buffer, and checks what arrives. */
static int fetch(struct file_client *client, enum file_method method,
		 const struct file_request *request)
{
	const struct file_call *call = &client->call;

	*file_client_prepare(client, method, NULL) = *request;

	const int error = file_client_call(client);

	if (!error && file_hash(call->buf, call->reply.length, request->offset) != call->reply.hash)
		return file_client_fail(client, -EBADMSG);
	return error;
}

/* Makes a call that changes the disk. */
static int change(struct file_client *client, const struct disk *disk, enum file_method method,
		  const struct file_request *request)
{
	if (in_doubt == disk->instance) {
		snprintf(client->reason, sizeof(client->reason),
			 "An earlier write went unanswered; restart the server to write again");
		return -EIO;
	}
	*file_client_prepare(client, method, NULL) = *request;

	const int error = file_client_call(client);

	if (client->in_doubt && link_instance() == disk->instance)
		in_doubt = disk->instance;
	return error;
}

static int read_chunk(struct file_client *client, const struct file_request *request, uint8_t *buf)
{
	const int error = fetch(client, FILE_READ, request);

	if (error)
		return error;
	if (client->call.reply.length != request->length)
		return file_client_fail(client, -EBADMSG);
	memcpy(buf, client->call.buf, request->length);
	return 0;
}

static int write_chunk(struct file_client *client, const struct disk *disk,
		       struct file_request *request, const uint8_t *buf)
{
	memcpy(client->call.buf, buf, request->length);
	request->hash = file_hash(buf, request->length, request->offset);
	return change(client, disk, FILE_WRITE, request);
}

/* Reads into `in`, or writes from `out`. */
static int transfer(const struct disk *disk, uint8_t *in, const uint8_t *out, uint32_t count,
		    uint64_t offset, uint64_t flags)
{
	struct file_client *client = link_take();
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
			   : write_chunk(client, disk, &request, out + done);
	}
	return link_return(client, error);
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

/* Returns 1 if the server's file system cannot do it. */
static int clear(const struct disk *disk, uint32_t count, uint64_t offset, uint32_t flags)
{
	const struct file_request request = {
		.flags = (flags & NBDKIT_FLAG_FUA ? FILE_DURABLE : 0) |
			 (flags & NBDKIT_FLAG_MAY_TRIM ? FILE_PUNCH : 0),
		.handle = disk->handle,
		.offset = offset,
		.attr.size = count,
	};
	struct file_client *client = link_take();

	if (!client)
		return -1;

	const int error = change(client, disk, FILE_ZERO, &request);

	if (error != -EOPNOTSUPP)
		return link_return(client, error);
	link_return(client, 0);
	return 1;
}

static int zero(void *disk, uint32_t count, uint64_t offset, uint32_t flags)
{
	const int status = clear(disk, count, offset, flags);

	if (status > 0)
		nbdkit_set_error(EOPNOTSUPP); /* nbdkit then writes zeros */
	return status ? -1 : 0;
}

/* A trim is only advice, so it succeeds where there can be no holes. */
static int trim(void *disk, uint32_t count, uint64_t offset, uint32_t flags)
{
	return clear(disk, count, offset, flags | NBDKIT_FLAG_MAY_TRIM) < 0 ? -1 : 0;
}

/* The buffer has the ends of a hole, of data, of a hole, and so on. */
static int add_extents(struct file_client *client, uint64_t at, struct nbdkit_extents *extents)
{
	const uint64_t *ends = (const uint64_t *)client->call.buf;

	for (size_t i = 0; i < client->call.reply.length / sizeof(*ends); i++) {
		const uint64_t end = le64toh(ends[i]);
		const uint32_t type = i % 2 ? 0 : NBDKIT_EXTENT_HOLE | NBDKIT_EXTENT_ZERO;

		if (end < at || nbdkit_add_extent(extents, at, end - at, type))
			return file_client_fail(client, -EPROTO);
		at = end;
	}
	return 0;
}

static int list_extents(void *disk, uint32_t count, uint64_t offset, uint32_t flags,
			struct nbdkit_extents *extents)
{
	const struct file_request request = {
		.handle = ((const struct disk *)disk)->handle,
		.offset = offset,
		/* The first hole may be empty. */
		.length = (flags & NBDKIT_FLAG_REQ_ONE ? 2 : EXTENTS_MAX) * sizeof(uint64_t),
		.attr.size = count,
	};
	struct file_client *client = link_take();

	if (!client)
		return -1;
	return link_return(client, fetch(client, FILE_EXTENTS, &request)
					   ?: add_extents(client, offset, extents));
}

static int has_holes(void *disk)
{
	return ((struct disk *)disk)->has_holes;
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
	*minimum = link_settings.direct && get_size(disk) % FILE_BLOCK == 0 ? FILE_BLOCK : 1;
	*preferred = FILE_BLOCK;
	*maximum = UINT32_MAX;
	return 0;
}

static struct nbdkit_plugin plugin = {
	.name = "haul",
	.longname = "nbdkit haul plugin",
	.version = PACKAGE_VERSION,
	.config = link_configure,
	.config_complete = link_check_settings,
	.config_help = "[url=]haul://HOST:PORT/PATH  (required) A file on a `haul serve` server.\n"
		       "option=KEY=VALUE             Set a configuration key; see `haul keys`.\n"
		       "direct=true                  Bypass the server's page cache.",
	.magic_config_key = "url",
	.get_ready = link_rehearse,
	.after_fork = link_start,
	.unload = link_stop,
	.open = open_disk,
	.close = close_disk,
	.get_size = get_size,
	.block_size = block_size,
	.can_write = can_write,
	.can_fua = can_fua,
	.can_multi_conn = can_multi_conn,
	.can_zero = has_holes,
	.can_fast_zero = has_holes,
	.can_trim = has_holes,
	.can_extents = has_holes,
	.pread = read_disk,
	.pwrite = write_disk,
	.flush = flush,
	.zero = zero,
	.trim = trim,
	.extents = list_extents,
};

__attribute__((visibility("default"))) struct nbdkit_plugin *plugin_init(void);

NBDKIT_REGISTER_PLUGIN(plugin)
