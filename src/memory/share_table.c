/*
 * Hands out the slots of shares, and takes them back, in O(1). Any thread.
 *
 * A block of slots stays mapped, since any thread may try any id. But when a block is wholly free,
 * its pages are dropped. Its slots then read as zeros, which is a closed share. The block remembers
 * the highest generation that they had, and they go on from there.
 */
#include "base/error.h"
#include "memory/internal.h"

#define SHARE_BLOCK_SIZE (SHARES_PER_BLOCK * sizeof(struct haul_share))

static int shares_add_block(struct shares *shares)
{
	if (shares->block_count == COUNT_OF(shares->blocks))
		return fail(-ENOSPC, "an engine has at most %u exposures and grants", SHARES_MAX);
	struct share_block *block = &shares->blocks[shares->block_count];
	struct haul_share *slots = map_table(SHARE_BLOCK_SIZE);

	if (!slots)
		return fail(-ENOMEM, "no memory for a share");
	store_release(&block->slots, slots);
	list_append(&shares->roomy, &block->node);
	shares->block_count++;
	return 0;
}

static struct haul_share *shares_take(struct memory *memory, struct share_block *block)
{
	struct shares *shares = &memory->shares;
	struct haul_share *share = block->free;

	if (share) {
		block->free = share->next_free;
	} else {
		share = &load_relaxed(&block->slots)[block->touched];
		share->id = block->generation +
			    (uint64_t)(block - shares->blocks) * SHARES_PER_BLOCK +
			    block->touched++;
		share->memory = memory;
		share->memfd = -1;
	}
	if (++block->used == SHARES_PER_BLOCK)
		list_remove(&block->node);
	return share;
}

int share_new(struct memory *memory, struct haul_share **share)
{
	struct shares *shares = &memory->shares;

	pthread_mutex_lock(&shares->lock);
	const int error = list_empty(&shares->roomy) ? shares_add_block(shares) : 0;

	if (!error)
		*share = shares_take(memory, list_first(&shares->roomy, struct share_block, node));
	pthread_mutex_unlock(&shares->lock);
	return error;
}

static void shares_drop_pages(struct shares *shares, struct share_block *block)
{
	(void)madvise(load_relaxed(&block->slots), SHARE_BLOCK_SIZE, MADV_DONTNEED);
	block->free = NULL;
	block->touched = 0;
	list_remove(&block->node);
	list_append(&shares->roomy, &block->node);
}

void share_delete(struct haul_share *share)
{
	struct shares *shares = &share->memory->shares;
	struct share_block *block = &shares->blocks[share_slot(share->id) / SHARES_PER_BLOCK];

	ASSERT(!share->is_registered && !load_relaxed(&share->base));
	pthread_mutex_lock(&shares->lock);
	block->generation = MAX(block->generation, share->id - share_slot(share->id));
	share->next_free = block->free;
	block->free = share;
	if (block->used-- == SHARES_PER_BLOCK)
		list_prepend(&shares->roomy, &block->node);
	if (!block->used && block != shares->emptied) {
		if (shares->emptied && !shares->emptied->used)
			shares_drop_pages(shares, shares->emptied);
		shares->emptied = block;
	}
	pthread_mutex_unlock(&shares->lock);
}

void shares_close(struct memory *memory)
{
	for (uint32_t i = 0; i < memory->shares.block_count; i++) {
		const struct share_block *block = &memory->shares.blocks[i];
		struct haul_share *slots = load_relaxed(&block->slots);

		for (struct haul_share *share = slots; share < slots + block->touched; share++)
			if (share->is_registered)
				registration_set_drop(memory, &share->registered);
		munmap(slots, SHARE_BLOCK_SIZE);
	}
}
