/* An intrusive hash table that never allocates, for keys that are handed out in sequence. */
#pragma once

#include "base/list.h"

#define INDEX_BUCKETS 2048

struct index_entry {
	struct list node; /* list_remove() takes it out */
	uint64_t key;
};

struct index {
	struct list buckets[INDEX_BUCKETS];
};

static inline void index_init(struct index *index)
{
	for (size_t i = 0; i < INDEX_BUCKETS; i++)
		list_init(&index->buckets[i]);
}

static inline void index_add(struct index *index, struct index_entry *entry, uint64_t key)
{
	entry->key = key;
	list_append(&index->buckets[key % INDEX_BUCKETS], &entry->node);
}

static inline struct index_entry *index_find(struct index *index, uint64_t key)
{
	list_for_each (entry, &index->buckets[key % INDEX_BUCKETS], struct index_entry, node)
		if (entry->key == key)
			return entry;
	return NULL;
}
