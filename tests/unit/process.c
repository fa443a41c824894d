/* What a forked child inherits. */
#include <semaphore.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/process.h"
#include "base/rcu.h"
#include "base/thread.h"
#include "unit.h"

static sem_t reading, forked;
static void *table;

static void *read_until_forked(void *arg)
{
	rcu_enter();
	sem_post(&reading);
	sem_wait(&forked);
	rcu_leave(&table);
	return arg;
}

START_TEST(a_child_does_not_wait_for_its_parent_s_readers)
{
	pthread_t reader;
	int status;

	succeeds(process_watch_forks());
	succeeds(sem_init(&reading, 0, 0) || sem_init(&forked, 0, 0));
	succeeds(thread_start(&reader, "reader", read_until_forked, NULL));
	sem_wait(&reading);
	const pid_t child = fork();

	if (!child) {
		rcu_wait(&table);
		_exit(EXIT_SUCCESS);
	}
	require(waitpid(child, &status, 0) == child && !status);
	sem_post(&forked);
	pthread_join(reader, NULL);
}
END_TEST

START_TEST(a_cpu_that_the_host_lacks_may_not_be_used)
{
	cpu_set_t before, after;

	process_cpus(&before);
	require(process_may_use_cpu((size_t)sched_getcpu()));
	require(!process_may_use_cpu(CPU_SETSIZE - 1));
	process_cpus(&after);
	require(CPU_EQUAL(&before, &after));
}
END_TEST

void process_tests(TCase *tests)
{
#ifndef __SANITIZE_THREAD__ /* there, fork() runs no handlers: see tests/tsan.c */
	tcase_add_test(tests, a_child_does_not_wait_for_its_parent_s_readers);
#else
	(void)a_child_does_not_wait_for_its_parent_s_readers;
#endif
	tcase_add_test(tests, a_cpu_that_the_host_lacks_may_not_be_used);
}
