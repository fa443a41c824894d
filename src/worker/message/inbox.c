/* The frames that a channel receives. Nothing in them is trusted. On the worker. */
#include "worker/message/message.h"
#include "worker/message/service.h"

/* From a handler: the frame is not taken in, and must come again. */
#define TRY_AGAIN (-EAGAIN)

static bool is_served(const struct channel *channel, uint32_t topic)
{
	return subscriptions_deliver(&channel->worker->shared->subscriptions, channel->worker,
				     topic, 0, NULL);
}

static bool deliver(struct message *message)
{
	const struct channel *channel = message->channel;
	const uint32_t topic =
		message->kind == HAUL_GOT_NOTICE ? HAUL_TOPIC_NOTICES : message->public.method;

	return subscriptions_deliver(&channel->worker->shared->subscriptions, channel->worker,
				     topic, channel->peer->snapshot.spread + channel->remote_worker,
				     &message->handoff);
}

/* It may be in another thread's hands once it is delivered, so all else comes first. */
static void deliver_late(struct message *message)
{
	const bool awaited = !message->answered && message->kind == HAUL_GOT_MESSAGE;

	list_remove(&message->line);
	if (awaited)
		message_answer(message,
			       is_served(message->channel, message->public.method) ? 0 : -ENOSYS,
			       0);
	if (deliver(message))
		return;
	if (!message->answered)
		message_answer(message, -ENOSYS, 0);
	message_put(message);
}

void inbox_advance(struct channel *channel, unsigned class)
{
	const uint64_t limit = channel->worker->shared->config.message_memory;
	struct inbox *in = &channel->in;
	struct list *line = &in->lines[class];

	while (!list_empty(line) && list_first(line, struct message, line)->ready)
		deliver_late(list_first(line, struct message, line));
	list_for_each (message, line, struct message, line) {
		if (message->ready || message->pulling)
			continue;
		if (in->fetched_bytes[class] &&
		    !range_fits(in->fetched_bytes[class], message->public.len, limit))
			return;
		in->fetched_bytes[class] += message->public.len;
		message->pulling = true;
		rendezvous_start(message);
	}
}

void inbox_free_credit(struct channel *channel, unsigned class)
{
	channel->in.freed[class]++;
	outbox_owe(channel, false);
}

/* What has been acknowledged whole is delivered. What was still to be pulled never will be. */
void inbox_close(struct channel *channel)
{
	for (size_t class = 0; class < HAUL_CLASSES; class ++) {
		struct list line;

		list_take(&line, &channel->in.lines[class]);
		list_for_each (message, &line, struct message, line) {
			if (message->ready) {
				deliver_late(message);
				continue;
			}
			list_remove(&message->line);
			if (!message->pulling)
				message_put(message);
		}
	}
}

/* ---- Each type of frame. These return its verdict: 0, a refusal, or TRY_AGAIN. ---- */

static int pulled_length(const struct frame *frame, uint64_t *length)
{
	struct ticket ticket;

	if (!ticket_decode(&ticket, frame->tickets + (frame->ticket_count - 1) * sizeof(ticket)) ||
	    !ticket.length)
		return -EINVAL;
	*length = ticket.length;
	return 0;
}

/* For a message that is not taken after all: its credit goes back with the verdict. */
static int discard(struct message *message, int verdict)
{
	message->class = CLASS_NONE;
	message_put(message);
	return verdict;
}

static int on_message(struct channel *channel, const struct frame *frame)
{
	struct list *line = frame->class < HAUL_CLASSES ? &channel->in.lines[frame->class] : NULL;
	const bool waits = line && (frame->rendezvous || !list_empty(line));
	uint64_t length = frame->length;

	if (frame->rendezvous && pulled_length(frame, &length))
		return -EINVAL;
	if (length > channel->worker->shared->config.max_message)
		return -EMSGSIZE;
	if (waits && !is_served(channel, frame->method))
		return -ENOSYS;
	struct message *message = message_new(channel, frame);

	if (!message)
		return TRY_AGAIN;
	if (!waits)
		return deliver(message) ? 0 : discard(message, -ENOSYS);
	message->public.len = length;
	list_append(line, &message->line);
	inbox_advance(channel, frame->class);
	return 0;
}

static int on_service(struct channel *channel, const struct frame *frame)
{
	struct message *message = message_new(channel, frame);

	if (!message)
		return TRY_AGAIN;
	service_serve(message);
	message_put(message);
	return 0;
}

static void stop_waiting(struct op *op)
{
	outbox_withdraw(op);
	op->progress.step = STEP_ANSWER;
}

static int take_reply(struct channel *channel, struct op *call, const struct frame *frame)
{
	uint64_t length = frame->length;
	struct message *message = NULL;

	if (frame->rendezvous && pulled_length(frame, &length))
		return -EINVAL;
	const bool fits = length <= call->reply.length;

	if (frame->rendezvous && fits && !(message = message_new(channel, frame)))
		return TRY_AGAIN;
	stop_waiting(call);
	call->progress.applied = true;
	call->progress.value = length;
	if (!fits) {
		op_failf(call, -EMSGSIZE, "the reply has %ju bytes, and reply_len is %ju",
			 (uintmax_t)length, (uintmax_t)call->reply.length);
		return frame->rendezvous ? -EMSGSIZE : 0;
	}
	if (message) {
		message->public.len = length;
		rendezvous_reply(message, call);
		return 0;
	}
	if (length)
		memcpy(call->reply.buf, frame->payload, length);
	op_wind_up(call);
	return 0;
}

static int on_reply(struct channel *channel, const struct frame *frame)
{
	struct index_entry *entry = index_find(&channel->worker->calls, frame->answers);
	struct op *op = entry ? container_of(entry, struct op, outgoing.call) : NULL;
	const int error = wire_to_error(frame->error);

	if (!op || op->progress.peer != channel->peer)
		return frame->rendezvous ? -ECANCELED : 0;
	if (!error && op->outgoing.type == FRAME_CALL)
		return take_reply(channel, op, frame);
	stop_waiting(op);
	if (error && error != -ENOMSG && op->outgoing.posted)
		op->progress.maybe_applied -= service_has_effect(&op->outgoing);
	if (error) {
		op_fail(op, error, refusal_reason(error));
	} else if (op->outgoing.type == FRAME_SERVICE) {
		service_answered(op, frame->payload, frame->length);
	} else {
		op->progress.applied = true;
		op_wind_up(op);
	}
	return frame->rendezvous ? -EINVAL : 0;
}

static int dispatch(struct channel *channel, const struct frame *frame)
{
	switch (frame->type) {
	case FRAME_VOID:
		return 0;
	case FRAME_REPLY:
		return on_reply(channel, frame);
	case FRAME_SERVICE:
		return on_service(channel, frame);
	default:
		return on_message(channel, frame);
	}
}

/* ---- Order and acknowledgement ---- */

/* Says whether it moved. */
static bool advance_ack(struct inbox *in)
{
	const uint32_t before = in->ack;

	while (in->ack != in->received &&
	       (in->ack == in->seen || !in->verdicts[in->ack % FRAME_WINDOW]))
		in->ack++;
	return in->ack != before;
}

/* These two return how the peer has broken the protocol, or NULL. */
static const char *take_in(struct worker_lane *lane, const struct frame *frame)
{
	struct channel *channel = lane->channel;
	struct inbox *in = &channel->in;
	const bool credited = frame->class != CLASS_NONE;

	if (frame->number != in->received + 1 || frame->number - in->seen > FRAME_WINDOW)
		return "the peer sent a frame out of order";
	if (credited && in->taken[frame->class] - in->freed[frame->class] >= channel->credits)
		return "the peer sent a message without credit";
	const int verdict = dispatch(channel, frame);

	if (verdict == TRY_AGAIN) {
		worker_lane_fail(lane, -ENOMEM, false, "out of memory for a message");
		return NULL;
	}
	if (credited) {
		in->taken[frame->class]++;
		in->freed[frame->class] += verdict || frame->type == FRAME_VOID;
	}
	in->verdicts[++in->received % FRAME_WINDOW] = verdict ? wire_from_error(verdict) : 0;
	advance_ack(in);
	/* A call's acknowledgement can wait for its reply, and a reply's for the next call. */
	outbox_owe(channel, verdict || frame->type == FRAME_SEND || frame->type == FRAME_NOTICE);
	return NULL;
}

static const char *receive(struct worker_lane *lane, const uint8_t *bytes, uint32_t length)
{
	struct channel *channel = lane->channel;
	struct inbox *in = &channel->in;
	struct frame frame;

	if (!frame_decode(&frame, bytes, length))
		return "the peer sent a malformed frame";
	if (is_after(frame.seen, in->ack) || !outbox_acknowledged(channel, &frame))
		return "the peer acknowledged what was never sent";
	if (is_after(frame.seen, in->seen))
		in->seen = frame.seen;
	if (unlikely(advance_ack(in)))
		outbox_owe(channel, true);
	if (frame.type == FRAME_ACK)
		return NULL;

	/* Answer by the lane that is known to work, when no frame of this side's is on another. */
	if (channel->out.posted == channel->out.acked && channel_uses(channel, lane))
		channel->message_lane = lane;
	if (is_after(frame.number, in->received))
		return take_in(lane, &frame);
	outbox_owe(channel, true);
	return NULL;
}

void inbox_receive(struct worker_lane *lane, const uint8_t *bytes, uint32_t length)
{
	const char *violation = receive(lane, bytes, length);

	if (unlikely(violation))
		worker_lane_fail(lane, -EPROTO, false, violation);
}
