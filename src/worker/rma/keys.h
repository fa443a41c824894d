/*
 * The keys that a transfer needs before a device can carry it: local keys for its buffers, and the
 * remote key in its ticket. On the worker.
 *
 * Getting either kind takes the op out of OP_POSTING, which must wait until it has no slice out.
 * If it has some, these functions leave it on no list. Its last slice then wakes it, and it is
 * scheduled again.
 */
#pragma once

#include "worker/path/channel.h"

/* Registers those of an op's buffers that have no region, for this op alone. */
void keys_register(struct op *op);

/* Undoes that. */
void keys_release(struct op *op);

/* Takes a hold on the grant that the op's ticket names. Returns 0, -ESTALE or -ENOMEM. */
int keys_hold(struct op *op, const struct channel *channel);

/* The same for a ticket that is not peculiar. Returns whether it has taken the hold. */
bool keys_hold_ordinary(struct op *op, const struct channel *channel);

/* Drops an op's hold, if it has one. It must have no slice left. */
static inline void keys_drop_hold(struct op *op)
{
	if (op->has_hold)
		hold_drop(op->rma.hold);
	op->has_hold = false;
}

/* The part of its share that an op's cursor is in, as a ticket numbers them. */
uint32_t keys_part(const struct op *op);

/*
 * Gets keys for that part, or for a lane's device if that is newer than the ticket. Returns true if
 * the op must wait for them.
 */
bool keys_renew(struct op *op, const struct worker_lane *lane);

/* Takes the keys of the ticket that the peer has sent in answer. */
void keys_renewed(struct op *op, const struct ticket *fresh);
