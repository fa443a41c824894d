/* Which queues have subscribed to what. */
#include "session/subscriptions.h"

#include "base/error.h"
#include "queue/queue.h"

#define EVENTS_MAX 65536 /* not yet reaped from one queue */

struct subscription {
	uint32_t topic;
	struct haul_queue *_Atomic queue; /* NULL once removed, so that removing cannot fail */
};

struct subscriptions {
	size_t count;
	struct subscription all[];
};

void topics_init(struct topics *topics)
{
	*topics = (struct topics){ .lock = PTHREAD_MUTEX_INITIALIZER };
}

void topics_fini(struct topics *topics)
{
	free(topics->table);
	pthread_mutex_destroy(&topics->lock);
}

struct range {
	struct subscription *first, *end;
};

static struct range find(struct subscriptions *table, uint32_t topic)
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

static int add(struct topics *topics, struct haul_queue *queue, uint32_t topic)
{
	struct subscriptions *old = topics->table;
	const size_t count = old ? old->count : 0;
	const struct range same = find(old, topic);

	for (struct subscription *at = same.first; at != same.end; at++)
		if (at->queue == queue)
			return fail(-EEXIST, "the queue has subscribed to topic %u already", topic);
	struct subscriptions *table = calloc(1, sizeof(*table) + (count + 1) * sizeof(*table->all));

	if (!table)
		return fail(-ENOMEM, "out of memory for a subscription");
	for (size_t i = 0; i < count; i++)
		if (old->all[i].queue)
			table->all[table->count++] = old->all[i];
	table->all[table->count++] = (struct subscription){ topic, queue };
	qsort(table->all, table->count, sizeof(*table->all), by_topic);
	store_release(&topics->table, table);
	rcu_wait(&topics->table);
	free(old);
	return 0;
}

int topics_add(struct topics *topics, struct haul_queue *queue, uint32_t topic)
{
	pthread_mutex_lock(&topics->lock);
	const int error = add(topics, queue, topic);

	pthread_mutex_unlock(&topics->lock);
	return error;
}

static bool remove_range(struct topics *topics, struct haul_queue *queue, uint32_t low,
			 uint32_t high)
{
	bool found = false;

	pthread_mutex_lock(&topics->lock);
	struct subscriptions *table = topics->table;

	for (size_t i = 0; table && i < table->count; i++) {
		struct subscription *at = &table->all[i];

		if (at->queue == queue && at->topic >= low && at->topic <= high) {
			at->queue = NULL;
			found = true;
		}
	}
	if (found)
		rcu_wait(&topics->table);
	pthread_mutex_unlock(&topics->lock);
	return found;
}

int topics_remove(struct topics *topics, struct haul_queue *queue, uint32_t topic)
{
	if (!remove_range(topics, queue, topic, topic))
		return fail(-ENOENT, "the queue has not subscribed to topic %u", topic);
	return 0;
}

void topics_remove_all(struct topics *topics, struct haul_queue *queue)
{
	remove_range(topics, queue, 0, UINT32_MAX);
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

bool topics_deliver(struct topics *topics, struct haul_worker *worker, uint32_t topic,
		    uint64_t source, struct parcel *parcel)
{
	rcu_enter();
	struct haul_queue *queue =
		choose(find(load_acquire(&topics->table), topic), worker, source);

	if (queue && parcel && queue->worker == worker)
		queue_stage(queue, parcel);
	else if (queue && parcel)
		queue_deliver(queue, parcel);
	rcu_leave(&topics->table);
	return queue;
}

static void announce_to(struct haul_queue *queue, const struct event *news)
{
	struct event *event = queue->events < EVENTS_MAX ? malloc(sizeof(*event)) : NULL;

	if (!event) {
		log_line(&news->session->hub->log, HAUL_LOG_ERROR,
			 "a peer event is lost: memory is short, or its queue is not being reaped");
		return;
	}
	*event = *news;
	session_get(event->session);
	atomic_fetch_add(&queue->events, 1);
	queue_deliver(queue, &event->parcel);
}

void topics_announce(struct topics *topics, struct session *session, enum haul_kind kind,
		     const struct view *view)
{
	struct event news = {
		.parcel.kind = PARCEL_EVENT,
		.session = session,
		.kind = kind,
		.instance = view->remote ? view->remote->instance : 0,
		.error = view->error,
	};

	text_format(news.reason, sizeof(news.reason), "%s", view->error ? view->reason : "");
	rcu_enter();
	const struct range range = find(load_acquire(&topics->table), HAUL_TOPIC_PEERS);

	for (struct subscription *at = range.first; at != range.end; at++) {
		struct haul_queue *queue = load_acquire(&at->queue);

		if (queue)
			announce_to(queue, &news);
	}
	rcu_leave(&topics->table);
}
