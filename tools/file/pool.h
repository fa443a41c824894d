/*
 * A pool of threads for work that blocks. It keeps a queue's thread from blocking, and lets several
 * syncs run at once.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <sys/queue.h>

#define POOL_THREADS_MAX 64

struct task {
	STAILQ_ENTRY(task) link;
	void (*run)(struct task *task);
	struct inbox *inbox; /* where the task is delivered after it has run */
};

STAILQ_HEAD(tasks, task);

/* Finished tasks, for one thread. `fd` is readable while there are any. */
struct inbox {
	pthread_mutex_t lock;
	struct tasks tasks;
	int fd;
};

struct pool {
	pthread_mutex_t lock;
	pthread_cond_t wake;
	struct tasks tasks;
	bool stopping;
	unsigned count;
	pthread_t threads[POOL_THREADS_MAX];
};

int pool_start(struct pool *pool, unsigned threads);
void pool_submit(struct pool *pool, struct task *task);

/* Runs the tasks that are still queued, and then stops the threads. */
void pool_stop(struct pool *pool);

int inbox_open(struct inbox *inbox);
void inbox_close(struct inbox *inbox);

/* Returns NULL if the inbox is empty. */
struct task *inbox_take(struct inbox *inbox);
