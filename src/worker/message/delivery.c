/* Keeps messages in order, and bounds the memory that long ones take. On the worker. */
#include "worker/message/delivery.h"

#include "worker/message/rendezvous.h"

bool delivery_look_up(struct channel *channel, uint32_t topic, bool accepted,
		      struct message *message)
{
	const struct delivery delivery = {
		.topic = topic,
		.worker = channel->worker,
		.source = channel->peer->snapshot.spread + channel->remote_worker,
		.key_id = channel->key_id,
		.priority = channel->priority,
		.accepted = accepted,
		.is_call = message && message->kind == HAUL_GOT_CALL,
	};

	return subscriptions_deliver(&channel->worker->shared->subscriptions, &delivery,
				     message ? &message->handoff : NULL, &channel->in.subscriber);
}

/* The sender of a long send gets its answer first, while this thread still has the message. */
static void delivery_complete(struct message *message)
{
	const bool served =
		delivery_look_up(message->origin.channel, message->public.method, true, NULL);

	list_remove(&message->undelivered);
	if (served && !message->answered && message->kind == HAUL_GOT_MESSAGE)
		message_answer(message, 0, 0);
	if (served && delivery_try(message, true))
		return;
	if (!message->answered)
		message_answer(message, -ENOSYS, 0);
	message_release(message);
}

/* Starts the fetches that a class has room for, and delivers what is ready at its head. */
static void delivery_advance(struct channel *channel, unsigned class)
{
	const uint64_t limit = channel->worker->shared->config.message_memory;
	struct list *list = &channel->in.undelivered[class];
	uint64_t *used = &channel->in.fetched_bytes[class];

	list_for_each (message, list, struct message, undelivered) {
		if (!channel->peer->up || message->recalled)
			break;
		if (message->state != MESSAGE_AWAIT_MEMORY)
			continue;
		if ((*used && !range_fits(*used, message->public.len, limit)) ||
		    !inbound_take_payload(&channel->worker->shared->inbound,
					  &channel->in.accounts[class], message->public.len))
			break;
		*used += message->public.len;
		message->has_block = true;
		rendezvous_fetch_message(message);
	}
	while (!list_empty(list) &&
	       list_first(list, struct message, undelivered)->state == MESSAGE_READY)
		delivery_complete(list_first(list, struct message, undelivered));
}

void delivery_memory_granted(struct mail *mail, uint32_t classes)
{
	for (; classes; classes &= classes - 1)
		delivery_advance(container_of(mail, struct channel, in.granted),
				 (unsigned)__builtin_ctz(classes));
}

void delivery_enqueue(struct message *message, bool is_long)
{
	const unsigned class = message->public.credit_class;

	message_move(message, is_long ? MESSAGE_AWAIT_MEMORY : MESSAGE_READY);
	list_append(&message->origin.channel->in.undelivered[class], &message->undelivered);
	delivery_advance(message->origin.channel, class);
}

static void delivery_give_room(struct message *message)
{
	struct channel *channel = message->origin.channel;
	const unsigned class = message->public.credit_class;

	rendezvous_free_block(message);
	message->has_block = false;
	channel->in.fetched_bytes[class] -= message->public.len;
	inbound_give_payload(&channel->worker->shared->inbound, &channel->in.accounts[class],
			     message->public.len);
}

static void delivery_start_over(struct message *message)
{
	delivery_give_room(message);
	message_move(message, MESSAGE_AWAIT_MEMORY);
}

void delivery_fetched(struct op *op)
{
	struct message *message = op->message;
	struct channel *channel = message->origin.channel;
	const unsigned class = message->public.credit_class;
	const bool recalled = message->recalled;

	if (rendezvous_goes_on(op))
		return;
	message->recalled = false;
	if (recalled && !channel->closed) {
		delivery_start_over(message);
	} else if (!op->status && !channel->closed) {
		message_move(message, MESSAGE_READY);
	} else {
		if (op->status == -ENOMEM)
			log_line(&op->worker->shared->log, HAUL_LOG_WARNING,
				 "a message is refused: %s", op->reason);
		list_remove(&message->undelivered);
		message_answer(message, op->status, 0);
		message_release(message);
	}
	delivery_advance(channel, class);
}

void delivery_free_block(struct message *message)
{
	delivery_give_room(message);
	delivery_advance(message->origin.channel, message->public.credit_class);
}

/* Whole payloads go too, or they could keep the room that an earlier message then needs. */
static void delivery_recall(struct channel *channel, unsigned class)
{
	inbound_stop_waiting(&channel->worker->shared->inbound, &channel->in.accounts[class]);
	list_for_each (message, &channel->in.undelivered[class], struct message, undelivered) {
		if (message->state == MESSAGE_FETCHING) {
			message->recalled = true;
			op_fail(message->op, -EHOSTUNREACH, "the peer is down");
		} else if (message->has_block) {
			delivery_start_over(message);
		}
	}
}

void delivery_peer_changed(struct channel *channel)
{
	for (unsigned class = 0; class < HAUL_CLASSES; class ++) {
		if (channel->peer->up)
			delivery_advance(channel, class);
		else
			delivery_recall(channel, class);
	}
}

void delivery_close(struct channel *channel)
{
	for (size_t class = 0; class < HAUL_CLASSES; class ++)
		inbound_stop_waiting(&channel->worker->shared->inbound,
				     &channel->in.accounts[class]);
	mailbox_seal(&channel->worker->mail.box, &channel->in.granted);
	for (size_t class = 0; class < HAUL_CLASSES; class ++) {
		struct list list;

		list_take(&list, &channel->in.undelivered[class]);
		list_for_each (message, &list, struct message, undelivered) {
			list_remove(&message->undelivered);
			if (message->state == MESSAGE_READY)
				delivery_complete(message);
			else if (message->state == MESSAGE_AWAIT_MEMORY)
				message_release(message);
			/* One that is fetching is released when its op ends. */
		}
	}
}
