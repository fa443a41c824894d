/* Gives turns in the order of priority. Any thread, on lists of its own. */
#include "base/priority.h"

#include "base/clock.h"

#define LOWER_TURNS_TIME (20 * MICROSECOND)

const enum priority priorities_from_highest[PRIORITIES] = { PRIORITY_HIGH, PRIORITY_NORMAL,
							    PRIORITY_LOW };

/* Serves from the head of a list until the time has come, but at least once. */
static unsigned turns_give_until(struct list *turn, uint64_t until, const struct turn_taker *taker)
{
	unsigned served = 0;

	do {
		struct list *node = turn->next;

		list_remove(node);
		served += taker->serve(node);
	} while (!list_empty(turn) && (until == NEVER || clock_now() < until));
	return served;
}

unsigned turns_give_by_priority(struct list *waiting, const struct turn_taker *taker)
{
	struct list turns[PRIORITIES];
	unsigned served = 0;

	for (size_t i = 0; i < PRIORITIES; i++)
		list_init(&turns[i]);
	while (!list_empty(waiting)) {
		struct list *node = waiting->next;

		list_unlink(node);
		list_append(&turns[taker->priority(node)], node);
	}
	for (size_t i = 0; i < PRIORITIES; i++) {
		struct list *turn = &turns[priorities_from_highest[i]];

		if (list_empty(turn))
			continue;
		served += turns_give_until(turn, i ? clock_now() + LOWER_TURNS_TIME : NEVER, taker);
		if (list_empty(turn))
			continue;
		list_join(turn->prev, waiting->next);
		list_join(waiting, turn->next);
		served++; /* so that the caller comes back for them */
	}
	return served;
}
