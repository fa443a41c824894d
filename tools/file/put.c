/*
 * Creates a batch's small files, links and subdirectories in one directory. Any thread.
 *
 * Files are handled in groups. Writeback is started for the whole group before the first file is
 * synced, so that the files share one wait for the disk and its journal.
 */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "file/transfer.h"

#define GROUP_MAX 64 /* each holds a descriptor */

struct group {
	size_t count;
	struct aside files[GROUP_MAX];
	uint8_t *statuses[GROUP_MAX];
};

static void publish(struct group *group)
{
	for (size_t i = 0; i < group->count; i++) {
		*group->statuses[i] = file_status(aside_publish(&group->files[i]));
		aside_close(&group->files[i]);
	}
	group->count = 0;
}

static int write_content(int fd, const struct file_entry *entry)
{
	const bool sparse = entry->head.attr.sparse;

	for (size_t at = 0;;) {
		const size_t length =
			sparse ? transfer_skip_zeros(entry->content, entry->length, &at)
			       : entry->length - at;

		if (!length)
			return sparse && ftruncate(fd, (off_t)entry->length) ? -errno : 0;

		const ssize_t written = pwrite(fd, entry->content + at, length, (off_t)at);

		if (written <= 0)
			return written ? -errno : -EIO;
		at += (size_t)written;
	}
}

static int put_file(int dir, const struct file_entry *entry, struct group *group, uint8_t *status)
{
	if (group->count == GROUP_MAX)
		publish(group);

	struct aside *file = &group->files[group->count];
	int error = aside_create(file, dir, entry->name);

	if (error)
		return error;
	error = write_content(file->fd, entry);
	if (!error)
		error = attr_set(file->fd, &entry->head.attr);
	if (error) {
		aside_close(file);
		return error;
	}
	sync_file_range(file->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
	group->statuses[group->count++] = status;
	return 0;
}

static bool would_replace_its_file(const struct store *store, int dir,
				   const struct file_entry *link)
{
	struct stat st;

	return link->head.leads_to && !fstatat(dir, link->name, &st, AT_SYMLINK_NOFOLLOW) &&
	       attr_describe(&st, store->boot).id == link->head.leads_to;
}

static int put_link(int dir, const struct file_entry *entry)
{
	char target[FILE_PATH_MAX];
	struct timespec times[2];

	if (entry->length >= sizeof(target) || memchr(entry->content, '\0', entry->length))
		return -EINVAL;
	memcpy(target, entry->content, entry->length);
	target[entry->length] = '\0';

	int error = attr_times(&entry->head.attr, times);

	if (!error)
		error = aside_symlink(dir, entry->name, target);
	if (!error && utimensat(dir, entry->name, times, AT_SYMLINK_NOFOLLOW))
		error = -errno;
	return error;
}

/* The directory is private and writable while it is filled. SEAL sets its final mode. */
static int put_directory(int dir, const char *name)
{
	struct stat st;

	if (!mkdirat(dir, name, S_IRWXU))
		return 0;
	if (errno != EEXIST)
		return -errno;
	if (!fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) && S_ISLNK(st.st_mode))
		return unlinkat(dir, name, 0) || mkdirat(dir, name, S_IRWXU) ? -errno : 0;

	const int fd = openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (fd < 0)
		return -errno;
	/* Ignore errors: a later step that needs the permissions will report a clearer one. */
	if (!fstat(fd, &st) && (st.st_mode & S_IRWXU) != S_IRWXU)
		fchmod(fd, (st.st_mode & ALLPERMS) | S_IRWXU);
	close(fd);
	return 0;
}

static int put_entry(int dir, const struct file_entry *entry, struct group *group, uint8_t *status)
{
	const uint64_t mode = entry->head.attr.mode;

	if (entry->head.status)
		return file_error(entry->head.status);
	if (S_ISDIR(mode))
		return put_directory(dir, entry->name);
	if (S_ISLNK(mode))
		return put_link(dir, entry);
	if (!S_ISREG(mode))
		return -ENODEV;
	return entry->head.whole ? put_file(dir, entry, group, status) : 0;
}

static bool is_there(int dir, const struct file_entry *entry)
{
	struct stat st;

	if (entry->head.status || S_ISDIR(entry->head.attr.mode) ||
	    fstatat(dir, entry->name, &st, AT_SYMLINK_NOFOLLOW))
		return false;

	const struct file_attr present = attr_describe(&st, 0);

	return file_up_to_date(&entry->head.attr, &present);
}

int batch_put(const struct store *store, struct file_call *call)
{
	struct file_batch batch = { .wire = call->buf, .left = call->request.length };
	struct file_entry entry;
	struct group group;
	int more;

	if (file_hash(call->buf, call->request.length, 0) != call->request.hash)
		return -EBADMSG;

	const int dir = store_resolve(store, call->path, O_PATH | O_DIRECTORY);

	if (dir < 0)
		return dir;
	group.count = 0;
	while ((more = file_batch_next(&batch, &entry)) > 0) {
		uint8_t *status = &call->statuses[call->count++];

		if (call->request.flags & FILE_UPDATE && is_there(dir, &entry))
			*status = file_status(-EALREADY);
		else if (would_replace_its_file(store, dir, &entry))
			*status = file_status(-EDEADLK);
		else
			*status = file_status(put_entry(dir, &entry, &group, status));
	}
	publish(&group);
	close(dir);
	return more;
}
