/* Intrusive circular lists. A node that is on no list points to itself. Not thread-safe. */
#pragma once

#include "base/assert.h"
#include "base/util.h"

struct list {
	struct list *next, *prev;
};

static inline void list_init(struct list *list)
{
	list->next = list;
	list->prev = list;
}

/* Of a head: it has no nodes. Of a node: it is on no list. */
static inline bool list_empty(const struct list *list)
{
	return list->next == list;
}

static inline void list_append(struct list *head, struct list *node)
{
	node->next = head;
	node->prev = head->prev;
	head->prev->next = node;
	head->prev = node;
}

static inline void list_prepend(struct list *head, struct list *node)
{
	list_append(head->next, node);
}

/* Makes `next` follow `prev`, and returns it. For appending many nodes: join the head last. */
static inline struct list *list_join(struct list *prev, struct list *next)
{
	prev->next = next;
	next->prev = prev;
	return next;
}

/* For a node that is not looked at again before it is next appended. */
static inline void list_unlink(const struct list *node)
{
	struct list *const next = node->next;
	struct list *const prev = node->prev;

	prev->next = next;
	next->prev = prev;
}

static inline void list_remove(struct list *node)
{
	list_unlink(node);
	list_init(node);
}

/* Appends a node unless it is on a list already. */
static inline void list_enlist(struct list *head, struct list *node)
{
	if (list_empty(node))
		list_append(head, node);
}

/* Makes `to`, which need not be initialised, the head of all that was on `from`. */
static inline void list_take(struct list *to, struct list *from)
{
	list_append(from, to);
	list_remove(from);
}

#define list_first(head, type, member) container_of((head)->next, type, member)

static inline void *list_item(const struct list *head, struct list *node, size_t offset)
{
	return node == head ? NULL : (char *)node - offset;
}

/* The body may remove or free `item`, but no other node. */
#define list_for_each(item, head, type, member)                                                    \
	for (type * item##_next, *item = list_item(head, (head)->next, offsetof(type, member));    \
	     item &&                                                                               \
	     (item##_next = list_item(head, item->member.next, offsetof(type, member)), 1);        \
	     item = item##_next)
