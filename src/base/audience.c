/* Makes and searches sorted lists of key ids. Any thread. */
#include "base/audience.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

static int audience_compare(const void *a, const void *b)
{
	return strcmp(a, b);
}

int audience_new(const char *const *ids, struct audience **audience)
{
	size_t count = 0;

	*audience = NULL;
	if (!ids)
		return 0;
	for (; ids[count]; count++)
		if (!*ids[count] || strnlen(ids[count], HAUL_WORD_MAX) == HAUL_WORD_MAX)
			return fail(-EINVAL, "key_ids[%zu] does not have 1 to %d characters", count,
				    HAUL_WORD_MAX - 1);
	struct audience *made = calloc(1, sizeof(*made) + count * sizeof(*made->ids));

	if (!made)
		return fail(-ENOMEM, "no memory for %zu key ids", count);
	made->count = count;
	for (size_t i = 0; i < count; i++)
		memcpy(made->ids[i], ids[i], strlen(ids[i]));
	qsort(made->ids, count, sizeof(*made->ids), audience_compare);
	*audience = made;
	return 0;
}

bool audience_lists(const struct audience *audience, const char *key_id)
{
	return bsearch(key_id, audience->ids, audience->count, sizeof(*audience->ids),
		       audience_compare);
}
