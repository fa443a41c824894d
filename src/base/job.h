/* A thread, started on first use, that runs blocking work in order for those that may not. */
#pragma once

#include "base/mailbox.h"

/* run() is called on the job thread's thread, and then `done` is posted to `reply_to`. */
struct job {
	struct mail done;
	struct mailbox *reply_to;
	void (*run)(struct job *job);
	struct list node;
};

struct job_thread {
	const char *name;
	pthread_mutex_t lock;
	pthread_cond_t wake;
	struct list jobs;
	pthread_t thread;
	bool started, stopping;
};

void job_thread_init(struct job_thread *job_thread, const char *name);

/* Runs what is left first. */
void job_thread_fini(struct job_thread *job_thread);

/* Any thread. Fails only if the thread had to be started, and could not be. */
int job_thread_start(struct job_thread *job_thread);
int job_thread_add(struct job_thread *job_thread, struct job *job);

/* Takes back a job that has not begun, and says whether it could. */
bool job_thread_withdraw(struct job_thread *job_thread, struct job *job);
