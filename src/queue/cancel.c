/*
 * Finds and cancels a queue's ops. On the queue's thread.
 *
 * A queue that never cancels should not pay for it. So it makes an index of its slots by user
 * pointer at its first cancel, and only from then on does a submit add to it. It also does so when
 * it first has more than UNINDEXED_MAX ops, which bounds that work.
 */
#include "queue/queue.h"
#include "session/follower.h"

static void queue_index_op(struct haul_queue *queue, struct op *op)
{
	store_relaxed(&op->needs_cleanup, true); /* to leave the index when it is reaped */
	index_add(&queue->by_user, &op->by_user, (uintptr_t)op->user);
}

void queue_index_batch(struct haul_queue *queue, struct handoff *batch, unsigned count)
{
	for (; count--; batch = batch->next)
		queue_index_op(queue, op_of(batch));
}

/* A block's slots are first used in order. One that never was has no time of submission. */
static void queue_each_op(struct haul_queue *queue,
			  void (*visit)(struct haul_queue *queue, struct op *op))
{
	for (struct slots *slots = queue->slots; slots; slots = slots->next)
		for (struct op *op = slots->ops; op < slots->ops + slots->count && op->submitted;
		     op++)
			if (op->room)
				visit(queue, op);
}

void queue_start_index(struct haul_queue *queue)
{
	if (!queue->indexed)
		queue_each_op(queue, queue_index_op);
	queue->indexed = true;
	store_relaxed(&queue->marks, true);
	queue->kept_spare = 0;
}

/* The worker's half of this is ops_take_cancels(). */
static void queue_cancel_op(struct haul_queue *queue, struct op *op)
{
	struct haul_worker *worker = queue->worker;

	if (load_relaxed(&op->cancelled))
		return;
	store_relaxed(&op->cancelled, true);
	store_relaxed(&op->needs_cleanup, true);
	struct remote_engine *gate =
		op_changes_share(op) ? gate_close_for(worker->shared, op->peer_id) : NULL;

	pthread_mutex_lock(&worker->lock);
	op->cancel_gate = gate;
	list_append(&worker->cancelled, &op->cancel_node);
	pthread_mutex_unlock(&worker->lock);
}

int queue_cancel(struct haul_queue *queue, const void *user)
{
	int count = 0;

	queue_start_index(queue);
	list_for_each (op, index_bucket(&queue->by_user, (uintptr_t)user), struct op,
		       by_user.node) {
		if (op->by_user.key == (uintptr_t)user) {
			queue_cancel_op(queue, op);
			count++;
		}
	}
	if (count)
		worker_poke(&queue->worker->mail, POKE_CANCELS);
	return count;
}

void queue_cancel_all(struct haul_queue *queue)
{
	queue_each_op(queue, queue_cancel_op);
	if (queue->spare_count < queue->slot_count)
		worker_poke(&queue->worker->mail, POKE_CANCELS);
}

void queue_forget_cancel(struct haul_queue *queue, struct op *op)
{
	pthread_mutex_lock(&queue->worker->lock);
	list_remove(&op->cancel_node);
	op_release_gate(op, &op->cancel_gate);
	pthread_mutex_unlock(&queue->worker->lock);
}
