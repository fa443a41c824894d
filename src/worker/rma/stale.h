/*
 * Tickets that a peer's device has refused. That breaks the lane, and each further op with such a
 * ticket would break another. So the ops that had been submitted by then fail without being posted.
 * Each finds that out when it would have been posted, so a refusal does not look at the ops that
 * wait. On the worker.
 */
#pragma once

#include "worker/path/channel.h"

/* For an op whose slice was refused with -ESTALE. */
void stale_ticket_refused(const struct op *op);

/* Fails an op if its ticket has been refused, and returns whether it did. */
bool stale_ticket_fails(struct op *op);

/* Forgets the tickets that were refused before a time, which may be NEVER. */
void stale_tickets_forget(struct channel *channel, uint64_t before);
