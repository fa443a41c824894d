/*
 * A payload that is too long for a frame goes by rendezvous. The sender grants it, and sends the
 * ticket. The receiver reads it with the message's own op, and then answers. On the worker.
 */
#pragma once

#include "worker/message/message.h"

/* Gets the payload into a new block. The message is MESSAGE_READY at once if that was pushed. */
void rendezvous_fetch_message(struct message *message);
void rendezvous_free_block(struct message *message);

/* The same for a long reply, which goes into the call's reply buffer. */
void rendezvous_fetch_reply(struct message *message, struct op *call);

/* The start() of OP_KIND_FETCH_MESSAGE, and the finish() of OP_KIND_FETCH_REPLY. */
void rendezvous_allocate(struct op *op);
void rendezvous_reply_fetched(struct op *op);
