/*
 * A queue: one application thread's slots for ops, and its results. On that thread. The part that
 * other threads see is in session/queue_shared.h.
 */
#pragma once

#include "base/spin.h"
#include "queue/lease.h"
#include "worker/core/op.h"

#define UNINDEXED_MAX 4096U /* see cancel.c */

struct slots {
	struct slots *next;
	size_t count;
	struct op ops[];
};

struct haul_queue {
	struct queue_shared shared;
	struct haul_worker *worker;
	struct haul_engine *engine;

	struct handoff *spare; /* unused slots, as a stack */
	size_t spare_count, slot_count;
	size_t kept_spare; /* a submit that would leave fewer spare slots starts the index */
	uint32_t depth, peer_depth, peer_mask;
	uint32_t roomless;    /* how many of the ops in slots take no room */
	uint32_t turned_away; /* how many others have failed for lack of it */
	uint32_t *used_by_peer;
	uint32_t *asked_by_peer; /* by the batch that is being admitted; otherwise all 0 */
	bool shares_depth;       /* see queue/room.c */
	bool pollable;           /* the application has asked for the descriptor */
	bool was_armed;     /* so the descriptor has a write to read before it is armed again */
	bool indexed;       /* it keeps `by_user` */
	_Atomic bool marks; /* it has been `indexed`, or has had a priority or a limit */
	uint64_t default_timeout;
	struct detail *details; /* the reasons of the results that the last reap returned */
	struct spin spin;
	struct slots *slots;
	struct leases leases;
	struct index by_user;
};

static inline struct haul_queue *op_queue(const struct op *op)
{
	return container_of(op->queue, struct haul_queue, shared);
}

/* Whether an op counts against the queue's depth. Those that free something never wait for room. */
static inline bool kind_takes_room(unsigned kind)
{
	return kind != HAUL_OP_REPLY && kind != HAUL_OP_REVOKE;
}

/* How many of the queue's ops are for this peer, or for others that share its index. */
static inline uint32_t *queue_used_by(const struct haul_queue *queue, haul_peer peer)
{
	return &queue->used_by_peer[peer & queue->peer_mask];
}

/* How many ops count against the queue's depth. */
static inline uint64_t queue_used(const struct haul_queue *queue)
{
	return queue->slot_count - queue->spare_count - queue->roomless - queue->turned_away;
}

static inline void queue_take_room(struct haul_queue *queue, struct op *op, unsigned kind)
{
	op->room = kind_takes_room(kind) ? queue_used_by(queue, op->peer_id) : &queue->roomless;
	++*op->room;
}

/* ---- queue.c ---- */

/* The attributes have been checked, and have a depth. */
int queue_new(struct haul_worker *worker, const struct haul_queue_attr *attr, unsigned stripe,
	      struct haul_queue **queue);
void queue_close(struct haul_queue *queue, haul_result_fn *last, void *arg);
int queue_lookup(struct haul_queue *queue, haul_peer peer, const char *name,
		 struct haul_ticket *ticket);

/* Once the engine's threads have delivered their last results: wakes whoever waits for more. */
void queues_shut(struct haul_worker *worker);

/* ---- slots.c ---- */

int queue_grow(struct haul_queue *queue, size_t count);
void queue_free_slots(struct haul_queue *queue);

/* ---- cancel.c ---- */

/* Cancels the ops that have this user pointer, and returns how many. */
int queue_cancel(struct haul_queue *queue, const void *user);
void queue_cancel_all(struct haul_queue *queue);

/* Makes the queue `indexed`, unless it is already. */
void queue_start_index(struct haul_queue *queue);

/* Call this for each batch that is loaded, if the queue is `indexed`. */
void queue_index_batch(struct haul_queue *queue, struct handoff *batch, unsigned count);

/* Call this before reusing the slot of a cancelled op. */
void queue_forget_cancel(struct haul_queue *queue, struct op *op);

/* ---- submit.c ---- */

int queue_submit(struct haul_queue *queue, const struct haul_op *ops, unsigned count);

/* Submits OP_KIND_REVOKE_ALL to a queue that has no other op. */
void queue_submit_last(struct haul_queue *queue);

/* ---- reap.c ---- */

int queue_reap(struct haul_queue *queue, struct haul_result *results, unsigned max, int timeout_ms);
int queue_fd(struct haul_queue *queue);

/* As queue_reap() for one result, but it does not report that the engine has closed. */
bool queue_reap_next(struct haul_queue *queue, struct haul_result *result, bool wait);

/* Waits for the result of the op with this user pointer, and leaves all others to be reaped. */
void queue_reap_one(struct haul_queue *queue, const void *user, struct haul_result *result);

/* ---- result.c ---- */

/* Turns what has been delivered into results, without waiting. Returns how many, up to INT_MAX. */
unsigned queue_take(struct haul_queue *queue, struct haul_result *results, unsigned max);
void queue_take_op(struct haul_queue *queue, struct op *op, struct haul_result *result);

/* Frees the newest of `details`. */
void queue_drop_detail(struct haul_queue *queue);

/* haul_release(). Any thread. */
int queue_release_message(struct haul_message *message);
