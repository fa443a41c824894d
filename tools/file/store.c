/* Keeps paths inside the root, and dispatches each call to its handler. Any thread. */
#include "file/store.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "file/transfer.h"

/*
 * With RESOLVE_BENEATH, the kernel fails a path that contains ".." if anything on the host is
 * renamed at the same moment. Retry this many times.
 */
#define RESOLVE_TRIES 64

int store_resolve(const struct store *store, const char *path, int flags)
{
	const struct open_how how = {
		.flags = (uint64_t)(flags | O_CLOEXEC),
		.resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS,
	};

	for (unsigned i = 0; i < RESOLVE_TRIES; i++) {
		const int fd = store->root == AT_FDCWD ? open(path, flags | O_CLOEXEC)
						       : (int)syscall(SYS_openat2, store->root,
								      path, &how, sizeof(how));

		if (fd >= 0)
			return fd;
		if (errno != EAGAIN)
			return -errno;
	}
	return -EBUSY;
}

/* Returns 0 without /proc. Files on two hosts may then be mistaken for the same file. */
static uint64_t boot_hash(void)
{
	char text[64];
	const int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return 0;

	const ssize_t length = read(fd, text, sizeof(text));

	close(fd);
	return length > 0 ? file_hash(text, (size_t)length, 0) : 0;
}

/* Fails with -ENOSYS on a kernel that cannot confine paths. */
static int open_root(struct store *store, const char *root)
{
	store->root = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (store->root < 0)
		return -errno;

	const int fd = store_resolve(store, ".", O_PATH);

	close(fd < 0 ? store->root : fd);
	return fd < 0 ? fd : 0;
}

int store_open(const char *root, bool writable, struct store **out)
{
	struct store *store = calloc(1, sizeof(*store));
	int error = 0;

	if (!store)
		return -ENOMEM;
	store->root = AT_FDCWD;
	store->writable = writable;
	store->boot = boot_hash();
	/* Start at random, so that a handle from before a restart matches no new file. */
	if (getrandom(&store->serial, sizeof(store->serial), 0) < 0)
		error = -errno;
	else if (root)
		error = open_root(store, root);
	if (error) {
		free(store);
		return error;
	}
	pthread_mutex_init(&store->lock, NULL);
	*out = store;
	return 0;
}

void store_close(struct store *store)
{
	for (size_t i = 0; i < STORE_HANDLES; i++)
		if (store->handles[i])
			handle_put(store, store->handles[i]);
	if (store->root != AT_FDCWD)
		close(store->root);
	pthread_mutex_destroy(&store->lock);
	free(store);
}

/* Leaves a directory alone if it is right already, so that its sync has nothing to write. */
static int settle(int fd, struct file_attr wanted)
{
	struct stat st;

	if (fstat(fd, &st))
		return -errno;

	const struct file_attr present = attr_describe(&st, 0);

	wanted.mode = S_IFDIR | (wanted.mode & ALLPERMS);
	return file_up_to_date(&wanted, &present) ? 0 : attr_set(fd, &wanted);
}

static int seal(const struct store *store, const struct file_call *call)
{
	const int fd = store_resolve(store, call->path, O_RDONLY | O_DIRECTORY);
	int error = 0;

	if (fd < 0)
		return fd;
	if (call->request.flags & FILE_ATTRS)
		error = settle(fd, call->request.attr);
	if (fsync(fd) && !error)
		error = -errno;
	close(fd);
	return error;
}

static int dispatch(struct store *store, haul_peer owner, struct file_call *call)
{
	switch (call->method) {
	case FILE_STAT:
		return batch_stat(store, call);
	case FILE_LIST:
		return batch_list(store, call);
	case FILE_PUT:
		return batch_put(store, call);
	case FILE_SEAL:
		return seal(store, call);
	case FILE_OPEN:
		return handle_open(store, owner, call);
	case FILE_CREATE:
		return handle_create(store, owner, call);
	case FILE_READ:
	case FILE_WRITE:
		return transfer_run(store, owner, call);
	case FILE_SYNC:
		return handle_sync(store, owner, call->request.handle);
	case FILE_COMMIT:
		return handle_commit(store, owner, &call->request);
	case FILE_CLOSE:
		return handle_close(store, owner, call->request.handle, call->request.flags);
	case FILE_GATHER:
		return batch_gather(store, call);
	case FILE_ZERO:
	case FILE_EXTENTS:
		return holes_run(store, owner, call);
	default:
		return -EOPNOTSUPP;
	}
}

void store_execute(struct store *store, haul_peer owner, struct file_call *call)
{
	call->reply.status = file_status(dispatch(store, owner, call));
}
