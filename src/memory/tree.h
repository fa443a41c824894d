/* A set of regions, searched by address. Readers take no lock, and writers share one. */
#pragma once

#include "memory/region.h"

struct tree_node;

/* Nodes that are not in the tree, linked through a field that readers do not look at. */
struct tree_nodes {
	struct tree_node *first;
	size_t count;
};

/* All zero is an empty tree. Its regions may overlap. */
struct tree {
	struct tree_node *_Atomic root;
	struct tree_nodes retired; /* a reader may still be in these */
	struct tree_nodes spare;
	struct haul_region *dead; /* to be freed when the retired nodes are recycled */
	void *readers;            /* stands for the tree in base/rcu.h */
};

/*
 * The lowest region that starts at or below `start` and has its last byte at or above `last`.
 * Under RCU, or under the writers' lock.
 */
struct haul_region *tree_find(const struct tree *tree, uintptr_t start, uintptr_t last);

/* These take O(log n) steps. One call in hundreds also waits for a grace period. */
int tree_add(struct tree *tree, struct haul_region *region);
void tree_remove(struct tree *tree, struct haul_region *region);

/* Calls free() on a region that has been removed, once no reader can be looking at it. */
void tree_free_region(struct tree *tree, struct haul_region *region);

/* For an empty tree that has no readers left. */
void tree_fini(struct tree *tree);
