/* The progress bar, which is drawn on the standard error. Runs on the main thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct progress {
	bool enabled, shown;
	uint64_t done, total; /* bytes */
	const char *awaited;  /* the address of a server that is down, or NULL */
	uint64_t drawn_at, drawn_done, moved_at;
	double rate; /* smoothed, in bytes a second */
};

/* Draws the bar, if it is enabled and enough time has passed since it was last drawn. */
void progress_update(struct progress *progress, uint64_t now);

/* Erases the bar, before a message or the shell's prompt is printed. */
void progress_clear(struct progress *progress);
