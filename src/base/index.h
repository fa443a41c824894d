/*
 * An intrusive hash table for one thread. It grows and shrinks with its contents, but goes on with
 * the buckets that it has if memory is short. So adding an entry cannot fail.
 */
#pragma once

#include "base/list.h"

#define INDEX_OWN_BITS 4

struct index_entry {
	struct list node; /* if it is empty, the entry is in no index */
	uint64_t key;
};

struct index {
	struct list *buckets;
	unsigned shift; /* 64, less the bits of a bucket's number */
	size_t count;
	size_t least, most; /* the counts that suit the buckets */
	struct list own[1 << INDEX_OWN_BITS];
};

void index_init(struct index *index);
/* Leaves the entries alone. */
void index_fini(struct index *index);
void index_resize(struct index *index);

/* For a new index: it will not resize until it has more entries. False if memory is short. */
bool index_reserve(struct index *index, uint32_t count);

/* The list of all entries with this key, and of a few others. */
static inline struct list *index_bucket(const struct index *index, uint64_t key)
{
	return &index->buckets[hash_bits(key) >> index->shift];
}

static inline void index_add(struct index *index, struct index_entry *entry, uint64_t key)
{
	entry->key = key;
	list_append(index_bucket(index, key), &entry->node);
	if (unlikely(++index->count > index->most))
		index_resize(index);
}

/* The entry must be in this index, or in none. */
static inline void index_remove(struct index *index, struct index_entry *entry)
{
	if (list_empty(&entry->node))
		return;
	list_remove(&entry->node);
	if (unlikely(--index->count < index->least))
		index_resize(index);
}

/* The oldest entry with this key, or NULL. */
static inline struct index_entry *index_find(const struct index *index, uint64_t key)
{
	list_for_each (entry, index_bucket(index, key), struct index_entry, node)
		if (entry->key == key)
			return entry;
	return NULL;
}
