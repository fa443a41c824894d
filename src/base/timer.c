/* The pairing heap that holds timers which were set out of order. On the timers' own thread. */
#include "base/timer.h"

void timers_init(struct timers *timers)
{
	list_init(&timers->sorted);
	list_init(&timers->heap);
	timers->horizon = NEVER;
}

void timer_init(struct timer *timer, void (*expire)(struct timer *timer))
{
	list_init(&timer->node);
	list_init(&timer->children);
	timer->when = NEVER;
	timer->expire = expire;
}

/* Takes the first timer off a list, with its children. NULL if the list is empty. */
static struct timer *heap_take(struct list *list)
{
	struct timer *first = list_empty(list) ? NULL : timer_of(list->next);

	if (first)
		list_remove(&first->node);
	return first;
}

/* Makes one heap of two, and returns its root. The second may be NULL. */
static struct timer *heap_merge(struct timer *a, struct timer *b)
{
	if (!b)
		return a;
	struct timer *root = b->when <= a->when ? b : a;

	list_prepend(&root->children, root == a ? &b->node : &a->node);
	return root;
}

static void heap_add(struct timers *timers, struct timer *timer)
{
	list_append(&timers->heap, &heap_merge(timer, heap_take(&timers->heap))->node);
}

/* Merges the children in pairs, and then the pairs from last to first, into one sibling. */
void timer_promote_children(struct timer *timer)
{
	struct timer *root = NULL;
	struct list pairs;

	list_init(&pairs);
	for (struct timer *first; (first = heap_take(&timer->children));)
		list_prepend(&pairs, &heap_merge(first, heap_take(&timer->children))->node);
	for (struct timer *pair; (pair = heap_take(&pairs));)
		root = heap_merge(pair, root);
	if (root)
		list_append(&timer->node, &root->node);
}

/*
 * The odd one out may be the last in the list, and not the new timer. So the last moves to the
 * heap, or one long time-out would send every later timer there.
 */
void timer_start_out_of_order(struct timers *timers, struct timer *timer)
{
	if (timer->when == NEVER)
		return;
	struct timer *last = timer_of(timers->sorted.prev);

	list_remove(&last->node);
	heap_add(timers, last);
	if (timers_in_order(timers, timer->when))
		list_append(&timers->sorted, &timer->node);
	else
		heap_add(timers, timer);
}

void timer_set(struct timers *timers, struct timer *timer, uint64_t when)
{
	timer_stop(timer);
	timer->when = when;
	timer_start(timers, timer);
}

void timer_set_by(struct timers *timers, struct timer *timer, uint64_t when)
{
	if (!timer_is_running(timer) || when < timer->when)
		timer_set(timers, timer, when);
}

void timers_expire(struct timers *timers, uint64_t now)
{
	struct list due;

	list_init(&due);
	while ((timers->horizon = timers_next(timers)) <= now) {
		struct timer *timer = timers_first(timers);

		timer_stop(timer);
		list_append(&due, &timer->node);
	}
	for (struct timer *timer; (timer = heap_take(&due));)
		timer->expire(timer);
}
