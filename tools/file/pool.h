/* Threads for work that blocks, so that a queue's thread never does and syncs overlap. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <sys/queue.h>

#define POOL_THREADS_MAX 64

struct task {
	STAILQ_ENTRY(task) link;
	void (*run)(struct task *task);
	struct inbox *inbox; /* where it goes once it has run */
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

/* Runs what is still queued first. */
void pool_stop(struct pool *pool);

int inbox_open(struct inbox *inbox);
void inbox_close(struct inbox *inbox);

/* Returns NULL if it is empty. */
struct task *inbox_take(struct inbox *inbox);
