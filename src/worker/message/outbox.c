/* Numbers a channel's frames, spends its credits, and sends frames again. On the worker. */
#include "worker/message/outbox.h"

#include "worker/grant/grant.h"
#include "worker/message/ack.h"
#include "worker/message/message.h"
#include "worker/path/scheduler.h"

void outbox_post(struct op *op)
{
	op_move(op, OP_AWAIT_CREDIT);
	scheduler_reserve_frame(op);
	scheduler_wake(op->channel);
}

void outbox_post_notice(struct op *op)
{
	op->applied = true;
	outgoing_init(&op->outgoing, FRAME_NOTICE, CLASS_NOTICE, op->rma.notice);
	outbox_post(op);
}

bool outbox_has_atomic_on(const struct worker_lane *lane)
{
	const struct outbox *out = &lane->channel->out;

	return lane->has_atomic && lane->last_atomic - out->acked - 1 < out->numbered - out->acked;
}

static COLD void outbox_fence_atomics(struct channel *channel)
{
	list_for_each (lane, &channel->lanes, struct worker_lane, in_channel) {
		if (!outbox_has_atomic_on(lane))
			continue;
		worker_lane_close_gate(lane); /* now, because the op's result will not wait */
		worker_lane_fail(lane, -ETIMEDOUT, false,
				 "an atomic that was given up outlasted stop_time");
	}
}

void outbox_withdraw(struct op *op)
{
	struct channel *channel = op->channel;
	struct op **place = &channel->out.ops[op->outgoing.number % FRAME_WINDOW];

	if (op->status && outbox_is_sending_atomic(op))
		outbox_fence_atomics(channel);
	if (*place == op)
		*place = NULL;
	else if (op->state != OP_AWAIT_REPLY && scheduler_has_frames(channel))
		scheduler_wake(channel); /* the op may have been holding up others */
	list_remove(&op->outgoing.call.node);
}

/* ---- Sending ---- */

static void outbox_number(struct channel *channel, struct op *op)
{
	struct haul_worker *worker = channel->worker;
	struct outbox *out = &channel->out;
	struct outgoing *outgoing = &op->outgoing;
	struct message *request = outgoing->type == FRAME_REPLY ? op->message : NULL;

	ASSERT(out->numbered - out->acked < FRAME_WINDOW);
	op_move(op, OP_AWAIT_ACK);
	outgoing->number = ++out->numbered;
	out->ops[outgoing->number % FRAME_WINDOW] = op;
	out->classes[outgoing->number % FRAME_WINDOW] = outgoing->class;
	if (outgoing->class != CLASS_NONE)
		out->spent[outgoing->class]++;
	if (outgoing_wants_reply(outgoing))
		index_add(&worker->calls, &outgoing->call, ++worker->last_call);
	/* A call's credit goes back with its reply. From here, the window bounds what is held. */
	if (request && request->worker == worker && request->kind != HAUL_GOT_MESSAGE)
		message_return_credit(request);
}

static uint32_t op_time_left_ms(const struct op *op)
{
	const uint64_t now = op->worker->now;

	if (op->timer.when == NEVER)
		return HAUL_FOREVER;
	return (uint32_t)MIN((MAX(op->timer.when, now) - now) / MILLISECOND, HAUL_FOREVER - 1);
}

static void outbox_describe(const struct op *op, struct frame *frame, uint8_t *tickets)
{
	const struct outgoing *outgoing = &op->outgoing;
	const bool wants_reply = outgoing_wants_reply(outgoing);

	ASSERT(op->state == OP_AWAIT_ACK && !op->status);
	frame->type = outgoing->type;
	frame->rendezvous = outgoing->rendezvous;
	frame->error = outgoing->error;
	frame->call = wants_reply ? outgoing->call.key : 0;
	frame->answers = outgoing->answers;
	frame->method = outgoing->method;
	frame->timeout_ms = wants_reply ? op_time_left_ms(op) : HAUL_FOREVER;
	for (uint32_t i = 0; outgoing->type == FRAME_CALL && i < op->count; i++)
		ticket_encode(tickets + frame->ticket_count++ * sizeof(struct ticket),
			      &op->segments[i].grant->ticket);
	if (outgoing->rendezvous)
		ticket_encode(tickets + frame->ticket_count++ * sizeof(struct ticket),
			      &op->single.grant->ticket);
}

/* Sends a frame, which is an op's unless `op` is NULL. Returns whether the lane took it. */
static bool outbox_transmit(struct channel *channel, struct frame *frame, const struct op *op)
{
	uint8_t header[FRAME_HEADER + FRAME_TICKETS_MAX * sizeof(struct ticket)];
	struct lane *io = channel->message_lane->io;
	const struct inbox *in = &channel->in;

	if (op)
		outbox_describe(op, frame, header + FRAME_HEADER);
	frame->ack = in->ack;
	frame->ack_error = in->ack != in->seen ? in->verdicts[in->ack % FRAME_WINDOW] : 0;
	frame->seen = channel->out.acked;
	memcpy(frame->freed, in->freed, sizeof(frame->freed));
	frame_encode(header, frame);
	if (io->ops->send(io, header,
			  FRAME_HEADER + frame->ticket_count * (uint32_t)sizeof(struct ticket),
			  op ? op->outgoing.payload : NULL, op ? op->outgoing.length : 0)) {
		scheduler_block(channel);
		return false;
	}
	worker_lane_posted(channel->message_lane);
	ack_sent(channel);
	return true;
}

static bool outbox_transmit_next(struct channel *channel)
{
	struct outbox *out = &channel->out;
	struct worker_lane *lane = channel->message_lane;
	struct frame frame = { .type = FRAME_VOID, .number = out->posted + 1 };
	struct op *op = out->ops[frame.number % FRAME_WINDOW];

	frame.class = out->classes[frame.number % FRAME_WINDOW];
	if (!outbox_transmit(channel, &frame, op))
		return false;
	out->posted++;
	if (!op)
		return true;
	if (op->outgoing.posted) {
		count(&lane->io->counters->replays, 1);
	} else {
		op->outgoing.posted = true;
		op->maybe_applied += outgoing_has_effect(&op->outgoing);
		if (op->outgoing.type != FRAME_SERVICE && op->queue)
			count(&lane->io->counters->bytes, op->outgoing.length);
	}
	if (outgoing_is_atomic(&op->outgoing)) {
		lane->has_atomic = true;
		lane->last_atomic = frame.number;
	}
	return true;
}

static void outbox_transmit_ack(struct channel *channel)
{
	outbox_transmit(channel, &(struct frame){ .type = FRAME_ACK, .class = CLASS_NONE }, NULL);
}

static bool outbox_has_frames(const struct channel *channel)
{
	return scheduler_has_frames(channel) || channel->out.posted != channel->out.numbered;
}

static void outbox_transmit_frames(struct channel *channel)
{
	struct outbox *out = &channel->out;
	const uint32_t window = MIN(channel->message_lane->io->max_frames, FRAME_WINDOW);

	if (!remote_engine_gate_is_open(channel->remote)) {
		scheduler_block(channel);
		return;
	}
	while (outbox_has_frames(channel) && out->posted - out->acked < window) {
		if (out->posted == out->numbered) {
			struct op *op = scheduler_next_frame(channel);

			if (!op)
				return;
			outbox_number(channel, op);
		}
		if (!outbox_transmit_next(channel))
			return;
	}
}

void outbox_send(struct channel *channel)
{
	if (!outbox_has_frames(channel) && !channel->in.ack_now)
		return;
	if (!scheduler_message_lane(channel)) {
		scheduler_block(channel);
		return;
	}
	if (outbox_has_frames(channel))
		outbox_transmit_frames(channel);
	if (channel->in.ack_now)
		outbox_transmit_ack(channel);
}

void outbox_close(struct channel *channel)
{
	if (!channel->message_lane || (!channel->in.ack_now && !channel->in.unreported))
		return;
	outbox_transmit_ack(channel);
	worker_lanes_flush(channel->worker);
}

/* ---- Acknowledgements ---- */

static void op_acknowledged(struct op *op, int error)
{
	op_move(op, OP_AWAIT_REPLY);
	if (error) {
		op->maybe_applied -= op->outgoing.posted && outgoing_has_effect(&op->outgoing);
		op_fail(op, error, refusal_reason(error));
	} else if (!outgoing_wants_reply(&op->outgoing) && !op->status) {
		op_end(op);
	}
}

bool outbox_acknowledged(struct channel *channel, const struct frame *frame)
{
	struct outbox *out = &channel->out;

	if (number_is_after(frame->ack, out->numbered))
		return false;
	for (size_t class = 0; class < CLASSES; class ++) {
		if (!number_is_after(frame->freed[class], out->freed[class]))
			continue;
		if (number_is_after(frame->freed[class], out->spent[class]))
			return false;
		out->freed[class] = frame->freed[class];
	}
	while (number_is_after(frame->ack, out->acked)) {
		struct op **place = &out->ops[++out->acked % FRAME_WINDOW];

		if (*place)
			op_acknowledged(*place, out->acked == frame->ack
							? wire_to_error(frame->ack_error)
							: 0);
		*place = NULL;
	}
	if (number_is_after(out->acked, out->posted))
		out->posted = out->acked;
	if (frame->ack_error)
		ack_now(channel);
	else if (outbox_has_frames(channel))
		scheduler_wake(channel);
	return true;
}
