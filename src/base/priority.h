/* Priorities, and how things that have one take turns. Any thread, on lists of its own. */
#pragma once

#include <haul.h>

#include "base/list.h"
#include "base/util.h"

/* As on the wire. Normal is 0, so that it is the default everywhere. */
enum priority {
	PRIORITY_NORMAL,
	PRIORITY_HIGH,
	PRIORITY_LOW,
	PRIORITIES
};

#define PRIORITY_SHIFT 12
#define PRIORITY_FLAGS ((uint32_t)HAUL_PRIORITY_NORMAL) /* a mask for enum haul_priority */

_Static_assert(HAUL_PRIORITY_HIGH == PRIORITY_HIGH << PRIORITY_SHIFT &&
		       HAUL_PRIORITY_LOW == PRIORITY_LOW << PRIORITY_SHIFT &&
		       HAUL_PRIORITY_NORMAL == PRIORITIES << PRIORITY_SHIFT,
	       "the flags hold the priority");

static inline enum priority priority_from_flags(uint32_t flags)
{
	return ((flags & PRIORITY_FLAGS) >> PRIORITY_SHIFT) % PRIORITIES;
}

static inline enum haul_priority priority_to_flags(enum priority priority)
{
	return priority ? priority << PRIORITY_SHIFT : HAUL_PRIORITY_NORMAL;
}

extern const enum priority priorities_from_highest[PRIORITIES];

/* For one kind of thing that waits on a list for its turn. */
struct turn_taker {
	enum priority (*priority)(const struct list *node);
	/* The node is on no list by now. Returns whether the turn did any work. */
	bool (*serve)(struct list *node);
};

unsigned turns_give_by_priority(struct list *waiting, const struct turn_taker *taker);

/*
 * Serves those that are waiting, and returns how many did work. One that joins the list meanwhile
 * waits for the next call.
 *
 * `mixed` says that some may not be normal. All of high priority then go first. Each lower priority
 * gets at least one turn, and more only for a short time. The rest keep their places.
 */
static ALWAYS_INLINE unsigned turns_give(struct list *waiting, bool mixed,
					 const struct turn_taker *taker)
{
	struct list turn;
	unsigned served = 0;

	if (unlikely(mixed))
		return turns_give_by_priority(waiting, taker);
	for (list_take(&turn, waiting); !list_empty(&turn);) {
		struct list *node = turn.next;

		list_remove(node);
		served += taker->serve(node);
	}
	return served;
}
