/* Copies files and trees from any end to another, many at a time. The main thread. */
#pragma once

#include <signal.h>

#include "cli/job.h"
#include "cli/progress.h"

/* A directory or a large file that is being copied. */
struct item {
	SLIST_ENTRY(item) link;
	struct copy *copy;
	struct item *parent;
	unsigned refs; /* from a list, from jobs and from children. The last one finishes it */
	struct end *from;
	struct file_attr attr;
	uint64_t avoid;  /* the id of the tree's copy, which the walk must not enter */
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
	uint64_t patience; /* with a server that is down, in nanoseconds */
	const volatile sig_atomic_t *interrupted;
	bool measuring; /* only add up the sizes, for the progress bar */
	bool stopping;
	/* Stacks. Going deep first keeps them short; serving open files first keeps those few. */
	struct items open, pending;
	struct progress progress;
	uint64_t files, directories, links, bytes, errors;
};

/* Returns "directory/name" for free(), or NULL. */
char *path_join(const char *directory, const char *name);

/* Queues a regular file, or a directory whose target exists. Returns NULL after an error. */
struct item *copy_add(struct copy *copy, struct end *from, const char *source, const char *target,
		      const struct file_attr *attr);

/* Returns once everything that was queued is on disk, or has failed. */
void copy_run(struct copy *copy);

/* Prints and counts an error. */
void copy_fail(struct copy *copy, const char *action, const struct end *end, const char *path,
	       const char *reason);
