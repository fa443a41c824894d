/* What crosses between threads on the data path, and the lock-free queue that it crosses by. */
#pragma once

#include <urcu/wfcqueue.h>

#include "base/rcu.h"

enum handoff_kind {
	HANDOFF_OP,
	HANDOFF_PLAIN, /* an op, for as long as it keeps to the short path: see plain.h */
	HANDOFF_MESSAGE,
	HANDOFF_EVENT
};

/* Parcels travel in chains, so one atomic exchange hands over any number. */
struct handoff {
	struct cds_wfcq_node node; /* of the first in a chain */
	struct handoff *next;
	enum handoff_kind kind;
};

/* A chain that one thread is building or working through. */
struct handoff_list {
	struct handoff *first, **end;
};

static inline void handoff_list_init(struct handoff_list *list)
{
	list->first = NULL;
	list->end = &list->first;
}

/* Appends the parcels from `first` to `last`, which are linked already. */
static inline void handoff_list_append(struct handoff_list *list, struct handoff *first,
				       struct handoff *last)
{
	last->next = NULL;
	*list->end = first;
	list->end = &last->next;
}

static inline struct handoff *handoff_list_take(struct handoff_list *list)
{
	struct handoff *first = list->first;

	handoff_list_init(list);
	return first;
}

/* Any number of threads push; one pops. */
struct mpsc_queue {
	struct __cds_wfcq_head head;
	struct cds_wfcq_tail tail;
};

static inline void mpsc_init(struct mpsc_queue *chute)
{
	__cds_wfcq_init(&chute->head, &chute->tail);
}

/* Also a full barrier: a pusher may next read whether the other thread sleeps. */
static inline void mpsc_push(struct mpsc_queue *chute, struct handoff *list)
{
	cds_wfcq_node_init(&list->node);
	tsan_release(&list->node);
	cds_wfcq_enqueue(&chute->head, &chute->tail, &list->node);
}

/* For polling, at the cost of one load. A push is seen here once it is complete. */
static inline bool mpsc_looks_empty(const struct mpsc_queue *chute)
{
	return !__atomic_load_n(&chute->head.node.next, __ATOMIC_RELAXED);
}

/* Gives NULL, too, while a pusher is half way; chute_is_empty() is false then. */
static inline struct handoff *mpsc_pop(struct mpsc_queue *chute)
{
	if (mpsc_looks_empty(chute))
		return NULL;
	struct cds_wfcq_node *node = __cds_wfcq_dequeue_nonblocking(&chute->head, &chute->tail);

	if (!node || node == CDS_WFCQ_WOULDBLOCK)
		return NULL;
	/* liburcu orders only what depends on the node. */
	atomic_thread_fence(memory_order_acquire);
	tsan_acquire(node);
	return container_of(node, struct handoff, node);
}

static inline bool mpsc_is_empty(struct mpsc_queue *chute)
{
	return cds_wfcq_empty(&chute->head, &chute->tail);
}
