/* Ops that reach a share through slices: reads, writes, and atomics whose home is a NIC. */
#pragma once

#include "worker/path/peer.h"

void transfer_start(struct op *op);

/* Posts slices of a channel's ready ops, in turns, while its lanes take them. */
void transfer_pump(struct channel *channel);

/* An op in STEP_TRANSFER has no slices out. */
void transfer_resume(struct op *op);

/* Has an op go on posting, after a detour or from a rewound cursor. */
void transfer_requeue(struct op *op);

/* ---- slices.c: what comes back ---- */

/* Retires the slices of a lane that are done. */
void transfer_completed(struct worker_lane *lane);

/* Whether a dead lane held anything that could still change the target's memory. */
bool transfer_needs_fence(const struct ledger *ledger);

/* Retires all that a detached lane held: to be replayed, or failed. */
void transfer_lost(struct worker_lane *lane);

/* Retires the lanes that hold slices of an op whose stop time has passed. */
void transfer_overstayed(struct op *op);

/* ---- detour.c: what a slice may need first. Each takes an op that is on no list. ---- */

/* Registers an op's ordinary memory. */
void transfer_pin(struct op *op);

/* Undoes that, and drops the op's hold on a grant. */
void transfer_untie(struct op *op);

/* Tries to get keys for the peer's newer devices. Says whether it took the op. */
bool transfer_rekey(struct op *op, const struct lane *io);
void transfer_rekeyed(struct op *op, const struct ticket *fresh);

static inline bool ticket_opens(const struct ticket *ticket, const struct lane *io)
{
	return ticket->key_mask >> io->spec.remote.slot & 1 &&
	       ticket->epoch >= io->spec.remote.epoch;
}
