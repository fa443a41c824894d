/* The table of subscriptions, and delivery by it. Any thread. */
#include "session/subscriptions.h"

#include "base/error.h"
#include "base/rcu.h"
#include "session/engine_shared.h"

#define EVENTS_MAX 65536 /* peer events that one queue may leave unreaped */
#define TABLE_MIN 16

struct subscription {
	struct list in_queue;
	struct queue_shared *queue;
	uint32_t topic;
	bool in_turn;
	struct audience *audience;
};

/* A removal only clears a place in `all`, and so cannot fail. */
struct topic {
	uint32_t number;
	size_t live, count;
	_Atomic size_t turn; /* counts the calls that were dealt */
	struct subscription *_Atomic all[];
};

/* A hash table with linear probing, at most half full. A topic leaves only when it is rebuilt. */
struct topic_table {
	size_t size, count;
	struct topic *_Atomic places[];
};

void subscriptions_init(struct subscriptions *subscriptions)
{
	*subscriptions = (struct subscriptions){ .version = 1, .lock = PTHREAD_MUTEX_INITIALIZER };
}

void subscriptions_fini(struct subscriptions *subscriptions)
{
	struct topic_table *table = subscriptions->table;

	for (size_t i = 0; table && i < table->size; i++)
		free(table->places[i]);
	free(table);
	pthread_mutex_destroy(&subscriptions->lock);
}

/* Where the topic is, or else where it would go. */
static struct topic *_Atomic *table_place(struct topic_table *table, uint32_t number)
{
	for (size_t at = hash_bits(number) >> 32;; at++) {
		struct topic *_Atomic *place = &table->places[at & (table->size - 1)];
		const struct topic *topic = load_acquire(place);

		if (!topic || topic->number == number)
			return place;
	}
}

/* NULL if nobody has subscribed to it. */
static struct topic *subscriptions_find(struct subscriptions *subscriptions, uint32_t number)
{
	struct topic_table *table = load_acquire(&subscriptions->table);
	struct topic *topic = table ? load_acquire(table_place(table, number)) : NULL;

	/* Another topic may just have taken the empty place. */
	return topic && topic->number == number ? topic : NULL;
}

/* ---- Changes, under the lock ---- */

static struct subscription *_Atomic *topic_place_of(struct topic *topic,
						    const struct queue_shared *queue)
{
	for (size_t i = 0; topic && i < topic->count; i++)
		if (topic->all[i] && topic->all[i]->queue == queue)
			return &topic->all[i];
	return NULL;
}

/* Makes room for one more topic. Returns false if memory is short. */
static bool subscriptions_make_room(struct subscriptions *subscriptions)
{
	struct topic_table *old = subscriptions->table;
	const size_t old_size = old ? old->size : 0;
	size_t live = 0;

	if (old && old->count < old_size / 2)
		return true;
	for (size_t i = 0; i < old_size; i++)
		live += old->places[i] && old->places[i]->live;
	const size_t size = round_up_to_power_of_2((uint32_t)MAX(4 * live, TABLE_MIN));
	struct topic_table *table = calloc(1, sizeof(*table) + size * sizeof(*table->places));

	if (!table)
		return false;
	table->size = size;
	table->count = live;
	for (size_t i = 0; i < old_size; i++)
		if (old->places[i] && old->places[i]->live)
			*table_place(table, old->places[i]->number) = old->places[i];
	store_release(&subscriptions->table, table);
	rcu_wait(&subscriptions->table);
	for (size_t i = 0; i < old_size; i++)
		if (old->places[i] && !old->places[i]->live)
			free(old->places[i]);
	free(old);
	return true;
}

static int subscriptions_add_locked(struct subscriptions *subscriptions,
				    struct subscription *subscription)
{
	if (!subscriptions_make_room(subscriptions))
		return -ENOMEM;
	struct topic *_Atomic *place = table_place(subscriptions->table, subscription->topic);
	struct topic *old = *place;

	if (topic_place_of(old, subscription->queue))
		return -EEXIST;
	const size_t live = old ? old->live + 1 : 1;
	struct topic *topic = calloc(1, sizeof(*topic) + live * sizeof(*topic->all));

	if (!topic)
		return -ENOMEM;
	topic->number = subscription->topic;
	topic->live = live;
	for (size_t i = 0; old && i < old->count; i++)
		if (old->all[i])
			topic->all[topic->count++] = old->all[i];
	topic->all[topic->count++] = subscription;
	list_append(&subscription->queue->subscriptions, &subscription->in_queue);
	subscriptions->table->count += !old;
	store_release(place, topic);
	atomic_fetch_add(&subscriptions->version, 1);
	if (old)
		rcu_wait(&subscriptions->table);
	free(old);
	return 0;
}

static void subscription_free(struct subscription *subscription)
{
	free(subscription->audience);
	free(subscription);
}

int subscriptions_add(struct subscriptions *subscriptions, struct queue_shared *queue,
		      uint32_t topic, bool in_turn, const char *const *key_ids)
{
	struct subscription *subscription = malloc(sizeof(*subscription));

	if (!subscription)
		return fail(-ENOMEM, "out of memory for a subscription");
	*subscription = (struct subscription){ .queue = queue, .topic = topic, .in_turn = in_turn };
	int error = audience_new(key_ids, &subscription->audience);

	if (error) {
		subscription_free(subscription);
		return error;
	}
	pthread_mutex_lock(&subscriptions->lock);
	error = subscriptions_add_locked(subscriptions, subscription);
	pthread_mutex_unlock(&subscriptions->lock);
	if (!error)
		return 0;
	subscription_free(subscription);
	if (error == -EEXIST)
		return fail(error, "the queue has subscribed to topic %u already", topic);
	return fail(error, "out of memory for a subscription");
}

/* Returns NULL if there is no such subscription. Readers may still have it. */
static struct subscription *subscriptions_take(struct subscriptions *subscriptions,
					       const struct queue_shared *queue, uint32_t number)
{
	pthread_mutex_lock(&subscriptions->lock);
	struct topic *topic = subscriptions_find(subscriptions, number);
	struct subscription *_Atomic *place = topic_place_of(topic, queue);
	struct subscription *subscription = place ? atomic_exchange(place, NULL) : NULL;

	if (subscription) {
		topic->live--;
		atomic_fetch_add(&subscriptions->version, 1);
	}
	pthread_mutex_unlock(&subscriptions->lock);
	return subscription;
}

int subscriptions_remove(struct subscriptions *subscriptions, struct queue_shared *queue,
			 uint32_t topic)
{
	struct subscription *subscription = subscriptions_take(subscriptions, queue, topic);

	if (!subscription)
		return fail(-ENOENT, "the queue has not subscribed to topic %u", topic);
	list_remove(&subscription->in_queue);
	rcu_wait(&subscriptions->table);
	subscription_free(subscription);
	return 0;
}

void subscriptions_remove_all(struct subscriptions *subscriptions, struct queue_shared *queue)
{
	if (list_empty(&queue->subscriptions))
		return;
	list_for_each (subscription, &queue->subscriptions, struct subscription, in_queue)
		subscriptions_take(subscriptions, queue, subscription->topic);
	rcu_wait(&subscriptions->table);
	list_for_each (subscription, &queue->subscriptions, struct subscription, in_queue)
		subscription_free(subscription);
	list_init(&queue->subscriptions);
}

/* ---- Delivery, under RCU ---- */

static struct queue_shared *topic_queue(const struct topic *topic, size_t at)
{
	const struct subscription *subscription = load_acquire(&topic->all[at]);

	return subscription ? subscription->queue : NULL;
}

/* What makes a subscription the one for a message. Each counts more than all before it. */
enum merit {
	MERIT_ADMITTED = 1 << 0,
	MERIT_SAME_WORKER = 1 << 1,
	MERIT_IN_TURN = 1 << 2,
	MERIT_NORMAL_PRIORITY = 1 << 3,
	MERIT_SAME_PRIORITY = 1 << 4,
	MERIT_NAMES_KEY = 1 << 5
};

static unsigned subscription_score(const struct subscription *subscription,
				   const struct delivery *delivery)
{
	if (!subscription || !audience_has(subscription->audience, delivery->key_id))
		return 0;
	const struct queue_shared *queue = subscription->queue;
	unsigned score = MERIT_ADMITTED | (subscription->audience ? MERIT_NAMES_KEY : 0);

	if (subscription->in_turn)
		score |= MERIT_IN_TURN;
	else if (queue->worker == delivery->worker)
		score |= MERIT_SAME_WORKER;
	if (queue->priority == delivery->priority)
		score |= MERIT_SAME_PRIORITY;
	else if (queue->priority == PRIORITY_NORMAL)
		score |= MERIT_NORMAL_PRIORITY;
	return score;
}

/* Gives the next turn to one of the subscriptions that suit the call as well as `best` does. */
static const struct subscription *topic_deal(struct topic *topic, const struct delivery *delivery,
					     const struct subscription *best)
{
	const unsigned score = subscription_score(best, delivery);

	for (size_t tries = 0; tries < topic->count; tries++) {
		const size_t turn =
			atomic_fetch_add_explicit(&topic->turn, 1, memory_order_relaxed);
		const struct subscription *next = load_acquire(&topic->all[turn % topic->count]);

		if (subscription_score(next, delivery) == score)
			return next;
	}
	return best;
}

/* Among equals, the choice depends on the source. */
static const struct subscription *topic_choose(const struct topic *topic,
					       const struct delivery *delivery)
{
	const size_t count = topic ? topic->count : 0;
	const struct subscription *best = NULL;
	unsigned most = 0;

	for (size_t i = 0; i < count; i++) {
		const struct subscription *subscription =
			load_acquire(&topic->all[count == 1 ? 0 : (delivery->source + i) % count]);
		const unsigned score = subscription_score(subscription, delivery);

		if (score > most) {
			best = subscription;
			most = score;
		}
	}
	return best;
}

bool subscriptions_deliver(struct subscriptions *subscriptions, const struct delivery *delivery,
			   struct handoff *message, struct subscriber *note)
{
	const uint64_t version = load_acquire(&subscriptions->version); /* before the table */
	const bool draining = version & VERSION_DRAINING;

	if (draining && !delivery->accepted && delivery->topic < HAUL_TOPIC_FIRST)
		return false;
	rcu_enter();
	struct topic *topic = subscriptions_find(subscriptions, delivery->topic);
	const struct subscription *chosen = topic_choose(topic, delivery);

	if (chosen && chosen->in_turn && delivery->is_call)
		chosen = topic_deal(topic, delivery, chosen);
	struct queue_shared *queue = chosen ? chosen->queue : NULL;
	const bool local = queue && queue->worker == delivery->worker;

	if (local && !chosen->in_turn && !draining)
		*note = (struct subscriber){ version, queue, delivery->topic };
	if (local && message)
		queue_stage(queue, message, message);
	else if (queue && message)
		queue_deliver(queue, message);
	rcu_leave(&subscriptions->table);
	return queue;
}

static void peer_event_add(struct handoff_list *events, struct queue_shared *queue,
			   const struct peer_event *news)
{
	struct peer_event *event = queue->events < EVENTS_MAX ? malloc(sizeof(*event)) : NULL;

	if (!event) {
		log_line(&news->session->shared->log, HAUL_LOG_ERROR,
			 "a peer event is lost: memory is short, or its queue is not being reaped");
		return;
	}
	*event = *news;
	event->queue = queue;
	session_get(event->session);
	atomic_fetch_add(&event->session->unreaped_closes, event->kind == HAUL_GOT_PEER_CLOSED);
	atomic_fetch_add(&queue->events, 1);
	handoff_list_append(events, &event->handoff, &event->handoff);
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
	struct handoff_list events;

	handoff_list_init(&events);
	text_format(news.reason, sizeof(news.reason), "%s",
		    snapshot->error ? snapshot->reason : "");
	rcu_enter();
	const struct topic *topic = subscriptions_find(subscriptions, HAUL_TOPIC_PEERS);

	for (size_t i = 0; topic && i < topic->count; i++) {
		struct queue_shared *queue = topic_queue(topic, i);

		if (queue)
			peer_event_add(&events, queue, &news);
	}
	/* All are counted before any is reaped: see session_close_reaped(). */
	for (struct handoff *next = events.first, *event; (event = next);) {
		next = event->next;
		queue_deliver(container_of(event, struct peer_event, handoff)->queue, event);
	}
	rcu_leave(&subscriptions->table);
}
