/*
 * A grant is a range that one session may reach for a time. A grant op makes one, and so does each
 * loan of a call, and each payload that is too long for a frame. On the worker that made it.
 */
#pragma once

#include "worker/core/op_job.h"
#include "worker/path/channel.h"

enum grant_state {
	GRANT_SPARE,   /* It is kept for reuse. */
	GRANT_OPENING, /* Its windows are being bound, or its range is being registered. */
	GRANT_OPEN,    /* The holder may use it. */
	GRANT_CLOSING, /* It waits for unbinds, for copies under way, and for deregistration. */
	GRANT_TELLING  /* Nobody can reach it. Its windows wait for the holder to learn that. */
};

struct grant {
	enum grant_state state;
	uint32_t pending; /* binds and jobs that have not finished */
	bool early;       /* it was closed while the holder may still use its ticket */
	bool windowless;  /* a window has failed, so it needs a registration after all */
	bool stuck;       /* a device refused to deregister it */
	struct haul_worker *worker;
	struct channel *channel;
	struct haul_share *share;   /* it keeps this when spare, but not in GRANT_TELLING */
	struct op *op;              /* that waits for it to open or close */
	struct queue_shared *queue; /* that owns it, if it outlasts the op that made it */
	struct list revokes;        /* revoke ops that wait for it to close */
	struct list node;           /* in its channel's `grants`, or the worker's `spare_grants` */
	struct list in_queue;
	struct index_entry slot;
	struct timer timer; /* when it expires, or a step of closing is tried again */
	uint32_t window_count;
	struct window *windows[DEVICES_MAX];
	struct ticket ticket;
	struct job job;
	struct job_error job_error;
};

/* Opens a loan's grant. It counts as pending for the op until it is open. */
int grant_open(struct op *op, struct loan *loan);

/* Gives up whatever an opening grant waits for, if that has not begun. */
void grant_withdraw(struct grant *grant);

/* Lets an open grant outlast its op: until it is revoked, it expires or its channel closes. */
void grant_keep(struct grant *grant, struct queue_shared *queue, uint64_t expires);

/* Makes a grant count as pending for an op until it has opened, or closed. */
static inline void grant_await(struct grant *grant, struct op *op)
{
	ASSERT(!grant->op);
	grant->op = op;
	op->pending++;
}

/* Closes a grant, unless it is closing already. `early` says that the holder may still use it. */
void grant_close(struct grant *grant, bool early);

/* The grant that has a share's slot. NULL if it is not one of this worker's. */
struct grant *grant_find(struct haul_worker *worker, uint64_t share);

/* Closes the grants that grant ops have made on a channel. */
void grants_close_on(struct channel *channel);

/* The finish() of OP_KIND_TELL_REVOKED. */
void grant_told(struct op *op);

/* Once the worker has stopped. */
void grants_free(struct haul_worker *worker);
