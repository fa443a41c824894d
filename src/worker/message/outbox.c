/* What a channel sends: its credits, numbering, replay and acknowledgements. On the worker. */
#include "worker/grant/grant.h"
#include "worker/message/message.h"
#include "worker/message/service.h"

#define HELD_QUEUES_MAX 64 /* that a line is searched past */
#define ACK_DELAY (50 * MICROSECOND)
#define OWED_FRACTION 4 /* of the credits, or the window, that may go untold */

static void enter_line(struct op *op)
{
	struct outbox *out = &op->progress.channel->out;

	list_enlist(&out->lines[op->outgoing.class], &op->wait);
	out->lines_waiting |= 1U << op->outgoing.class;
}

void outbox_reserve(struct op *op)
{
	enter_line(op);
}

void outbox_post(struct op *op)
{
	op->progress.step = STEP_CREDIT;
	enter_line(op);
	channel_schedule(op->progress.channel);
}

bool outbox_is_sending_atomic(const struct op *op)
{
	return op->progress.step == STEP_SENT && op->outgoing.posted &&
	       op->outgoing.type == FRAME_SERVICE && op->outgoing.method == SERVICE_ATOMIC;
}

bool outbox_has_atomic(const struct worker_lane *lane)
{
	const struct outbox *out = &lane->channel->out;

	return lane->has_atomic && lane->last_atomic - out->acked - 1 < out->numbered - out->acked;
}

void outbox_withdraw(struct op *op)
{
	struct channel *channel = op->progress.channel;

	if (op->progress.status && outbox_is_sending_atomic(op))
		list_for_each (lane, &channel->lanes, struct worker_lane, in_channel)
			if (outbox_has_atomic(lane))
				worker_lane_fence(
					lane, "an atomic that was given up outlasted stop_time");

	if (op->progress.step == STEP_SENT)
		channel->out.ops[op->outgoing.number % FRAME_WINDOW] = NULL;
	else if (op->progress.step != STEP_ANSWER && channel->out.lines_waiting)
		channel_schedule(channel); /* it may have been holding up its line */
	list_remove(&op->outgoing.call.node);
}

/* ---- Sending ---- */

static bool wants_answer(const struct outgoing *outgoing)
{
	return outgoing->type == FRAME_CALL || outgoing->type == FRAME_SERVICE ||
	       outgoing->rendezvous;
}

/* An op that is not ready holds up the later ones of its own queue, and no others. */
static COLD struct op *first_ready(struct list *line)
{
	const struct haul_queue *held[HELD_QUEUES_MAX];
	size_t held_count = 0;

	list_for_each (op, line, struct op, wait) {
		size_t at = 0;

		while (at < held_count && held[at] != op->queue)
			at++;
		if (at < held_count)
			continue;
		if (op->progress.step == STEP_CREDIT)
			return op;
		if (held_count == HELD_QUEUES_MAX)
			break;
		held[held_count++] = op->queue;
	}
	return NULL;
}

static struct op *head_of_line(struct channel *channel, unsigned class)
{
	struct outbox *out = &channel->out;

	if (list_empty(&out->lines[class])) {
		out->lines_waiting &= ~(1U << class);
		return NULL;
	}
	if (class != CLASS_NONE && out->spent[class] - out->freed[class] >= channel->credits)
		return NULL;
	struct op *op = list_first(&out->lines[class], struct op, wait);

	return likely(op->progress.step == STEP_CREDIT) ? op : first_ready(&out->lines[class]);
}

/* The lines take turns, starting from the one after the last to have had one. */
static struct op *next_in_line(struct channel *channel)
{
	const uint32_t later = ~0U << (channel->out.last_line + 1);
	struct op *op = NULL;

	for (uint32_t lines = channel->out.lines_waiting; lines && !op;) {
		const unsigned class =
			(unsigned)__builtin_ctz(lines & later ? lines & later : lines);

		lines &= ~(1U << class);
		op = head_of_line(channel, class);
	}
	return op;
}

static void number(struct channel *channel, struct op *op)
{
	struct haul_worker *worker = channel->worker;
	struct outbox *out = &channel->out;
	struct outgoing *outgoing = &op->outgoing;
	struct message *request = outgoing->type == FRAME_REPLY ? op->request : NULL;

	list_remove(&op->wait);
	if (list_empty(&out->lines[outgoing->class]))
		out->lines_waiting &= ~(1U << outgoing->class);
	op->progress.step = STEP_SENT;
	outgoing->number = ++out->numbered;
	outgoing->posted = outgoing->in_stop_time = false;
	out->ops[outgoing->number % FRAME_WINDOW] = op;
	out->classes[outgoing->number % FRAME_WINDOW] = outgoing->class;
	out->last_line = outgoing->class;
	if (outgoing->class != CLASS_NONE)
		out->spent[outgoing->class]++;
	if (wants_answer(outgoing))
		index_add(&worker->calls, &outgoing->call, ++worker->last_call);
	/* The credit travels with the reply. From here the window bounds what is held. */
	if (request && request->worker == worker && request->kind != HAUL_GOT_MESSAGE)
		message_return_credit(request);
}

static uint32_t time_left_ms(const struct op *op)
{
	if (op->deadline == NEVER)
		return HAUL_FOREVER;
	return (uint32_t)MIN((MAX(op->deadline, op->worker->now) - op->worker->now) / MILLISECOND,
			     HAUL_FOREVER - 1);
}

static void describe(const struct op *op, struct frame *frame, uint8_t *tickets)
{
	const struct outgoing *outgoing = &op->outgoing;

	frame->type = outgoing->type;
	frame->rendezvous = outgoing->rendezvous;
	frame->error = outgoing->error;
	frame->call = wants_answer(outgoing) ? outgoing->call.key : 0;
	frame->answers = outgoing->answers;
	frame->method = outgoing->method;
	frame->timeout_ms = wants_answer(outgoing) ? time_left_ms(op) : HAUL_FOREVER;
	for (uint32_t i = 0; outgoing->type == FRAME_CALL && i < op->count; i++)
		grant_ticket(op->segments[i].grant,
			     tickets + frame->ticket_count++ * sizeof(struct ticket));
	if (outgoing->rendezvous)
		grant_ticket(op->single.grant,
			     tickets + frame->ticket_count++ * sizeof(struct ticket));
}

/* Sends a frame, with an op's letter if there is one. Says whether the lane took it. */
static bool transmit(struct channel *channel, struct frame *frame, const struct op *op)
{
	uint8_t header[FRAME_HEADER + FRAME_TICKETS_MAX * sizeof(struct ticket)];
	struct lane *io = channel->message_lane->io;
	struct inbox *in = &channel->in;

	if (op)
		describe(op, frame, header + FRAME_HEADER);
	frame->ack = in->ack;
	frame->ack_error = in->ack != in->seen ? in->verdicts[in->ack % FRAME_WINDOW] : 0;
	frame->seen = channel->out.acked;
	memcpy(frame->freed, in->freed, sizeof(frame->freed));
	frame_encode(header, frame);
	if (io->ops->send(io, header,
			  FRAME_HEADER + frame->ticket_count * (uint32_t)sizeof(struct ticket),
			  op ? op->outgoing.payload : NULL, op ? op->outgoing.length : 0)) {
		channel->blocked = true;
		return false;
	}
	channel_posted(channel, channel->message_lane);
	in->urgent = false;
	in->untold = 0;
	list_remove(&in->owing);
	return true;
}

static bool transmit_next(struct channel *channel)
{
	struct outbox *out = &channel->out;
	struct rail_counters *counters = channel->message_lane->io->counters;
	struct frame frame = { .type = FRAME_VOID, .number = out->posted + 1 };
	struct op *op = out->ops[frame.number % FRAME_WINDOW];

	frame.class = out->classes[frame.number % FRAME_WINDOW];
	if (!transmit(channel, &frame, op))
		return false;
	out->posted++;
	if (!op)
		return true;
	if (op->outgoing.posted) {
		count(&counters->replays, 1);
	} else {
		op->outgoing.posted = true;
		op->progress.maybe_applied += service_has_effect(&op->outgoing);
		if (op->outgoing.type != FRAME_SERVICE && op->queue)
			count(&counters->bytes, op->outgoing.length);
	}
	if (outbox_is_sending_atomic(op)) {
		channel->message_lane->has_atomic = true;
		channel->message_lane->last_atomic = frame.number;
	}
	return true;
}

static void transmit_ack(struct channel *channel)
{
	transmit(channel, &(struct frame){ .type = FRAME_ACK, .class = CLASS_NONE }, NULL);
}

static bool find_message_lane(struct channel *channel)
{
	struct worker_lane *best = NULL;

	list_for_each (lane, &channel->lanes, struct worker_lane, in_channel)
		if (channel_uses(channel, lane) && (!best || (best->far && !lane->far)))
			best = lane;
	channel->message_lane = best;
	return best;
}

static bool has_frames(const struct outbox *out)
{
	return out->lines_waiting || out->posted != out->numbered;
}

static void transmit_frames(struct channel *channel)
{
	struct outbox *out = &channel->out;
	const uint32_t window = MIN(channel->message_lane->io->max_frames, FRAME_WINDOW);

	if (!remote_engine_gate_is_open(channel->remote)) {
		channel->blocked = true;
		return;
	}
	while (has_frames(out) && out->posted - out->acked < window) {
		if (out->posted == out->numbered) {
			struct op *op = next_in_line(channel);

			if (!op)
				return;
			number(channel, op);
		}
		if (!transmit_next(channel))
			return;
	}
}

void outbox_pump(struct channel *channel)
{
	if (!has_frames(&channel->out) && !channel->in.urgent)
		return;
	if (!channel->message_lane && !find_message_lane(channel)) {
		channel->blocked = true;
		return;
	}
	if (has_frames(&channel->out))
		transmit_frames(channel);
	if (channel->in.urgent)
		transmit_ack(channel);
}

void outbox_lose_message_lane(struct channel *channel)
{
	channel->message_lane = NULL;
	channel->out.posted = channel->out.acked;
	channel->in.urgent = true; /* the last acknowledgement may be lost with it */
}

bool outbox_waits_on(const struct worker_lane *lane)
{
	const struct channel *channel = lane->channel;

	return channel->message_lane == lane && channel->out.posted != channel->out.acked;
}

/* ---- Acknowledgements ---- */

void outbox_owe(struct channel *channel, bool urgent)
{
	struct inbox *in = &channel->in;
	const uint32_t window = channel->message_lane ? channel->message_lane->io->max_frames : 0;

	if (urgent ||
	    ++in->untold * OWED_FRACTION > MIN(channel->credits + OWED_FRACTION * 2, window)) {
		in->urgent = true;
		channel_schedule(channel);
	} else if (list_empty(&in->owing)) {
		in->due = channel->worker->now + ACK_DELAY;
		list_append(&channel->worker->owing, &in->owing);
	}
}

void outbox_pay(struct haul_worker *worker, uint64_t by)
{
	list_for_each (channel, &worker->owing, struct channel, in.owing) {
		if (channel->in.due > by)
			return;
		list_remove(&channel->in.owing);
		outbox_owe(channel, true);
	}
}

/* A courtesy, so that what was delivered is not left in doubt at the other end. */
void outbox_last_word(struct channel *channel)
{
	if (!channel->message_lane || (!channel->in.urgent && !channel->in.untold))
		return;
	transmit_ack(channel);
	worker_lanes_flush(channel->worker);
}

static void acknowledged(struct op *op, int error)
{
	op->progress.step = STEP_ANSWER;
	if (error) {
		op->progress.maybe_applied -= service_has_effect(&op->outgoing);
		op_fail(op, error, refusal_reason(error));
	} else if (!wants_answer(&op->outgoing)) {
		op_wind_up(op);
	}
}

bool outbox_acknowledged(struct channel *channel, const struct frame *frame)
{
	struct outbox *out = &channel->out;

	if (is_after(frame->ack, out->numbered))
		return false;
	for (size_t class = 0; class < CLASSES; class ++) {
		if (!is_after(frame->freed[class], out->freed[class]))
			continue;
		if (is_after(frame->freed[class], out->spent[class]))
			return false;
		out->freed[class] = frame->freed[class];
	}
	while (is_after(frame->ack, out->acked)) {
		struct op *op = out->ops[++out->acked % FRAME_WINDOW];

		if (op)
			acknowledged(op, out->acked == frame->ack ? wire_to_error(frame->ack_error)
								  : 0);
	}
	if (is_after(out->acked, out->posted))
		out->posted = out->acked;
	if (frame->ack_error)
		outbox_owe(channel, true);
	else if (has_frames(out))
		channel_schedule(channel);
	return true;
}
