/* Runs tasks on the pool's threads, and returns each to the thread that sent it. */
#include "file/pool.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

int inbox_open(struct inbox *inbox)
{
	inbox->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (inbox->fd < 0)
		return -errno;
	pthread_mutex_init(&inbox->lock, NULL);
	STAILQ_INIT(&inbox->tasks);
	return 0;
}

void inbox_close(struct inbox *inbox)
{
	pthread_mutex_destroy(&inbox->lock);
	close(inbox->fd);
}

static void inbox_add(struct inbox *inbox, struct task *task)
{
	pthread_mutex_lock(&inbox->lock);
	if (STAILQ_EMPTY(&inbox->tasks))
		eventfd_write(inbox->fd, 1);
	STAILQ_INSERT_TAIL(&inbox->tasks, task, link);
	pthread_mutex_unlock(&inbox->lock);
}

struct task *inbox_take(struct inbox *inbox)
{
	eventfd_t count;

	pthread_mutex_lock(&inbox->lock);

	struct task *task = STAILQ_FIRST(&inbox->tasks);

	if (task) {
		STAILQ_REMOVE_HEAD(&inbox->tasks, link);
		if (STAILQ_EMPTY(&inbox->tasks))
			eventfd_read(inbox->fd, &count);
	}
	pthread_mutex_unlock(&inbox->lock);
	return task;
}

/* Returns NULL once the pool is stopping and has nothing left. */
static struct task *next_task(struct pool *pool)
{
	pthread_mutex_lock(&pool->lock);
	while (STAILQ_EMPTY(&pool->tasks) && !pool->stopping)
		pthread_cond_wait(&pool->wake, &pool->lock);

	struct task *task = STAILQ_FIRST(&pool->tasks);

	if (task)
		STAILQ_REMOVE_HEAD(&pool->tasks, link);
	pthread_mutex_unlock(&pool->lock);
	return task;
}

static void *work(void *pool)
{
	for (struct task *task; (task = next_task(pool));) {
		task->run(task);
		inbox_add(task->inbox, task);
	}
	return NULL;
}

int pool_start(struct pool *pool, unsigned threads)
{
	*pool = (struct pool){ .lock = PTHREAD_MUTEX_INITIALIZER,
			       .wake = PTHREAD_COND_INITIALIZER };
	STAILQ_INIT(&pool->tasks);
	for (; pool->count < threads && pool->count < POOL_THREADS_MAX; pool->count++) {
		const int error = pthread_create(&pool->threads[pool->count], NULL, work, pool);

		if (error) {
			pool_stop(pool);
			return -error;
		}
	}
	return 0;
}

void pool_submit(struct pool *pool, struct task *task)
{
	pthread_mutex_lock(&pool->lock);
	STAILQ_INSERT_TAIL(&pool->tasks, task, link);
	pthread_mutex_unlock(&pool->lock);
	pthread_cond_signal(&pool->wake);
}

void pool_stop(struct pool *pool)
{
	pthread_mutex_lock(&pool->lock);
	pool->stopping = true;
	pthread_mutex_unlock(&pool->lock);
	pthread_cond_broadcast(&pool->wake);
	while (pool->count)
		pthread_join(pool->threads[--pool->count], NULL);
}
