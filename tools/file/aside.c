/*
 * Writes a file under a hidden name, then syncs and renames it. Any thread.
 *
 * The hidden name is derived from the final name, so a repeated copy finds the leftover file
 * without a search. Two copies to one name therefore use the same hidden name, and the later copy
 * takes it over. Neither can publish the other's half-written file, because a copy renames or
 * removes the hidden name only after it has locked the file, and checked that the name still refers
 * to that file.
 */
#include "file/aside.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define CREATE_TRIES 4
#define HEX4 "[0-9a-f][0-9a-f][0-9a-f][0-9a-f]"

/*
 * A mark is a read lock on one byte, far beyond the end of any file. All processes of the host see
 * it, and it ends when its holder does.
 */
enum mark {
	MARK_WRITING = 1,
	MARK_PROTECTED = 3
};

static struct flock lock_for(enum mark mark, short type)
{
	return (struct flock){ .l_type = type, .l_start = INT64_MAX - mark, .l_len = 1 };
}

/* It does nothing on a file system without locks. */
static void set_mark(int fd, enum mark mark)
{
	struct flock lock = lock_for(mark, F_RDLCK);

	fcntl(fd, F_OFD_SETLK, &lock);
}

static bool has_mark(int dir, const char *name, enum mark mark)
{
	const int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	struct flock lock = lock_for(mark, F_WRLCK);

	if (fd < 0)
		return false;

	const bool found = !fcntl(fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK &&
			   lock.l_start == INT64_MAX - mark;

	close(fd);
	return found;
}

void aside_protect(int fd)
{
	set_mark(fd, MARK_PROTECTED);
}

static void hide(char hidden[ASIDE_NAME_SIZE], const char *name, const char *suffix)
{
	snprintf(hidden, ASIDE_NAME_SIZE, ".haul-%016" PRIx64 ".%.4s",
		 file_hash(name, strlen(name), 0), suffix);
}

bool aside_is_hidden_name(const char *name)
{
	return name[0] == '.' && (!fnmatch(".haul-" HEX4 HEX4 HEX4 HEX4 ".part", name, 0) ||
				  !fnmatch(".haul-" HEX4 HEX4 HEX4 HEX4 ".link", name, 0));
}

/* Locks `fd` until it is closed, and says whether `hidden` still names it. */
static bool claim(int dir, const char *hidden, int fd)
{
	struct stat held, named;

	/* On a file system without locks, only the comparison below protects the file. */
	if (flock(fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK)
		return false;
	return !fstat(fd, &held) && !fstatat(dir, hidden, &named, AT_SYMLINK_NOFOLLOW) &&
	       held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

static int evict(int dir, const char *hidden)
{
	const int fd = openat(dir, hidden, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	int error = 0;

	if (fd < 0 && errno != EACCES && errno != ELOOP)
		return errno == ENOENT ? 0 : -errno;
	/* A leftover file may be unreadable because of its final mode. Remove it anyway. */
	if ((fd < 0 || claim(dir, hidden, fd)) && unlinkat(dir, hidden, 0))
		error = -errno;
	if (fd >= 0)
		close(fd);
	return error;
}

int aside_clear(int dir, const char *hidden)
{
	return has_mark(dir, hidden, MARK_WRITING) ? -EBUSY : evict(dir, hidden);
}

/* Refuses to replace special files. Without this check, rename() could replace /dev/null. */
static int check_replaceable(int dir, const char *name)
{
	struct stat st;

	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW))
		return errno == ENOENT ? 0 : -errno;
	if (S_ISREG(st.st_mode))
		return has_mark(dir, name, MARK_PROTECTED) ? -ETXTBSY : 0;
	if (S_ISLNK(st.st_mode))
		return 0;
	return S_ISDIR(st.st_mode) ? -EISDIR : -ENODEV;
}

int aside_create(struct aside *aside, int dir, const char *name)
{
	int error = check_replaceable(dir, name);

	aside->dir = dir;
	aside->published = false;
	snprintf(aside->name, sizeof(aside->name), "%s", name);
	hide(aside->hidden, name, "part");
	for (unsigned i = 0; i < CREATE_TRIES && !error; i++) {
		aside->fd = openat(dir, aside->hidden, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
				   S_IRUSR | S_IWUSR);
		if (aside->fd >= 0) {
			set_mark(aside->fd, MARK_WRITING);
			return 0;
		}
		error = errno == EEXIST ? evict(dir, aside->hidden) : -errno;
	}
	return error ? error : -EBUSY;
}

int aside_publish(struct aside *aside)
{
	if (fsync(aside->fd))
		return -errno;
	if (!claim(aside->dir, aside->hidden, aside->fd))
		return -EBUSY;
	if (has_mark(aside->dir, aside->name, MARK_PROTECTED))
		return -ETXTBSY;
	if (renameat(aside->dir, aside->hidden, aside->dir, aside->name))
		return -errno;
	aside->published = true;
	return 0;
}

void aside_close(struct aside *aside)
{
	if (!aside->published && claim(aside->dir, aside->hidden, aside->fd))
		unlinkat(aside->dir, aside->hidden, 0);
	close(aside->fd);
}

static bool leads_to(int dir, const char *link, const char *name)
{
	struct stat end, named;

	return !fstatat(dir, link, &end, 0) && !fstatat(dir, name, &named, AT_SYMLINK_NOFOLLOW) &&
	       end.st_dev == named.st_dev && end.st_ino == named.st_ino;
}

/* A link is created complete in one step, so it needs no lock. */
int aside_symlink(int dir, const char *name, const char *target)
{
	char hidden[ASIDE_NAME_SIZE];

	if (!symlinkat(target, dir, name))
		return 0;

	int error = errno == EEXIST ? check_replaceable(dir, name) : -errno;

	if (error)
		return error;
	hide(hidden, name, "link");
	unlinkat(dir, hidden, 0);
	if (symlinkat(target, dir, hidden))
		return -errno;
	if (leads_to(dir, hidden, name))
		error = -EDEADLK;
	else if (renameat(dir, hidden, dir, name))
		error = -errno;
	if (error)
		unlinkat(dir, hidden, 0);
	return error;
}
