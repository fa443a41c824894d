/*
 * Saves the round trip of a rendezvous where the CPU copies the bytes anyway. The sender puts the
 * payload in FRAME_PARTs ahead of its long frame. If the receiver has them all when the frame
 * comes, and has memory for the message, it copies them. Otherwise it fetches the payload as usual.
 * So parts need no number or credit, and are never sent again. On the worker.
 *
 * A part has the `call` of its frame. Its subject is the payload's length, above the part's offset.
 */
#pragma once

#include "worker/message/bundle.h"

/* Decides whether to push the payload of a long frame that has just been given its number. */
void push_plan(struct op *op);

/* Sends the rest of the parts. Returns false if the lane has run out of room. */
bool push_send(struct bundle *bundle, struct op *op);

void push_receive(struct channel *channel, const struct frame *part);

/* The payload of the long frame with this id and length, or NULL unless all of it has come. */
const void *push_find(const struct channel *channel, uint64_t call, uint64_t length);
void push_forget(struct channel *channel);
