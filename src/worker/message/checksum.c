/* Acts on a sum once it is complete, at both ends of a check. On the worker. */
#include "worker/message/checksum.h"

#include "worker/message/outbox.h"
#include "worker/message/outgoing.h"
#include "worker/message/sum.h"
#include "worker/path/admit.h"

#define BUSY_BACKLOG (512 * KIB) /* keeps a lane busy while an answer lingers */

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
		sum_begin_pass(op, 0, RANGES_MAX);
}

void checksum_confirmed(struct op *op)
{
	const uint32_t count = sum_piece_count(op);
	const uint32_t next = op->summing->end;

	if (next < count) {
		op_move(op, OP_SUMMING);
		sum_begin_pass(op, next, MIN(count, next + RANGES_MAX));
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
		const uint64_t sum = sum_result(op);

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
