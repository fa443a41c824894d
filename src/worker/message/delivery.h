/*
 * Delivers messages to the application's queues, in order within each class of credit. A long
 * message holds up the later ones of its class until its payload has been fetched. On the worker.
 */
#pragma once

#include "worker/message/message.h"

bool delivery_has_subscriber(const struct channel *channel, uint32_t topic);

/*
 * Moves a message to MESSAGE_HELD, and gives it to a subscriber. Returns false if there is none.
 * After true, another thread may have the message.
 */
bool delivery_try(struct message *message);

/* Puts a message behind the undelivered ones of its class. */
void delivery_enqueue(struct message *message, bool is_long);

/* The finish() of OP_KIND_FETCH_MESSAGE. */
void delivery_fetched(struct op *op);

/* Frees the payload of a long message, which may make room to fetch another. */
void delivery_free_block(struct message *message);

/* For a closed channel: delivers the messages that are whole, and drops the others. */
void delivery_close(struct channel *channel);
