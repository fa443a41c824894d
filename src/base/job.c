/* A thread that runs blocking work for those that must not block. */
#include "base/job.h"

#include "base/thread.h"

static void *job_thread_main(void *arg)
{
	struct job_thread *job_thread = arg;

	pthread_mutex_lock(&job_thread->lock);
	while (!job_thread->stopping || !list_empty(&job_thread->jobs)) {
		if (list_empty(&job_thread->jobs)) {
			pthread_cond_wait(&job_thread->wake, &job_thread->lock);
			continue;
		}
		struct job *job = list_first(&job_thread->jobs, struct job, node);

		list_remove(&job->node);
		pthread_mutex_unlock(&job_thread->lock);
		job->run(job);
		mailbox_post(job->reply_to, &job->done, 0);
		pthread_mutex_lock(&job_thread->lock);
	}
	pthread_mutex_unlock(&job_thread->lock);
	return NULL;
}

void job_thread_init(struct job_thread *job_thread, const char *name)
{
	*job_thread = (struct job_thread){
		.name = name,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.wake = PTHREAD_COND_INITIALIZER,
	};
	list_init(&job_thread->jobs);
}

void job_thread_fini(struct job_thread *job_thread)
{
	pthread_mutex_lock(&job_thread->lock);
	job_thread->stopping = true;
	pthread_cond_signal(&job_thread->wake);
	pthread_mutex_unlock(&job_thread->lock);
	if (job_thread->started)
		pthread_join(job_thread->thread, NULL);
	pthread_cond_destroy(&job_thread->wake);
	pthread_mutex_destroy(&job_thread->lock);
}

int job_thread_start(struct job_thread *job_thread)
{
	int error = 0;

	pthread_mutex_lock(&job_thread->lock);
	if (!job_thread->started)
		error = thread_start(&job_thread->thread, job_thread->name, job_thread_main,
				     job_thread);
	job_thread->started = !error;
	pthread_mutex_unlock(&job_thread->lock);
	return error;
}

int job_thread_add(struct job_thread *job_thread, struct job *job)
{
	const int error = job_thread_start(job_thread);

	if (error)
		return error;
	pthread_mutex_lock(&job_thread->lock);
	list_append(&job_thread->jobs, &job->node);
	pthread_cond_signal(&job_thread->wake);
	pthread_mutex_unlock(&job_thread->lock);
	return 0;
}

bool job_thread_withdraw(struct job_thread *job_thread, struct job *job)
{
	pthread_mutex_lock(&job_thread->lock);
	const bool waiting = !list_empty(&job->node);

	list_remove(&job->node);
	pthread_mutex_unlock(&job_thread->lock);
	return waiting;
}
