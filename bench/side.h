/* What the client and the target have in common: an engine, and threads placed beside it. */
#pragma once

#include <pthread.h>

#include "options.h"

/* For what a call of haul's returned, when its arguments came from the command line. */
int side_exit_status(int error);

/* `more` may be NULL. Complains of a failure, and returns the exit status. */
int side_open(const struct options *options, const cpu_set_t *cpus, const struct settings *more,
	      struct haul_engine **engine);

/* Opens the queue of thread `index`, on its worker. Complains of a failure. */
struct haul_queue *side_open_queue(struct haul_engine *engine, unsigned index, uint32_t depth);

/* A reactor takes one of `cpus`. Other threads roam over them, to keep clear of the workers. */
cpu_set_t side_thread_cpus(const struct options *options, const cpu_set_t *cpus, unsigned index);

/* Complains of a failure. */
bool side_start_thread(pthread_t *thread, const cpu_set_t *cpus, void *(*run)(void *), void *arg);

/* Gives the client and a target in this process half of the CPUs each, if there are enough. */
void side_share_cpus(struct options *options);
