/*
 * The part of a queue that other threads see: the way by which results reach the application. The
 * application's own part is in queue/.
 */
#pragma once

#include <haul.h>

#include "base/list.h"
#include "base/priority.h"
#include "base/timer.h"
#include "session/handoff.h"

/* A queue's limit: see worker/path/pacer.h. All but `rate` is the worker's. */
struct pacer {
	_Atomic uint64_t rate;           /* in bytes a second; 0 for no limit */
	double credit;                   /* in bytes; negative for a debt */
	uint64_t credited;               /* when that was last brought up to date */
	struct list waiting[PRIORITIES]; /* ops */
	struct timer timer;              /* runs while there are any */
};

struct queue_shared {
	/* Written by the threads that deliver. */
	struct mpsc_queue results;
	_Atomic bool armed;      /* the next thread to deliver must write to `fd` */
	_Atomic bool shut;       /* the engine has closed, so there is nothing to wait for */
	_Atomic uint32_t events; /* how many peer events have not been reaped */
	struct handoff wake;
	_Atomic bool woken;      /* `wake` is on its way, or has not been reaped */
	_Atomic uint32_t wakers; /* threads in queue_wake(), so the queue must not be freed */
	struct list node;        /* among its worker's queues, under the worker's lock */

	/* Fixed. */
	_Alignas(CACHE_LINE) struct haul_worker *worker;
	struct queue_shared **staged_queues; /* the worker's stack of those with staged results */
	int fd;
	enum priority priority;

	/* The worker's. It stages results during a turn, and publishes them together at the end. */
	_Alignas(CACHE_LINE) struct handoff_list staged;
	struct queue_shared *next_staged;
	_Atomic bool publishing; /* the worker may still touch the queue, so it must not be freed */
	struct list grants;      /* made by this queue's grant ops, and not yet closed */
	_Alignas(CACHE_LINE) struct pacer pacer;

	/* The application thread's. `taken` has the results that are next in line to be reaped. */
	_Alignas(CACHE_LINE) struct handoff *taken;
	struct list subscriptions;
};

void queue_ring(struct queue_shared *queue);
void queue_push_staged(struct queue_shared *queue);

/* Makes the descriptor readable, if the application has armed it. Any thread. */
static inline void queue_signal(struct queue_shared *queue)
{
	if (atomic_load(&queue->armed))
		queue_ring(queue);
}

/* On the queue's worker. The results from `first` to `last` are already linked to each other. */
static inline void queue_stage(struct queue_shared *queue, struct handoff *first,
			       struct handoff *last)
{
	if (!queue->staged.first) {
		queue->next_staged = *queue->staged_queues;
		*queue->staged_queues = queue;
	}
	handoff_list_append(&queue->staged, first, last);
}

/*
 * On the queue's worker: hands the queue its staged results. After that the queue may be freed.
 * `same_thread` says that the worker runs on the queue's own thread, as in a reactor.
 */
static inline void queue_publish(struct queue_shared *queue, bool same_thread)
{
	if (same_thread && !queue->taken && mpsc_is_empty(&queue->results)) {
		queue->taken = handoff_list_take(&queue->staged);
		queue_signal(queue);
	} else {
		queue_push_staged(queue);
	}
}

/* Delivers one result from any other thread, inside the RCU section in which it found the queue. */
void queue_deliver(struct queue_shared *queue, struct handoff *result);

/* Implements haul_queue_wake(). */
void queue_wake(struct queue_shared *queue);

/* Tells the application that the engine has closed, and no more results will come. */
void queue_shut(struct queue_shared *queue);
