/* A READ or WRITE as a series of disk operations, for io_uring or for plain system calls. */
#pragma once

#include <sys/uio.h>

#include "file/store.h"

struct transfer {
	struct store *store;
	struct handle *handle;
	struct file_call *call;
	size_t done;
	size_t wanted; /* what the caller asked for */
	size_t padded; /* `wanted`, rounded up to a whole block for direct I/O */
	bool retried;
	int error;
	/* The next operation, on handle->fd. */
	struct iovec piece;
	uint64_t offset;
	int flags; /* RWF_* */
};

/*
 * Call transfer_begin(). If it succeeds, loop while transfer_next() is true: do the next operation,
 * and pass its result to transfer_advance(). Then call transfer_end().
 */
int transfer_begin(struct transfer *transfer, struct store *store, haul_peer owner,
		   struct file_call *call);
bool transfer_next(struct transfer *transfer);
void transfer_advance(struct transfer *transfer, ssize_t result);
int transfer_end(struct transfer *transfer);

/* Runs that whole sequence with blocking system calls. */
int transfer_run(struct store *store, haul_peer owner, struct file_call *call);

/* Moves `*at` past blocks of zeros, and returns the length of the data that starts there. */
size_t transfer_skip_zeros(const uint8_t *data, size_t length, size_t *at);
