/* Converts between a file's attributes and those of the protocol. Any thread. */
#include "file/attr.h"

#include <endian.h>
#include <errno.h>
#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/xattr.h>

#define ACCESS_ACL "system.posix_acl_access"
#define STAT_BLOCK 512
#define NS_PER_S 1000000000u

struct acl {
	struct posix_acl_xattr_header header;
	struct posix_acl_xattr_entry entries[XATTR_SIZE_MAX / sizeof(struct posix_acl_xattr_entry)];
};

struct file_attr attr_describe(const struct stat *st, uint64_t boot)
{
	const uint64_t identity[] = { st->st_dev, st->st_ino };

	return (struct file_attr){
		.id = file_hash(identity, sizeof(identity), boot),
		.mode = st->st_mode,
		.size = (uint64_t)st->st_size,
		.sparse = S_ISREG(st->st_mode) && st->st_blocks * STAT_BLOCK < st->st_size,
		.atime_s = (uint64_t)st->st_atim.tv_sec,
		.atime_ns = (uint64_t)st->st_atim.tv_nsec,
		.mtime_s = (uint64_t)st->st_mtim.tv_sec,
		.mtime_ns = (uint64_t)st->st_mtim.tv_nsec,
	};
}

static bool has_acl(int fd)
{
	return fgetxattr(fd, ACCESS_ACL, NULL, 0) > 0;
}

/*
 * With an ACL, the mode's group bits are a mask that limits the named entries and the owning group.
 * Without it, a named user would get the group's permissions or the others', and a member of a
 * named group could get the others'. Those must therefore be no more than the entry gave.
 */
int attr_narrow(int fd, struct file_attr *attr)
{
	const uint32_t mask = (attr->mode & S_IRWXG) >> 3;
	uint32_t group = mask, others = attr->mode & S_IRWXO;
	struct acl acl;

	if (!has_acl(fd))
		return 0;

	const ssize_t length = fgetxattr(fd, ACCESS_ACL, &acl, sizeof(acl));

	if (length < 0)
		return -errno;
	for (size_t i = 0; i < (size_t)length / sizeof(acl.entries[0]); i++) {
		const uint16_t tag = le16toh(acl.entries[i].e_tag);
		const uint32_t allowed = le16toh(acl.entries[i].e_perm) & mask;

		if (tag == ACL_USER || tag == ACL_GROUP_OBJ)
			group &= allowed;
		if (tag == ACL_USER || tag == ACL_GROUP)
			others &= allowed;
	}
	attr->mode = (attr->mode & ~(uint64_t)(S_IRWXG | S_IRWXO)) | group << 3 | others;
	return 0;
}

static bool same_time(struct timespec a, struct timespec b)
{
	return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/*
 * A writer can set the modification time back, but not the change time. That also moves when the
 * number of links does, as when the file is replaced, which leaves its content alone. A rename or a
 * chmod() cannot be told from a write.
 */
bool attr_changed(const struct stat *before, const struct stat *after)
{
	return before->st_ino != after->st_ino || before->st_size != after->st_size ||
	       !same_time(before->st_mtim, after->st_mtim) ||
	       (!same_time(before->st_ctim, after->st_ctim) && before->st_nlink == after->st_nlink);
}

int attr_times(const struct file_attr *attr, struct timespec times[2])
{
	if (attr->atime_ns >= NS_PER_S || attr->mtime_ns >= NS_PER_S)
		return -EINVAL;
	times[0] = (struct timespec){ .tv_sec = (time_t)attr->atime_s,
				      .tv_nsec = (long)attr->atime_ns };
	times[1] = (struct timespec){ .tv_sec = (time_t)attr->mtime_s,
				      .tv_nsec = (long)attr->mtime_ns };
	return 0;
}

int attr_set(int fd, const struct file_attr *attr)
{
	struct timespec times[2];
	const int error = attr_times(attr, times);

	if (error)
		return error;
	/* An ACL that it inherited from its directory would grant more than the mode does. */
	if (has_acl(fd) && fremovexattr(fd, ACCESS_ACL))
		return -errno;
	return fchmod(fd, file_copied_mode(attr)) || futimens(fd, times) ? -errno : 0;
}
