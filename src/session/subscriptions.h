/* Which queues have subscribed to what: a sorted table, copied to change and read under RCU. */
#pragma once

#include <haul.h>
#include <pthread.h>

#include "session/handoff.h"

struct session;
struct view;

struct topics {
	struct subscriptions *_Atomic table;
	pthread_mutex_t lock;
};

/* Holds a reference to its session. */
struct event {
	struct parcel parcel;
	struct session *session;
	enum haul_kind kind;
	uint64_t instance;
	int error;
	char reason[HAUL_TEXT_MAX];
};

void topics_init(struct topics *topics);
void topics_fini(struct topics *topics);

/* These block. Once they return, no other worker is delivering by what was removed. */
int topics_add(struct topics *topics, struct haul_queue *queue, uint32_t topic);
int topics_remove(struct topics *topics, struct haul_queue *queue, uint32_t topic);
void topics_remove_all(struct topics *topics, struct haul_queue *queue);

/*
 * On a worker: gives a parcel to one subscriber, always the same for one `source`, and says
 * whether there was any. With no parcel it only asks.
 */
bool topics_deliver(struct topics *topics, struct haul_worker *worker, uint32_t topic,
		    uint64_t source, struct parcel *parcel);

/* On the control thread: tells every subscriber about a peer. */
void topics_announce(struct topics *topics, struct session *session, enum haul_kind kind,
		     const struct view *view);
