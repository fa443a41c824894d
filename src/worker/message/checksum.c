/* Computes and compares checksums. On the worker. */
#include "worker/message/checksum.h"

#include <xxhash.h>
#ifdef __x86_64__
#include <xxh_x86dispatch.h> /* makes the same calls use the widest vectors that the CPU has */
#endif

#include "memory/fragile.h"
#include "memory/share.h"
#include "worker/message/outbox.h"
#include "worker/message/outgoing.h"
#include "worker/path/admit.h"

#define TURN_BYTES (256 * KIB)
#define AT_ONCE_BYTES (16 * KIB) /* need not wait for a turn */
#define BUSY_BACKLOG (512 * KIB) /* keeps a lane busy while an answer lingers */
#define PIECE_BYTES 256U         /* what a piece counts for, besides its length */

/* A request has two words, the share and the sum, and then two for each range. */
#define WORD sizeof(uint64_t)
#define RANGE_AT(index) (2 * WORD * (1 + (size_t)(index)))
#define RANGES_MAX ((uint32_t)(EAGER_MAX / (2 * WORD) - 1))

struct summing {
	struct list node; /* in its channel's `sums` */
	struct op *op;
	XXH3_state_t *state;
	uint32_t first, end; /* the pieces that this pass covers */
	uint32_t at;
	uint64_t offset; /* in that piece */
	bool has_whole;  /* a transfer has the sum of all its segments */
	uint8_t request[];
};

/* One of the ranges that an op's sum covers. */
struct piece {
	const char *bytes;
	uint64_t length;
	bool fragile;
	struct haul_share *share; /* to leave afterwards, or NULL */
};

uint64_t checksum_of(const void *bytes, size_t length)
{
	return XXH3_64bits(bytes, length);
}

/* ---- Summing ---- */

static uint32_t checksum_piece_count(const struct op *op)
{
	if (op->kind == OP_KIND_CHECK)
		return (uint32_t)(op->message->public.len / (2 * WORD) - 1);
	return op->is_vector ? op->count : MAX(op_gathered_count(op), 1U);
}

static int checksum_enter_range(const struct op *op, uint32_t index, struct piece *piece)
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

static int checksum_find_piece(struct op *op, uint32_t index, struct piece *piece)
{
	if (op->kind == OP_KIND_CHECK)
		return checksum_enter_range(op, index, piece);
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

static NOINLINE int checksum_add_fragile(XXH3_state_t *state, const char *bytes, size_t length)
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
static uint64_t checksum_add(struct summing *summing, uint64_t most)
{
	while (most && summing->at < summing->end && !summing->op->status) {
		struct piece piece = { 0 };
		int error = checksum_find_piece(summing->op, summing->at, &piece);
		const size_t length = error ? 0 : (size_t)MIN(piece.length - summing->offset, most);

		if (length && piece.fragile)
			error = checksum_add_fragile(summing->state, piece.bytes + summing->offset,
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

static void checksum_begin_pass(struct op *op, uint32_t first, uint32_t end)
{
	struct summing *summing = op->summing;

	summing->first = summing->at = first;
	summing->end = end;
	XXH3_64bits_reset(summing->state);
	op_wake(op);
	if (op->kind == OP_KIND_CHECK || op->single.length <= AT_ONCE_BYTES)
		checksum_add(summing, AT_ONCE_BYTES);
	if (summing->at == end)
		return;
	list_append(&op->channel->schedule.sums, &summing->node);
	scheduler_wake(op->channel);
}

void checksum_start(struct op *op)
{
	const uint32_t count = checksum_piece_count(op);
	const size_t request = op_is_read_or_write(op) ? RANGE_AT(MIN(count, RANGES_MAX)) : 0;
	struct summing *summing = malloc(sizeof(*summing) + request);

	if (summing) {
		*summing = (struct summing){ .op = op, .state = XXH3_createState() };
		list_init(&summing->node);
	}
	op->summing = summing;
	op_move(op, OP_SUMMING);
	if (summing && summing->state)
		checksum_begin_pass(op, 0, count);
	else
		op_fail(op, -ENOMEM, "out of memory for a checksum");
}

/* A sum that is not complete by the end of the turn goes to the back. */
void checksums_advance(struct channel *channel)
{
	struct list *sums = &channel->schedule.sums;

	for (uint64_t left = TURN_BYTES; left && !list_empty(sums);) {
		struct summing *summing = list_first(sums, struct summing, node);

		list_remove(&summing->node);
		left = checksum_add(summing, left);
		if (summing->at == summing->end || summing->op->status)
			op_wake(summing->op);
		else
			list_append(sums, &summing->node);
	}
	if (!list_empty(sums))
		scheduler_wake(channel);
}

void checksum_release(struct op *op)
{
	list_remove(&op->summing->node);
	XXH3_freeState(op->summing->state);
	free(op->summing);
	op->summing = NULL;
}

/* ---- Reads and writes ---- */

static void checksum_ask(struct op *op, uint64_t sum)
{
	const struct worker_lane *lane = op->channel->message_lane;
	struct summing *summing = op->summing;
	const uint32_t count = summing->end - summing->first;

	put64(summing->request, op->rma.ticket.share);
	put64(summing->request + WORD, sum);
	for (uint32_t i = 0; i < count; i++) {
		const struct slice *segment = &op_segments(op)[summing->first + i];

		put64(summing->request + RANGE_AT(i), segment->offset);
		put64(summing->request + RANGE_AT(i) + WORD, segment->length);
	}
	outgoing_init(&op->outgoing, FRAME_SERVICE, CLASS_SERVICE, SERVICE_CHECK);
	op->outgoing.payload = summing->request;
	op->outgoing.length = (uint32_t)RANGE_AT(count);
	if (lane && lane->backlog >= BUSY_BACKLOG)
		op->outgoing.header.flags |= FRAME_UNHURRIED;
	outbox_post(op);
}

/* A vector with more segments than a request holds is compared in several, with a sum for each. */
static void checksum_transfer_summed(struct op *op, uint64_t sum)
{
	struct summing *summing = op->summing;

	if (!summing->has_whole)
		op->checksum = sum;
	summing->has_whole = true;
	if (summing->end - summing->first <= RANGES_MAX)
		checksum_ask(op, sum);
	else
		checksum_begin_pass(op, 0, RANGES_MAX);
}

void checksum_confirmed(struct op *op)
{
	const uint32_t count = checksum_piece_count(op);
	const uint32_t next = op->summing->end;

	if (next < count) {
		op_move(op, OP_SUMMING);
		checksum_begin_pass(op, next, MIN(count, next + RANGES_MAX));
	} else if (op->flags & HAUL_NOTICE) {
		outbox_post_notice(op);
	} else {
		op_end(op);
	}
}

/* ---- The peer's side of those ---- */

/* It outlasts the caller's deadline a little, so that the caller is the one to report that. */
void checksum_serve(struct message *request)
{
	const uint64_t stop_time = request->origin.worker->shared->config.stop_time;

	if (request->public.len < RANGE_AT(0)) {
		message_answer(request, -EINVAL, 0);
		message_release(request);
		return;
	}
	request->sum = get64((const uint8_t *)request->public.data + WORD);
	op_spawn(request->op, request->origin.channel, OP_KIND_CHECK,
		 request->deadline == NEVER ? NEVER : request->deadline + stop_time);
}

void checksum_served(struct op *op)
{
	struct message *request = op->message;

	message_answer(request, op->status, 0);
	op->outgoing.may_linger = request->flags & FRAME_UNHURRIED;
	message_release(request);
}

/* ---- A complete sum ---- */

void checksum_step(struct op *op)
{
	struct summing *summing = op->summing;

	while (op->state == OP_SUMMING && !op->status && summing->at == summing->end) {
		const uint64_t sum = XXH3_64bits_digest(summing->state);

		if (op_is_read_or_write(op)) {
			checksum_transfer_summed(op, sum);
		} else if (op_is_message(op)) {
			op->checksum = sum;
			op_move(op, OP_READY);
		} else if (sum == op->message->sum) {
			op_end(op);
		} else {
			op_fail(op, -EBADMSG, refusal_reason(-EBADMSG));
		}
	}
}
