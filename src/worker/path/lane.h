/*
 * A worker's half of a lane. It exists before the transport's lane does, and until that is gone.
 *
 * Either the worker makes it and asks for a lane, or the control thread makes it because the peer
 * has asked. The two threads then talk by mail. The worker's last mail is always NEWS_GONE, and
 * after that the control thread frees the struct.
 */
#pragma once

#include "worker/core/worker.h"

enum lane_news {
	/* To the control thread. */
	NEWS_WANTED = 1 << 0,
	NEWS_ATTACHED = 1 << 1,
	NEWS_QUIET = 1 << 2, /* it is closing, and all that was posted to it is done */
	NEWS_GONE = 1 << 3,
	/* To the worker. */
	NEWS_OFFERED = 1 << 4,
	NEWS_OPENED = 1 << 5, /* `opened` is set, so attach it */
	NEWS_GO = 1 << 6,     /* the other end has attached too */
	NEWS_CLOSE = 1 << 7,
	NEWS_STOP = 1 << 8
};

enum worker_lane_state {
	WORKER_LANE_OPENING,  /* The control thread is connecting it. */
	WORKER_LANE_ATTACHED, /* It can receive, and waits for the other end to attach. */
	WORKER_LANE_LIVE,     /* It can be posted to. */
	WORKER_LANE_CLOSING,  /* It gets nothing new, and finishes what it has. */
	WORKER_LANE_FAILED,   /* It is out of use, and will be stopped later in this turn. */
	WORKER_LANE_DRAINING, /* It is stopped, and waits for flushes and then to be detached. */
	WORKER_LANE_GONE      /* It touches no memory any more, and holds no op. */
};

/* What one end of a lane has seen of why the lane ended. control/blame.c weighs both ends. */
enum lane_fault {
	LANE_FAULT_UNKNOWN, /* nothing, or only that the other end has gone */
	LANE_FAULT_RAIL,    /* the other end did not answer */
	LANE_FAULT_OP       /* one op or frame, of either end, which says nothing of the rail */
};

/* How a lane ended. The worker writes this, and the control thread reads it after NEWS_GONE. */
struct lane_report {
	int error; /* 0 if the lane was told to stop */
	enum lane_fault fault;
	bool used;     /* something was posted to it */
	bool fruitful; /* it completed a slice, or carried more than a bare acknowledgement */
	bool needed;   /* something was waiting for it, so the worker will ask for another */
	bool fence;    /* it held writes, so the worker has closed the gate */
	char why[HAUL_TEXT_MAX];
};

struct worker_lane {
	/* The worker's. */
	struct lane *io; /* the transport's half, once it is attached */
	struct channel *channel;
	uint64_t backlog;   /* bytes in the ledger */
	uint64_t turn_ends; /* the backlog at which the scheduler chooses a lane again */
	uint64_t window;    /* the backlog at which it is full */
	uint64_t max_slice;
	uint32_t key_epoch; /* a ticket needs this epoch or later, */
	uint8_t key_bit;    /* and this in its key_mask. Both are 0 if the lane needs no keys */
	uint8_t needs_care; /* the slice_flags of memory that it cannot always take as it is */
	enum worker_lane_state state;
	bool far;        /* its device is on another NUMA node than the worker */
	bool progressed; /* since the last check for a stall */
	bool congested;  /* an op has given up waiting for it to post, and it has had no room since
			  */
	bool quiet;      /* it has sent NEWS_QUIET, so its end can lose nothing */
	bool has_atomic; /* it has carried an atomic in a frame, */
	uint32_t last_atomic;     /* and this is the number of the latest */
	uint64_t since;           /* when it last made progress, or began to drain */
	_Atomic uint64_t used_at; /* its last flush, or 0. The control thread reads this */
	struct timer stall_check, closing;
	struct list unflushed, in_channel, stopping;
	struct list parked; /* ops that no other lane suits as well, and that wait for room */
	struct lane_report report;

	/* Fixed. It holds references to the session and the remote engine. */
	struct session *session;
	struct remote_engine *remote;
	uint64_t wire_id;
	struct haul_worker *worker;
	uint16_t remote_worker;
	uint8_t rail;
	uint8_t rank; /* its rail's. A datagram lane has one less, so it ranks just ahead */
	bool datagram;
	enum priority priority;
	enum haul_transport transport;

	struct mail to_worker, to_control;
	struct lane *opened;
	void *control_data;
};

struct lane_kind {
	uint8_t rail;
	bool datagram;
};

/* Any thread. NULL if memory is short. */
struct worker_lane *worker_lane_new(struct session *session,
				    const struct session_snapshot *snapshot, unsigned worker,
				    unsigned remote_worker, enum priority priority,
				    struct lane_kind kind);

/* ---- On the control thread ---- */

void worker_lane_tell(struct worker_lane *lane, enum lane_news news);
void worker_lane_free(struct worker_lane *lane);

/* ---- On the worker ---- */

/* Asks the control thread for a lane. Returns false if memory is short. */
bool worker_lane_request(struct channel *channel, struct lane_kind kind);

static inline bool worker_lane_works(const struct worker_lane *lane)
{
	return lane->state == WORKER_LANE_LIVE || lane->state == WORKER_LANE_CLOSING;
}

/* Call this after adding a slice or a bundle, so that the lane is flushed in this turn. */
static inline void worker_lane_posted(struct worker_lane *lane)
{
	ASSERT(worker_lane_works(lane));
	list_enlist(&lane->worker->unflushed, &lane->unflushed);
}

/* Whether a ticket has a key for the device at the lane's other end, if there is one. */
static inline bool worker_lane_opens(const struct worker_lane *lane, const struct ticket *ticket)
{
	return likely(ticket->epoch >= lane->key_epoch) &&
	       (likely(ticket->key_mask & lane->key_bit) || !lane->io->device);
}

/* Sets `window` and `max_slice`, which a transport may want smaller from time to time. */
void worker_lane_size(struct worker_lane *lane);

/* Gives the lanes that have been posted to their turns, or one lane its turn now. */
void worker_lanes_flush(struct haul_worker *worker);
void worker_lane_flush(struct worker_lane *lane);

/*
 * Takes a lane out of use. It is stopped later in the turn. `path` suspects its rail. Without that,
 * an error is the fault of an op or a frame.
 */
void worker_lane_fail(struct worker_lane *lane, int error, bool path, const char *why);

/* Stops all posts to the lane's remote engine, until that confirms that its end is destroyed. */
void worker_lane_close_gate(struct worker_lane *lane);

/* Goes on retiring the lanes that have failed, and moves those that are finished to `gone`. */
void worker_lanes_retire(struct haul_worker *worker, struct list *gone);

/* Gives those lanes to the control thread. */
void worker_lanes_hand_back(struct list *gone);
