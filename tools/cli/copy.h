/*
 * Copies files and directory trees between two ends (see job.h), several files at a time. Runs on
 * the main thread.
 */
#pragma once

#include <signal.h>

#include "cli/job.h"
#include "cli/progress.h"

enum item_kind {
	ITEM_FILE,      /* a regular file that is copied in chunks */
	ITEM_DIRECTORY, /* whose target exists */
	ITEM_GROUP      /* several paths, which go into one directory in batches */
};

struct item {
	SLIST_ENTRY(item) link;
	enum item_kind kind;
	struct copy *copy;
	struct item *parent;
	unsigned refs; /* from a list, jobs and children. Dropping the last finishes the item */
	struct end *from;
	struct file_attr attr;
	uint64_t avoid;  /* the id of the destination directory, which the walk must not enter */
	uint64_t cursor; /* where its next LIST, GATHER or READ starts */
	bool failed;
	struct {
		uint64_t source_handle, target_handle;
		bool source_open, target_open;
		bool again; /* it failed because a server restarted */
		unsigned restarts;
		uint64_t done; /* its share of the progress */
	} file;
	char *target;
	size_t source_size; /* with the NUL after each path */
	char source[];
};

SLIST_HEAD(items, item);

struct counts {
	uint64_t files, directories, links, bytes, unchanged;
};

struct copy {
	struct jobs *jobs;
	struct end *to;
	uint64_t patience; /* how long to wait for a server that is down, in nanoseconds */
	const volatile sig_atomic_t *interrupted;
	bool follow;    /* without -r: copy what a link leads to, and refuse directories */
	bool update;    /* skip what is up to date */
	bool measuring; /* only add up the sizes, for the progress bar */
	bool stopping;
	uint64_t watched_at, interrupted_at;
	/*
	 * Two stacks of items. Working depth first keeps them short. `open` is served before
	 * `pending`, so that few files are open at a time.
	 */
	struct items open, pending;
	struct progress progress;
	struct counts counts;
	uint64_t errors;
};

static inline bool copy_takes_type(uint64_t mode)
{
	return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode);
}

/* For LIST and GATHER at a source. */
static inline uint64_t copy_update_flag(const struct copy *copy, const struct end *from)
{
	return copy->update && from->features & FILE_HAS_UPDATE ? FILE_UPDATE : 0;
}

/* The paths of one GATHER, each with its NUL. */
struct paths {
	size_t size, count;
	char text[FILE_PATHS_MAX];
};

/* Returns false if there is no room. */
bool paths_add(struct paths *paths, const char *path);

/* Returns "directory/name", which the caller must free, or NULL if memory has run out. */
char *path_join(const char *directory, const char *name);

/* Queues a regular file, or a directory whose target exists. Returns NULL after an error. */
struct item *copy_add(struct copy *copy, struct end *from, const char *source, const char *target,
		      const struct file_attr *attr);

/* Queues a group, and empties `paths`. Returns NULL if it was empty, or after an error. */
struct item *copy_add_group(struct copy *copy, struct end *from, struct paths *paths,
			    const char *target);

/* Returns once everything that was queued is on disk, or has failed. */
void copy_run(struct copy *copy);

static inline struct file_client *copy_client(const struct copy *copy)
{
	return copy->jobs->job->client;
}

/* Makes the call that copy_client() has prepared, and waits. Not during copy_run(). */
int copy_call(struct copy *copy, struct end *end);

/* Prints and counts an error. */
void copy_fail(struct copy *copy, const char *action, const struct end *end, const char *path,
	       const char *reason);

/* ---- For the steps of each kind of item. A step starts a call, and names the next step ---- */

enum side {
	AT_SOURCE,
	AT_TARGET
};

/* Queues the item for one more job. */
void item_push(struct item *item);

/* Reports the job's failed call. Only the first failure of each item is reported. */
void item_fail(struct job *job, enum side side);

/*
 * Drops the job's reference to its item. If that was the last reference, the job goes on to finish
 * the item. Otherwise the job becomes idle.
 */
void item_release(struct job *job);

/* Frees the job's item, and releases its parent. */
void item_free(struct job *job);

/* The first step, and the step after the last reference has gone: chunks.c and batches.c. */
void chunks_start(struct job *job);
void chunks_finish(struct job *job);
void batches_start(struct job *job);
void batches_finish(struct job *job);

/* Whether a batch has an entry for each of the first paths, and nothing else. Counts their bytes.
 */
bool batch_matches(struct file_batch batch, const char *paths, size_t size, size_t *matched);
