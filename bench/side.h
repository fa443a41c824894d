/* Code that the client and the target share: opening an engine, and placing threads on CPUs. */
#pragma once

#include <pthread.h>

#include "options.h"

/*
 * Converts the result of a haul call whose arguments came from the command line to an exit status.
 */
int side_exit_status(int error);

/*
 * Opens an engine. `more` may be NULL. Prints any error, and returns the exit status. Since -o and
 * HAUL_OPTIONS override the flags, it then stores what the engine has of those in `options`.
 */
int side_open(struct options *options, const struct settings *more, struct haul_engine **engine);

/* Opens the queue of thread `index`, on its worker. Prints any error. */
struct haul_queue *side_open_queue(struct haul_engine *engine, unsigned index, uint32_t depth);

/*
 * Returns the CPUs for thread `index`. A reactor is pinned to one of --cpus. Any other thread may
 * use all of them, so that the scheduler can keep it away from the workers.
 */
cpu_set_t side_thread_cpus(const struct options *options, unsigned index);

/* Prints any error. */
bool side_start_thread(pthread_t *thread, const cpu_set_t *cpus, void *(*run)(void *), void *arg);

/* Gives the client and a target in this process half of the CPUs each, if there are enough. */
void side_share_cpus(struct options *options);
