/* Checks the order and credit of each frame that arrives, and acts on it. On the worker. */
#include "worker/message/inbox.h"

#include "worker/message/ack.h"
#include "worker/message/delivery.h"
#include "worker/message/outbox.h"
#include "worker/message/rendezvous.h"
#include "worker/message/service.h"
#include "worker/path/scheduler.h"

/*
 * The handler for each type of frame returns its verdict: 0, an error that refuses the frame, or
 * TRY_AGAIN if the frame was not taken and must be sent again.
 */
#define TRY_AGAIN (-EAGAIN)

/* The length of a frame's payload, wherever that is. Returns false if the ticket for it is bad. */
static bool frame_payload_length(const struct frame *frame, uint64_t *length)
{
	struct ticket ticket;

	*length = frame->length;
	if (!frame->rendezvous)
		return true;
	if (!ticket_decode(&ticket, frame->tickets + (frame->ticket_count - 1) * sizeof(ticket)))
		return false;
	*length = ticket.length;
	return ticket.length;
}

static int inbox_on_message(struct channel *channel, const struct frame *frame)
{
	const bool waits =
		frame->class < HAUL_CLASSES &&
		(frame->rendezvous || !list_empty(&channel->in.undelivered[frame->class]));
	uint64_t length;

	if (!frame_payload_length(frame, &length))
		return -EINVAL;
	if (length > channel->worker->shared->config.max_message)
		return -EMSGSIZE;
	if (waits && !delivery_has_subscriber(channel, frame->method))
		return -ENOSYS;
	struct message *message = message_new(channel, frame);

	if (!message)
		return TRY_AGAIN;
	if (waits) {
		message->public.len = length;
		delivery_enqueue(message, frame->rendezvous);
	} else if (!delivery_try(message)) {
		message->class = CLASS_NONE; /* its credit goes back with the verdict */
		message_release(message);
		return -ENOSYS;
	}
	return 0;
}

static int inbox_on_service(struct channel *channel, const struct frame *frame)
{
	struct message *message = message_new(channel, frame);

	if (!message)
		return TRY_AGAIN;
	service_serve(message);
	message_release(message);
	return 0;
}

/* A reply also stands for the acknowledgement of its call. */
static void op_got_reply(struct op *op)
{
	if (op->state == OP_AWAIT_ACK)
		op_move(op, OP_AWAIT_REPLY);
	outbox_withdraw(op);
}

static int inbox_on_call_reply(struct channel *channel, struct op *call, const struct frame *frame)
{
	const struct segment *buffer = &call->call.reply;
	struct message *message = NULL;
	uint64_t length;

	if (!frame_payload_length(frame, &length))
		return -EINVAL;
	const bool fits = length <= buffer->length;

	if (frame->rendezvous && fits && !(message = message_new(channel, frame)))
		return TRY_AGAIN;
	op_got_reply(call);
	call->applied = true;
	call->value = length;
	if (!fits) {
		op_failf(call, -EMSGSIZE, "the reply has %ju bytes, and reply_len is %ju",
			 (uintmax_t)length, (uintmax_t)buffer->length);
		return frame->rendezvous ? -EMSGSIZE : 0;
	}
	if (message) {
		message->public.len = length;
		rendezvous_fetch_reply(message, call);
		return 0;
	}
	if (length)
		memcpy(buffer->buf, frame->payload, length);
	op_end(call);
	return 0;
}

static int inbox_on_reply(struct channel *channel, const struct frame *frame)
{
	struct index_entry *entry = index_find(&channel->worker->calls, frame->answers);
	struct op *op = entry ? container_of(entry, struct op, outgoing.call) : NULL;
	const int error = wire_to_error(frame->error);

	if (!op || op->status || op->channel->closed || op->channel->peer != channel->peer)
		return frame->rendezvous ? -ECANCELED : 0;
	if (!error && op->outgoing.type == FRAME_CALL)
		return inbox_on_call_reply(channel, op, frame);
	op_got_reply(op);
	if (error && error != -ENOMSG && op->outgoing.posted)
		op->maybe_applied -= outgoing_has_effect(&op->outgoing);
	if (error) {
		op_fail(op, error, refusal_reason(error));
	} else if (op->outgoing.type == FRAME_SERVICE) {
		service_answered(op, frame->payload, frame->length);
	} else { /* the peer has fetched a long send or reply */
		op->applied = true;
		op_end(op);
	}
	return frame->rendezvous ? -EINVAL : 0;
}

static int inbox_dispatch(struct channel *channel, const struct frame *frame)
{
	switch (frame->type) {
	case FRAME_VOID:
		return 0;
	case FRAME_REPLY:
		return inbox_on_reply(channel, frame);
	case FRAME_SERVICE:
		return inbox_on_service(channel, frame);
	default:
		return inbox_on_message(channel, frame);
	}
}

/* ---- Order and acknowledgement ---- */

/* Returns whether `ack` moved. */
static bool inbox_advance_ack(struct inbox *in)
{
	const uint32_t before = in->ack;

	while (in->ack != in->received &&
	       (in->ack == in->seen || !in->verdicts[in->ack % FRAME_WINDOW]))
		in->ack++;
	return in->ack != before;
}

/* This and the next return how the peer has broken the protocol, or NULL if it has not. */
static const char *inbox_take_new(struct worker_lane *lane, const struct frame *frame)
{
	struct channel *channel = lane->channel;
	struct inbox *in = &channel->in;
	const bool credited = frame->class != CLASS_NONE;

	if (frame->number != in->received + 1 || frame->number - in->seen > FRAME_WINDOW)
		return "the peer sent a frame out of order";
	if (credited && in->taken[frame->class] - in->freed[frame->class] >= channel->credits)
		return "the peer sent a message without credit";
	const int verdict = inbox_dispatch(channel, frame);

	if (verdict == TRY_AGAIN) {
		worker_lane_fail(lane, -ENOMEM, false, "out of memory for a message");
		return NULL;
	}
	if (credited) {
		in->taken[frame->class]++;
		in->freed[frame->class] += verdict || frame->type == FRAME_VOID;
	}
	in->verdicts[++in->received % FRAME_WINDOW] = verdict ? wire_from_error(verdict) : 0;
	inbox_advance_ack(in);
	/* A call's acknowledgement can wait for its reply, and a reply's for the next call. */
	if (verdict || frame->type == FRAME_SEND || frame->type == FRAME_NOTICE)
		ack_now(channel);
	else
		ack_soon(channel);
	return NULL;
}

static const char *inbox_take(struct worker_lane *lane, const uint8_t *bytes, uint32_t length)
{
	struct channel *channel = lane->channel;
	struct inbox *in = &channel->in;
	struct frame frame;

	if (!frame_decode(&frame, bytes, length))
		return "the peer sent a malformed frame";
	if (number_is_after(frame.seen, in->ack) || !outbox_acknowledged(channel, &frame))
		return "the peer acknowledged what was never sent";
	if (number_is_after(frame.seen, in->seen))
		in->seen = frame.seen;
	if (unlikely(inbox_advance_ack(in)))
		ack_now(channel);
	if (frame.type == FRAME_ACK)
		return NULL;
	scheduler_heard_on(lane);
	if (number_is_after(frame.number, in->received))
		return inbox_take_new(lane, &frame);
	ack_now(channel); /* a repeat, so the sender has missed the acknowledgement */
	return NULL;
}

void inbox_receive(struct worker_lane *lane, const uint8_t *bytes, uint32_t length)
{
	ASSERT(!lane->channel->closed);
	const char *violation = inbox_take(lane, bytes, length);

	if (unlikely(violation))
		worker_lane_fail(lane, -EPROTO, false, violation);
}
