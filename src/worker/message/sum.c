/* Computes the XXH3 of an op's bytes. On the worker. */
#include "worker/message/sum.h"

#include <xxhash.h>
#ifdef __x86_64__
#include <xxh_x86dispatch.h> /* makes the same calls use the widest vectors that the CPU has */
#endif

#include "memory/fragile.h"
#include "memory/share.h"

#define TURN_BYTES (256 * KIB)
#define AT_ONCE_BYTES (16 * KIB) /* need not wait for a turn */
#define PIECE_BYTES 256U         /* what a piece counts for, besides its length */

/* One of the ranges that an op's sum covers. */
struct piece {
	const char *bytes;
	uint64_t length;
	bool fragile;
	struct haul_share *share; /* to leave afterwards, or NULL */
};

uint64_t sum_of(const void *bytes, size_t length)
{
	return XXH3_64bits(bytes, length);
}

uint32_t sum_piece_count(const struct op *op)
{
	if (op->kind == OP_KIND_CHECK)
		return (uint32_t)(op->message->public.len / (2 * WORD) - 1);
	return op->is_vector ? op->count : MAX(op_gathered_count(op), 1U);
}

static int sum_enter_range(const struct op *op, uint32_t index, struct piece *piece)
{
	const uint8_t *request = op->message->public.data;
	const uint64_t offset = get64(request + RANGE_AT(index));
	const uint64_t length = get64(request + RANGE_AT(index) + WORD);
	struct haul_share *share;
	const int error =
		share_enter_as(op->worker->shared->memory, op->channel->key_id, get64(request),
			       op->channel->wire_id, HAUL_READ, offset, length, &share);

	if (!error)
		*piece = (struct piece){ load_relaxed(&share->base) + offset, length,
					 share_is_fragile(share), share };
	return error;
}

static int sum_find_piece(struct op *op, uint32_t index, struct piece *piece)
{
	if (op->kind == OP_KIND_CHECK)
		return sum_enter_range(op, index, piece);
	if (op_gathered_count(op)) {
		const struct loan *own = op_gathered(op, index);

		*piece = (struct piece){ own->buf, own->length, region_is_fragile(own->region),
					 NULL };
	} else {
		const struct slice *own = &op_segments(op)[index];

		*piece = (struct piece){ own->buf, own->length, region_is_fragile(own->region),
					 NULL };
	}
	return 0;
}

static NOINLINE int sum_add_fragile(XXH3_state_t *state, const char *bytes, size_t length)
{
	char copy[16 * KIB];

	for (size_t at = 0; at < length; at += sizeof(copy)) {
		const size_t part = MIN(length - at, sizeof(copy));

		if (!copy_from_fragile(copy, bytes + at, part))
			return -EFAULT;
		XXH3_64bits_update(state, copy, part);
	}
	return 0;
}

/* Sums about `most` bytes, or fails the op. Returns how much of that is left. */
static uint64_t sum_add(struct summing *summing, uint64_t most)
{
	while (most && summing->at < summing->end && !summing->op->status) {
		struct piece piece = { 0 };
		int error = sum_find_piece(summing->op, summing->at, &piece);
		const size_t length = error ? 0 : (size_t)MIN(piece.length - summing->offset, most);

		if (length && piece.fragile)
			error = sum_add_fragile(summing->state, piece.bytes + summing->offset,
						length);
		else if (length)
			XXH3_64bits_update(summing->state, piece.bytes + summing->offset, length);
		if (piece.share)
			share_leave(piece.share);
		if (error)
			op_fail(summing->op, error, refusal_reason(error));
		most -= MIN(length + PIECE_BYTES, most);
		summing->offset += length;
		if (summing->offset == piece.length) {
			summing->at++;
			summing->offset = 0;
		}
	}
	return most;
}

void sum_begin_pass(struct op *op, uint32_t first, uint32_t end)
{
	struct summing *summing = op->summing;

	summing->first = summing->at = first;
	summing->end = end;
	XXH3_64bits_reset(summing->state);
	op_wake(op);
	if (op->kind == OP_KIND_CHECK || op->single.length <= AT_ONCE_BYTES)
		sum_add(summing, AT_ONCE_BYTES);
	if (summing->at == end)
		return;
	list_append(&op->channel->schedule.sums, &summing->node);
	scheduler_wake(op->channel);
}

void sum_start(struct op *op)
{
	const uint32_t count = sum_piece_count(op);
	const size_t request = op_is_read_or_write(op) ? RANGE_AT(MIN(count, RANGES_MAX)) : 0;
	struct summing *summing = malloc(sizeof(*summing) + request);

	if (summing) {
		*summing = (struct summing){ .op = op, .state = XXH3_createState() };
		list_init(&summing->node);
	}
	op->summing = summing;
	op_move(op, OP_SUMMING);
	if (summing && summing->state)
		sum_begin_pass(op, 0, count);
	else
		op_fail(op, -ENOMEM, "out of memory for a checksum");
}

/* A sum that is not complete by the end of the turn goes to the back. */
void sums_advance(struct channel *channel)
{
	struct list *sums = &channel->schedule.sums;

	for (uint64_t left = TURN_BYTES; left && !list_empty(sums);) {
		struct summing *summing = list_first(sums, struct summing, node);

		list_remove(&summing->node);
		left = sum_add(summing, left);
		if (summing->at == summing->end || summing->op->status)
			op_wake(summing->op);
		else
			list_append(sums, &summing->node);
	}
	if (!list_empty(sums))
		scheduler_wake(channel);
}

uint64_t sum_result(const struct op *op)
{
	return XXH3_64bits_digest(op->summing->state);
}

void sum_release(struct op *op)
{
	list_remove(&op->summing->node);
	XXH3_freeState(op->summing->state);
	free(op->summing);
	op->summing = NULL;
}
