/* Fills a batch with names, attributes, links and small files. Any thread. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "file/store.h"

/* Where an entry comes from. */
struct origin {
	const struct store *store;
	int at; /* its directory, or if `name` is "", the file itself */
	const char *name;
	const char *path; /* of `at` */
	struct stat st;
};

/* The space that an entry's content needs, plus one byte to detect that the content has grown. */
static size_t content_room(const struct stat *st, bool with_files)
{
	if (S_ISLNK(st->st_mode))
		return FILE_PATH_MAX;
	if (with_files && S_ISREG(st->st_mode) && st->st_size <= FILE_SMALL)
		return (size_t)st->st_size + 1;
	return 0;
}

/* Reads until the end of the file, or until `room` bytes have been read. */
static ssize_t read_all(int fd, uint8_t *content, size_t room)
{
	size_t length = 0;
	ssize_t got;

	/* A short read that reaches the size from stat() is the end: skip the extra read(). */
	do {
		got = read(fd, content + length, room - length);
		length += got > 0 ? (size_t)got : 0;
	} while (got > 0 && length < room - 1);
	return got < 0 ? -errno : (ssize_t)length;
}

static int open_regular(const struct origin *origin)
{
	const int flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;

	if (!*origin->name)
		return store_resolve(origin->store, origin->path, flags);

	const int fd = openat(origin->at, origin->name, flags | O_NOFOLLOW);

	return fd < 0 ? -errno : fd;
}

/* An error can wait until the file is copied. */
static void narrow(const struct origin *origin, struct file_attr *attr)
{
	const int fd = open_regular(origin);

	if (fd < 0)
		return;
	attr_narrow(fd, attr);
	close(fd);
}

/* Returns 0 for a link that dangles, or that leaves the served directory. */
static uint64_t id_behind(const struct origin *origin)
{
	char path[FILE_PATH_MAX];
	const int length = snprintf(path, sizeof(path), "%s%s%s", origin->path,
				    *origin->name ? "/" : "", origin->name);
	const int fd = length < (int)sizeof(path) ? store_resolve(origin->store, path, O_PATH) : -1;
	struct stat st;

	if (fd < 0)
		return 0;

	const uint64_t id = fstat(fd, &st) ? 0 : attr_describe(&st, origin->store->boot).id;

	close(fd);
	return id;
}

/* Returns the length, or `room` if the file has changed. */
static ssize_t read_small(const struct origin *origin, struct file_attr *attr, uint8_t *content,
			  size_t room)
{
	const int fd = open_regular(origin);
	struct stat after;

	if (fd < 0)
		return fd;

	ssize_t result = attr_narrow(fd, attr);

	if (!result)
		result = read_all(fd, content, room);
	if (result >= 0 && (fstat(fd, &after) || attr_changed(&origin->st, &after)))
		result = (ssize_t)room;
	close(fd);
	return result;
}

/* A file that has changed is left without content, to be copied like a large one. */
static void fill(struct file_entry *entry, const struct origin *origin, uint8_t *wire, size_t room)
{
	uint8_t *content = file_entry_content(wire, entry->name);
	ssize_t length;

	if (!S_ISLNK(entry->head.attr.mode))
		length = read_small(origin, &entry->head.attr, content, room);
	else if ((length = readlinkat(origin->at, origin->name, (char *)content, room)) < 0)
		length = -errno;
	if (length < 0) {
		entry->head.status = file_status((int)length);
	} else if ((size_t)length < room) {
		entry->head.whole = true;
		entry->head.attr.size = entry->length = (size_t)length;
		entry->content = content;
	}
}

/* Adds an entry to the batch. `origin->at` may be an error. Returns false if it does not fit. */
static bool add(struct file_call *call, struct origin *origin, const char *name)
{
	uint8_t *wire = call->buf + call->reply.length;
	struct file_entry entry = { .name = name };
	size_t room = 0;

	if (origin->at < 0) {
		entry.head.status = file_status(origin->at);
	} else if (fstatat(origin->at, origin->name, &origin->st,
			   AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)) {
		entry.head.status = file_status(-errno);
	} else {
		entry.head.attr = attr_describe(&origin->st, origin->store->boot);
		room = content_room(&origin->st, call->request.flags & FILE_CONTENT);
	}
	if ((size_t)(file_entry_content(wire, name) - call->buf) + room > call->request.length)
		return false;
	if (S_ISLNK(entry.head.attr.mode))
		entry.head.leads_to = id_behind(origin);
	if (S_ISREG(entry.head.attr.mode) && !room && call->request.flags & FILE_UPDATE)
		narrow(origin, &entry.head.attr);
	if (room)
		fill(&entry, origin, wire, room);
	call->reply.length += file_entry_encode(&entry, wire);
	return true;
}

static struct origin open_path(const struct store *store, const struct file_call *call,
			       const char *path)
{
	const int follow = call->request.flags & FILE_FOLLOW ? 0 : O_NOFOLLOW;

	return (struct origin){
		.store = store,
		.at = store_resolve(store, path, O_PATH | follow),
		.name = "",
		.path = path,
	};
}

int batch_stat(const struct store *store, struct file_call *call)
{
	struct origin origin = open_path(store, call, call->path);

	if (origin.at < 0)
		return origin.at;
	add(call, &origin, "-");
	close(origin.at);
	call->reply.hash = file_hash(call->buf, call->reply.length, 0);
	return call->reply.length ? 0 : -EINVAL;
}

int batch_gather(const struct store *store, struct file_call *call)
{
	bool fits = true;

	for (size_t at = 0, count = 0; fits && at < call->paths_size && count < FILE_BATCH_ENTRIES;
	     at += strlen(call->path + at) + 1, count++) {
		struct origin origin = open_path(store, call, call->path + at);
		char name[FILE_NAME_MAX];

		file_last_name(origin.path, name);
		fits = add(call, &origin, name);
		if (origin.at >= 0)
			close(origin.at);
	}
	call->reply.hash = file_hash(call->buf, call->reply.length, 0);
	return call->reply.length ? 0 : -EINVAL;
}

static int scan(const struct store *store, struct file_call *call, DIR *dir)
{
	struct stat st;

	if (fstat(dirfd(dir), &st))
		return -errno;
	call->reply.attr = attr_describe(&st, store->boot);

	const int error = attr_narrow(dirfd(dir), &call->reply.attr);

	if (error)
		return error;
	call->reply.next = call->request.offset;
	for (size_t count = 0;;) {
		errno = 0;

		const struct dirent *item = readdir(dir);

		if (!item) {
			call->reply.next = FILE_END;
			return -errno;
		}
		if (strlen(item->d_name) >= FILE_NAME_MAX)
			return -ENAMETOOLONG;
		if (file_name_valid(item->d_name) && !aside_is_hidden_name(item->d_name)) {
			struct origin origin = {
				.store = store,
				.at = dirfd(dir),
				.name = item->d_name,
				.path = call->path,
			};

			if (count == FILE_BATCH_ENTRIES || !add(call, &origin, item->d_name))
				return count ? 0 : -EINVAL;
			count++;
		}
		call->reply.next = (uint64_t)item->d_off;
	}
}

int batch_list(const struct store *store, struct file_call *call)
{
	const int fd = store_resolve(store, call->path, O_RDONLY | O_DIRECTORY);
	const off_t offset = (off_t)call->request.offset;

	if (fd < 0)
		return fd;

	DIR *dir = offset && lseek(fd, offset, SEEK_SET) < 0 ? NULL : fdopendir(fd);
	const int error = dir ? scan(store, call, dir) : -errno;

	if (dir)
		closedir(dir);
	else
		close(fd);
	call->reply.hash = file_hash(call->buf, call->reply.length, 0);
	return error;
}
