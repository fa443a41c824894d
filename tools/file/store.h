/*
 * Carries out file calls on a file system: the served directory, or for `haul cp` the local side.
 * Any thread. Everything here may block on the disk.
 */
#pragma once

#include <pthread.h>

#include "file/aside.h"
#include "file/attr.h"

#define STORE_HANDLES 4096u
#define STORE_PEER_HANDLES 256u

/* An open file. The table holds one reference, and each call that is using it another. */
struct handle {
	uint64_t number;
	haul_peer owner;
	unsigned refs; /* under the store's lock */
	int fd;
	uint64_t size;
	bool writable, sparse;
	bool is_aside;
	struct aside aside;
	_Atomic bool direct;
	_Atomic int sync_error; /* the kernel reports lost data only once */
	struct stat opened;     /* as OPEN found it */
	char *path;
};

/* A file that is open for writing in place is a disk image. Any other is part of a copy. */
static inline bool handle_is_image(const struct handle *handle)
{
	return handle->writable && !handle->is_aside;
}

struct store {
	int root; /* AT_FDCWD for a local store, which allows any path and never uses O_DIRECT */
	bool writable;
	uint64_t boot; /* for attr_describe() */
	pthread_mutex_t lock;
	uint64_t serial;
	struct handle *handles[STORE_HANDLES];
};

/* A NULL root gives a local store. */
int store_open(const char *root, bool writable, struct store **out);
void store_close(struct store *store);

/* Fills in call->reply. */
void store_execute(struct store *store, haul_peer owner, struct file_call *call);

/* ---- For the store's own parts ---- */

/* Opens a path without leaving the root. Returns a descriptor or an error. */
int store_resolve(const struct store *store, const char *path, int flags);

/* list.c and put.c */
int batch_stat(const struct store *store, struct file_call *call);
int batch_list(const struct store *store, struct file_call *call);
int batch_gather(const struct store *store, struct file_call *call);
int batch_put(const struct store *store, struct file_call *call);

/* holes.c: ZERO and EXTENTS */
int holes_run(struct store *store, haul_peer owner, struct file_call *call);

/* handle.c */
int handle_open(struct store *store, haul_peer owner, struct file_call *call);
int handle_create(struct store *store, haul_peer owner, struct file_call *call);
int handle_sync(struct store *store, haul_peer owner, uint64_t number);
int handle_commit(struct store *store, haul_peer owner, const struct file_request *request);
int handle_close(struct store *store, haul_peer owner, uint64_t number, uint64_t flags);
void handle_close_all(struct store *store, haul_peer owner);
bool handle_any_copying(struct store *store);

/* Takes the result of a sync of the handle's file. Returns 0 if what it synced will last. */
int handle_synced(struct handle *handle, int error);
struct handle *handle_get(struct store *store, haul_peer owner, uint64_t number);
void handle_put(struct store *store, struct handle *handle);
