/* A queue: an application thread's op slots, and the way that results come back to it. */
#pragma once

#include "base/spin.h"
#include "worker/core/op.h"
#include "worker/core/worker.h"

struct slots {
	struct slots *next;
	size_t count;
	struct op ops[];
};

struct haul_queue {
	/* Written by those that deliver. */
	struct mpsc_queue results;
	_Atomic bool armed;      /* the next to deliver must write to the descriptor */
	_Atomic bool shut;       /* its engine has closed, so there is nothing to wait for */
	_Atomic uint32_t events; /* peer events not yet reaped */
	struct list node;        /* among its worker's */

	/* Fixed. */
	_Alignas(CACHE_LINE) struct haul_worker *worker;
	struct haul_engine *engine;
	int fd;

	/* The worker's. */
	_Alignas(CACHE_LINE) struct handoff_list staged;
	struct list staged_node;
	_Atomic bool publishing; /* it may still touch the queue, although the results are there */

	/* The application thread's. */
	_Alignas(CACHE_LINE) struct handoff *spare; /* ops, as a stack */
	size_t spare_count, slot_count;
	struct handoff *taken; /* results that have left the chute */
	uint32_t depth, peer_depth, used, peer_mask;
	uint32_t *used_by_peer;
	unsigned stripe;
	bool pollable,
		signalled; /* it has been armed before, so each clearing of that has a write */
	struct haul_region *chunk; /* the last one that a buffer was in */
	uint64_t default_timeout;
	struct detail *details;
	struct spin spin;
	struct slots *slots;
};

int queue_new(struct haul_worker *worker, uint32_t depth, uint32_t peer_depth, unsigned stripe,
	      struct haul_queue **queue);

/* These are the public calls of like names. */
void queue_close(struct haul_queue *queue, haul_result_fn *last, void *arg);
int queue_submit(struct haul_queue *queue, const struct haul_op *ops, unsigned count);
int queue_reap(struct haul_queue *queue, struct haul_result *results, unsigned max, int timeout_ms);
int queue_fd(struct haul_queue *queue);
int queue_cancel(struct haul_queue *queue, const void *user);
int queue_lookup(struct haul_queue *queue, haul_peer peer, const char *name,
		 struct haul_ticket *ticket);

/* Fills a slot from what the caller gave. `deadline` is for an op that has none of its own. */
void op_load(struct op *op, const struct haul_op *given, uint64_t now, uint64_t deadline);

/* Adds op slots. */
int queue_grow(struct haul_queue *queue, size_t count);

/* Submits OP_REVOKE_ALL to an empty queue, with the queue as its user pointer. */
void queue_submit_last(struct haul_queue *queue);

/* The worker collects a turn's results, and then hands each queue its own at once. */
static inline void queue_stage_list(struct haul_queue *queue, struct handoff *first,
				    struct handoff *last)
{
	if (!queue->staged.first)
		list_append(&queue->worker->staged, &queue->staged_node);
	handoff_list_append(&queue->staged, first, last);
}

static inline void queue_stage(struct haul_queue *queue, struct handoff *handoff)
{
	queue_stage_list(queue, handoff, handoff);
}

unsigned queues_publish(struct haul_worker *worker);

/* Once the engine's threads have delivered their last: wakes whoever waits. */
void queues_shut(struct haul_worker *worker);

/* Any other thread, within the RCU section in which it found the queue. */
void queue_deliver(struct haul_queue *queue, struct handoff *handoff);

/* Replies and revokes free things, so they never wait for room. */
static inline bool kind_takes_room(unsigned kind)
{
	return kind != HAUL_OP_REPLY && kind != HAUL_OP_REVOKE;
}
