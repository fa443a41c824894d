/* Delivers results to a queue, and wakes the application. On the workers and the control thread. */
#include "session/queue_shared.h"

#include <sys/eventfd.h>

void queue_signal(struct queue_shared *queue)
{
	if (atomic_load(&queue->armed) && atomic_exchange(&queue->armed, false))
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

unsigned queues_publish(struct list *staged_queues, bool same_thread)
{
	unsigned count = 0;

	for (; !list_empty(staged_queues); count++) {
		struct queue_shared *queue =
			list_first(staged_queues, struct queue_shared, staged_node);

		list_remove(&queue->staged_node);
		if (same_thread && !queue->taken && mpsc_is_empty(&queue->results)) {
			queue->taken = handoff_list_take(&queue->staged);
			queue_signal(queue);
			continue;
		}
		store_relaxed(&queue->publishing, true);
		queue_push(queue, handoff_list_take(&queue->staged));
		store_release(&queue->publishing, false); /* pairs with queue_free() */
	}
	return count;
}

void queue_shut(struct queue_shared *queue)
{
	atomic_store(&queue->shut, true); /* pairs with queue_arm() */
	queue_signal(queue);
}
