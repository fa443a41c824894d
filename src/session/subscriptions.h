/* Which queues have subscribed to which topics. The table is read under RCU. Any thread. */
#pragma once

#include <pthread.h>

#include "base/audience.h"
#include "session/queue_shared.h"

struct session;
struct session_snapshot;

#define VERSION_DRAINING ((uint64_t)1 << 63)

struct subscriptions {
	struct topic_table *_Atomic table;
	_Atomic uint64_t version; /* grows after each change, and may have VERSION_DRAINING */
	pthread_mutex_t lock;
};

/*
 * A worker's note that one of its own queues takes a topic from some source. It needs no RCU,
 * because a queue is freed only after its worker has seen the version that leaves it out.
 */
struct subscriber {
	uint64_t version; /* 0 if it notes nothing */
	struct queue_shared *queue;
	uint32_t topic;
};

/* What decides which subscriber gets a message. */
struct delivery {
	uint32_t topic;
	const struct haul_worker *worker; /* that received it */
	uint64_t source;                  /* tells senders apart */
	const char *key_id;
	enum priority priority;
	bool accepted; /* it came before the engine began to drain, and has waited since */
	bool is_call;  /* so it may be dealt in turn */
};

/* News of a peer, on its way to a queue. It holds a reference to its session. */
struct peer_event {
	struct handoff handoff;
	struct queue_shared *queue;
	struct session *session;
	enum haul_kind kind;
	uint64_t instance;
	int error;
	char reason[HAUL_TEXT_MAX];
};

void subscriptions_init(struct subscriptions *subscriptions);
void subscriptions_fini(struct subscriptions *subscriptions);

/* These may block. Once a removal has returned, no thread is still using the old subscription. */
int subscriptions_add(struct subscriptions *subscriptions, struct queue_shared *queue,
		      uint32_t topic, bool in_turn, const char *const *key_ids);
int subscriptions_remove(struct subscriptions *subscriptions, struct queue_shared *queue,
			 uint32_t topic);
void subscriptions_remove_all(struct subscriptions *subscriptions, struct queue_shared *queue);

/*
 * On a worker: gives a message to one subscriber, and returns false if there is none. One `source`
 * always gets the same subscriber, unless its calls are dealt in turn. If `message` is NULL, this
 * only tests for a subscriber.
 */
bool subscriptions_deliver(struct subscriptions *subscriptions, const struct delivery *delivery,
			   struct handoff *message, struct subscriber *note);

static inline bool subscriber_takes(const struct subscriber *note,
				    struct subscriptions *subscriptions, uint32_t topic)
{
	return note->topic == topic && note->version == load_acquire(&subscriptions->version);
}

/* From now on, no new send or call has a subscriber. Returns false if that was so already. */
static inline bool subscriptions_drain(struct subscriptions *subscriptions)
{
	return !(atomic_fetch_or(&subscriptions->version, VERSION_DRAINING) & VERSION_DRAINING);
}

static inline bool subscriptions_are_draining(struct subscriptions *subscriptions)
{
	return load_acquire(&subscriptions->version) & VERSION_DRAINING;
}

/* On the control thread: gives a peer event to every queue that has subscribed to those. */
void subscriptions_announce(struct subscriptions *subscriptions, struct session *session,
			    enum haul_kind kind, const struct session_snapshot *snapshot);
