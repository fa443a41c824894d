/*
 * An AVL tree of regions, ordered by base. Any thread may search it, but changes may block.
 *
 * A node never changes while a reader can reach it. A writer copies the path to its change, and
 * publishes the new root with one store. So a reader always sees a whole tree, old or new. The
 * nodes that were replaced are retired, and many of them share one grace period.
 *
 * A removal retires more nodes than it makes, and an addition first stocks up with more than it
 * keeps. So a removal always finds enough nodes, and cannot fail.
 */
#include "memory/tree.h"

#include "base/error.h"
#include "base/rcu.h"

#define HEIGHT_MAX 64                     /* a higher tree has more nodes than memory can hold */
#define NODES_PER_CHANGE (3 * HEIGHT_MAX) /* a double rotation makes three */
#define RETIRED_MAX 4096
#define SPARE_MAX (RETIRED_MAX + 2 * NODES_PER_CHANGE) /* enough until the next grace period */

enum side {
	LOW,
	HIGH
};

struct tree_node {
	struct tree_node *child[2];
	struct haul_region *region;
	uintptr_t reach; /* the highest last byte of any region in this subtree */
	unsigned height;
	struct tree_node *next; /* in struct tree_nodes */
};

struct haul_region *tree_find(const struct tree *tree, uintptr_t start, uintptr_t last)
{
	for (const struct tree_node *node = load_acquire(&tree->root); node;) {
		if (node->child[LOW] && node->child[LOW]->reach >= last)
			node = node->child[LOW];
		else if ((uintptr_t)node->region->base > start)
			break;
		else if (region_last(node->region) >= last)
			return node->region;
		else
			node = node->child[HIGH];
	}
	return NULL;
}

/* ---- The stock of nodes ---- */

static void nodes_push(struct tree_nodes *nodes, struct tree_node *node)
{
	node->next = nodes->first;
	nodes->first = node;
	nodes->count++;
}

static struct tree_node *nodes_pop(struct tree_nodes *nodes)
{
	struct tree_node *node = nodes->first;

	ASSERT(node);
	nodes->first = node->next;
	nodes->count--;
	return node;
}

/* There must be no reader in a retired node or region. */
static void tree_recycle(struct tree *tree)
{
	while (tree->retired.count)
		nodes_push(&tree->spare, nodes_pop(&tree->retired));
	while (tree->spare.count > SPARE_MAX)
		free(nodes_pop(&tree->spare));
	while (tree->dead) {
		struct haul_region *region = tree->dead;

		tree->dead = region->next_dead;
		free(region);
	}
}

static bool tree_stock_up(struct tree *tree, size_t count)
{
	while (tree->spare.count < count || tree->retired.count >= RETIRED_MAX) {
		struct tree_node *node =
			tree->retired.count < RETIRED_MAX ? malloc(sizeof(*node)) : NULL;

		if (node) {
			nodes_push(&tree->spare, node);
		} else if (tree->retired.count) {
			rcu_wait(&tree->readers);
			tree_recycle(tree);
		} else {
			return false;
		}
	}
	return true;
}

void tree_free_region(struct tree *tree, struct haul_region *region)
{
	region->next_dead = tree->dead;
	tree->dead = region;
}

void tree_fini(struct tree *tree)
{
	ASSERT(!load_relaxed(&tree->root));
	tree_recycle(tree);
	while (tree->spare.count)
		free(nodes_pop(&tree->spare));
}

/* ---- Changes. Each function returns the subtree that replaces the one that it was given ---- */

static unsigned node_height(const struct tree_node *node)
{
	return node ? node->height : 0;
}

/* A node that has `near` on the given side, and `far` on the other. */
static struct tree_node *node_make(struct tree *tree, struct haul_region *region, enum side side,
				   struct tree_node *near, struct tree_node *far)
{
	struct tree_node *node = nodes_pop(&tree->spare);

	node->child[side] = near;
	node->child[!side] = far;
	node->region = region;
	node->reach = MAX(region_last(region), MAX(near ? near->reach : 0, far ? far->reach : 0));
	node->height = 1 + MAX(node_height(near), node_height(far));
	return node;
}

/* As node_make(), but the heights of the two subtrees may differ by 2. */
static struct tree_node *node_balance(struct tree *tree, struct haul_region *region, enum side side,
				      struct tree_node *near, struct tree_node *far)
{
	if (node_height(far) > node_height(near) + 1)
		return node_balance(tree, region, !side, far, near);
	if (!near || near->height <= node_height(far) + 1)
		return node_make(tree, region, side, near, far);
	struct tree_node *outer = near->child[side];
	struct tree_node *inner = near->child[!side];

	nodes_push(&tree->retired, near);
	if (!inner || node_height(outer) >= inner->height)
		return node_make(tree, near->region, side, outer,
				 node_make(tree, region, side, inner, far));
	nodes_push(&tree->retired, inner);
	return node_make(tree, inner->region, side,
			 node_make(tree, near->region, side, outer, inner->child[side]),
			 node_make(tree, region, side, inner->child[!side], far));
}

static enum side node_side_for(const struct tree_node *node, const struct haul_region *region)
{
	if (region->base == node->region->base)
		return (uintptr_t)region < (uintptr_t)node->region ? LOW : HIGH;
	return (uintptr_t)region->base < (uintptr_t)node->region->base ? LOW : HIGH;
}

static struct tree_node *node_add(struct tree *tree, struct tree_node *node,
				  struct haul_region *region)
{
	if (!node)
		return node_make(tree, region, LOW, NULL, NULL);
	const enum side side = node_side_for(node, region);

	nodes_push(&tree->retired, node);
	return node_balance(tree, node->region, side, node_add(tree, node->child[side], region),
			    node->child[!side]);
}

static struct tree_node *node_remove(struct tree *tree, struct tree_node *node,
				     const struct haul_region *region)
{
	nodes_push(&tree->retired, node);
	if (node->region != region) {
		const enum side side = node_side_for(node, region);

		return node_balance(tree, node->region, side,
				    node_remove(tree, node->child[side], region),
				    node->child[!side]);
	}
	const struct tree_node *heir = node->child[HIGH];

	if (!heir)
		return node->child[LOW];
	while (heir->child[LOW])
		heir = heir->child[LOW];
	return node_balance(tree, heir->region, HIGH,
			    node_remove(tree, node->child[HIGH], heir->region), node->child[LOW]);
}

int tree_add(struct tree *tree, struct haul_region *region)
{
	if (!tree_stock_up(tree, NODES_PER_CHANGE + 1))
		return fail(-ENOMEM, "no memory for the table of regions");
	store_release(&tree->root, node_add(tree, load_relaxed(&tree->root), region));
	return 0;
}

void tree_remove(struct tree *tree, struct haul_region *region)
{
	(void)tree_stock_up(tree, NODES_PER_CHANGE);
	store_release(&tree->root, node_remove(tree, load_relaxed(&tree->root), region));
}
