/*
 * Checks the ops of a batch, and copies them into slots. On the queue's thread. A bad op is loaded
 * as one that has already failed. It goes to the worker with the rest, and gets its result there.
 */
#pragma once

#include "queue/queue.h"

/* Takes `count` spare slots, and counts the room that they take. Returns the last, of a list. */
struct handoff *queue_load(struct haul_queue *queue, const struct haul_op *ops, unsigned count,
			   uint64_t now);
