/*
 * An op, from when its worker takes it until its result. The engine's own requests are ops too.
 *
 * `step` names what it waits for. `busy` counts what is out on its behalf and must come back
 * first: slices, jobs, grants that are opening or closing, a child op. That one rule is what
 * makes a result return the buffer: op_fail() only stops new work, and nothing reaches
 * op_finish() until `busy` is 0 and all that was lent or pinned has been taken back.
 */
#pragma once

#include "base/index.h"
#include "base/job.h"
#include "memory/region.h"
#include "session/handoff.h"

/* Kinds that only the engine submits. */
enum {
	OP_REVOKE_ALL = 32,
	OP_TELL_REVOKED
};

enum step {
	STEP_NEW,
	STEP_PEER,     /* for the peer to be up */
	STEP_BARRIER,  /* for the batch's earlier ops, or just for its turn */
	STEP_PIN,      /* for its memory to be registered, or allocated */
	STEP_TRANSFER, /* for room on a lane, and then for its slices */
	STEP_GRANT,    /* for its grants to open */
	STEP_CREDIT,   /* for its turn in the outbox */
	STEP_SENT,     /* for its frame to be acknowledged */
	STEP_ANSWER,
	STEP_PULL,   /* for its child to read a long reply */
	STEP_FENCE,  /* for the gate to open */
	STEP_EVICT,  /* for the peer's lanes to be gone */
	STEP_WIND_UP /* for revokes and deregistrations; its status is final */
};

/* Words for a result that are not static. They last until the reap after the result's own. */
struct detail {
	struct detail *next;
	char text[];
};

/* What went wrong in a job, on its way from the job thread's thread. All zero for nothing. */
struct job_error {
	int error;
	struct detail *detail;
};

/* A local buffer: part of a read or write, a payload, a loan, or room for a reply. */
struct segment {
	char *buf;
	uint64_t length;
	uint64_t offset;   /* in the share */
	uint64_t position; /* in the op */
	struct haul_region *region;
	struct grant *grant;
	uint32_t rights;
};

/* What an op has to say in a frame. */
struct outgoing {
	uint8_t type; /* enum frame_type */
	uint8_t class;
	uint8_t error;
	bool rendezvous;
	bool in_stop_time; /* its op has been given the stop time */
	bool posted;       /* at least once, from STEP_SENT */
	uint32_t method;
	uint32_t number; /* in the outbox, from STEP_SENT */
	uint32_t length;
	const void *payload;
	uint64_t answers;
	struct index_entry call; /* while it awaits an answer */
};

struct op {
	struct handoff handoff;
	uint16_t kind;  /* enum haul_kind */
	uint16_t flags; /* enum haul_flags */
	haul_peer peer_id;
	void *user;
	uint64_t submitted, deadline;
	struct haul_queue *queue; /* NULL for the engine's own, which have `done` */

	/* All zero at the start. */
	struct op_progress {
		uint8_t step;     /* enum step */
		bool has_buffers; /* the queue's: there are regions to put, or blocks to free */
		bool has_ties;    /* there may be grants, pins, a hold or a request to let go of */
		bool applied;     /* the peer has acted on it, whatever its status */
		bool rekeyed;
		bool follows; /* plain, and like the op before it but for buffer and offset */
		bool barrier_failed; /* an op before its barrier has failed */
		_Atomic bool cancelled;
		int32_t status;
		uint32_t pending;
		uint32_t maybe_applied; /* slices and frames that may have had an effect */
		uint32_t awaited;       /* ops before its barrier that have no result yet */
		uint64_t cursor;        /* the position up to which it has been posted */
		uint64_t value;
		struct op *barrier; /* the next one in its batch */
		struct worker_peer *peer;
		struct channel *channel;
	} progress;

	struct list active; /* among its worker's ops */
	struct list wait;   /* wherever its step has it wait */
	struct haul_worker *worker;
	bool in_use;    /* the queue's */
	uint32_t count; /* of segments, or of loans */
	struct segment *segments;
	struct segment *segment; /* at or before the cursor */
	uint64_t length;
	struct segment single; /* a plain read's or write's only segment, or a payload */
	struct ticket ticket;

	/* From here on, fields are set only for the kinds and steps that use them. */
	const char *reason;    /* with a status */
	struct detail *detail; /* NULL while the op is not in use, as are the next three */
	struct hold *hold;
	struct message *request; /* that it replies to, or that it works for */
	struct op *child;
	struct outgoing outgoing;
	struct segment reply;
	uint32_t notice;
	struct haul_ticket *ticket_out;
	uint64_t expires;
	struct atomic_args {
		uint64_t compare, operand, compare_mask, operand_mask;
	} atomic;
	uint64_t guess; /* in a masked atomic's loop */
	void (*done)(struct op *op);
	struct job job;
	struct job_error job_error;
	_Alignas(8) uint8_t scratch[sizeof(struct ticket)]; /* a service's request or reply */
	void *spare; /* the queue's copy of segments, loans or a name */
	size_t spare_size;
};

static inline struct op *op_of(struct handoff *handoff)
{
	return container_of(handoff, struct op, handoff);
}

/* Prepares zeroed memory to be an op, for any number of uses. */
void op_init(struct op *op, struct haul_worker *worker);

/* Takes over an op that was submitted. */
void op_start(struct op *op);

/* Goes on with one whose peer has come up. */
void op_admitted(struct op *op);

/* Starts one of the engine's own, at the worker's next turn. Its other fields are set already. */
void op_spawn(struct op *op, struct channel *channel, unsigned kind, uint64_t deadline,
	      void (*done)(struct op *op));

/* Ends an op as soon as it can be. The first cause is kept. `reason` must be static. */
void op_fail(struct op *op, int error, const char *reason);

/* The same, with words that are copied. */
void op_failf(struct op *op, int error, const char *format, ...) PRINTF(3, 4);

/* Ends an op that is not busy, with the status that it has. */
void op_wind_up(struct op *op);

/* Goes on with an op that is no longer busy. */
void op_resume(struct op *op);

static inline void op_drop_pending(struct op *op)
{
	ASSERT(op->progress.pending);
	if (--op->progress.pending == 0)
		op_resume(op);
}

/* Runs blocking work for an op. It reports a failure in the op's `mishap`. */
void op_start_job(struct op *op, struct job_thread *job_thread, void (*run)(struct job *job));

/* Keeps an error, unless it is 0, with the words of this thread's last failure. */
void job_error_note(struct job_error *job_error, int error);

/* Fails an op if there was a mishap, and clears that. */
void job_error_blame(struct job_error *job_error, struct op *op);

/* Visits each of a worker's ops. A visit may finish or start any. */
void ops_for_each(struct haul_worker *worker, void (*visit)(struct op *op, void *arg), void *arg);

/* Acts on deadlines, cancels and stop times that have come. */
void ops_sweep(struct haul_worker *worker);

/* NULL if memory is short. */
struct detail *detail_new(const char *text);

/* Words for an error that a peer, or a check made for it, has given. */
const char *refusal_reason(int error);
