/* Registers local memory. The slow calls to haul are outside the engine's lock. */
#include <inttypes.h>
#include <stdio.h>

#include "layer.h"

#define GPU_ADVICE "If it is a GPU's, copy the data to host memory that is writable"

static int buffer_open(struct engine *engine, struct buffer *buffer, bool remote)
{
	void *base = (void *)(uintptr_t)buffer->range.base;
	const size_t length = buffer->range.length;
	char name[HAUL_NAME_MAX];

	(void)snprintf(name, sizeof(name), "mooncake/%" PRIx64, buffer->range.base);
	const int error = remote ? haul_expose(engine->haul, name, base, length,
					       HAUL_READ | HAUL_WRITE, &buffer->share)
				 : haul_register(engine->haul, base, length, &buffer->region);

	if (error)
		return complain(error == -ENOMEM ? -CODE_MEMORY : -CODE_DEVICE,
				"cannot register %zu bytes at %p: %s%s", length, base,
				haul_last_error(), error == -EFAULT ? ". " GPU_ADVICE : "");
	if (remote)
		haul_share_ticket(buffer->share, &buffer->range.ticket);
	return 0;
}

static int buffer_close(const struct buffer *buffer)
{
	if (buffer->share ? haul_unexpose(buffer->share) : haul_deregister(buffer->region))
		return complain(-CODE_DEVICE, "cannot unregister %#" PRIx64 ": %s",
				buffer->range.base, haul_last_error());
	return 0;
}

/* The next two are under `registering`. */
static int buffer_add(struct engine *engine, buffer_entry_t entry, bool remote)
{
	const uint64_t base = (uintptr_t)entry.addr;

	if (!base || !entry.length)
		return complain(-CODE_INVALID, "cannot register an empty buffer, or one at NULL");
	if (ranges_overlapping(&engine->buffers, base, entry.length))
		return complain(-CODE_OVERLAPPED, "%zu bytes at %p overlap a registered buffer",
				entry.length, entry.addr);
	struct buffer *buffer = malloc(sizeof(*buffer));

	if (!buffer)
		return complain(-CODE_MEMORY, "out of memory for a buffer");
	*buffer = (struct buffer){ .range = { .base = base, .length = entry.length } };
	const int error = buffer_open(engine, buffer, remote);

	if (error) {
		free(buffer);
		return error;
	}
	pthread_mutex_lock(&engine->lock);
	const bool added = ranges_add(&engine->buffers, &buffer->range);

	if (added && remote)
		TAILQ_INSERT_TAIL(&engine->exposed, buffer, by_age);
	pthread_mutex_unlock(&engine->lock);
	if (added)
		return 0;
	buffer_close(buffer);
	free(buffer);
	return complain(-CODE_MEMORY, "out of memory for a buffer");
}

static int buffer_remove(struct engine *engine, const void *base)
{
	struct buffer *buffer =
		(struct buffer *)ranges_overlapping(&engine->buffers, (uintptr_t)base, 1);

	if (!buffer || buffer->range.base != (uintptr_t)base)
		return complain(-CODE_NOT_REGISTERED, "no registered buffer starts at %p", base);
	pthread_mutex_lock(&engine->lock);
	for (buffer->closing = true; buffer->users;)
		pthread_cond_wait(&engine->job_ended, &engine->lock);
	pthread_mutex_unlock(&engine->lock);
	const int error = buffer_close(buffer);

	pthread_mutex_lock(&engine->lock);
	buffer->closing = false;
	if (!error && buffer->share)
		TAILQ_REMOVE(&engine->exposed, buffer, by_age);
	if (!error)
		ranges_remove(&engine->buffers, &buffer->range);
	pthread_mutex_unlock(&engine->lock);
	return error;
}

static int buffers_add(struct engine *engine, const buffer_entry_t *entries, size_t count,
		       const char *location, bool remote)
{
	size_t added = 0;
	int error = 0;

	if (!engine_is_usable(engine))
		return -CODE_INVALID;
	if (!entries && count)
		return complain(-CODE_INVALID, "the list of buffers is NULL");
	if (location && *location && strcmp(location, "*") != 0 && strncmp(location, "cpu", 3) != 0)
		return complain(-CODE_INVALID, "cannot register memory at \"%s\". " GPU_ADVICE,
				location);
	pthread_mutex_lock(&engine->registering);
	while (added < count && !(error = buffer_add(engine, entries[added], remote)))
		added++;
	while (error && added)
		buffer_remove(engine, entries[--added].addr);
	pthread_mutex_unlock(&engine->registering);
	return error;
}

int registerLocalMemory(transfer_engine_t engine, void *addr, size_t length, const char *location,
			int remote_accessible)
{
	return buffers_add(engine, &(buffer_entry_t){ addr, length }, 1, location,
			   remote_accessible);
}

int registerLocalMemoryBatch(transfer_engine_t engine, buffer_entry_t *buffers, size_t count,
			     const char *location)
{
	return buffers_add(engine, buffers, count, location, true);
}

/* It goes on after a failure, so that as little as possible stays open to peers. */
int unregisterLocalMemoryBatch(transfer_engine_t handle, void **addrs, size_t count)
{
	struct engine *engine = handle;
	int first_error = 0;

	if (!engine_is_usable(engine))
		return -CODE_INVALID;
	if (!addrs && count)
		return complain(-CODE_INVALID, "the list of addresses is NULL");
	pthread_mutex_lock(&engine->registering);
	for (size_t i = 0; i < count; i++) {
		const int error = buffer_remove(engine, addrs[i]);

		first_error = first_error ? first_error : error;
	}
	pthread_mutex_unlock(&engine->registering);
	return first_error;
}

int unregisterLocalMemory(transfer_engine_t engine, void *addr)
{
	return unregisterLocalMemoryBatch(engine, &addr, 1);
}
