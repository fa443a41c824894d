/*
 * Grants: ranges that one session may reach for a while. They are made by a grant op, by a call's
 * loans and by a payload that is pulled. Each belongs to the worker that made it.
 */
#pragma once

#include "worker/path/peer.h"

/* Opens what a grant op or a message lends, if anything, and then goes on to grants_opened(). */
void grants_open_for(struct op *op);
void grants_opened(struct op *op);

/* For an op that has failed in STEP_GRANT: gives up registrations that have not begun. */
void grants_hurry(struct op *op);

/* Revokes what an op has lent, keeping it busy meanwhile. */
void grants_end_for(struct op *op);

/* Runs HAUL_OP_REVOKE and OP_REVOKE_ALL. */
void grants_revoke(struct op *op);
void grants_end_with(struct channel *channel);

void grant_ticket(const struct grant *grant, void *bytes);
void grants_sweep(struct haul_worker *worker);
void grants_free(struct haul_worker *worker);
