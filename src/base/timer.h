/*
 * One thread's timers. They never allocate, so setting one cannot fail.
 *
 * Most timers are set in the order in which they expire, because they share one time-out. Those
 * go on the end of a sorted list, in O(1). The others go in a pairing heap, in O(log n) amortised.
 */
#pragma once

#include "base/clock.h"
#include "base/list.h"

struct timer {
	struct list node;     /* in the sorted list, or among its siblings in the heap */
	struct list children; /* in the heap; none of them expires before it */
	uint64_t when;        /* it keeps this value after it has stopped or expired */
	void (*expire)(struct timer *timer);
};

struct timers {
	struct list sorted;
	struct list heap; /* holds the root, if there is one */
	uint64_t horizon; /* no timer expires before this */
};

void timers_init(struct timers *timers);
void timer_init(struct timer *timer, void (*expire)(struct timer *timer));

/* Sets a timer, whether or not it is running. A time of NEVER leaves it stopped. */
void timer_set(struct timers *timers, struct timer *timer, uint64_t when);

/* The same, unless the timer is set to expire by then already. */
void timer_set_by(struct timers *timers, struct timer *timer, uint64_t when);

/*
 * Stops each timer that is due and calls its expire(), earliest first. That may set or stop any
 * timer. One that it sets waits for the next call, even if it is due.
 */
void timers_expire(struct timers *timers, uint64_t now);

/* The slow halves of timer_start() and timer_stop(). */
void timer_start_out_of_order(struct timers *timers, struct timer *timer);
void timer_promote_children(struct timer *timer);

static inline struct timer *timer_of(const struct list *node)
{
	return container_of(node, struct timer, node);
}

static inline bool timer_is_running(const struct timer *timer)
{
	return !list_empty(&timer->node);
}

/* Whether a timer that expires at `when` could go on the end of the sorted list. */
static inline bool timers_in_order(const struct timers *timers, uint64_t when)
{
	return when != NEVER &&
	       (list_empty(&timers->sorted) || timer_of(timers->sorted.prev)->when <= when);
}

/* Starts a timer that is stopped, for the time in its `when`. */
static inline void timer_start(struct timers *timers, struct timer *timer)
{
	ASSERT(!timer_is_running(timer));
	timers->horizon = MIN(timers->horizon, timer->when);
	if (likely(timers_in_order(timers, timer->when)))
		list_append(&timers->sorted, &timer->node);
	else
		timer_start_out_of_order(timers, timer);
}

/* The timer need not be running. */
static inline void timer_stop(struct timer *timer)
{
	if (unlikely(!list_empty(&timer->children)))
		timer_promote_children(timer);
	list_remove(&timer->node);
}

static inline uint64_t timers_first_of(const struct list *list)
{
	return list_empty(list) ? NEVER : timer_of(list->next)->when;
}

/* After true, timers_expire() may yet find nothing to do. */
static inline bool timers_may_be_due(const struct timers *timers, uint64_t now)
{
	return timers->horizon <= now;
}

/* The timer that expires first. One must be running. */
static inline struct timer *timers_first(const struct timers *timers)
{
	const bool in_heap = timers_first_of(&timers->heap) <= timers_first_of(&timers->sorted);

	return timer_of(in_heap ? timers->heap.next : timers->sorted.next);
}

/* When the first timer expires, or NEVER. */
static inline uint64_t timers_next(const struct timers *timers)
{
	const uint64_t sorted = timers_first_of(&timers->sorted);
	const uint64_t heap = timers_first_of(&timers->heap);

	return MIN(sorted, heap);
}
