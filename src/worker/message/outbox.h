/*
 * Sends a channel's frames, on any transport. On the worker.
 *
 * Each channel numbers its frames. The other end takes them strictly in order, and drops repeats.
 * So when a lane is lost, every unacknowledged frame is simply sent again on another.
 */
#pragma once

#include "worker/message/outgoing.h"
#include "worker/path/results.h"

/* Moves an op to OP_AWAIT_CREDIT. Its `outgoing` says what to send. */
void outbox_post(struct op *op);

/*
 * As transfers_start(), for ops of SHAPE_FRAME. It sends those for one channel, while they need not
 * wait for a credit or a turn. It returns all of `most` if the turn should take no more ops.
 */
unsigned outbox_start(struct haul_worker *worker, unsigned most);

/* Sends the notice of a write that has completed. */
void outbox_post_notice(struct op *op);

/* Forgets an op's frame, and any reply that it waits for. The op may be in any state. */
void outbox_withdraw(struct op *op);

/* Sends what the channel has credit and room for, and any acknowledgement that is due. */
void outbox_send(struct channel *channel);

/* Takes the acknowledgement and the credits from a bundle. Returns false if they are impossible. */
bool outbox_acknowledged(struct channel *channel, const struct receipt *receipt, uint8_t ack_error);

/* Sends the last replies and acknowledgement, so that the other end knows what was delivered. */
void outbox_close(struct channel *channel);

/*
 * An atomic for the peer's CPU travels in a frame, but it writes to a share. So while it is on its
 * way it is treated as a slice is: it gets the stop time, and giving it up needs a fence.
 */
static inline bool outbox_is_sending_atomic(const struct op *op)
{
	return op->state == OP_AWAIT_ACK && op->outgoing.posted &&
	       outgoing_is_atomic(&op->outgoing);
}

bool outbox_has_atomic_on(const struct worker_lane *lane);
