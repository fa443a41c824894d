/* The buckets of a hash table. */
#include "base/index.h"

#include <stdlib.h>

/* No table shrinks below this, so that a pipeline which fills and empties does not resize it. */
#define KEPT_BUCKETS 4096

static void index_use(struct index *index, struct list *buckets, size_t size)
{
	for (size_t i = 0; i < size; i++)
		list_init(&buckets[i]);
	index->buckets = buckets;
	index->shift = 64 - (unsigned)__builtin_ctzll(size);
	index->most = size;
	index->least = size > KEPT_BUCKETS ? size / 8 : 0;
}

void index_init(struct index *index)
{
	index->count = 0;
	index_use(index, index->own, COUNT_OF(index->own));
}

void index_fini(struct index *index)
{
	if (index->buckets != index->own)
		free(index->buckets);
}

bool index_reserve(struct index *index, uint32_t count)
{
	const size_t size = round_up_to_power_of_2(count);
	struct list *buckets = malloc(size * sizeof(*buckets));

	ASSERT(!index->count && index->buckets == index->own && size > 1);
	if (!buckets)
		return false;
	index_use(index, buckets, size);
	index->least = 0;
	return true;
}

COLD void index_resize(struct index *index)
{
	const size_t old_size = (size_t)1 << (64 - index->shift);
	const size_t size = index->count > old_size ? old_size * 4 : old_size / 4;
	struct list *old = index->buckets;
	struct list *buckets = malloc(size * sizeof(*buckets));

	if (!buckets) {
		index->most = MAX(index->count * 2, old_size);
		index->least = 0;
		return;
	}
	index_use(index, buckets, size);
	for (size_t i = 0; i < old_size; i++)
		list_for_each (entry, &old[i], struct index_entry, node)
			list_append(index_bucket(index, entry->key), &entry->node);
	if (old != index->own)
		free(old);
}
