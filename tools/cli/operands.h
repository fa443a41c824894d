/* Interprets the operands of `haul cp` as cp(1) does, and copies them. Runs on the main thread. */
#pragma once

#include "cli/copy.h"

struct operand {
	struct file_url url;
	struct end *from;
	/* What was found before anything was copied. A status may be that of a missing file. */
	struct file_entry_head source, target;
	bool has_target; /* `target` was looked up */
	bool skipped;    /* after an error */
	char *name;      /* that it gets in the destination, or "." if it merges with that */
	const struct operand *namesake; /* the last one before it with that name */
	unsigned wave;
};

struct operands {
	struct copy copy;
	bool no_directory;
	struct file_url destination;
	bool into; /* the destination is a directory to put things in */
	uint64_t into_id;
	size_t count;
	struct operand *sources;
};

/* Fills in `into` and `copy.to`. Returns false after an error. */
bool operands_examine_destination(struct operands *operands);

/* Errors are printed, and counted in `copy`. It may be called again. */
void operands_copy(struct operands *operands);
