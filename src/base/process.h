/* The process that haul lives in: its CPUs, and its forks and exit. Any thread. */
#pragma once

#include <sched.h>

#include "base/util.h"

/* The CPUs that any of its threads may run on. A runtime may have pinned the main one. */
void process_cpus(cpu_set_t *cpus);

/* Whether the kernel would let a thread of the process move to this CPU. */
bool process_may_use_cpu(size_t cpu);

/* Makes fork() safe for the libraries that haul uses. Call it before any thread is started. */
int process_watch_forks(void);

/*
 * Put these around a short call to a library that has process-wide state. fork() waits for the
 * section to end, so that the child inherits none of that library's locks.
 */
void process_enter_library(void);
void process_leave_library(void);
