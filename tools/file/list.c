/* Fills a batch from a directory: names, attributes, links and small files. Any thread. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "file/store.h"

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
static ssize_t read_small(int dir, const char *name, uint8_t *content, size_t room)
{
	const int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	size_t length = 0;
	ssize_t got;

	if (fd < 0)
		return -errno;
	/* A short read that reaches the size from stat() is the end: skip the extra read(). */
	do {
		got = read(fd, content + length, room - length);
		length += got > 0 ? (size_t)got : 0;
	} while (got > 0 && length < room - 1);

	const ssize_t result = got < 0 ? -errno : (ssize_t)length;

	close(fd);
	return result;
}

/* A file that has grown is left without content, to be copied like a large one. */
static void fill(struct file_entry *entry, int dir, const char *name, uint8_t *wire, size_t room)
{
	uint8_t *content = file_entry_content(wire, entry->name);
	ssize_t length;

	if (!room)
		return;
	if (!S_ISLNK(entry->head.attr.mode))
		length = read_small(dir, name, content, room);
	else if ((length = readlinkat(dir, name, (char *)content, room)) < 0)
		length = -errno;
	if (length < 0) {
		entry->head.status = file_status((int)length);
	} else if ((size_t)length < room) {
		entry->head.whole = true;
		entry->head.attr.size = entry->length = (size_t)length;
		entry->content = content;
	}
}

int batch_stat(const struct store *store, struct file_call *call)
{
	struct file_entry entry = { .name = "-" };
	struct stat st;

	if (call->request.length < FILE_ENTRY_MAX + FILE_PATH_MAX)
		return -EINVAL;

	const int follow = call->request.flags & FILE_FOLLOW ? 0 : O_NOFOLLOW;
	const int fd = store_resolve(store, call->path, O_PATH | follow);

	if (fd < 0)
		return fd;

	const int error = fstat(fd, &st) ? -errno : 0;

	if (!error) {
		store_describe(store, &st, &entry.head.attr);
		fill(&entry, fd, "", call->buf, content_room(&st, false));
		call->reply.length = file_entry_encode(&entry, call->buf);
		call->reply.hash = file_hash(call->buf, call->reply.length, 0);
	}
	close(fd);
	return error;
}

/* Adds an entry to the batch. Returns false if it does not fit. */
static bool add(const struct store *store, struct file_call *call, int dir, const char *name)
{
	uint8_t *wire = call->buf + call->reply.length;
	struct file_entry entry = { .name = name };
	size_t room = 0;
	struct stat st;

	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW)) {
		entry.head.status = file_status(-errno);
	} else {
		store_describe(store, &st, &entry.head.attr);
		room = content_room(&st, call->request.flags & FILE_CONTENT);
	}
	if (FILE_ENTRY_MAX + room > call->request.length - call->reply.length)
		return false;
	fill(&entry, dir, name, wire, room);
	call->reply.length += file_entry_encode(&entry, wire);
	return true;
}

static int scan(const struct store *store, struct file_call *call, DIR *dir)
{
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
			if (count == FILE_BATCH_ENTRIES ||
			    !add(store, call, dirfd(dir), item->d_name))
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
