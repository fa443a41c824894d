/* The table of subscriptions, and delivery by it. Any thread. */
#include "session/subscriptions.h"

#include "base/error.h"
#include "session/engine_shared.h"

#define EVENTS_MAX 65536 /* peer events that one queue may leave unreaped */

struct subscription {
	uint32_t topic;
	struct queue_shared *_Atomic queue; /* a removal only clears it, and so cannot fail */
};

struct subscription_table {
	size_t count;
	struct subscription all[];
};

void subscriptions_init(struct subscriptions *subscriptions)
{
	*subscriptions = (struct subscriptions){ .version = 1, .lock = PTHREAD_MUTEX_INITIALIZER };
}

void subscriptions_fini(struct subscriptions *subscriptions)
{
	free(subscriptions->table);
	pthread_mutex_destroy(&subscriptions->lock);
}

struct range {
	struct subscription *first, *end;
};

static struct range subscriptions_find(struct subscription_table *table, uint32_t topic)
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

static int subscription_compare(const void *a, const void *b)
{
	const struct subscription *first = a;
	const struct subscription *second = b;

	return (first->topic > second->topic) - (first->topic < second->topic);
}

static int subscriptions_add_locked(struct subscriptions *subscriptions, struct queue_shared *queue,
				    uint32_t topic)
{
	struct subscription_table *old = subscriptions->table;
	const size_t count = old ? old->count : 0;
	const struct range same = subscriptions_find(old, topic);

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
	qsort(table->all, table->count, sizeof(*table->all), subscription_compare);
	store_release(&subscriptions->table, table);
	atomic_fetch_add(&subscriptions->version, 1);
	rcu_wait(&subscriptions->table);
	free(old);
	return 0;
}

int subscriptions_add(struct subscriptions *subscriptions, struct queue_shared *queue,
		      uint32_t topic)
{
	pthread_mutex_lock(&subscriptions->lock);
	const int error = subscriptions_add_locked(subscriptions, queue, topic);

	pthread_mutex_unlock(&subscriptions->lock);
	return error;
}

static bool subscriptions_remove_range(struct subscriptions *subscriptions,
				       struct queue_shared *queue, uint32_t low, uint32_t high)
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
	if (found) {
		atomic_fetch_add(&subscriptions->version, 1);
		rcu_wait(&subscriptions->table);
	}
	pthread_mutex_unlock(&subscriptions->lock);
	return found;
}

int subscriptions_remove(struct subscriptions *subscriptions, struct queue_shared *queue,
			 uint32_t topic)
{
	if (!subscriptions_remove_range(subscriptions, queue, topic, topic))
		return fail(-ENOENT, "the queue has not subscribed to topic %u", topic);
	return 0;
}

void subscriptions_remove_all(struct subscriptions *subscriptions, struct queue_shared *queue)
{
	subscriptions_remove_range(subscriptions, queue, 0, UINT32_MAX);
}

/* Prefers a queue of this worker. The search starts at a place that depends on the source. */
static struct queue_shared *subscriptions_choose(struct range range,
						 const struct haul_worker *worker, uint64_t source)
{
	const size_t count = (size_t)(range.end - range.first);
	struct queue_shared *chosen = NULL;

	for (size_t i = 0; i < count; i++) {
		const size_t at = count == 1 ? 0 : (source + i) % count;
		struct queue_shared *queue = load_acquire(&range.first[at].queue);

		if (queue && queue->worker == worker)
			return queue;
		if (!chosen)
			chosen = queue;
	}
	return chosen;
}

bool subscriptions_deliver(struct subscriptions *subscriptions, struct haul_worker *worker,
			   uint32_t topic, uint64_t source, struct handoff *message,
			   struct subscriber *note)
{
	const uint64_t version = load_acquire(&subscriptions->version); /* before the table */

	rcu_enter();
	struct queue_shared *queue = subscriptions_choose(
		subscriptions_find(load_acquire(&subscriptions->table), topic), worker, source);

	if (queue && queue->worker == worker)
		*note = (struct subscriber){ version, queue, topic };
	if (queue && message && queue->worker == worker)
		queue_stage(queue, message, message);
	else if (queue && message)
		queue_deliver(queue, message);
	rcu_leave(&subscriptions->table);
	return queue;
}

static void peer_event_deliver(struct queue_shared *queue, const struct peer_event *news)
{
	struct peer_event *event = queue->events < EVENTS_MAX ? malloc(sizeof(*event)) : NULL;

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
	struct peer_event news = {
		.handoff.kind = HANDOFF_EVENT,
		.session = session,
		.kind = kind,
		.instance = snapshot->remote ? snapshot->remote->instance : 0,
		.error = snapshot->error,
	};

	text_format(news.reason, sizeof(news.reason), "%s",
		    snapshot->error ? snapshot->reason : "");
	rcu_enter();
	const struct range range =
		subscriptions_find(load_acquire(&subscriptions->table), HAUL_TOPIC_PEERS);

	for (struct subscription *at = range.first; at != range.end; at++) {
		struct queue_shared *queue = load_acquire(&at->queue);

		if (queue)
			peer_event_deliver(queue, &news);
	}
	rcu_leave(&subscriptions->table);
}
