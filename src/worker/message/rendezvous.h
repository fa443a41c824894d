/*
 * A payload that is too long for a frame goes by rendezvous. The sender grants it, and sends the
 * ticket. The receiver reads it with the message's own op, and then answers. On the worker.
 */
#pragma once

#include "worker/message/message.h"

/* The length of a long frame's payload. 0 if a ticket for it is bad. */
uint64_t rendezvous_length(const struct frame *frame);

/* For a message that has just been made from such a frame. */
void rendezvous_prepare(struct message *message, const struct frame *frame, uint64_t length);

/* Gets the payload into a new block. The message is MESSAGE_READY at once if that was pushed. */
void rendezvous_fetch_message(struct message *message);
void rendezvous_free_block(struct message *message);

/* The same for a long reply, which goes into the call's reply buffer. */
void rendezvous_fetch_reply(struct message *message, struct op *call);

/* The start() of both kinds of fetch. Each run reads by one ticket, or checks the whole payload. */
void rendezvous_start(struct op *op);

/* For their finish(): returns true if it has started the op again, for the next of those steps. */
bool rendezvous_goes_on(struct op *op);

/* The finish() of OP_KIND_FETCH_REPLY. */
void rendezvous_reply_fetched(struct op *op);
