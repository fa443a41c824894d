/* Moves a chunk between its buffer and a file: checksums, holes and direct I/O. Any thread. */
#include "file/transfer.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

static bool block_is_zero(const uint8_t *data, size_t length, size_t at)
{
	return !data[at] && !memcmp(data + at, data + at + 1, MIN(FILE_BLOCK, length - at) - 1);
}

size_t transfer_skip_zeros(const uint8_t *data, size_t length, size_t *at)
{
	while (*at < length && block_is_zero(data, length, *at))
		*at = MIN(*at + FILE_BLOCK, length);

	size_t end = *at;

	while (end < length && !block_is_zero(data, length, end))
		end = MIN(end + FILE_BLOCK, length);
	return end - *at;
}

/*
 * Uses only SEEK_DATA. On some file systems, the time for SEEK_HOLE grows with the amount of data
 * that it skips.
 */
static void begin_read(struct transfer *transfer)
{
	struct file_call *call = transfer->call;
	const struct file_request *request = &call->request;

	call->reply.next = request->offset;
	if ((request->flags & FILE_SKIP_HOLES) && transfer->handle->sparse) {
		const int fd = transfer->handle->fd;
		off_t data = lseek(fd, (off_t)request->offset, SEEK_DATA);

		if (data < 0 && errno == ENXIO)
			data = lseek(fd, 0, SEEK_END);
		if (data >= (off_t)(request->offset + request->length)) {
			call->reply.next = (uint64_t)data;
			transfer->wanted = transfer->padded = 0;
		}
	}
	if (transfer->handle->direct)
		transfer->padded = roundup(transfer->wanted, FILE_BLOCK);
}

static int begin_write(struct transfer *transfer)
{
	const struct handle *handle = transfer->handle;
	const struct file_request *request = &transfer->call->request;
	uint8_t *buf = transfer->call->buf;

	if (!handle->writable)
		return -EPERM;
	if (file_hash(buf, request->length, request->offset) != request->hash)
		return -EBADMSG;
	if (handle->direct && handle->is_aside &&
	    request->offset + request->length == handle->size) {
		transfer->padded = roundup(transfer->wanted, FILE_BLOCK);
		memset(buf + transfer->wanted, 0, transfer->padded - transfer->wanted);
	}
	transfer->flags = request->flags & FILE_DURABLE ? RWF_DSYNC : 0;
	return 0;
}

int transfer_begin(struct transfer *transfer, struct store *store, haul_peer owner,
		   struct file_call *call)
{
	const struct file_request *request = &call->request;
	struct handle *handle = handle_get(store, owner, request->handle);
	int error = 0;

	if (!handle)
		return -EBADF;
	*transfer = (struct transfer){
		.store = store,
		.handle = handle,
		.call = call,
		.wanted = request->length,
		.padded = request->length,
	};
	if (request->offset > handle->size || request->length > handle->size - request->offset)
		error = -EINVAL;
	else if (call->method == FILE_READ)
		begin_read(transfer);
	else
		error = begin_write(transfer);
	if (error)
		handle_put(store, handle);
	return error;
}

bool transfer_next(struct transfer *transfer)
{
	const struct file_call *call = transfer->call;
	size_t length = transfer->padded - transfer->done;

	if (call->method == FILE_WRITE && transfer->handle->is_aside && transfer->handle->sparse)
		length = transfer_skip_zeros(call->buf, transfer->padded, &transfer->done);
	transfer->piece = (struct iovec){ call->buf + transfer->done, length };
	transfer->offset = call->request.offset + transfer->done;
	return !transfer->error && transfer->done < transfer->wanted;
}

void transfer_advance(struct transfer *transfer, ssize_t result)
{
	if (result > 0) {
		transfer->done += (size_t)result;
	} else if (result == -EINVAL && !transfer->retried) {
		/* The disk needs a larger alignment. Retry without O_DIRECT. */
		transfer->retried = true;
		transfer->handle->direct = false;
		fcntl(transfer->handle->fd, F_SETFL, 0);
	} else if (result != -EINTR && result != -EAGAIN) {
		transfer->error = result ? (int)result : -ENODATA;
	}
}

int transfer_end(struct transfer *transfer)
{
	struct file_call *call = transfer->call;

	if (transfer->flags & RWF_DSYNC)
		transfer->error = handle_synced(transfer->handle, transfer->error);
	handle_put(transfer->store, transfer->handle);
	if (!transfer->error && call->method == FILE_READ) {
		call->reply.length = transfer->wanted;
		call->reply.next += transfer->wanted;
		call->reply.hash = file_hash(call->buf, transfer->wanted, call->request.offset);
	}
	return transfer->error;
}

int transfer_run(struct store *store, haul_peer owner, struct file_call *call)
{
	struct transfer transfer;
	const int error = transfer_begin(&transfer, store, owner, call);

	if (error)
		return error;

	const int fd = transfer.handle->fd;

	while (transfer_next(&transfer)) {
		const off_t offset = (off_t)transfer.offset;
		const ssize_t result =
			call->method == FILE_READ
				? preadv(fd, &transfer.piece, 1, offset)
				: pwritev2(fd, &transfer.piece, 1, offset, transfer.flags);

		transfer_advance(&transfer, result < 0 ? -errno : result);
	}
	/* Start writeback now, so that the final sync has little left to do. */
	if (call->method == FILE_WRITE && transfer.handle->is_aside)
		sync_file_range(fd, (off_t)call->request.offset, (off_t)transfer.wanted,
				SYNC_FILE_RANGE_WRITE);
	return transfer_end(&transfer);
}
