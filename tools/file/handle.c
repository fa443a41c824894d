/* The table of open files, by handle number and owner. Any thread; the store's lock guards it. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "file/store.h"

static void destroy(struct handle *handle)
{
	if (handle->is_aside) {
		aside_close(&handle->aside);
		close(handle->aside.dir);
	} else {
		close(handle->fd);
	}
	free(handle->path);
}

static bool insert(struct store *store, struct handle *handle)
{
	size_t slot = STORE_HANDLES;
	unsigned owned = 0;

	pthread_mutex_lock(&store->lock);
	for (size_t i = 0; i < STORE_HANDLES; i++)
		if (!store->handles[i])
			slot = i;
		else if (store->handles[i]->owner == handle->owner)
			owned++;

	const bool room = slot < STORE_HANDLES && owned < STORE_PEER_HANDLES;

	if (room) {
		handle->number = ++store->serial * STORE_HANDLES + slot;
		store->handles[slot] = handle;
	}
	pthread_mutex_unlock(&store->lock);
	return room;
}

/* Adds a copy of `opened` to the table. On failure, closes the file. */
static int admit(struct store *store, struct handle *opened, struct file_call *call)
{
	struct handle *handle = malloc(sizeof(*handle));

	opened->path = strdup(call->path);
	if (!handle || !opened->path) {
		free(handle);
		destroy(opened);
		return -ENOMEM;
	}
	*handle = *opened;
	handle->refs = 2;

	const bool inserted = insert(store, handle);

	if (inserted)
		call->reply.handle = handle->number;
	else
		handle->refs = 1;
	handle_put(store, handle);
	return inserted ? 0 : -EMFILE;
}

/* Returns a new reference. With `remove`, removes the handle and returns the table's reference. */
static struct handle *find(struct store *store, haul_peer owner, uint64_t number, bool remove)
{
	pthread_mutex_lock(&store->lock);

	struct handle *handle = store->handles[number % STORE_HANDLES];

	if (!handle || handle->number != number || handle->owner != owner)
		handle = NULL;
	else if (remove)
		store->handles[number % STORE_HANDLES] = NULL;
	else
		handle->refs++;
	pthread_mutex_unlock(&store->lock);
	return handle;
}

struct handle *handle_get(struct store *store, haul_peer owner, uint64_t number)
{
	return find(store, owner, number, false);
}

void handle_put(struct store *store, struct handle *handle)
{
	pthread_mutex_lock(&store->lock);

	const bool last = --handle->refs == 0;

	pthread_mutex_unlock(&store->lock);
	if (last) {
		destroy(handle);
		free(handle);
	}
}

/*
 * Turns on O_DIRECT if possible. Also clears O_NONBLOCK, because with that flag io_uring would fail
 * instead of waiting for the disk.
 */
static bool go_direct(const struct store *store, int fd, bool aligned)
{
	if (aligned && store->root != AT_FDCWD && !fcntl(fd, F_SETFL, O_DIRECT))
		return true;
	fcntl(fd, F_SETFL, 0);
	return false;
}

static int check_regular(int fd, struct stat *st)
{
	char byte;

	if (fstat(fd, st))
		return -errno;
	if (!S_ISREG(st->st_mode))
		return S_ISDIR(st->st_mode) ? -EISDIR : -ENODEV;
	/* Files like those of /proc would otherwise be copied as empty. */
	return !st->st_size && pread(fd, &byte, 1, 0) > 0 ? -ENODATA : 0;
}

int handle_open(struct store *store, haul_peer owner, struct file_call *call)
{
	const bool writable = call->request.flags & FILE_WRITABLE;
	struct stat st;

	if (writable && !store->writable)
		return -EROFS;

	const int fd = store_resolve(store, call->path,
				     (writable ? O_RDWR : O_RDONLY) | O_NONBLOCK | O_NOCTTY);

	if (fd < 0)
		return fd;

	int error = check_regular(fd, &st);

	if (!error) {
		call->reply.attr = attr_describe(&st, store->boot);
		error = attr_narrow(fd, &call->reply.attr);
	}
	if (error) {
		close(fd);
		return error;
	}
	if (writable)
		aside_protect(fd);

	/* With O_DIRECT, a partial last block can be read, but not written in place. */
	const bool aligned =
		(call->request.flags & FILE_ALIGNED) && (!writable || st.st_size % FILE_BLOCK == 0);
	struct handle handle = {
		.owner = owner,
		.fd = fd,
		.size = call->reply.attr.size,
		.writable = writable,
		.sparse = call->reply.attr.sparse,
		.direct = go_direct(store, fd, aligned),
		.opened = st,
	};

	return admit(store, &handle, call);
}

/* Opens the directory that holds a path, and finds the last name. */
static int open_parent(const struct store *store, const char *path, const char **name)
{
	const char *slash = strrchr(path, '/');
	char parent[FILE_PATH_MAX] = ".";

	*name = slash ? slash + 1 : path;
	if (strlen(path) >= FILE_PATH_MAX || strlen(*name) >= FILE_NAME_MAX)
		return -ENAMETOOLONG;
	if (!file_name_valid(*name))
		return -EISDIR;
	if (slash)
		memcpy(parent, path, (size_t)(*name - path));
	return store_resolve(store, parent, O_RDONLY | O_DIRECTORY);
}

int handle_create(struct store *store, haul_peer owner, struct file_call *call)
{
	struct handle handle = {
		.owner = owner,
		.size = call->request.attr.size,
		.writable = true,
		.sparse = call->request.attr.sparse,
		.is_aside = true,
	};
	const char *name;
	const int dir = open_parent(store, call->path, &name);

	if (dir < 0)
		return dir;

	int error = aside_create(&handle.aside, dir, name);

	if (error) {
		close(dir);
		return error;
	}
	handle.fd = handle.aside.fd;
	/* Direct writes run in parallel only while they do not extend the file. */
	if (ftruncate(handle.fd, (off_t)handle.size)) {
		error = -errno;
		destroy(&handle);
		return error;
	}
	handle.direct = go_direct(store, handle.fd, call->request.flags & FILE_ALIGNED);
	return admit(store, &handle, call);
}

/* A copy does not replace an image that is open, but another program may. */
int handle_synced(struct handle *handle, int error)
{
	struct stat st;

	if (!error && handle_is_image(handle) && !fstat(handle->fd, &st) && !st.st_nlink)
		error = -EIDRM;
	if (error)
		handle->sync_error = error;
	return error;
}

int handle_sync(struct store *store, haul_peer owner, uint64_t number)
{
	struct handle *handle = handle_get(store, owner, number);

	if (!handle)
		return -EBADF;
	handle_synced(handle, fdatasync(handle->fd) ? -errno : 0);

	const int error = handle->sync_error;

	handle_put(store, handle);
	return error;
}

static int commit(struct store *store, struct handle *handle, struct file_attr attr)
{
	pthread_mutex_lock(&store->lock);

	const bool in_use = handle->refs > 1;

	pthread_mutex_unlock(&store->lock);
	if (!handle->is_aside || in_use)
		return -EINVAL;
	if (handle->sync_error)
		return handle->sync_error;
	/* A direct write pads the last block. */
	if (ftruncate(handle->fd, (off_t)handle->size))
		return -errno;

	attr.mode = S_IFREG | (attr.mode & ALLPERMS);

	int error = attr_set(handle->fd, &attr);

	if (!error)
		error = aside_publish(&handle->aside);
	if (!error && fsync(handle->aside.dir))
		error = -errno;
	return error;
}

int handle_commit(struct store *store, haul_peer owner, const struct file_request *request)
{
	struct handle *handle = find(store, owner, request->handle, true);

	if (!handle)
		return -EBADF;

	const int error = commit(store, handle, request->attr);

	handle_put(store, handle);
	return error;
}

static int check_unchanged(const struct handle *handle)
{
	struct stat st;

	if (fstat(handle->fd, &st))
		return -errno;
	return attr_changed(&handle->opened, &st) ? -ESTALE : 0;
}

int handle_close(struct store *store, haul_peer owner, uint64_t number, uint64_t flags)
{
	struct handle *handle = find(store, owner, number, true);

	if (!handle)
		return -EBADF;

	const int error = flags & FILE_UNCHANGED ? check_unchanged(handle) : 0;

	handle_put(store, handle);
	return error;
}

void handle_close_all(struct store *store, haul_peer owner)
{
	uint64_t numbers[STORE_PEER_HANDLES];
	size_t count = 0;

	pthread_mutex_lock(&store->lock);
	for (size_t i = 0; i < STORE_HANDLES; i++)
		if (store->handles[i] && store->handles[i]->owner == owner)
			numbers[count++] = store->handles[i]->number;
	pthread_mutex_unlock(&store->lock);
	while (count)
		handle_close(store, owner, numbers[--count], 0);
}

bool handle_any_copying(struct store *store)
{
	bool found = false;

	pthread_mutex_lock(&store->lock);
	for (size_t i = 0; i < STORE_HANDLES && !found; i++)
		found = store->handles[i] && !handle_is_image(store->handles[i]);
	pthread_mutex_unlock(&store->lock);
	return found;
}
