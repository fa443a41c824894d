/* A thread that runs blocking work for those that must not block. */
#include "base/job.h"

#include "base/thread.h"

static void *run_errands(void *arg)
{
	struct runner *runner = arg;

	pthread_mutex_lock(&runner->lock);
	while (!runner->stopping || !list_empty(&runner->errands)) {
		if (list_empty(&runner->errands)) {
			pthread_cond_wait(&runner->wake, &runner->lock);
			continue;
		}
		struct errand *errand = list_first(&runner->errands, struct errand, node);

		list_remove(&errand->node);
		pthread_mutex_unlock(&runner->lock);
		errand->run(errand);
		mailbox_post(errand->reply_to, &errand->done, 0);
		pthread_mutex_lock(&runner->lock);
	}
	pthread_mutex_unlock(&runner->lock);
	return NULL;
}

void runner_init(struct runner *runner, const char *name)
{
	*runner = (struct runner){
		.name = name,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.wake = PTHREAD_COND_INITIALIZER,
	};
	list_init(&runner->errands);
}

void runner_fini(struct runner *runner)
{
	pthread_mutex_lock(&runner->lock);
	runner->stopping = true;
	pthread_cond_signal(&runner->wake);
	pthread_mutex_unlock(&runner->lock);
	if (runner->started)
		pthread_join(runner->thread, NULL);
	pthread_cond_destroy(&runner->wake);
	pthread_mutex_destroy(&runner->lock);
}

int runner_start(struct runner *runner)
{
	int error = 0;

	pthread_mutex_lock(&runner->lock);
	if (!runner->started)
		error = thread_start(&runner->thread, runner->name, -1, run_errands, runner);
	runner->started = !error;
	pthread_mutex_unlock(&runner->lock);
	return error;
}

int runner_add(struct runner *runner, struct errand *errand)
{
	const int error = runner_start(runner);

	if (error)
		return error;
	pthread_mutex_lock(&runner->lock);
	list_append(&runner->errands, &errand->node);
	pthread_cond_signal(&runner->wake);
	pthread_mutex_unlock(&runner->lock);
	return 0;
}

bool runner_withdraw(struct runner *runner, struct errand *errand)
{
	pthread_mutex_lock(&runner->lock);
	const bool waiting = !list_empty(&errand->node);

	list_remove(&errand->node);
	pthread_mutex_unlock(&runner->lock);
	return waiting;
}
