/* ZERO and EXTENTS: makes holes in an open file, and finds them. Any thread. */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "file/store.h"

static int zero(struct handle *handle, const struct file_request *request)
{
	const int how = request->flags & FILE_PUNCH ? FALLOC_FL_PUNCH_HOLE : FALLOC_FL_ZERO_RANGE;

	if (!handle->writable)
		return -EPERM;
	if (fallocate(handle->fd, how | FALLOC_FL_KEEP_SIZE, (off_t)request->offset,
		      (off_t)request->attr.size))
		return -errno;
	if (request->flags & FILE_DURABLE)
		return handle_synced(handle, fdatasync(handle->fd) ? -errno : 0);
	return 0;
}

/* Fills the buffer with the offsets at which each hole ends, and then the data after it, in turn.
 */
static int list_extents(const struct handle *handle, struct file_call *call)
{
	const uint64_t end = call->request.offset + call->request.attr.size;
	uint64_t at = call->request.offset;

	for (bool hole = true; at < end && call->reply.length + sizeof(at) <= call->request.length;
	     hole = !hole) {
		const off_t found = lseek(handle->fd, (off_t)at, hole ? SEEK_DATA : SEEK_HOLE);

		if (found < 0 && errno != ENXIO)
			return -errno;
		at = found < 0 ? end : MIN((uint64_t)found, end);
		memcpy(call->buf + call->reply.length, &(uint64_t){ htole64(at) }, sizeof(at));
		call->reply.length += sizeof(at);
	}
	call->reply.hash = file_hash(call->buf, call->reply.length, call->request.offset);
	return 0;
}

int holes_run(struct store *store, haul_peer owner, struct file_call *call)
{
	const struct file_request *request = &call->request;
	struct handle *handle = handle_get(store, owner, request->handle);
	int error = -EINVAL;

	if (!handle)
		return -EBADF;
	if (request->offset <= handle->size && request->attr.size <= handle->size - request->offset)
		error = call->method == FILE_ZERO ? zero(handle, request)
						  : list_extents(handle, call);
	handle_put(store, handle);
	return error;
}
