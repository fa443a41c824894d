/* Checks the order and credit of each frame that arrives, and acts on it. On the worker. */
#include "worker/message/inbox.h"

#include "worker/message/ack.h"
#include "worker/message/defer.h"
#include "worker/message/delivery.h"
#include "worker/message/outbox.h"
#include "worker/message/push.h"
#include "worker/message/rendezvous.h"
#include "worker/message/service.h"
#include "worker/message/sum.h"

/*
 * The handler for each type of frame returns its verdict: 0, an error that refuses the frame, or
 * TRY_AGAIN if the frame was not taken and must be sent again.
 */
#define TRY_AGAIN (-EAGAIN)

/* The message's credit goes back with the verdict. */
static int inbox_refuse(struct message *message, int verdict)
{
	message->class = CLASS_NONE;
	message_release(message);
	return verdict;
}

/* For a message that is long, has a checksum, or is behind one that is long. */
static NOINLINE int inbox_on_waiting_message(struct channel *channel, const struct frame *frame)
{
	const bool is_long = frame_is_long(&frame->header);
	const uint64_t length = is_long ? rendezvous_length(frame) : frame->length;

	if (is_long && !length)
		return -EINVAL;
	if (length > channel->worker->shared->config.max_message)
		return -EMSGSIZE;
	if (!delivery_has_subscriber(channel, frame_method(&frame->header)))
		return delivery_refusal(channel, frame_method(&frame->header));
	struct message *message = message_new(channel, frame);

	if (!message)
		return defer_frame(channel, frame->header.class);
	if (frame->header.flags & FRAME_SUMMED)
		message->sum = frame->sum;
	if (is_long)
		rendezvous_prepare(message, frame, length);
	else if (frame->header.flags & FRAME_SUMMED &&
		 sum_of(message->public.data, length) != frame->sum)
		return inbox_refuse(message, -EBADMSG);
	delivery_enqueue(message, is_long);
	push_forget(channel);
	return 0;
}

static ALWAYS_INLINE int inbox_on_message(struct channel *channel, const struct frame *frame,
					  bool unusual)
{
	const unsigned class = frame->header.class;

	if (unlikely(channel->in.dropping) && channel->in.dropping >> class & 1) {
		defer_drop(channel, class);
		return 0;
	}
	if (class < HAUL_CLASSES &&
	    unlikely(unusual || !list_empty(&channel->in.undelivered[class])))
		return inbox_on_waiting_message(channel, frame);
	if (unlikely(frame->length > channel->worker->shared->config.max_message))
		return -EMSGSIZE;
	struct message *message = message_new(channel, frame);

	if (unlikely(!message))
		return defer_frame(channel, class);
	if (likely(delivery_try(message, false)))
		return 0;
	return inbox_refuse(message, delivery_refusal(channel, message_topic(message)));
}

static NOINLINE int inbox_on_service(struct channel *channel, const struct frame *frame)
{
	struct message *message = message_new(channel, frame);

	if (!message)
		return TRY_AGAIN;
	service_serve(message);
	return 0;
}

/* A reply also stands for the acknowledgement of its call. */
static inline void op_got_reply(struct op *op)
{
	if (unlikely(op->state == OP_AWAIT_ACK)) {
		op_move(op, OP_AWAIT_REPLY);
		outbox_withdraw(op);
	}
	index_remove(&op->worker->calls, &op->outgoing.call);
}

/* Returns whether a reply of this length fits the call's buffer. If not, fails the call. */
static inline bool call_got_reply(struct op *call, const struct frame *reply, uint64_t length)
{
	op_got_reply(call);
	call->call.loans_ended = reply->header.flags & FRAME_LOANS_ENDED;
	call->applied = true;
	call->value = length;
	if (likely(length <= call->call.reply.length))
		return true;
	op_failf(call, -EMSGSIZE, "the reply has %ju bytes, and reply_len is %ju",
		 (uintmax_t)length, (uintmax_t)call->call.reply.length);
	return false;
}

static NOINLINE int inbox_on_long_reply(struct channel *channel, struct op *call,
					const struct frame *frame)
{
	const uint64_t length = rendezvous_length(frame);
	struct message *message = NULL;

	if (!length)
		return -EINVAL;
	if (length <= call->call.reply.length && !(message = message_new(channel, frame)))
		return TRY_AGAIN;
	if (!call_got_reply(call, frame, length) || !message)
		return -EMSGSIZE;
	message->sum = frame->header.flags & FRAME_SUMMED ? frame->sum : 0;
	if (call->flags & HAUL_CHECKSUM)
		message->flags |= FRAME_SUMMED; /* so a reply that has lost the flag fails */
	rendezvous_prepare(message, frame, length);
	rendezvous_fetch_reply(message, call);
	push_forget(channel);
	return 0;
}

/* For a short reply that has a checksum, or should have. */
static NOINLINE int inbox_on_checked_reply(struct op *call, const struct frame *frame)
{
	if (!call_got_reply(call, frame, frame->length))
		return 0;
	if (frame->length)
		memcpy(call->call.reply.buf, frame->payload, frame->length);
	call->checksum = sum_of(call->call.reply.buf, frame->length);
	if (!(frame->header.flags & FRAME_SUMMED) || call->checksum != frame->sum) {
		op_fail(call, -EBADMSG, refusal_reason(-EBADMSG));
		return -EBADMSG;
	}
	op_end(call);
	return 0;
}

/* For a reply that is an error, or that answers anything but a call. */
static NOINLINE int inbox_on_answer(struct op *op, const struct frame *frame)
{
	const int error = wire_to_error(frame->header.error);

	op_got_reply(op);
	if (error && error != -ENOMSG && op->outgoing.posted)
		op->maybe_applied -= outgoing_has_effect(&op->outgoing);
	if (error) {
		op_fail(op, error, refusal_reason(error));
	} else if (op->outgoing.header.type == FRAME_SERVICE) {
		service_answered(op, frame->payload, (uint32_t)frame->length);
	} else { /* the peer has the payload of a long send or reply */
		op->applied = true;
		op_end(op);
	}
	return frame_is_long(&frame->header) ? -EINVAL : 0;
}

static ALWAYS_INLINE int inbox_on_reply(struct results *results, const struct frame *frame,
					bool unusual)
{
	struct channel *channel = results->channel;
	struct index_entry *entry = index_find(&channel->worker->calls, frame->header.subject);
	struct op *op = entry ? container_of(entry, struct op, outgoing.call) : NULL;

	if (unlikely(!op || op->status) ||
	    (unlikely(op->channel != channel) &&
	     (op->channel->closed || op->channel->peer != channel->peer)))
		return frame_is_long(&frame->header) ? -ECANCELED : 0;
	if (unlikely(frame->header.error || op->outgoing.header.type != FRAME_CALL))
		return inbox_on_answer(op, frame);
	if (unlikely(unusual || op->flags & HAUL_CHECKSUM))
		return frame_is_long(&frame->header) ? inbox_on_long_reply(channel, op, frame)
						     : inbox_on_checked_reply(op, frame);
	if (!call_got_reply(op, frame, frame->length))
		return 0;
	if (frame->length)
		memcpy(op->call.reply.buf, frame->payload, frame->length);
	if (!op->chores && likely(op->channel == channel))
		results_add(results, op);
	else
		op_end(op);
	return 0;
}

/* ---- Order and acknowledgement ---- */

/* Returns whether `ack` moved. */
static inline bool inbox_advance_ack(struct inbox *in)
{
	const uint32_t before = in->ack;
	uint32_t ack = before;

	while (ack != in->received && (!in->verdicts[ack % FRAME_WINDOW] || ack == in->seen))
		ack++;
	in->ack = ack;
	return ack != before;
}

static const char malformed[] = "the peer sent a malformed frame";

static COLD bool inbox_fail(struct worker_lane *lane, int error, const char *why)
{
	worker_lane_fail(lane, error, false, why);
	return false;
}

/* This and the next two return false if they have failed the lane. */
static ALWAYS_INLINE bool inbox_take_next(struct worker_lane *lane, struct results *results,
					  const struct frame *frame, enum frame_type type,
					  bool unusual)
{
	struct channel *channel = results->channel;
	struct inbox *in = &channel->in;
	const size_t class = frame->header.class;
	int verdict = 0;

	if (type == FRAME_REPLY) {
		verdict = inbox_on_reply(results, frame, unusual);
	} else if (type != FRAME_VOID || class != CLASS_NONE) {
		if (unlikely(in->taken[class] - in->freed[class] >= channel->credits))
			return inbox_fail(lane, -EPROTO, "the peer sent a message without credit");
		if (type == FRAME_SERVICE)
			verdict = inbox_on_service(channel, frame);
		else if (type != FRAME_VOID)
			verdict = inbox_on_message(channel, frame, unusual);
		if (likely(verdict != TRY_AGAIN))
			in->taken[class]++;
		if (unlikely(verdict ? verdict != TRY_AGAIN && verdict != DEFERRED
				     : type == FRAME_VOID))
			in->freed[class]++;
	}
	if (unlikely(verdict == TRY_AGAIN))
		return inbox_fail(lane, -ENOMEM, "out of memory for a message");
	in->verdicts[++in->received % FRAME_WINDOW] =
		unlikely(verdict) ? wire_from_error(verdict) : 0;
	/* A call's acknowledgement can wait for its reply, and a reply's for the next call. */
	if (unlikely(verdict) || type == FRAME_SEND || type == FRAME_NOTICE)
		in->ack_now = true;
	return true;
}

/* `number` is the frame's, if it has one. An `unusual` frame is long, or has a trailer. */
static ALWAYS_INLINE bool inbox_take_frame(struct worker_lane *lane, struct results *results,
					   const struct frame *frame, enum frame_type type,
					   bool unusual, uint32_t *number)
{
	struct inbox *in = &results->channel->in;

	if (unlikely(unusual ? !frame_makes_sense(frame)
			     : !frame_suits_its_type(&frame->header, frame->header.ticket_count)))
		return inbox_fail(lane, -EPROTO, malformed);
	if (type == FRAME_PART) {
		count_on_lane(lane->io, bytes, frame->length);
		push_receive(results->channel, frame);
	}
	if (type == FRAME_PART || type == FRAME_ACK)
		return true;
	const uint32_t own = (*number)++;

	if (likely(own == in->received + 1 && own - in->seen <= FRAME_WINDOW))
		return inbox_take_next(lane, results, frame, type, unusual);
	if (number_is_after(own, in->received))
		return inbox_fail(lane, -EPROTO, "the peer sent a frame out of order");
	in->ack_now = true; /* a repeat, so the sender has missed the acknowledgement */
	return true;
}

/* It works on a copy, because the next frame starts after the trailer. */
static NOINLINE bool inbox_take_unusual(struct worker_lane *lane, struct results *results,
					const struct frame *whole, uint32_t number)
{
	struct frame frame = *whole;

	if (frame.header.flags & FRAME_TRAILED && !frame_read_trailer(&frame))
		return inbox_fail(lane, -EPROTO, malformed);
	return inbox_take_frame(lane, results, &frame, frame.header.type, true, &number);
}

static inline bool inbox_take_receipt(struct worker_lane *lane, const struct receipt *receipt,
				      uint8_t ack_error)
{
	struct channel *channel = lane->channel;
	struct inbox *in = &channel->in;

	if (number_is_after(receipt->seen, in->ack) ||
	    !outbox_acknowledged(channel, receipt, ack_error))
		return inbox_fail(lane, -EPROTO, "the peer acknowledged what was never sent");
	if (number_is_after(receipt->seen, in->seen))
		in->seen = receipt->seen;
	if (unlikely(inbox_advance_ack(in)))
		ack_now(channel);
	if (unlikely(in->deferring))
		defer_check_bundle(in, receipt->seen);
	return true;
}

static inline void inbox_take_frames(struct worker_lane *lane, struct frame *frame, uint32_t number,
				     const uint8_t *end)
{
	struct results results = { .channel = lane->channel };

	for (;;) {
		const enum frame_type type = frame->header.type;
		bool taken;

		/* The compiler makes a short copy of the function for each common type. */
		if (unlikely(frame->header.flags & (FRAME_LONG | FRAME_TRAILED)))
			taken = inbox_take_unusual(lane, &results, frame, number++);
		else if (type == FRAME_REPLY)
			taken = inbox_take_frame(lane, &results, frame, FRAME_REPLY, false,
						 &number);
		else if (type == FRAME_CALL)
			taken = inbox_take_frame(lane, &results, frame, FRAME_CALL, false, &number);
		else
			taken = inbox_take_frame(lane, &results, frame, type, false, &number);
		if (!taken || frame_end(frame) == end)
			break;
		if (unlikely(!frame_read_next(frame, end))) {
			inbox_fail(lane, -EPROTO, malformed);
			break;
		}
	}
	results_flush(&results);
}

void inbox_receive(struct worker_lane *lane, const uint8_t *bytes, uint32_t length)
{
	struct channel *channel = lane->channel;
	const uint32_t received = channel->in.received;
	struct receipt receipt;
	struct frame frame;

	ASSERT(!channel->closed);
	if (unlikely(!frame_read_first(&frame, &receipt, bytes, length))) {
		inbox_fail(lane, -EPROTO, malformed);
		return;
	}
	if (unlikely(!inbox_take_receipt(lane, &receipt, frame.header.ack_error)))
		return;
	if (frame.header.type != FRAME_ACK)
		scheduler_heard_on(lane);
	inbox_take_frames(lane, &frame, receipt.number, bytes + length);
	inbox_advance_ack(&channel->in);
	if (channel->in.ack_now)
		ack_now(channel);
	else if (channel->in.received != received)
		ack_soon(channel, channel->in.received - received);
}
