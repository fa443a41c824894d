/* Threads of the library's own, and randomness. */
#include "base/thread.h"

#include <jemalloc/jemalloc.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/error.h"
#include "base/process.h"
#include "base/rcu.h"

#define SET_UP_ROOM (16 * MIB) /* twice what jemalloc may map for a thread */

struct launch {
	const char *name;
	void *(*run)(void *);
	void *arg;
	sem_t done;
	bool prepared;
};

static _Thread_local bool is_prepared;

/*
 * Both libraries crash if they run out of memory here, so first see that there is plenty. So does
 * glibc, when it allocates the thread-locals of a library that was loaded with dlopen().
 */
static COLD bool thread_set_up(void)
{
	void *room =
		mmap(NULL, SET_UP_ROOM, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	unsigned arena;
	size_t size = sizeof(arena);

	if (room == MAP_FAILED)
		return false;
	munmap(room, SET_UP_ROOM);
	if (je_mallctl("thread.arena", &arena, &size, NULL, 0))
		return false;
	urcu_bp_register_thread();
	is_prepared = true;
	return true;
}

bool thread_prepare(void)
{
	if (likely(is_prepared) || thread_set_up())
		return true;
	fail(-ENOMEM, "no memory to set up this thread");
	return false;
}

static void *thread_main(void *arg)
{
	struct launch *launch = arg;
	void *(*const run)(void *) = launch->run;
	void *const run_arg = launch->arg;
	const bool prepared = thread_set_up();
	cpu_set_t cpus;

	/* It has inherited the CPUs of its creator, which may be pinned. */
	process_cpus(&cpus);
	(void)sched_setaffinity(0, sizeof(cpus), &cpus);
	pthread_setname_np(pthread_self(), launch->name);
	launch->prepared = prepared;
	sem_post(&launch->done);
	return prepared ? run(run_arg) : NULL;
}

/* If a thread faults with the signal blocked, the kernel kills the process and runs no handler. */
static void thread_block_signals(sigset_t *before)
{
	static const int faults[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT };
	sigset_t blocked;

	sigfillset(&blocked);
	for (size_t i = 0; i < COUNT_OF(faults); i++)
		sigdelset(&blocked, faults[i]);
	pthread_sigmask(SIG_SETMASK, &blocked, before);
}

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg)
{
	struct launch launch = { .name = name, .run = run, .arg = arg };
	sigset_t before;

	sem_init(&launch.done, 0, 0);
	thread_block_signals(&before);
	const int error = pthread_create(thread, NULL, thread_main, &launch);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (!error)
		TEMP_FAILURE_RETRY(sem_wait(&launch.done));
	sem_destroy(&launch.done);
	if (error) {
		errno = error;
		return fail_errno("cannot start the thread %s (see `ulimit -u`)", name);
	}
	if (!launch.prepared) {
		pthread_join(*thread, NULL);
		return fail(-ENOMEM, "no memory to set up the thread %s", name);
	}
	return 0;
}

int random_fill(void *bytes, size_t size)
{
	return getentropy(bytes, size) ? fail_errno("cannot get random bytes") : 0;
}
