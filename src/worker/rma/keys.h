/*
 * The keys that a transfer needs before a device can carry it: local keys for its buffers, and the
 * remote key in its ticket. On the worker.
 *
 * Getting either kind takes the op out of OP_POSTING, which must wait until it has no slice out.
 * If it has some, these functions leave it on no list. Its last slice then wakes it, and it is
 * scheduled again.
 */
#pragma once

#include "lane/lane.h"
#include "worker/core/op.h"

static inline uint32_t segment_lkey(const struct segment *segment, const struct lane *io)
{
	return load_relaxed(&segment->region->registered.lkeys[io->device->slot]);
}

/* Whether a ticket has a key for the device at the other end of a lane. */
static inline bool ticket_opens(const struct ticket *ticket, const struct lane *io)
{
	return ticket->key_mask >> io->spec.remote.slot & 1 &&
	       ticket->epoch >= io->spec.remote.epoch;
}

/* Registers those of an op's buffers that have no region, for this op alone. */
void keys_register(struct op *op);

/* Takes a hold on the grant that the op's ticket names. If it is stale, fails the op instead. */
bool keys_hold(struct op *op);

/* Undoes both of those. */
void keys_release(struct op *op);

/* Sets about getting a key for a device that is newer than the ticket. False if there is no way. */
bool keys_renew(struct op *op, const struct lane *io);

/* Takes the keys of the ticket that the peer has sent in answer. */
void keys_renewed(struct op *op, const struct ticket *fresh);
