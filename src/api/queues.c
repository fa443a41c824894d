/* The public calls about queues, messages and reactors. On the application's threads. */
#include "api/engine.h"
#include "base/error.h"
#include "base/thread.h"
#include "queue/queue.h"
#include "worker/loop.h"

#define DEPTH_DEFAULT 1024
#define DEPTH_MAX (1U << 20)

static int queue_check_attr(const struct haul_engine *engine, const struct haul_queue_attr *attr)
{
	uint64_t unknown = attr->flags & ~(HAUL_QUEUE_ON_WORKER | PRIORITY_FLAGS);

	for (size_t i = 0; i < COUNT_OF(attr->reserved); i++)
		unknown |= attr->reserved[i];
	if (unknown)
		return fail(-EINVAL, "the queue's attributes have flags or fields that this "
				     "library does not know");
	if (attr->depth > DEPTH_MAX || attr->peer_depth > attr->depth)
		return fail(-EINVAL,
			    "a queue's depth is at most %u, and its peer_depth at most its depth",
			    DEPTH_MAX);
	if (attr->flags & HAUL_QUEUE_ON_WORKER && attr->worker >= engine->shared.config.workers)
		return fail(-EINVAL, "there is no worker %u: the engine has %u", attr->worker,
			    haul_worker_count(engine));
	return 0;
}

int haul_queue_open(struct haul_engine *engine, const struct haul_queue_attr *attr,
		    struct haul_queue **queue)
{
	REQUIRE(engine);
	REQUIRE(queue);
	struct haul_queue_attr use = attr ? *attr : (struct haul_queue_attr){ 0 };

	if (!use.depth)
		use.depth = DEPTH_DEFAULT;
	int error = queue_check_attr(engine, &use);

	if (error)
		return error;
	if (!thread_prepare())
		return -ENOMEM;
	const uint32_t serial = atomic_fetch_add(&engine->queues_opened, 1);

	if (!(use.flags & HAUL_QUEUE_ON_WORKER))
		use.worker = serial % haul_worker_count(engine);
	error = queue_new(engine->shared.workers[use.worker], &use, serial, queue);
	if (error)
		return error;
	(*queue)->engine = engine;
	atomic_fetch_add(&engine->refs, 1);
	return 0;
}

int haul_queue_set_limit(struct haul_queue *queue, uint64_t bytes_per_second)
{
	REQUIRE(queue);
	store_relaxed(&queue->shared.pacer.rate, bytes_per_second);
	store_relaxed(&queue->marks, true);
	return 0;
}

void haul_queue_close(struct haul_queue *queue, haul_result_fn *last, void *arg)
{
	if (!queue)
		return;
	struct haul_engine *engine = queue->engine;

	queue_close(queue, last, arg);
	engine_put(engine);
}

int haul_submit(struct haul_queue *queue, const struct haul_op *ops, unsigned count)
{
	REQUIRE(queue);
	if (!count)
		return 0;
	REQUIRE(ops);
	return queue_submit(queue, ops, count);
}

int haul_reap(struct haul_queue *queue, struct haul_result *results, unsigned max, int timeout_ms)
{
	REQUIRE(queue);
	REQUIRE(results);
	return queue_reap(queue, results, max, timeout_ms);
}

int haul_queue_fd(struct haul_queue *queue)
{
	REQUIRE(queue);
	return queue_fd(queue);
}

int haul_queue_wake(struct haul_queue *queue)
{
	REQUIRE(queue);
	queue_wake(&queue->shared);
	return 0;
}

int haul_cancel(struct haul_queue *queue, const void *user)
{
	REQUIRE(queue);
	return queue_cancel(queue, user);
}

int haul_lookup(struct haul_queue *queue, haul_peer peer, const char *name,
		struct haul_ticket *ticket)
{
	REQUIRE(queue);
	REQUIRE(name);
	REQUIRE(ticket);
	return queue_lookup(queue, peer, name, ticket);
}

int haul_subscribe_with(struct haul_queue *queue, uint32_t topic, uint32_t flags,
			const char *const *key_ids)
{
	REQUIRE(queue);
	if (topic > HAUL_TOPIC_PEERS)
		return fail(-EINVAL, "%#x is neither a method nor a topic that this library knows",
			    topic);
	if (flags & ~HAUL_IN_TURN || (flags && topic >= HAUL_TOPIC_FIRST))
		return fail(-EINVAL, "the only flag is HAUL_IN_TURN, and it is only for a method");
	if (key_ids && topic == HAUL_TOPIC_PEERS)
		return fail(-EINVAL, "peer events cannot be limited to some keys");
	const int error = key_ids ? engine_check_has_keys(queue->engine) : 0;

	return error ? error
		     : subscriptions_add(&queue->engine->shared.subscriptions, &queue->shared,
					 topic, flags, key_ids);
}

int haul_subscribe(struct haul_queue *queue, uint32_t topic)
{
	return haul_subscribe_with(queue, topic, 0, NULL);
}

int haul_unsubscribe(struct haul_queue *queue, uint32_t topic)
{
	REQUIRE(queue);
	return subscriptions_remove(&queue->engine->shared.subscriptions, &queue->shared, topic);
}

int haul_release(struct haul_message *message)
{
	REQUIRE(message);
	return queue_release_message(message);
}

/* ---- Reactors ---- */

unsigned haul_worker_count(const struct haul_engine *engine)
{
	return engine ? (unsigned)engine->shared.config.workers : 0;
}

int haul_worker_get(struct haul_engine *engine, unsigned index, struct haul_worker **worker)
{
	REQUIRE(engine);
	REQUIRE(worker);
	if (index >= haul_worker_count(engine))
		return fail(-ENOENT, "there is no worker %u: the engine has %u", index,
			    haul_worker_count(engine));
	if (!thread_prepare())
		return -ENOMEM;
	*worker = engine->shared.workers[index];
	return 0;
}

static int worker_check_drivable(const struct haul_worker *worker)
{
	if (!worker)
		return fail(-EINVAL, "cannot drive a worker that is NULL");
	if (worker->threaded)
		return fail(-EINVAL,
			    "the engine runs its own workers; set reactor=yes to drive them");
	return 0;
}

int haul_worker_poll(struct haul_worker *worker, unsigned budget)
{
	const int error = worker_check_drivable(worker);

	if (error)
		return error;
	const unsigned work = worker_poll(worker, MAX(budget, 1U));

	return (int)MIN(work, (unsigned)INT_MAX);
}

int haul_worker_arm(struct haul_worker *worker)
{
	const int error = worker_check_drivable(worker);

	if (error)
		return error;
	return worker_arm(worker) ? 0 : fail(-EAGAIN, "the worker has more to do; poll it again");
}

int haul_worker_fd(const struct haul_worker *worker)
{
	const int error = worker_check_drivable(worker);

	return error ? error : worker->poller.fd;
}

int haul_worker_timeout(const struct haul_worker *worker)
{
	const int error = worker_check_drivable(worker);

	return error ? error : worker_timeout(worker);
}
