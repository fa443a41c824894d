/* Threads of the library's own, and randomness. */
#pragma once

#include <pthread.h>

#include "base/util.h"

/* Starts a named thread that takes none of the application's signals. `cpu` may be -1. */
int thread_start(pthread_t *thread, const char *name, int cpu, void *(*run)(void *), void *arg);

/* From the kernel's generator. */
int random_fill(void *bytes, size_t size);
