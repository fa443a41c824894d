/*
 * A tether ties a lane to its worker, from before the lane exists until it is gone. Either the
 * worker makes one and asks for a lane, or the control thread makes one because the peer has asked.
 * It always ends with the worker's NEWS_GONE, after which it is the control thread's to free.
 */
#pragma once

#include "session/session.h"

enum lane_news {
	/* To the control thread. */
	NEWS_WANTED = 1 << 0,
	NEWS_ATTACHED = 1 << 1,
	NEWS_GONE = 1 << 2,
	/* To the worker. */
	NEWS_OFFERED = 1 << 3,
	NEWS_OPENED = 1 << 4, /* `lane` is set: attach it */
	NEWS_GO = 1 << 5,     /* the other end has attached too */
	NEWS_STOP = 1 << 6
};

enum worker_lane_state {
	WORKER_LANE_OPENING,
	WORKER_LANE_LIVE,
	WORKER_LANE_FAILED,
	WORKER_LANE_DRAINING
};

/* How a lane ended. The worker writes it, and the control thread reads it after NEWS_GONE. */
struct lane_report {
	int error;           /* 0 if it was told to stop */
	bool path;           /* the rail is to blame */
	bool used, fruitful; /* something was posted to it; something came of that, or came in */
	bool needed;         /* something was waiting for it, so another will be asked for */
	bool fence;          /* it held writes, so the worker has closed the gate */
	char why[HAUL_TEXT_MAX];
};

struct worker_lane {
	/* The worker's. */
	struct lane *io;
	struct channel *channel;
	uint64_t backlog;   /* bytes in the ledger */
	uint64_t turn_ends; /* the backlog at which the channel chooses a lane again */
	uint32_t max_slice;
	enum worker_lane_state state;
	bool full;       /* until it completes something */
	bool far;        /* from the worker's NUMA node */
	bool has_atomic; /* it has carried one, in a frame that may be unacknowledged: */
	uint32_t last_atomic;
	bool watched, progressed; /* for a stall, and since the last look */
	uint64_t since;           /* it last made progress, or began to drain */
	struct list unflushed, in_channel, in_worker, stopping;
	struct lane_report report;

	/* Fixed. It holds references to both. */
	struct session *session;
	struct remote_engine *remote;
	uint64_t wire_id;
	struct haul_worker *worker;
	uint16_t remote_worker;
	uint8_t rail;
	enum haul_transport transport;

	struct mail to_worker, to_control;
	struct lane *opened;
	void *control_data;
};

/* Any thread. NULL if memory is short. */
struct worker_lane *worker_lane_new(struct session *session,
				    const struct session_snapshot *snapshot, unsigned worker,
				    unsigned remote_worker, unsigned rail);

/* On the control thread. */
void worker_lane_tell(struct worker_lane *lane, enum lane_news news);
void worker_lane_free(struct worker_lane *lane);

/* The rest is on the worker. */
bool worker_lane_request(struct channel *channel, unsigned rail);

/* Takes a lane out of use. It is retired later in the worker's turn. `error` may be 0. */
void worker_lane_fail(struct worker_lane *lane, int error, bool path, const char *why);

/* The same, with the gate closed at once: a result is about to give up something that it holds. */
void worker_lane_fence(struct worker_lane *lane, const char *why);

void worker_lanes_flush(struct haul_worker *worker);
void worker_lanes_stop(struct haul_worker *worker);
void worker_lanes_sweep(struct haul_worker *worker);
