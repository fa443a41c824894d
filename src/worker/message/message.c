/* A message's memory, its credit, and its answer. On its worker. */
#include "worker/message/message.h"

#include "worker/message/ack.h"
#include "worker/message/delivery.h"
#include "worker/message/outgoing.h"
#include "worker/path/admit.h"

/* The room for tickets and payload in the messages of each pool. */
static const uint32_t pool_sizes[MESSAGE_POOLS] = { 384, FRAME_MAX };

bool message_may_move(enum message_state from, enum message_state to)
{
	static const uint32_t moves[] = {
		[MESSAGE_SPARE] = STATE(MESSAGE_RECEIVED),
		[MESSAGE_RECEIVED] = STATE(MESSAGE_AWAIT_MEMORY) | STATE(MESSAGE_FETCHING) |
				     STATE(MESSAGE_READY) | STATE(MESSAGE_HELD) |
				     STATE(MESSAGE_RELEASED),
		[MESSAGE_AWAIT_MEMORY] = STATE(MESSAGE_FETCHING) | STATE(MESSAGE_RELEASED),
		[MESSAGE_FETCHING] = STATE(MESSAGE_READY) | STATE(MESSAGE_RELEASED),
		[MESSAGE_READY] = STATE(MESSAGE_HELD),
		[MESSAGE_HELD] = STATE(MESSAGE_RELEASED),
		[MESSAGE_RELEASED] = STATE(MESSAGE_SPARE),
	};

	return moves[from] & STATE(to);
}

static struct message *message_alloc(struct haul_worker *worker, uint32_t size)
{
	const uint8_t pool = size > pool_sizes[0];
	struct list *spare = pool_take(&worker->message_pools[pool]);

	if (likely(spare))
		return container_of(spare, struct message, node);
	struct message *message = calloc_lines(sizeof(*message) + pool_sizes[pool]);

	if (!message)
		return NULL;
	message->handoff.kind = HANDOFF_MESSAGE;
	message->pool = pool;
	message->worker = worker;
	list_init(&message->undelivered);
	return message;
}

static enum haul_kind message_kind(enum frame_type type)
{
	if (type == FRAME_SEND)
		return HAUL_GOT_MESSAGE;
	if (type == FRAME_CALL)
		return HAUL_GOT_CALL;
	return type == FRAME_NOTICE ? HAUL_GOT_NOTICE : 0;
}

struct message *message_new(struct channel *channel, const struct frame *frame)
{
	struct haul_worker *worker = channel->worker;
	const uint32_t tickets = frame->ticket_count * (uint32_t)sizeof(struct ticket);
	struct op *op = frame->call ? op_alloc(worker) : NULL;
	struct message *message =
		op || !frame->call ? message_alloc(worker, tickets + frame->length) : NULL;

	if (!message) {
		if (op)
			op_free(op);
		return NULL;
	}
	memcpy(message->bytes, frame->tickets, tickets + frame->length);
	message->public = (struct haul_message){
		.peer = channel->peer->id,
		.data = message->bytes + tickets,
		.len = frame->length,
		.method = frame->method,
		.count = frame->ticket_count - frame->rendezvous,
		.tickets = (const struct haul_ticket *)message->bytes,
		.timeout_ms = HAUL_FOREVER,
		.credit_class = frame->class,
	};
	message_move(message, MESSAGE_RECEIVED);
	message->kind = message_kind(frame->type);
	message->answered = !frame->call;
	message->class = frame->class;
	message->call = frame->call;
	message->arrived = worker->now;
	message->deadline = frame->type == FRAME_REPLY || frame->timeout_ms == HAUL_FOREVER
				    ? NEVER
				    : worker->now + frame->timeout_ms * MILLISECOND;
	message->session = channel->peer->session;
	message->wire_id = channel->wire_id;
	message->remote_worker = channel->remote_worker;
	message->channel = channel_get(channel);
	message->op = op;
	if (op)
		op->message = message;
	list_append(&worker->messages, &message->node);
	return message;
}

void message_return_credit(struct message *message)
{
	if (message->class == CLASS_NONE)
		return;
	message->channel->in.freed[message->class]++;
	ack_soon(message->channel);
	message->class = CLASS_NONE;
}

static void message_free(struct message *message)
{
	struct channel *channel = message->channel;

	ASSERT(list_empty(&message->undelivered));
	if (message->has_block)
		delivery_free_block(message);
	message_return_credit(message);
	if (message->op)
		op_free(message->op);
	message_move(message, MESSAGE_SPARE);
	list_remove(&message->node);
	if (!pool_keep(&message->worker->message_pools[message->pool], &message->node))
		free(message);
	channel_put(channel);
}

void message_release(struct message *message)
{
	message_move(message, MESSAGE_RELEASED);
	if (!message->answering)
		message_free(message);
}

void message_answer(struct message *message, int error, uint32_t length)
{
	struct op *op = message->op;

	ASSERT(!message->answered && !message->answering);
	message->answered = true;
	if (message->channel->closed)
		return;
	message->answering = true;
	outgoing_init(&op->outgoing, FRAME_REPLY, CLASS_NONE, 0);
	op->outgoing.error = wire_from_error(error);
	op->outgoing.answers = message->call;
	op->outgoing.payload = op->answer;
	op->outgoing.length = length;
	op_spawn(op, message->channel, OP_KIND_ANSWER, NEVER);
}

void message_answered(struct op *answer)
{
	struct message *message = answer->message;

	message->answering = false;
	if (message->state == MESSAGE_RELEASED)
		message_free(message);
}

/* The caller will reuse the windows of its loans, so no op here may present their keys again. */
static void message_forget_loans(const struct message *message)
{
	const struct channel *channel = message->channel;
	struct ticket ticket;

	for (uint32_t i = 0; i < message->public.count; i++)
		if (ticket_decode(&ticket, &message->public.tickets[i]) && ticket.key_mask &&
		    ticket.holder == channel->wire_id)
			(void)remote_engine_revoked(channel->remote, ticket.share);
}

void message_returned(struct message *message)
{
	message_forget_loans(message);
	if (!message->answered)
		message_answer(message, -ENOMSG, 0);
	message_release(message);
}

void message_replied(struct op *reply)
{
	struct message *request = reply->message;

	if (!request) /* the queue rejected the op */
		return;
	/* If the reply failed, the engine answers too. The caller ignores a second answer. */
	request->answered = !reply->status;
	if (request->worker == reply->worker)
		message_returned(request);
	else /* if that worker has stopped, the message is freed with the engine */
		(void)worker_send(request->worker, &request->handoff, &request->handoff);
}

void messages_free(struct haul_worker *worker)
{
	while (!list_empty(&worker->messages))
		message_release(list_first(&worker->messages, struct message, node));
	for (size_t pool = 0; pool < MESSAGE_POOLS; pool++)
		list_for_each (message, &worker->message_pools[pool].spare, struct message, node)
			free(message);
}
