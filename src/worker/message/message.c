/* A message's memory, its credit, and its answer. On its worker. */
#include "worker/message/message.h"

#include "worker/message/delivery.h"
#include "worker/message/outgoing.h"
#include "worker/path/admit.h"

/* A worker's pools of messages. The last keeps none. */
enum {
	POOL_SMALL,
	POOL_LARGE,
	POOL_NONE
};

#define SMALL_BODY 384 /* for tickets and payload */
#define POOLING_PAUSE SECOND

bool message_may_move(enum message_state from, enum message_state to)
{
	static const uint32_t moves[] = {
		[MESSAGE_SPARE] = STATE(MESSAGE_RECEIVED),
		[MESSAGE_RECEIVED] = STATE(MESSAGE_AWAIT_MEMORY) | STATE(MESSAGE_FETCHING) |
				     STATE(MESSAGE_READY) | STATE(MESSAGE_HELD) |
				     STATE(MESSAGE_RELEASED),
		[MESSAGE_AWAIT_MEMORY] =
			STATE(MESSAGE_FETCHING) | STATE(MESSAGE_READY) | STATE(MESSAGE_RELEASED),
		[MESSAGE_FETCHING] = STATE(MESSAGE_AWAIT_MEMORY) | STATE(MESSAGE_READY) |
				     STATE(MESSAGE_RELEASED),
		[MESSAGE_READY] =
			STATE(MESSAGE_AWAIT_MEMORY) | STATE(MESSAGE_HELD) | STATE(MESSAGE_RELEASED),
		[MESSAGE_HELD] = STATE(MESSAGE_RELEASED),
		[MESSAGE_RELEASED] = STATE(MESSAGE_SPARE),
	};

	return moves[from] & STATE(to);
}

static uint32_t message_bytes(uint32_t body)
{
	return (uint32_t)MESSAGE_BYTES_MAX - BUNDLE_MAX + body;
}

/* The engine's own messages never wait for memory. They last only until they are answered. */
static COLD struct message *message_alloc(struct channel *channel, unsigned class, uint8_t pool)
{
	struct haul_worker *worker = channel->worker;
	struct inbound *inbound = &worker->shared->inbound;
	const uint32_t body = pool == POOL_SMALL ? SMALL_BODY : BUNDLE_MAX;
	const enum inbound_source source = inbound_take_frame(
		inbound, class, inbox_held(&channel->in, class), message_bytes(body));
	const uint32_t charge = source ? message_bytes(body) : 0;
	struct message *message =
		source || class >= INBOUND_CLASSES ? calloc_lines(sizeof(*message) + body) : NULL;

	if (!message) {
		inbound_give_frame(inbound, charge);
		return NULL;
	}
	message->charge = charge;
	message->handoff.kind = HANDOFF_MESSAGE;
	message->public.tickets = (const struct haul_ticket *)message->bytes;
	message->pool = source == INBOUND_SHARED ? pool : POOL_NONE;
	message->origin.worker = worker;
	list_init(&message->undelivered);
	list_append(&worker->messages, &message->node);
	return message;
}

static void message_destroy(struct message *message)
{
	if (message->op)
		op_free(message->op);
	list_remove(&message->node);
	inbound_give_frame(&message->origin.worker->shared->inbound, message->charge);
	free(message);
}

/* Spare messages stay in inbound_memory, so all pools together keep only a small part of it. */
static void messages_start_pooling(struct timer *timer)
{
	struct haul_worker *worker = container_of(timer, struct haul_worker, pooling);
	const struct engine_shared *shared = worker->shared;
	const uint64_t bytes = shared->inbound.frame_limit / 16 / shared->config.workers;
	const uint64_t small = bytes / message_bytes(SMALL_BODY);
	const uint64_t large = bytes / message_bytes(BUNDLE_MAX);

	worker->message_pools[POOL_SMALL].room = (uint32_t)MIN(small, POOL_MAX);
	worker->message_pools[POOL_LARGE].room = (uint32_t)MIN(large, POOL_MAX);
}

void messages_init(struct haul_worker *worker)
{
	timer_init(&worker->pooling, messages_start_pooling);
	messages_start_pooling(&worker->pooling);
}

void messages_pause_pooling(struct haul_worker *worker)
{
	for (struct pool *pool = worker->message_pools; pool < worker->message_pools + POOL_NONE;
	     pool++) {
		for (struct handoff *spare; (spare = pool_take(pool));)
			message_destroy(container_of(spare, struct message, handoff));
		pool->room = 0;
	}
	timer_set(&worker->timers, &worker->pooling, worker->now + POOLING_PAUSE);
}

static inline void message_recycle(struct message *message)
{
	if (unlikely(!pool_keep(&message->origin.worker->message_pools[message->pool],
				&message->handoff)))
		message_destroy(message);
}

static COLD bool message_reserve_op(struct message *message)
{
	if (!(message->op = op_alloc(message->origin.worker))) {
		message_recycle(message);
		return false;
	}
	message->op->message = message;
	return true;
}

struct message *message_new(struct channel *channel, const struct frame *frame)
{
	static const uint8_t kinds[FRAME_PART] = { [FRAME_SEND] = HAUL_GOT_MESSAGE,
						   [FRAME_CALL] = HAUL_GOT_CALL,
						   [FRAME_NOTICE] = HAUL_GOT_NOTICE };
	const struct frame_header *header = &frame->header;
	struct haul_worker *worker = channel->worker;
	const size_t size = (size_t)(frame_end(frame) - frame->tickets);
	const uint8_t pool = size > SMALL_BODY ? POOL_LARGE : POOL_SMALL;
	struct handoff *spare = pool_take(&worker->message_pools[pool]);
	struct message *message = likely(spare) ? container_of(spare, struct message, handoff)
						: message_alloc(channel, header->class, pool);

	if (unlikely(!message || (!message->op && header->call && !message_reserve_op(message))))
		return NULL;
	message_move(message, MESSAGE_RECEIVED);
	message->public.peer = channel->peer->id;
	message->public.data = message->bytes + size - frame->length;
	message->public.len = frame->length;
	message->public.method = frame_method(header);
	message->public.count = header->ticket_count;
	message->public.timeout_ms = HAUL_FOREVER;
	message->public.credit_class = message->class = header->class;
	message->public.priority = channel->priority_flags;
	message->flags = header->flags;
	message->kind = kinds[header->type];
	message->answered = !header->call;
	message->call = header->call;
	message->deadline = header->type == FRAME_REPLY || frame_timeout_ms(header) == HAUL_FOREVER
				    ? NEVER
				    : worker->now + frame_timeout_ms(header) * MILLISECOND;
	message->arrived = worker->now;
	message->origin = channel_get(channel)->origin;
	memcpy(message->bytes, frame->tickets, size);
	return message;
}

static inline void message_free(struct message *message)
{
	struct channel *channel = message->origin.channel;

	ASSERT(list_empty(&message->undelivered));
	message_return_credit(message);
	message_move(message, MESSAGE_SPARE);
	message_recycle(message);
	channel_put(channel);
}

void message_release(struct message *message)
{
	message_move(message, MESSAGE_RELEASED);
	if (unlikely(message->has_block))
		delivery_free_block(message);
	if (!message->answering)
		message_free(message);
}

void message_answer(struct message *message, int error, uint32_t length)
{
	struct op *op = message->op;

	ASSERT(!message->answered && !message->answering);
	message->answered = true;
	if (message->origin.channel->closed)
		return;
	message->answering = true;
	outgoing_init(&op->outgoing, FRAME_REPLY, CLASS_NONE, message->call);
	op->outgoing.header.error = wire_from_error(error);
	op->outgoing.payload = op->answer;
	op->outgoing.length = length;
	op_spawn(op, message->origin.channel, OP_KIND_ANSWER, NEVER);
}

void message_answered(struct op *answer)
{
	struct message *message = answer->message;

	message->answering = false;
	if (message->state == MESSAGE_RELEASED)
		message_free(message);
}

static COLD void message_decline(struct message *message)
{
	message_end_loans(message, message->origin.channel);
	message_answer(message, -ENOMSG, 0);
	message_release(message);
}

void message_returned(struct message *message)
{
	if (likely(message->answered))
		message_release(message);
	else
		message_decline(message);
}

void message_replied(struct op *reply)
{
	struct message *request = reply->message;

	if (!request) /* the queue rejected the op */
		return;
	/* If the reply failed, the engine answers too. The caller ignores a second answer. */
	request->answered = !reply->status;
	if (request->origin.worker == reply->worker)
		message_returned(request);
	else /* if that worker has stopped, the message is freed with the engine */
		(void)worker_send(request->origin.worker, &request->handoff, &request->handoff);
}

/* Releasing one message may release others, so none is destroyed until all are spare. */
void messages_free(struct haul_worker *worker)
{
	struct list all;

	list_init(&all);
	while (!list_empty(&worker->messages)) {
		struct message *message = list_first(&worker->messages, struct message, node);

		list_remove(&message->node);
		list_append(&all, &message->node);
		if (message->state != MESSAGE_SPARE)
			message_release(message);
	}
	list_for_each (message, &all, struct message, node)
		message_destroy(message);
}
