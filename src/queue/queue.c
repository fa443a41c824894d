/* Opens and closes a queue, and makes a lookup that blocks. On the queue's thread. */
#include "queue/queue.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "base/error.h"
#include "worker/path/pacer.h"

static void queue_free(struct haul_queue *queue)
{
	/* These pair with queue_push_staged() and queue_wake(). */
	while (load_acquire(&queue->shared.publishing) || load_acquire(&queue->shared.wakers))
		sched_yield();
	ASSERT(list_empty(&queue->shared.grants));
	queue_free_slots(queue);
	while (queue->details)
		queue_drop_detail(queue);
	if (queue->shared.fd >= 0)
		close(queue->shared.fd);
	index_fini(&queue->by_user);
	free(queue->used_by_peer);
	free(queue->asked_by_peer);
	free(queue);
}

int queue_new(struct haul_worker *worker, const struct haul_queue_attr *attr, unsigned stripe,
	      struct haul_queue **out)
{
	const uint32_t depth = attr->depth;
	struct haul_queue *queue = calloc_lines(sizeof(*queue));
	int error;

	if (!queue)
		return fail(-ENOMEM, "out of memory for a queue");
	struct queue_shared *shared = &queue->shared;

	mpsc_init(&shared->results);
	handoff_list_init(&shared->staged);
	list_init(&shared->grants);
	list_init(&shared->subscriptions);
	shared->wake.kind = HANDOFF_WAKE;
	pacer_init(&shared->pacer);
	index_init(&queue->by_user);
	shared->worker = queue->worker = worker;
	shared->staged_queues = &worker->staged;
	shared->priority = priority_from_flags(attr->flags);
	queue->marks = shared->priority != PRIORITY_NORMAL;
	worker_note_priority(worker, shared->priority);
	queue->depth = depth;
	queue->kept_spare = depth - MIN(depth, UNINDEXED_MAX);
	queue->peer_depth = attr->peer_depth ? attr->peer_depth : depth - depth / 4;
	queue->shares_depth = !attr->peer_depth;
	queue->peer_mask = worker->peer_mask;
	queue->leases.memory = worker->shared->memory;
	queue->leases.changes = region_changes(worker->shared->memory);
	queue->leases.stripe = stripe % REGION_STRIPES;
	queue->default_timeout = worker->shared->config.timeout;
	queue->used_by_peer = calloc(queue->peer_mask + 1, sizeof(uint32_t));
	queue->asked_by_peer = calloc(queue->peer_mask + 1, sizeof(uint32_t));
	shared->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (shared->fd < 0)
		error = fail_errno("cannot create a queue's descriptor");
	else if (!queue->used_by_peer || !queue->asked_by_peer ||
		 (depth > UNINDEXED_MAX && !index_reserve(&queue->by_user, depth)))
		error = fail(-ENOMEM, "out of memory for a queue");
	else
		error = queue_grow(queue, depth);
	if (error) {
		queue_free(queue);
		return error;
	}
	pthread_mutex_lock(&worker->lock);
	list_append(&worker->queues, &shared->node);
	pthread_mutex_unlock(&worker->lock);
	*out = queue;
	return 0;
}

/* Reaps until every op has its result. The application hears only of the ops that it submitted. */
static void queue_drain(struct haul_queue *queue, haul_result_fn *last, void *arg)
{
	struct haul_result result;

	while (queue_reap_next(queue, &result, queue->spare_count < queue->slot_count)) {
		if (result.message)
			queue_release_message(result.message);
		else if (last && result.kind < OP_KIND_REVOKE_ALL)
			last(arg, &result);
	}
}

void queue_close(struct haul_queue *queue, haul_result_fn *last, void *arg)
{
	subscriptions_remove_all(&queue->worker->shared->subscriptions, &queue->shared);
	queue_cancel_all(queue);
	queue_drain(queue, last, arg);
	/* This op's result also comes after any message that the worker had staged. */
	queue_submit_last(queue);
	queue_drain(queue, last, arg);
	pthread_mutex_lock(&queue->worker->lock);
	list_remove(&queue->shared.node);
	pthread_mutex_unlock(&queue->worker->lock);
	queue_free(queue);
}

void queues_shut(struct haul_worker *worker)
{
	pthread_mutex_lock(&worker->lock);
	list_for_each (queue, &worker->queues, struct queue_shared, node)
		queue_shut(queue);
	pthread_mutex_unlock(&worker->lock);
}

int queue_lookup(struct haul_queue *queue, haul_peer peer, const char *name,
		 struct haul_ticket *ticket)
{
	struct haul_result result;
	const struct haul_op op = { .kind = HAUL_OP_LOOKUP,
				    .peer = peer,
				    .user = &result,
				    .name = name,
				    .ticket_out = ticket };
	const int error = queue_submit(queue, &op, 1);

	if (error)
		return error;
	queue_reap_one(queue, &result, &result);
	if (!result.status)
		return 0;
	fail(result.status, "cannot look up \"%s\": %s", name, result.reason);
	if (queue->details && queue->details->text == result.reason)
		queue_drop_detail(queue); /* there may never be another reap to free it */
	return result.status;
}
