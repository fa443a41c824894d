/* The progress bar, on the standard error. The main thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct progress {
	bool enabled, shown;
	uint64_t done, total; /* bytes */
	uint64_t drawn_at, drawn_done;
	double rate; /* smoothed, in bytes a second */
};

/* Draws it, if it is enabled and due. */
void progress_update(struct progress *progress, uint64_t now);

/* Wipes it, to make way for a message or the prompt. */
void progress_clear(struct progress *progress);
