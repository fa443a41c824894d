/* A queue's slots for ops, and the cancelling of the ops in them. On the queue's thread. */
#include "base/error.h"
#include "queue/queue.h"

int queue_grow(struct haul_queue *queue, size_t count)
{
	struct slots *slots = calloc_lines(sizeof(*slots) + count * sizeof(struct op));

	if (!slots)
		return fail(-ENOMEM, "out of memory for %zu ops", count);
	slots->count = count;
	slots->next = queue->slots;
	queue->slots = slots;
	queue->spare_count += count;
	queue->slot_count += count;
	while (count--) {
		struct op *op = &slots->ops[count];

		op_init(op, queue->worker);
		op->queue = &queue->shared;
		op->handoff.next = queue->spare;
		queue->spare = &op->handoff;
	}
	return 0;
}

void queue_free_slots(struct haul_queue *queue)
{
	ASSERT(queue->spare_count == queue->slot_count && !queue->roomless);
	while (queue->slots) {
		struct slots *slots = queue->slots;

		queue->slots = slots->next;
		for (size_t i = 0; i < slots->count; i++)
			op_fini(&slots->ops[i]);
		free(slots);
	}
}

/* The worker's half of this is ops_take_cancels(). */
static void queue_cancel_op(struct haul_queue *queue, struct op *op)
{
	struct haul_worker *worker = queue->worker;

	if (load_relaxed(&op->cancelled))
		return;
	store_relaxed(&op->cancelled, true);
	store_relaxed(&op->needs_cleanup, true);
	pthread_mutex_lock(&worker->lock);
	list_append(&worker->cancelled, &op->cancel_node);
	pthread_mutex_unlock(&worker->lock);
}

int queue_cancel(struct haul_queue *queue, bool all, const void *user)
{
	int count = 0;

	for (struct slots *slots = queue->slots; slots; slots = slots->next) {
		for (struct op *op = slots->ops; op < slots->ops + slots->count; op++) {
			if (op->room && (all || op->user == user)) {
				queue_cancel_op(queue, op);
				count++;
			}
		}
	}
	if (count)
		worker_poke(&queue->worker->mail, POKE_CANCELS);
	return count;
}

void queue_forget_cancel(struct haul_queue *queue, struct op *op)
{
	pthread_mutex_lock(&queue->worker->lock);
	list_remove(&op->cancel_node);
	pthread_mutex_unlock(&queue->worker->lock);
}
