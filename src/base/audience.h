/* The key ids to which an exposure or a subscription is limited. Any thread. */
#pragma once

#include <haul.h>
#include <stdbool.h>

/* It never changes. NULL stands for every peer. */
struct audience {
	size_t count;
	char ids[][HAUL_WORD_MAX]; /* sorted */
};

/* `ids` ends with NULL, or is NULL for every peer. The caller passes the audience to free(). */
int audience_new(const char *const *ids, struct audience **audience);

bool audience_lists(const struct audience *audience, const char *key_id);

/* A peer with no key has the id "", which no list holds. */
static inline bool audience_has(const struct audience *audience, const char *key_id)
{
	return !audience || audience_lists(audience, key_id);
}
