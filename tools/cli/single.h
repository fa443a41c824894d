/*
 * Prepares the copy of one operand with calls of its own, for the cases that a batch cannot decide.
 * Runs on the main thread, between runs of the copy.
 */
#pragma once

#include "cli/copy.h"

/* A path with no trailing slash, and its directory and last name. */
struct place {
	char path[FILE_PATH_MAX];
	char directory[FILE_PATH_MAX];
	const char *name;
};

struct single {
	struct copy *copy;
	struct end *from;
	const char *source;
	const struct file_attr *attr;
	/* single_aim() sets the rest. */
	struct place target;
	struct file_attr
		present; /* of the file that is at the target now; zeros if there is none */
	bool followed;   /* a link led to the target */
};

/* A link's target in `entry` is valid until the first job's next call. */
int single_stat(struct copy *copy, struct end *end, const char *path, bool follow,
		struct file_entry *entry);

/*
 * Finds the target: `name` in the destination, or if `name` is NULL, the destination itself.
 * Returns false after an error.
 */
bool single_aim(struct single *single, const char *destination, const char *name);

/* Makes the target if it is a link or a directory, and queues the rest of the work. */
void single_queue(struct single *single);
