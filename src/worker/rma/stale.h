/*
 * Tickets that a peer's device has refused. That breaks the lane, and each further op with such a
 * ticket would break another. So the ops that had been submitted by then fail without being posted.
 * Each finds that out in its own turn, and a refusal never looks at those that wait. On the worker.
 */
#pragma once

#include "worker/path/channel.h"

/* For an op whose slice was refused with -ESTALE. */
void stale_ticket_refused(const struct op *op);

/* Fails an op if its ticket has been refused, and returns whether it did. */
bool stale_ticket_fails(struct op *op);

void stale_tickets_forget(struct channel *channel);
