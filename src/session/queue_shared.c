/* Delivers results to a queue, and wakes the application. On the workers and the control thread. */
#include "session/queue_shared.h"

#include <errno.h>
#include <sys/eventfd.h>

void queue_ring(struct queue_shared *queue)
{
	if (atomic_exchange(&queue->armed, false))
		(void)eventfd_write(queue->fd, 1);
}

static void queue_push(struct queue_shared *queue, struct handoff *results)
{
	mpsc_push(&queue->results, results); /* its barrier pairs with queue_arm()'s */
	queue_signal(queue);
}

void queue_deliver(struct queue_shared *queue, struct handoff *result)
{
	result->next = NULL;
	queue_push(queue, result);
}

void queue_push_staged(struct queue_shared *queue)
{
	store_relaxed(&queue->publishing, true);
	queue_push(queue, handoff_list_take(&queue->staged));
	store_release(&queue->publishing, false); /* pairs with queue_free() */
}

void queue_wake(struct queue_shared *queue)
{
	const int interrupted_errno = errno;

	atomic_fetch_add(&queue->wakers, 1);
	if (!atomic_exchange(&queue->woken, true))
		queue_deliver(queue, &queue->wake);
	atomic_fetch_sub(&queue->wakers, 1); /* pairs with queue_free() */
	errno = interrupted_errno;
}

void queue_shut(struct queue_shared *queue)
{
	atomic_store(&queue->shut, true); /* pairs with queue_arm() */
	queue_signal(queue);
}
