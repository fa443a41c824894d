/* A message's memory, credit and answer. On its worker, but for reaping and releasing. */
#include "worker/message/message.h"

#include "base/error.h"

#define SPARES_MAX 1024 /* in each pool */

static const uint32_t pool_sizes[MESSAGE_POOLS] = { 384, FRAME_MAX };

static struct message *allocate(struct haul_worker *worker, uint32_t size)
{
	const uint8_t pool = size > pool_sizes[0];
	struct message *message;

	if (likely(worker->pools[pool].count)) {
		message = container_of(worker->pools[pool].spare.prev, struct message, node);
		list_remove(&message->node);
		worker->pools[pool].count--;
		return message;
	}
	message = calloc_lines(sizeof(*message) + pool_sizes[pool]);
	if (!message)
		return NULL;
	message->handoff.kind = HANDOFF_MESSAGE;
	message->pool = pool;
	message->worker = worker;
	list_init(&message->line);
	op_init(&message->op, worker);
	message->op.request = message;
	return message;
}

static enum haul_kind kind_of(enum frame_type type)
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
	struct message *message = allocate(worker, tickets + frame->length);

	if (!message)
		return NULL;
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
	message->kind = kind_of(frame->type);
	message->answered = !frame->call;
	message->ready = !frame->rendezvous;
	message->pulling = false;
	message->class = frame->class;
	message->uses = 1;
	message->remote_worker = channel->remote_worker;
	message->call = frame->call;
	message->arrived = worker->now;
	message->deadline = frame->type == FRAME_REPLY || frame->timeout_ms == HAUL_FOREVER
				    ? NEVER
				    : worker->now + frame->timeout_ms * MILLISECOND;
	message->wire_id = channel->wire_id;
	message->session = channel->peer->session;
	message->channel = channel_get(channel);
	list_append(&worker->messages, &message->node);
	return message;
}

void message_return_credit(struct message *message)
{
	if (message->class == CLASS_NONE)
		return;
	inbox_free_credit(message->channel, message->class);
	message->class = CLASS_NONE;
}

void message_put(struct message *message)
{
	struct haul_worker *worker = message->worker;
	struct channel *channel = message->channel;

	if (--message->uses)
		return;
	if (message->pulling)
		rendezvous_release(message);
	message_return_credit(message);
	list_remove(&message->node);
	if (worker->pools[message->pool].count < SPARES_MAX) {
		list_append(&worker->pools[message->pool].spare, &message->node);
		worker->pools[message->pool].count++;
	} else {
		free(message);
	}
	channel_put(channel);
}

static void answer_done(struct op *op)
{
	message_put(op->request);
}

void message_answer(struct message *message, int error, uint32_t length)
{
	struct op *op = &message->op;

	message->answered = true;
	if (message->channel->dead)
		return;
	message->uses++;
	outgoing_init(&op->outgoing, FRAME_REPLY, CLASS_NONE, 0);
	op->outgoing.error = wire_from_error(error);
	op->outgoing.answers = message->call;
	op->outgoing.payload = op->scratch;
	op->outgoing.length = length;
	op->count = 0;
	op_spawn(op, message->channel, HAUL_OP_REPLY, NEVER, answer_done);
}

/* The caller will reuse the windows of what it lent, so their keys must never be tried again. */
static void forget_loans(const struct message *message)
{
	const struct channel *channel = message->channel;
	struct ticket ticket;

	for (uint32_t i = 0; i < message->public.count; i++)
		if (ticket_decode(&ticket, &message->public.tickets[i]) && ticket.key_mask &&
		    ticket.holder == channel->wire_id)
			(void)remote_engine_revoked(channel->remote, ticket.share);
}

void message_released(struct message *message)
{
	forget_loans(message);
	if (!message->answered)
		message_answer(message, -ENOMSG, 0);
	message_put(message);
}

static void send_home(struct message *message)
{
	message->handoff.next = NULL;
	worker_send(message->worker, &message->handoff);
}

void message_replied(struct op *reply)
{
	struct message *request = reply->request;

	reply->request = NULL;
	request->answered = !reply->progress.status; /* the caller ignores a second answer */
	if (request->worker == reply->worker)
		message_released(request);
	else if (!reply->worker->closing) /* or else it goes with the engine */
		send_home(request);
}

void message_reaped(struct message *message, struct haul_result *result)
{
	*result = (struct haul_result){
		.kind = (uint16_t)message->kind,
		.outcome = HAUL_APPLIED,
		.user = load_acquire(&message->session->user),
		.peer = message->public.peer,
		.reason = "",
	};
	if (message->kind == HAUL_GOT_NOTICE) {
		result->value = message->public.method;
		send_home(message);
		return;
	}
	if (message->deadline != NEVER) {
		const uint64_t now = clock_recent(message->arrived);

		message->public.timeout_ms =
			(uint32_t)MAX((MAX(message->deadline, now) - now) / MILLISECOND, 1);
	}
	store_relaxed(&message->held, true);
	result->message = &message->public;
}

int message_release(struct haul_message *message)
{
	if (!message_claim(message_of(message)))
		return fail(-EINVAL, "the message has been released, or replied to, already");
	send_home(message_of(message));
	return 0;
}

void messages_free(struct haul_worker *worker)
{
	while (!list_empty(&worker->messages))
		message_put(list_first(&worker->messages, struct message, node));
	for (size_t pool = 0; pool < MESSAGE_POOLS; pool++)
		list_for_each (message, &worker->pools[pool].spare, struct message, node)
			free(message);
}
