/*
 * An op, from when its worker takes it until its result. The engine's own requests are ops too.
 * On the op's worker.
 *
 * An op is a state machine, and worker/advance.c has the one switch that runs it. Other code may
 * move an op to the state that it has reached, and wake it. It then runs later in the same turn. So
 * no call in this header frees an op, or re-enters its caller.
 *
 * `pending` counts the things that may still touch the op's buffers: slices on a lane, blocking
 * jobs, grants that are opening or closing, and a child op. An op does not advance while that count
 * is above 0, even if it has failed. That one rule is why a result returns the buffer.
 */
#pragma once

#include "base/priority.h"
#include "memory/region.h"
#include "worker/core/frame_header.h"
#include "worker/core/reason.h"
#include "worker/core/worker.h"

/* op.c lists the legal moves between these. */
enum op_state {
	OP_NEW,           /* It has been submitted, and has no channel yet. */
	OP_AWAIT_PEER,    /* It waits for its peer to be up. */
	OP_RESTARTING,    /* The peer has lost the session, and the op is safe to start again. */
	OP_AWAIT_BARRIER, /* It waits for the earlier ops of its batch. */
	OP_READY,         /* Nothing holds it back, so its kind's start() comes next. */
	OP_ALLOCATING,    /* A job is finding memory for the long message that it will fetch. */
	OP_POSTING,       /* It has slices left to post. */
	OP_REGISTERING,   /* A job is registering its buffers. */
	OP_NEEDS_KEYS,    /* Its ticket has no key for the lane, so it must ask the peer for one. */
	OP_IN_FLIGHT,     /* All of its slices are posted, and it waits for them to complete. */
	OP_SUMMING,       /* It is computing a checksum, a part in each turn. */
	OP_GRANTING,      /* It waits for its grants to open. */
	OP_AWAIT_CREDIT,  /* Its frame waits for a credit, and for its turn. */
	OP_AWAIT_ACK,     /* Its frame has a number, and waits to be sent and acknowledged. */
	OP_AWAIT_REPLY,   /* The peer has its frame, and it waits for the reply. */
	OP_FETCHING_REPLY, /* A child op is reading its long reply. */
	OP_AWAIT_FENCE,    /* It waits for the gate to open. */
	OP_AWAIT_EVICTION, /* It waits until the lanes of the evicted session are gone. */
	OP_AWAIT_DRAIN,    /* It waits until the engine has no send or call under way. */
	OP_REVOKING,       /* It waits for the grants that it revokes to close. It cannot fail. */
	OP_ENDING,         /* Its status is final, so its kind's release() comes next. */
	OP_RELEASING,      /* It waits for its loans to close and its buffers to be deregistered. */
	OP_DONE            /* It has its result, and the worker no longer owns it. */
};

/* What can happen to an op in any state. It acts on these when it next runs. */
enum op_event {
	OP_EVENT_TIMER = 1 << 0,
	OP_EVENT_CANCEL = 1 << 1,
	OP_EVENT_FAILURE = 1 << 2
};

/*
 * What the queue found when it checked an op. An op that is one slice or one frame can go from
 * OP_NEW straight to its lane, unless it has to wait for something.
 */
enum op_shape {
	SHAPE_OTHER,
	SHAPE_SLICE, /* a read or write of one buffer, which any lane can take as it is */
	SHAPE_FRAME  /* a message or reply that lends nothing */
};

#define OP_PACED (1U << 15) /* among its flags: see path/pacer.h */

/* Kinds that only the engine makes. They come after the public kinds of op, and before results'. */
enum {
	OP_KIND_REVOKE_ALL = 56, /* the last op of a queue that is closing */
	OP_KIND_TELL_REVOKED,    /* tells a holder that its grant has ended */
	OP_KIND_TELL_DRAINING,   /* tells a channel's other end to send no more */
	OP_KIND_ANSWER,          /* a reply from the engine itself */
	OP_KIND_FETCH_MESSAGE,   /* reads the payload of a long message */
	OP_KIND_FETCH_REPLY,     /* reads a long reply into the caller's buffer */
	OP_KIND_CHECK,           /* computes a checksum in a share, for the peer */
	OP_KINDS
};

/* What an op must have before it can start. */
enum op_route {
	ROUTE_NONE,    /* nothing: it acts only on this engine */
	ROUTE_SESSION, /* its session, which may be down or closed */
	ROUTE_HOME,    /* the channel that this worker uses for the peer */
	ROUTE_CALLER   /* the channel to the worker that made the call which it answers */
};

struct op;

/* How one kind of op differs from the others. worker/kinds.c has the table. */
struct op_kind {
	/* Moves the op out of OP_READY, or fails it. */
	void (*start)(struct op *op);
	/* Called in OP_ENDING if `has_resources`. It adds to `pending` for whatever takes time. */
	void (*release)(struct op *op);
	/* Optional. Called in OP_DONE. For the engine's own ops, this is where the result goes. */
	void (*finish)(struct op *op);
	enum op_route route;
	uint16_t flags;   /* that it accepts, beyond those that every kind does */
	bool has_ticket;  /* it acts on a share of the peer, which a restart makes stale */
	bool ordered;     /* it reaches the peer in the order of submission */
	bool restartable; /* it means the same to a peer that has lost the session */
};

/* Frames have these classes of credit, after the application's own. */
enum {
	CLASS_NOTICE = HAUL_CLASSES,
	CLASS_SERVICE,
	CLASSES,
	CLASS_NONE = CLASSES /* a reply needs no credit */
};

/* A buffer that a call lends, its room for the reply, or a segment of a message. */
struct loan {
	char *buf;
	uint64_t length;
	struct haul_region *region;
	struct grant *grant;
	uint32_t rights;
};

/* The frame that an op sends. */
struct outgoing {
	struct frame_header header;
	const void *payload;
	uint32_t length;   /* of what follows the tickets in the frame */
	uint32_t number;   /* on its channel */
	uint32_t unpushed; /* how much of a long payload is yet to go ahead of the frame */
	bool wants_reply;
	bool posted;              /* it has been on a lane at least once */
	bool may_linger;          /* it can wait for the channel's next acknowledgement */
	bool assembled;           /* that is not just a copy of `payload`: see message/gather.h */
	uint8_t inlined, fetched; /* segments that are in the frame, and that the peer reads */
	struct index_entry call;  /* in the worker's `calls`, while the op waits for a reply */
};

/* Where a message came from. Any thread may read it while the message is held. */
struct origin {
	struct channel *channel; /* only `worker` may look into it */
	struct haul_worker *worker;
	struct session *session;
	uint64_t wire_id;
	uint16_t remote_worker;
	uint8_t priority;
};

struct atomic_args {
	uint64_t compare, operand, compare_mask, operand_mask;
};

#define SERVICE_REQUEST_MAX 56
#define WIDE_REQUEST_MAX (SERVICE_REQUEST_MAX + (HAUL_WIDE_WORDS - 1) * sizeof(struct atomic_args))

/* The fields that a read or write needs come first, so that it touches few cache lines. */
struct op {
	struct handoff handoff; /* also links it into the worker's `woken` */
	uint16_t flags;         /* enum haul_flags, and its priority: see op_priority() */
	uint64_t submitted;
	struct queue_shared *queue; /* NULL for the engine's own ops */
	uint32_t *room; /* the queue's count that it is in; NULL once it has been reaped */

	/* These are the start of its struct haul_result. */
	uint16_t kind; /* enum haul_kind, or OP_KIND_* */
	uint16_t outcome;
	int32_t status;
	void *user;
	haul_peer peer_id;
	uint64_t value;

	/* op_reset() zeroes `value`, and these. */
	union {
		struct {
			bool woken;         /* it is in the worker's `woken`, or is running now */
			bool timed;         /* its own timer has been started: see channel.h */
			bool has_hold;      /* `rma.hold` is set */
			bool has_resources; /* its kind's release() has work to do */
			bool has_barrier;   /* it is a barrier, or comes before one */
			bool has_sequel;    /* it has failed, or has steps beyond the usual ones */
			bool in_stop_time;  /* it has been given up, and has stop_time left */
			uint8_t events;     /* enum op_event */
		};
		/* While this is 0, an op that succeeds needs no more steps: see path/results.h. */
		uint64_t chores;
	};
	uint32_t pending;
	uint32_t maybe_applied;     /* slices and frames that may have had an effect */
	uint8_t state;              /* enum op_state; change it only with op_move() */
	uint8_t shape;              /* enum op_shape */
	bool is_vector;             /* its segments are in `copy` */
	bool applied;               /* the peer has acted on it, whatever its status */
	bool rekeyed;               /* it has asked for new keys once already */
	bool barrier_failed;        /* an op before its barrier has failed */
	_Atomic bool needs_cleanup; /* its queue must do more than let go of `single` */
	_Atomic bool cancelled;
	struct channel *channel;  /* it holds a reference to this, */
	struct worker_peer *peer; /* or to this while it has no channel */

	struct timer timer; /* its deadline; once it has been abandoned, the end of its stop time */
	struct list member; /* among its channel's ops */
	struct list wait;   /* in whichever list its state makes it wait */
	struct haul_worker *worker;
	uint64_t cursor;       /* where it will go on posting; not kept in OP_IN_FLIGHT */
	uint32_t count;        /* of a vector's segments; otherwise of loans, if its kind lends */
	struct slice *segment; /* the one at or before the cursor */
	struct slice single; /* its own buffer. A vector's has the total length, and SLICE_CHOOSY */

	union {
		/* Reads, writes, atomics and revokes. */
		struct {
			struct ticket ticket;
			struct hold *hold;
			uint32_t notice;
			union {
				struct atomic_args atomic;
				struct haul_wide *wide; /* with HAUL_WIDE */
			};
			union {
				/* For a NIC. A masked atomic compares with a guess. */
				struct slice_operands operands;
				uint8_t request[SERVICE_REQUEST_MAX];
			};
		} rma;
		/* Calls. */
		struct {
			struct loan reply;
			struct op *child; /* in OP_FETCHING_REPLY, until the child ends */
			bool loans_ended; /* if `applied`: the reply had FRAME_LOANS_ENDED */
		} call;
		/* Lookups and grants. */
		struct {
			struct haul_ticket *ticket;
			uint64_t expires;
			uint32_t rights;
		} out;
		uint8_t answer[sizeof(struct ticket)]; /* the payload of OP_KIND_ANSWER */
	};
	struct message *message;     /* that it answers or fetches */
	const struct origin *origin; /* of that message, for a reply */
	struct grant *grant; /* on `single`; or the one that OP_KIND_TELL_REVOKED is about */
	struct outgoing outgoing;

	const char *reason;      /* set with `status` */
	struct detail *detail;   /* holds the reason if that is not static; otherwise NULL */
	struct list in_pacer;    /* among those that wait for their queue's limit */
	uint64_t paid;           /* if OP_PACED: how many of its bytes the limit has allowed */
	struct summing *summing; /* NULL until it begins a checksum */
	uint64_t checksum;
	struct op *barrier;      /* the next barrier in its batch, if `has_barrier` */
	struct list awaited;     /* a barrier's earlier ops that have no result yet */
	struct list in_barrier;  /* in the `awaited` of `barrier` */
	struct list cancel_node; /* in the worker's `cancelled` */
	/* Gates that it keeps closed, with a reference each: see op_close_gate(). */
	struct remote_engine *gate;
	struct remote_engine *cancel_gate; /* until the worker sees the cancel; under its lock */
	struct index_entry by_user;        /* the queue's: see queue/cancel.c */
	struct op_job *job;                /* made on first use, and kept */
	void *copy; /* the queue's copy of the segments, the loans or a name; or a wide request */
	size_t copy_size;
};

static inline struct op *op_of(struct handoff *handoff)
{
	return container_of(handoff, struct op, handoff);
}

static inline const struct op_kind *op_kind(const struct op *op)
{
	return &op->worker->kinds[op->kind];
}

/* The queue has replaced HAUL_PRIORITY_NORMAL by 0. */
static inline enum priority op_priority(const struct op *op)
{
	return (op->flags & PRIORITY_FLAGS) >> PRIORITY_SHIFT;
}

static inline bool op_is_read_or_write(const struct op *op)
{
	return op->kind == HAUL_OP_READ || op->kind == HAUL_OP_WRITE;
}

static inline bool op_is_message(const struct op *op)
{
	return op->kind == HAUL_OP_SEND || op->kind == HAUL_OP_CALL || op->kind == HAUL_OP_REPLY;
}

/* Each is a slice that may be too long for a lane. */
static inline struct slice *op_segments(struct op *op)
{
	return op->is_vector ? op->copy : &op->single;
}

static inline struct slice *op_segments_end(struct op *op)
{
	return op_segments(op) + (op->is_vector ? op->count : 1);
}

static inline struct loan *op_loans(const struct op *op)
{
	return op->copy;
}

static inline unsigned op_gathered_count(const struct op *op)
{
	return op_is_message(op) ? op->outgoing.inlined + op->outgoing.fetched : 0;
}

/*
 * A message's op_loans() are the application's loans, then the segments that the peer reads, and
 * then those that go in the frame. `count` covers the first two groups, which are all lent.
 */
static inline unsigned op_loan_count(const struct op *op)
{
	return op->count - op->outgoing.fetched;
}

/* Its segments in the order of the payload, which starts with those in the frame. */
static inline struct loan *op_gathered(const struct op *op, unsigned index)
{
	const unsigned inlined = op->outgoing.inlined;

	return &op_loans(
		op)[index < inlined ? op->count + index : op_loan_count(op) + index - inlined];
}

/* ---- Its memory. A queue's thread calls these too, for ops that the worker does not own. ---- */

/* Prepares zeroed memory to be an op, for any number of uses. */
void op_init(struct op *op, struct haul_worker *worker);
void op_fini(struct op *op);

/* Begins a use of an op, in OP_NEW. */
static inline void op_reset(struct op *op, unsigned kind)
{
	op->kind = (uint16_t)kind;
	op->outcome = HAUL_APPLIED;
	op->status = 0;
	memset((char *)op + offsetof(struct op, value), 0,
	       offsetof(struct op, timer) - offsetof(struct op, value));
}

/* The engine's own ops come from a pool. op_alloc() returns NULL if memory is short. */
struct op *op_alloc(struct haul_worker *worker);
void op_free(struct op *op);
void op_pool_empty(struct haul_worker *worker);

/* ---- Its state ---- */

bool op_may_move(enum op_state from, enum op_state to);

static inline void op_move(struct op *op, enum op_state state)
{
	ASSERT(op_may_move(op->state, state));
	op->state = (uint8_t)state;
}

static inline bool op_is_in(const struct op *op, uint32_t states)
{
	return STATE(op->state) & states;
}

static inline bool op_is_final(const struct op *op)
{
	return op_is_in(op, STATE(OP_REVOKING) | STATE(OP_ENDING) | STATE(OP_RELEASING) |
				    STATE(OP_DONE));
}

static inline bool op_is_transferring(const struct op *op)
{
	return op_is_in(op, STATE(OP_POSTING) | STATE(OP_IN_FLIGHT));
}

static inline bool op_changes_share(const struct op *op)
{
	return op->kind == HAUL_OP_WRITE || op->kind == HAUL_OP_CAS || op->kind == HAUL_OP_FAA;
}

/* Has the op run later in this turn. Waking an op that has nothing to do is harmless. */
static inline void op_wake(struct op *op)
{
	ASSERT(op->state != OP_DONE);
	if (op->woken)
		return;
	op->woken = true;
	handoff_list_append(&op->worker->woken, &op->handoff, &op->handoff);
}

static inline void op_drop_pending(struct op *op)
{
	ASSERT(op->pending);
	if (--op->pending == 0)
		op_wake(op);
}

/* ---- Its life ---- */

/* The worker takes over an op in OP_NEW. */
static inline void op_begin(struct op *op)
{
	ASSERT(op->state == OP_NEW && !op->woken);
	op->worker->op_count++;
}

/* Starts the op's own timer for its deadline, unless it has been started. */
void op_start_timer(struct op *op);

/* For a timer that was started while others were expiring, and so would wait for the next turn. */
void op_expire_if_due(struct op *op);

/* Moves on an op that has what its kind's route needs. */
void op_admitted(struct op *op);

/* Makes the op's present status final. */
static inline void op_end(struct op *op)
{
	ASSERT(!op->pending);
	list_remove(&op->wait);
	op_move(op, OP_ENDING);
	op_wake(op);
}

/*
 * Marks an op as failed, unless it has failed already or its status is final. It will post nothing
 * more, and will end once nothing is pending. `reason` must be static.
 */
void op_fail(struct op *op, int error, const char *reason);

/* The same, with a reason that is formatted and copied. */
void op_failf(struct op *op, int error, const char *format, ...) PRINTF(3, 4);

/*
 * A write or atomic that is abandoned in flight may yet take effect. So until it ends, it keeps its
 * peer's gate closed, and no later op or fence can pass it. haul_cancel() closes the gate itself,
 * because the next op may go to another worker.
 */
void op_close_gate(struct op *op, struct remote_engine *remote);

/* For the op's `gate` or `cancel_gate`, which may be NULL. Any thread that may touch that. */
void op_release_gate(const struct op *op, struct remote_engine **gate);

/* The opposite of op_begin(), for an op in OP_RELEASING. It also tells the op's barrier. */
void op_retire(struct op *op);

/* Passes on the cancels that the application has made since the last call. */
void ops_take_cancels(struct haul_worker *worker);
