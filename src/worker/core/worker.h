/*
 * A worker is one loop, which owns its ops, lanes, messages and grants. A thread of the engine runs
 * it, or the application's reactor does. This is its data; the loop itself is in worker/loop.c.
 */
#pragma once

#include "base/index.h"
#include "base/timer.h"
#include "session/engine_shared.h"

enum worker_state {
	WORKER_AWAKE,
	WORKER_ASLEEP,
	WORKER_STOPPED
};

#define MESSAGE_POOLS 3

/* Freed objects that are kept for reuse, as a stack. */
struct pool {
	struct handoff *top;
	uint32_t room; /* how many more it may keep */
};

struct haul_worker {
	/* Written by other threads. */
	struct mpsc_queue inbound; /* submitted ops, and released messages */
	_Atomic enum worker_state state;
	_Alignas(CACHE_LINE) struct worker_mail mail;
	/* Guards the two lists. After the worker has stopped, its holder acts as the worker. */
	pthread_mutex_t lock;
	struct list queues;
	struct list cancelled; /* ops that were cancelled since the worker last looked */

	/* Fixed, and read by other threads. */
	_Alignas(CACHE_LINE) struct engine_shared *shared;
	unsigned index;
	int numa_node; /* -1 if it is not pinned */
	bool threaded;
	pthread_t thread;
	/* The only two ways in which a folder of worker/ calls a later one. */
	const struct op_kind *kinds;
	const struct channel_events *events;

	/* The worker's own. */
	_Alignas(CACHE_LINE) uint64_t now; /* read once a turn, and by a reactor's submit */
	struct timers timers;
	struct transport *transports[TRANSPORTS]; /* those that the engine has, and then NULL */
	struct worker_peer **peers;               /* by the index in a peer's handle */
	uint32_t peer_mask;
	bool armed, closing;
	_Atomic bool mixed; /* it has had a queue or channel whose priority is not normal */
	bool has_cancels;   /* `cancelled` needs a look in this turn */
	unsigned published; /* how many queues got results in the last turn */

	/* Work for this turn or the next. */
	struct handoff *taken;                  /* the rest of the list that the worker is taking */
	struct handoff_list submitted;          /* ops from a reactor's own thread */
	struct handoff_list sorted[PRIORITIES]; /* those two, if it is `mixed` */
	struct handoff_list woken;              /* ops that may be able to advance */
	struct list scheduled;                  /* channels with something to post */
	struct list unflushed;                  /* lanes that have been posted to */
	struct queue_shared *staged;            /* queues with results to publish */
	struct list delayed_acks; /* channels that owe an acknowledgement, oldest first */
	struct list stopping;     /* lanes that have failed, and are not yet detached */

	/* It may stop only when these are 0. */
	uint32_t op_count, lane_count, grant_count, peer_count;

	struct list all_peers, messages;
	struct list spare_grants;
	uint32_t spare_grant_room; /* how many more it may keep */
	struct pool op_pool, message_pools[MESSAGE_POOLS];
	struct timer pooling;    /* runs while the message pools are paused */
	struct timer drain_look; /* see message/drain.h */
	uint64_t drained_by;
	struct list drain_ops;
	uint64_t last_call;
	struct worker_counters counters;
	struct op_counters peerless; /* stands in for the peer of an op that has none; never read */
	struct poller poller;
	struct index calls, grant_slots, stale_tickets;
};

#define POOL_MAX 1024

/* Returns NULL if the pool is empty. */
static inline struct handoff *pool_take(struct pool *pool)
{
	struct handoff *top = pool->top;

	if (likely(top)) {
		pool->top = top->next;
		pool->room++;
	}
	return top;
}

/* Returns false if the pool is full, and the caller must free the object. */
static inline bool pool_keep(struct pool *pool, struct handoff *spare)
{
	if (unlikely(!pool->room))
		return false;
	spare->next = pool->top;
	pool->top = spare;
	pool->room--;
	return true;
}

/* Any thread. A worker pays for priorities only once it has met one that is not normal. */
static inline void worker_note_priority(struct haul_worker *worker, enum priority priority)
{
	if (priority != PRIORITY_NORMAL)
		store_relaxed(&worker->mixed, true);
}

/* Any thread. Wakes a worker if it is asleep. Returns false if it has stopped. */
static inline bool worker_wake(struct haul_worker *worker)
{
	enum worker_state state = atomic_load(&worker->state);

	if (unlikely(state == WORKER_ASLEEP) &&
	    atomic_compare_exchange_strong(&worker->state, &state, WORKER_AWAKE))
		poller_ring(&worker->poller);
	return state != WORKER_STOPPED;
}

/* Any thread. Hands a worker ops or messages. Returns false if it has stopped. */
static inline bool worker_send(struct haul_worker *worker, struct handoff *first,
			       struct handoff *last)
{
	last->next = NULL;
	mpsc_push(&worker->inbound, first); /* its barrier pairs with worker_set_state()'s */
	return worker_wake(worker);
}

/* Whether the application drives the worker. If so, its queues are on the worker's own thread. */
static inline bool worker_is_driven(const struct haul_worker *worker)
{
	return !worker->threaded && load_acquire(&worker->state) != WORKER_STOPPED;
}

/* Hands each queue the results that are staged for it. */
static inline void worker_publish(struct haul_worker *worker)
{
	for (struct queue_shared *queue; (queue = worker->staged); worker->published++) {
		worker->staged = queue->next_staged;
		queue_publish(queue, worker_is_driven(worker));
	}
}
