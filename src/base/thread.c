/* Threads of the library's own, and randomness. */
#include "base/thread.h"

#include <sched.h>
#include <signal.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/error.h"

int thread_start(pthread_t *thread, const char *name, int cpu, void *(*run)(void *), void *arg)
{
	pthread_attr_t attr;
	sigset_t all;
	sigset_t before;
	cpu_set_t cpus;

	/* Unpinned means the process's CPUs, not those of a pinned worker that starts it. */
	CPU_ZERO(&cpus);
	if (cpu >= 0)
		CPU_SET((size_t)cpu, &cpus);
	pthread_attr_init(&attr);
	if (cpu >= 0 || sched_getaffinity(getpid(), sizeof(cpus), &cpus) == 0)
		pthread_attr_setaffinity_np(&attr, sizeof(cpus), &cpus);

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	const int error = pthread_create(thread, &attr, run, arg);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pthread_attr_destroy(&attr);
	if (error) {
		errno = error;
		return fail_errno("cannot start the thread %s (see `ulimit -u`)", name);
	}
	pthread_setname_np(*thread, name);
	return 0;
}

int random_fill(void *bytes, size_t size)
{
	return getentropy(bytes, size) ? fail_errno("cannot get random bytes") : 0;
}
