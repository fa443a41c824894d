/* What crosses between threads on the data path, and the lock-free queue that it crosses by. */
#pragma once

#include <urcu/wfcqueue.h>

#include "base/rcu.h"

enum parcel_kind {
	PARCEL_OP,
	PARCEL_PLAIN, /* an op, for as long as it keeps to the short path: see plain.h */
	PARCEL_MESSAGE,
	PARCEL_EVENT
};

/* Parcels travel in chains, so one atomic exchange hands over any number. */
struct parcel {
	struct cds_wfcq_node node; /* of the first in a chain */
	struct parcel *next;
	enum parcel_kind kind;
};

/* A chain that one thread is building or working through. */
struct chain {
	struct parcel *first, **end;
};

static inline void chain_init(struct chain *chain)
{
	chain->first = NULL;
	chain->end = &chain->first;
}

/* Appends the parcels from `first` to `last`, which are linked already. */
static inline void chain_append(struct chain *chain, struct parcel *first, struct parcel *last)
{
	last->next = NULL;
	*chain->end = first;
	chain->end = &last->next;
}

static inline struct parcel *chain_take(struct chain *chain)
{
	struct parcel *first = chain->first;

	chain_init(chain);
	return first;
}

/* Any number of threads push; one pops. */
struct chute {
	struct __cds_wfcq_head head;
	struct cds_wfcq_tail tail;
};

static inline void chute_init(struct chute *chute)
{
	__cds_wfcq_init(&chute->head, &chute->tail);
}

/* Also a full barrier: a pusher may next read whether the other thread sleeps. */
static inline void chute_push(struct chute *chute, struct parcel *chain)
{
	cds_wfcq_node_init(&chain->node);
	tsan_release(&chain->node);
	cds_wfcq_enqueue(&chute->head, &chute->tail, &chain->node);
}

/* For polling, at the cost of one load. A push is seen here once it is complete. */
static inline bool chute_looks_empty(const struct chute *chute)
{
	return !__atomic_load_n(&chute->head.node.next, __ATOMIC_RELAXED);
}

/* Gives NULL, too, while a pusher is half way; chute_is_empty() is false then. */
static inline struct parcel *chute_pop(struct chute *chute)
{
	if (chute_looks_empty(chute))
		return NULL;
	struct cds_wfcq_node *node = __cds_wfcq_dequeue_nonblocking(&chute->head, &chute->tail);

	if (!node || node == CDS_WFCQ_WOULDBLOCK)
		return NULL;
	/* liburcu orders only what depends on the node. */
	atomic_thread_fence(memory_order_acquire);
	tsan_acquire(node);
	return container_of(node, struct parcel, node);
}

static inline bool chute_is_empty(struct chute *chute)
{
	return cds_wfcq_empty(&chute->head, &chute->tail);
}
