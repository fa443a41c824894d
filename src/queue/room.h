/* Room in a queue that is nearly full. On the queue's thread. */
#pragma once

#include "queue/queue.h"

/* Returns how many ops have HAUL_FAIL_IF_FULL, and so need not fit; or -EAGAIN or -E2BIG. */
int queue_check_room(struct haul_queue *queue, const struct haul_op *ops, unsigned count);

/* Once that batch is loaded: fails those of them that do not fit. */
void queue_turn_away(struct haul_queue *queue, struct handoff *batch, unsigned count);
