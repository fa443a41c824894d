/* Threads of the library's own, and randomness. */
#pragma once

#include <pthread.h>

#include "base/util.h"

/*
 * Has liburcu and jemalloc set themselves up for the calling thread, which must come before it
 * uses either. Returns false, with an error text, if memory is short. It is quick once it has
 * succeeded.
 */
bool thread_prepare(void);

/*
 * Starts a named thread, and waits until it is prepared. It takes none of the application's
 * signals, other than those that its own faults raise. It may run on any of the process's CPUs.
 */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg);

/* From the kernel's generator. */
int random_fill(void *bytes, size_t size);
