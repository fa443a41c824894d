/* Numbers a channel's frames, spends its credits, and sends frames again. On the worker. */
#include "worker/message/outbox.h"

#include "worker/grant/grant.h"
#include "worker/message/ack.h"
#include "worker/message/defer.h"
#include "worker/message/gather.h"
#include "worker/message/message.h"
#include "worker/message/push.h"
#include "worker/path/admit.h"

/*
 * A peer that has nothing to work on gets this many frames without waiting for the rest. Otherwise
 * a deep pipeline moves as one lump, and the two ends take turns to be idle.
 */
#define FIRST_FLIGHT 64

void outbox_post(struct op *op)
{
	op_move(op, OP_AWAIT_CREDIT);
	scheduler_reserve_frame(op);
	if (unlikely(op->outgoing.may_linger))
		ack_soon(op->channel, 0);
	else
		scheduler_wake(op->channel);
}

void outbox_post_notice(struct op *op)
{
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
	index_remove(&op->worker->calls, &op->outgoing.call);
}

/* ---- Sending ---- */

static ALWAYS_INLINE void outbox_number(struct channel *channel, struct op *op)
{
	struct outbox *out = &channel->out;
	struct outgoing *outgoing = &op->outgoing;
	const uint8_t class = outgoing->header.class;
	const uint32_t number = ++out->numbered;

	ASSERT(number - out->acked <= FRAME_WINDOW);
	op_move(op, OP_AWAIT_ACK);
	outgoing->number = number;
	out->ops[number % FRAME_WINDOW] = op;
	out->classes[number % FRAME_WINDOW] = class;
	if (class != CLASS_NONE) {
		out->spent[class]++;
	} else if (op->message->kind != HAUL_GOT_MESSAGE) {
		/*
		 * Without this promise, the caller must ask before it reuses the loans' windows.
		 * Another worker may just have lost a write on one, and closed the gate.
		 */
		if (op->message->public.count && op->queue &&
		    message_end_loans(op->message, channel) &&
		    remote_engine_gate_is_open(channel->remote) &&
		    channel->features & FEATURE_LOANS_ENDED)
			outgoing->header.flags |= FRAME_LOANS_ENDED;
		/* A call's credit goes back with its reply. From here, the window bounds it. */
		if (op->message->origin.channel == channel)
			message_return_credit(op->message);
	}
	if (!outgoing->wants_reply)
		return;
	outgoing->header.call = ++op->worker->last_call;
	index_add(&op->worker->calls, &outgoing->call, outgoing->header.call);
	if (unlikely(outgoing_is_long(outgoing)))
		push_plan(op);
}

/* A deadline of NEVER gives HAUL_FOREVER. */
static inline uint32_t op_time_left_ms(const struct op *op)
{
	const uint64_t now = op->worker->now;

	return (uint32_t)MIN((MAX(op->timer.when, now) - now) / MILLISECOND, HAUL_FOREVER);
}

static uint8_t *outbox_write_tickets(const struct op *op, uint8_t *to)
{
	for (uint32_t i = 0; i < op->count; i++, to += sizeof(struct ticket))
		ticket_encode(to, &op_loans(op)[i].grant->ticket);
	if (!op->grant)
		return to;
	ticket_encode(to, &op->grant->ticket);
	return to + sizeof(struct ticket);
}

/* For a frame that is sent again, or that is the engine's own business. */
static NOINLINE void outbox_count_unusual(struct worker_lane *lane, struct op *op)
{
	struct outgoing *outgoing = &op->outgoing;

	if (outgoing->posted)
		count_on_lane(lane->io, replays, 1);
	else
		op->maybe_applied += outgoing_has_effect(outgoing);
	if (outgoing_is_atomic(outgoing)) {
		lane->has_atomic = true;
		lane->last_atomic = outgoing->number;
	}
}

/* This and the next return whether the lane had room. */
static ALWAYS_INLINE bool outbox_write(struct bundle *bundle, struct op *op, enum op_shape shape)
{
	struct outgoing *outgoing = &op->outgoing;
	struct frame_header *header = &outgoing->header;
	const uint32_t tickets = shape == SHAPE_FRAME ? 0 : header->ticket_count;

	ASSERT(op->state == OP_AWAIT_ACK && !op->status);
	if (tickets && outgoing->unpushed && !push_send(bundle, op))
		return false;
	if (outgoing->wants_reply && header->type != FRAME_REPLY)
		header->subject = frame_subject(frame_method(header), op_time_left_ms(op));
	uint8_t *body = bundle_add(bundle, header,
				   tickets * (uint32_t)sizeof(struct ticket) + outgoing->length);

	if (unlikely(!body))
		return false;
	if (shape == SHAPE_FRAME ||
	    (!outgoing->posted && header->type != FRAME_SERVICE && op->queue)) {
		op->maybe_applied++;
		bundle->bytes += outgoing->length;
	} else {
		outbox_count_unusual(bundle->channel->message_lane, op);
	}
	if (tickets)
		body = outbox_write_tickets(op, body);
	if (shape != SHAPE_FRAME && unlikely(outgoing->assembled)) {
		gather_write(op, body);
		bundle->bytes -= outgoing->posted ? 0 : frame_trailer_size(header);
	} else if (outgoing->length) {
		memcpy(body, outgoing->payload, outgoing->length);
	}
	outgoing->posted = true;
	return true;
}

static bool outbox_write_void(struct bundle *bundle, uint8_t class)
{
	return bundle_add(bundle, &(struct frame_header){ .type = FRAME_VOID, .class = class }, 0);
}

/* How many more frames may be sent before an acknowledgement comes. It is negative on a new lane
 * that takes fewer. */
static inline int32_t outbox_window(const struct channel *channel)
{
	const uint32_t most = MIN(channel->message_lane->io->max_frames, FRAME_WINDOW);

	return (int32_t)(most - (channel->out.posted - channel->out.acked));
}

static inline bool outbox_has_frames(const struct channel *channel)
{
	return scheduler_has_frames(channel) || channel->out.posted != channel->out.numbered;
}

static inline void outbox_write_frames(struct bundle *bundle)
{
	struct channel *channel = bundle->channel;
	struct outbox *out = &channel->out;

	if (unlikely(!remote_engine_gate_is_open(channel->remote))) {
		worker_peer_await_gate(channel->peer);
		scheduler_block(channel);
		return;
	}
	for (int32_t room = outbox_window(channel); room > 0; room--, out->posted++) {
		struct op *op;

		if (likely(out->posted == out->numbered)) {
			if (!(op = scheduler_next_frame(channel)))
				return;
			outbox_number(channel, op);
		} else if (!(op = out->ops[(out->posted + 1) % FRAME_WINDOW])) {
			if (!outbox_write_void(bundle,
					       out->classes[(out->posted + 1) % FRAME_WINDOW]))
				return;
			continue;
		}
		if (unlikely(!outbox_write(bundle, op, SHAPE_OTHER)))
			return;
	}
}

void outbox_send(struct channel *channel)
{
	struct bundle bundle = { .channel = channel };
	const bool has_frames = outbox_has_frames(channel);

	if (!has_frames && !channel->in.ack_now)
		return;
	if (unlikely(!channel->message_lane) && !scheduler_choose_message_lane(channel)) {
		scheduler_block(channel);
		return;
	}
	if (has_frames)
		outbox_write_frames(&bundle);
	if (bundle.start)
		bundle_close(&bundle);
	else if (channel->in.ack_now)
		bundle_send_receipt(channel);
}

/* Whether a new op of SHAPE_FRAME goes by this channel. `is_home` is true of the peer's home. */
static inline bool outbox_takes(const struct channel *channel, bool is_home, const struct op *op)
{
	if (op->kind == HAUL_OP_REPLY)
		return op->origin->channel == channel;
	return is_home && op->peer_id == channel->peer->id &&
	       scheduler_has_credit(channel, op->outgoing.header.class);
}

unsigned outbox_start(struct haul_worker *worker, unsigned most)
{
	struct handoff *next = worker->taken;
	struct channel *channel = op_known_channel(op_of(next));

	if (unlikely(!channel || worker->has_cancels || !scheduler_is_idle(channel) ||
		     outbox_has_frames(channel) || !remote_engine_gate_is_open(channel->remote)))
		return 0;
	const bool is_home = channel == channel->peer->homes[PRIORITY_NORMAL];
	const bool peer_waits = channel->out.posted == channel->out.acked;
	const int32_t room = MIN(outbox_window(channel),
				 (int32_t)MIN(most, peer_waits ? FIRST_FLIGHT : FRAME_WINDOW));
	struct bundle bundle = { .channel = channel };
	int32_t count = 0;

	while (count < room && next && op_of(next)->shape == SHAPE_FRAME &&
	       outbox_takes(channel, is_home, op_of(next))) {
		struct op *op = op_of(next);

		next = next->next;
		count++;
		channel_link_op(channel, op);
		outbox_number(channel, op);
		if (unlikely(!outbox_write(&bundle, op, SHAPE_FRAME)))
			break;
		channel->out.posted++;
	}
	worker->taken = next;
	channel->refs += (uint32_t)count;
	worker->op_count += (uint32_t)count;
	if (bundle.start)
		bundle_close(&bundle);
	if (next && peer_waits && count == FIRST_FLIGHT)
		return most;
	if (next) /* any later frames for this channel wait for its turn, and share a bundle then */
		scheduler_wake(channel);
	return (unsigned)count;
}

void outbox_close(struct channel *channel)
{
	struct outbox *out = &channel->out;

	if (!channel->message_lane || (!channel->in.ack_now && !channel->in.unreported))
		return;
	/* An op that has failed in this turn may not have withdrawn its frame yet. */
	for (uint32_t number = out->posted; number != out->numbered;)
		out->ops[++number % FRAME_WINDOW] = NULL;
	scheduler_keep_only_replies(channel);
	channel->in.ack_now = true;
	outbox_send(channel);
	worker_lane_flush(channel->message_lane);
}

/* ---- Acknowledgements ---- */

/* The frame that has just been acknowledged was refused. */
static COLD void outbox_refused(struct channel *channel, int error)
{
	const size_t at = channel->out.acked % FRAME_WINDOW;
	struct op *op = channel->out.ops[at];

	if (error == DEFERRED && channel->out.classes[at] < INBOUND_CLASSES) {
		defer_take_back(channel);
		return;
	}
	if (!op)
		return;
	channel->out.ops[at] = NULL;
	op_move(op, OP_AWAIT_REPLY);
	op->maybe_applied -= op->outgoing.posted && outgoing_has_effect(&op->outgoing);
	/* The data is written, and nobody is there to miss the notice. */
	op->applied = op->outgoing.header.type == FRAME_NOTICE && error == -ENOSYS;
	op_fail(op, error, refusal_reason(error));
}

static inline void op_acknowledged(struct op *op, struct results *results)
{
	op_move(op, OP_AWAIT_REPLY);
	if (op->outgoing.wants_reply)
		return;
	if (likely(!op->chores)) {
		if (op->kind == HAUL_OP_REPLY)
			message_replied(op);
		results_add(results, op);
	} else if (!op->status) {
		op_end(op);
	}
}

static inline bool outbox_take_credits(struct outbox *out, const struct receipt *receipt)
{
#pragma GCC unroll 6
	for (size_t class = 0; class < CLASSES; class ++) {
		const uint32_t freed = receipt->freed[class];

		if (likely(freed == out->freed[class]) ||
		    !number_is_after(freed, out->freed[class]))
			continue;
		if (number_is_after(freed, out->spent[class]))
			return false;
		out->freed[class] = freed;
	}
	return true;
}

bool outbox_acknowledged(struct channel *channel, const struct receipt *receipt, uint8_t ack_error)
{
	struct outbox *out = &channel->out;
	struct results results = { .channel = channel };

	if (number_is_after(receipt->ack, out->numbered) || !outbox_take_credits(out, receipt))
		return false;
	while (number_is_after(receipt->ack, out->acked)) {
		struct op **place = &out->ops[++out->acked % FRAME_WINDOW];
		struct op *op = *place;

		if (unlikely(ack_error) && out->acked == receipt->ack) {
			outbox_refused(channel, wire_to_error(ack_error));
		} else if (likely(op)) {
			*place = NULL;
			op_acknowledged(op, &results);
		}
	}
	results_flush(&results);
	if (number_is_after(out->acked, out->posted))
		out->posted = out->acked;
	if (unlikely(ack_error))
		ack_now(channel);
	else if (outbox_has_frames(channel))
		scheduler_wake(channel);
	return true;
}
