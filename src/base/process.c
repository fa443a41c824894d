/* Finds the process's CPUs, and keeps its forks from harming the child. Any thread. */
#include "base/process.h"

#include <dirent.h>
#include <pthread.h>
#include <unistd.h>

#include "base/error.h"
#include "base/rcu.h"

static pthread_mutex_t library_lock = PTHREAD_MUTEX_INITIALIZER;
static int watch_error;

static void process_add_cpus(cpu_set_t *cpus, pid_t thread)
{
	cpu_set_t own;

	if (sched_getaffinity(thread, sizeof(own), &own) == 0)
		CPU_OR(cpus, cpus, &own);
}

/* The set is empty if the host has more CPUs than it holds, or a sandbox will not say. */
void process_cpus(cpu_set_t *cpus)
{
	DIR *threads = opendir("/proc/self/task");

	CPU_ZERO(cpus);
	process_add_cpus(cpus, 0);
	process_add_cpus(cpus, getpid());
	if (!threads)
		return;
	for (const struct dirent *entry; (entry = readdir(threads));)
		process_add_cpus(cpus, (pid_t)strtol(entry->d_name, NULL, 10));
	closedir(threads);
}

/* Only trying tells. A sandbox that forbids the try will forbid pinning too, which is harmless. */
bool process_may_use_cpu(size_t cpu)
{
	cpu_set_t before;
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET(cpu, &one);
	if (sched_getaffinity(0, sizeof(before), &before))
		return true;
	if (sched_setaffinity(0, sizeof(one), &one))
		return errno != EINVAL;
	(void)sched_setaffinity(0, sizeof(before), &before);
	return true;
}

void process_enter_library(void)
{
	pthread_mutex_lock(&library_lock);
}

void process_leave_library(void)
{
	pthread_mutex_unlock(&library_lock);
}

static void process_before_fork(void)
{
	process_enter_library();
	urcu_bp_before_fork();
}

static void process_after_fork(void)
{
	urcu_bp_after_fork_parent();
	process_leave_library();
}

/* Otherwise a grace period would wait for readers that exist only in the parent. */
static void process_in_child(void)
{
	urcu_bp_after_fork_child();
	process_leave_library();
}

static void process_add_fork_handlers(void)
{
	watch_error = pthread_atfork(process_before_fork, process_after_fork, process_in_child);
}

int process_watch_forks(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, process_add_fork_handlers);
	return watch_error ? fail(-watch_error, "cannot register the handlers for fork()") : 0;
}
