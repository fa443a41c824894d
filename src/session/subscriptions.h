/* Which queues have subscribed to what: a sorted table, copied to change and read under RCU. */
#pragma once

#include <haul.h>
#include <pthread.h>

#include "session/handoff.h"

struct session;
struct session_snapshot;

struct subscriptions {
	struct subscription_table *_Atomic table;
	pthread_mutex_t lock;
};

/* Holds a reference to its session. */
struct event {
	struct handoff handoff;
	struct session *session;
	enum haul_kind kind;
	uint64_t instance;
	int error;
	char reason[HAUL_TEXT_MAX];
};

void subscriptions_init(struct subscriptions *subscriptions);
void subscriptions_fini(struct subscriptions *subscriptions);

/* These block. Once they return, no other worker is delivering by what was removed. */
int subscriptions_add(struct subscriptions *subscriptions, struct haul_queue *queue,
		      uint32_t topic);
int subscriptions_remove(struct subscriptions *subscriptions, struct haul_queue *queue,
			 uint32_t topic);
void subscriptions_remove_all(struct subscriptions *subscriptions, struct haul_queue *queue);

/*
 * On a worker: gives a parcel to one subscriber, always the same for one `source`, and says
 * whether there was any. With no parcel it only asks.
 */
bool subscriptions_deliver(struct subscriptions *subscriptions, struct haul_worker *worker,
			   uint32_t topic, uint64_t source, struct handoff *handoff);

/* On the control thread: tells every subscriber about a peer. */
void subscriptions_announce(struct subscriptions *subscriptions, struct session *session,
			    enum haul_kind kind, const struct session_snapshot *snapshot);
