/* Sets of ranges, in the C library's search tree. */
#include <search.h>

#include "layer.h"

/* Ranges that overlap count as equal. */
static int compare_ranges(const void *left, const void *right)
{
	const struct range *a = left, *b = right;

	if (a->base < b->base)
		return b->base - a->base >= a->length ? -1 : 0;
	return a->base - b->base >= b->length;
}

struct range *ranges_overlapping(const struct ranges *ranges, uint64_t base, uint64_t length)
{
	const struct range key = { .base = base, .length = length };
	struct range *const *node = tfind(&key, &ranges->root, compare_ranges);

	return node ? *node : NULL;
}

struct range *ranges_holding(const struct ranges *ranges, uint64_t base, uint64_t length)
{
	struct range *range = ranges_overlapping(ranges, base, 1);

	return range && range_holds(range, base, length) ? range : NULL;
}

bool ranges_add(struct ranges *ranges, struct range *range)
{
	return tsearch(range, &ranges->root, compare_ranges);
}

void ranges_remove(struct ranges *ranges, struct range *range)
{
	tdelete(range, &ranges->root, compare_ranges);
	free(range);
}

void ranges_clear(struct ranges *ranges)
{
	tdestroy(ranges->root, free);
	ranges->root = NULL;
}
