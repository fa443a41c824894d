/*
 * Delivers messages to the application's queues, in order within each class of credit. A long
 * message holds up the later ones of its class until its payload has been fetched. On the worker.
 */
#pragma once

#include "worker/message/message.h"

/* As subscriptions_deliver(), for a message from this channel. */
bool delivery_look_up(struct channel *channel, uint32_t topic, bool accepted,
		      struct message *message);

static inline bool delivery_has_subscriber(struct channel *channel, uint32_t topic)
{
	return delivery_look_up(channel, topic, false, NULL);
}

/* The error for a message that has none. */
static inline int delivery_refusal(const struct channel *channel, uint32_t topic)
{
	const bool draining = subscriptions_are_draining(&channel->worker->shared->subscriptions);

	return draining && topic < HAUL_TOPIC_FIRST ? -ESHUTDOWN : -ENOSYS;
}

static inline uint32_t message_topic(const struct message *message)
{
	return message->kind == HAUL_GOT_NOTICE ? HAUL_TOPIC_NOTICES : message->public.method;
}

/*
 * Moves a message to MESSAGE_HELD, and gives it to a subscriber. Returns false if there is none.
 * After true, another thread may have the message.
 */
static inline bool delivery_try(struct message *message, bool accepted)
{
	struct channel *channel = message->origin.channel;
	const struct subscriber *last = &channel->in.subscriber;
	const uint32_t topic = message_topic(message);

	message_move(message, MESSAGE_HELD);
	if (unlikely(!subscriber_takes(last, &channel->worker->shared->subscriptions, topic)))
		return delivery_look_up(channel, topic, accepted, message);
	queue_stage(last->queue, &message->handoff, &message->handoff);
	return true;
}

/* Puts a message behind the undelivered ones of its class. */
void delivery_enqueue(struct message *message, bool is_long);

/* Goes on with the classes for which inbound_memory now has room. */
void delivery_memory_granted(struct mail *mail, uint32_t classes);

/* The finish() of OP_KIND_FETCH_MESSAGE. */
void delivery_fetched(struct op *op);

/* Frees the payload of a long message, which may make room to fetch another. */
void delivery_free_block(struct message *message);

/*
 * A sender that is down may never return, so it keeps no room for payloads that are undelivered.
 * They are fetched again when it is up.
 */
void delivery_peer_changed(struct channel *channel);

/* For a closed channel: delivers the messages that are whole, and drops the others. */
void delivery_close(struct channel *channel);
