/*
 * Copies files and directory trees between two ends (see job.h), several files at a time. Runs on
 * the main thread.
 */
#pragma once

#include <signal.h>

#include "cli/job.h"
#include "cli/progress.h"

/* A directory or a large file that is being copied. */
struct item {
	SLIST_ENTRY(item) link;
	struct copy *copy;
	struct item *parent;
	unsigned refs; /* from a list, jobs and children. Dropping the last finishes the item */
	struct end *from;
	struct file_attr attr;
	uint64_t avoid;  /* the id of the destination directory, which the walk must not enter */
	uint64_t cursor; /* where its next LIST or READ starts */
	uint64_t source_handle, target_handle;
	bool source_open, target_open, failed;
	char *target;
	char source[];
};

SLIST_HEAD(items, item);

struct copy {
	struct jobs *jobs;
	struct end *to;
	uint64_t patience; /* how long to wait for a server that is down, in nanoseconds */
	const volatile sig_atomic_t *interrupted;
	bool measuring; /* only add up the sizes, for the progress bar */
	bool stopping;
	/*
	 * Two stacks of items. Working depth first keeps them short. `open` is served before
	 * `pending`, so that few files are open at a time.
	 */
	struct items open, pending;
	struct progress progress;
	uint64_t files, directories, links, bytes, errors;
};

/* Returns "directory/name", which the caller must free, or NULL if memory has run out. */
char *path_join(const char *directory, const char *name);

/* Queues a regular file, or a directory whose target exists. Returns NULL after an error. */
struct item *copy_add(struct copy *copy, struct end *from, const char *source, const char *target,
		      const struct file_attr *attr);

/* Returns once everything that was queued is on disk, or has failed. */
void copy_run(struct copy *copy);

/* Prints and counts an error. */
void copy_fail(struct copy *copy, const char *action, const struct end *end, const char *path,
	       const char *reason);
