/* Reads, compares and sets the attributes of files. Any thread. */
#pragma once

#include <sys/stat.h>

#include "file/protocol.h"

/* `boot` distinguishes this host's file ids from those of other hosts. */
struct file_attr attr_describe(const struct stat *st, uint64_t boot);

/*
 * If the file has an ACL, takes from `attr` the permissions that would let someone use a copy
 * without that ACL in a way that the ACL forbids.
 */
int attr_narrow(int fd, struct file_attr *attr);

/* Whether a file may have been written between two calls of stat(). */
bool attr_changed(const struct stat *before, const struct stat *after);

int attr_times(const struct file_attr *attr, struct timespec times[2]);

/* Gives a copy its mode and times. */
int attr_set(int fd, const struct file_attr *attr);
