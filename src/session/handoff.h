/* How ops, messages and events pass between threads without a lock. Any thread. */
#pragma once

#include <urcu/wfcqueue.h>

#include "base/rcu.h"

enum handoff_kind {
	HANDOFF_OP,
	HANDOFF_MESSAGE,
	HANDOFF_EVENT,
	HANDOFF_WAKE
};

/* Part of each thing that is passed. They go in lists, so one atomic exchange passes any number. */
struct handoff {
	struct cds_wfcq_node node; /* used only in the first of a list */
	struct handoff *next;
	enum handoff_kind kind;
};

/* A list that one thread is building or working through. */
struct handoff_list {
	struct handoff *first, **end;
};

static inline void handoff_list_init(struct handoff_list *list)
{
	list->first = NULL;
	list->end = &list->first;
}

/* Appends the items from `first` to `last`, which are already linked to each other. */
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

/* A queue of lists. Any number of threads may push, and one thread pops. */
struct mpsc_queue {
	struct __cds_wfcq_head head;
	struct cds_wfcq_tail tail;
};

static inline void mpsc_init(struct mpsc_queue *queue)
{
	__cds_wfcq_init(&queue->head, &queue->tail);
}

/* This is also a full barrier, so the caller can then test whether the consumer is asleep. */
static inline void mpsc_push(struct mpsc_queue *queue, struct handoff *list)
{
	cds_wfcq_node_init(&list->node);
	tsan_release(&list->node);
	cds_wfcq_enqueue(&queue->head, &queue->tail, &list->node);
}

/* For polling, at the cost of one load. It does not see a push that is only half done. */
static inline bool mpsc_looks_empty(const struct mpsc_queue *queue)
{
	return !__atomic_load_n(&queue->head.node.next, __ATOMIC_RELAXED);
}

/* Returns NULL if the queue is empty, or while a push is half done. */
static inline struct handoff *mpsc_pop(struct mpsc_queue *queue)
{
	if (mpsc_looks_empty(queue))
		return NULL;
	struct cds_wfcq_node *node = __cds_wfcq_dequeue_nonblocking(&queue->head, &queue->tail);

	if (!node || node == CDS_WFCQ_WOULDBLOCK)
		return NULL;
	/* Pairs with mpsc_push(). liburcu orders only the loads that depend on the node. */
	atomic_thread_fence(memory_order_acquire);
	tsan_acquire(node);
	return container_of(node, struct handoff, node);
}

/* False even while a push is half done. */
static inline bool mpsc_is_empty(const struct mpsc_queue *queue)
{
	return mpsc_looks_empty(queue) &&
	       __atomic_load_n(&queue->tail.p, __ATOMIC_RELAXED) == &queue->head.node;
}
