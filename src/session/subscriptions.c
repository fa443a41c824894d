/* Which queues have subscribed to what. */
#include "session/subscriptions.h"

#include "base/error.h"
#include "queue/queue.h"

#define EVENTS_MAX 65536 /* not yet reaped from one queue */

struct subscription {
	uint32_t topic;
	struct haul_queue *_Atomic queue; /* NULL once removed, so that removing cannot fail */
};

struct subscription_table {
	size_t count;
	struct subscription all[];
};

void subscriptions_init(struct subscriptions *subscriptions)
{
	*subscriptions = (struct subscriptions){ .lock = PTHREAD_MUTEX_INITIALIZER };
}

void subscriptions_fini(struct subscriptions *subscriptions)
{
	free(subscriptions->table);
	pthread_mutex_destroy(&subscriptions->lock);
}

struct range {
	struct subscription *first, *end;
};

static struct range find(struct subscription_table *table, uint32_t topic)
{
	size_t low = 0;

	if (!table)
		return (struct range){ 0 };
	for (size_t high = table->count; low < high;) {
		const size_t middle = (low + high) / 2;

		if (table->all[middle].topic < topic)
			low = middle + 1;
		else
			high = middle;
	}
	size_t end = low;

	while (end < table->count && table->all[end].topic == topic)
		end++;
	return (struct range){ table->all + low, table->all + end };
}

static int by_topic(const void *a, const void *b)
{
	const struct subscription *first = a;
	const struct subscription *second = b;

	return (first->topic > second->topic) - (first->topic < second->topic);
}

static int add(struct subscriptions *subscriptions, struct haul_queue *queue, uint32_t topic)
{
	struct subscription_table *old = subscriptions->table;
	const size_t count = old ? old->count : 0;
	const struct range same = find(old, topic);

	for (struct subscription *at = same.first; at != same.end; at++)
		if (at->queue == queue)
			return fail(-EEXIST, "the queue has subscribed to topic %u already", topic);
	struct subscription_table *table =
		calloc(1, sizeof(*table) + (count + 1) * sizeof(*table->all));

	if (!table)
		return fail(-ENOMEM, "out of memory for a subscription");
	for (size_t i = 0; i < count; i++)
		if (old->all[i].queue)
			table->all[table->count++] = old->all[i];
	table->all[table->count++] = (struct subscription){ topic, queue };
	qsort(table->all, table->count, sizeof(*table->all), by_topic);
	store_release(&subscriptions->table, table);
	rcu_wait(&subscriptions->table);
	free(old);
	return 0;
}

int subscriptions_add(struct subscriptions *subscriptions, struct haul_queue *queue, uint32_t topic)
{
	pthread_mutex_lock(&subscriptions->lock);
	const int error = add(subscriptions, queue, topic);

	pthread_mutex_unlock(&subscriptions->lock);
	return error;
}

static bool remove_range(struct subscriptions *subscriptions, struct haul_queue *queue,
			 uint32_t low, uint32_t high)
{
	bool found = false;

	pthread_mutex_lock(&subscriptions->lock);
	struct subscription_table *table = subscriptions->table;

	for (size_t i = 0; table && i < table->count; i++) {
		struct subscription *at = &table->all[i];

		if (at->queue == queue && at->topic >= low && at->topic <= high) {
			at->queue = NULL;
			found = true;
		}
	}
	if (found)
		rcu_wait(&subscriptions->table);
	pthread_mutex_unlock(&subscriptions->lock);
	return found;
}

int subscriptions_remove(struct subscriptions *subscriptions, struct haul_queue *queue,
			 uint32_t topic)
{
	if (!remove_range(subscriptions, queue, topic, topic))
		return fail(-ENOENT, "the queue has not subscribed to topic %u", topic);
	return 0;
}

void subscriptions_remove_all(struct subscriptions *subscriptions, struct haul_queue *queue)
{
	remove_range(subscriptions, queue, 0, UINT32_MAX);
}

/* Goes round from a place that depends on the source, until it meets one of the worker's own. */
static struct haul_queue *choose(struct range range, const struct haul_worker *worker,
				 uint64_t source)
{
	const size_t count = (size_t)(range.end - range.first);
	struct haul_queue *chosen = NULL;

	for (size_t i = 0; i < count; i++) {
		const size_t at = count == 1 ? 0 : (source + i) % count;
		struct haul_queue *queue = load_acquire(&range.first[at].queue);

		if (queue && queue->worker == worker)
			return queue;
		if (!chosen)
			chosen = queue;
	}
	return chosen;
}

bool subscriptions_deliver(struct subscriptions *subscriptions, struct haul_worker *worker,
			   uint32_t topic, uint64_t source, struct handoff *handoff)
{
	rcu_enter();
	struct haul_queue *queue =
		choose(find(load_acquire(&subscriptions->table), topic), worker, source);

	if (queue && handoff && queue->worker == worker)
		queue_stage(queue, handoff);
	else if (queue && handoff)
		queue_deliver(queue, handoff);
	rcu_leave(&subscriptions->table);
	return queue;
}

static void announce_to(struct haul_queue *queue, const struct event *news)
{
	struct event *event = queue->events < EVENTS_MAX ? malloc(sizeof(*event)) : NULL;

	if (!event) {
		log_line(&news->session->shared->log, HAUL_LOG_ERROR,
			 "a peer event is lost: memory is short, or its queue is not being reaped");
		return;
	}
	*event = *news;
	session_get(event->session);
	atomic_fetch_add(&queue->events, 1);
	queue_deliver(queue, &event->handoff);
}

void subscriptions_announce(struct subscriptions *subscriptions, struct session *session,
			    enum haul_kind kind, const struct session_snapshot *snapshot)
{
	struct event news = {
		.handoff.kind = HANDOFF_EVENT,
		.session = session,
		.kind = kind,
		.instance = snapshot->remote ? snapshot->remote->instance : 0,
		.error = snapshot->error,
	};

	text_format(news.reason, sizeof(news.reason), "%s",
		    snapshot->error ? snapshot->reason : "");
	rcu_enter();
	const struct range range = find(load_acquire(&subscriptions->table), HAUL_TOPIC_PEERS);

	for (struct subscription *at = range.first; at != range.end; at++) {
		struct haul_queue *queue = load_acquire(&at->queue);

		if (queue)
			announce_to(queue, &news);
	}
	rcu_leave(&subscriptions->table);
}
