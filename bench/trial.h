/*
 * A trial: the measurement of one op size, by one runner thread for each of --threads. The client
 * makes one for each size. With --bidirectional, so does the target.
 */
#pragma once

#include <pthread.h>

#include "stream.h"

struct runner {
	struct trial *trial;
	pthread_t thread;
	unsigned meetings;
	struct stream stream;
};

/* Runner 0 calls these with its stream, while the others wait. A halted stream ends the trial. */
struct trial_hooks {
	void (*attached)(struct trial *trial, struct stream *stream);
	void (*ready)(struct trial *trial, struct stream *stream);    /* returns when it is time */
	void (*measured)(struct trial *trial, struct stream *stream); /* not if it was abandoned */
};

/* The runners synchronise in meetings. Between those, only runner 0 touches the shared fields. */
struct trial {
	const struct options *options;
	const struct trial_hooks *hooks;
	void *owner;
	struct remote *remotes;
	struct shape shape;
	atomic_bool stop;      /* any thread may set it, to end the trial early */
	atomic_bool abandoned; /* before anything was measured */
	atomic_uint arrivals;
	atomic_uint running; /* runners */
	unsigned started;
	struct runner runners[];
};

/* Prints any error, and returns NULL. Set `hooks` and `owner`, and then start it. */
struct trial *trial_new(const struct options *options, struct haul_engine *engine,
			struct remote *remotes, uint64_t size);
void trial_start(struct trial *trial);
void trial_join(struct trial *trial);
void trial_free(struct trial *trial);

/* Adds up the latencies, ops and errors so far. Any thread, from the hook `ready` on. */
void trial_observe(const struct trial *trial, struct stats *total);

/* Adds up all statistics. Returns the first failure's message, or NULL. From the hook `measured`
 * on. */
const char *trial_sum_up(const struct trial *trial, struct stats *total);

struct figures figures_of(const struct stats *stats);
