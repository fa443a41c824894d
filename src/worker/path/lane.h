/*
 * A tether ties a lane to its worker, from before the lane exists until it is gone. Either the
 * worker makes one and asks for a lane, or the control thread makes one because the peer has asked.
 * It always ends with the worker's TETHER_GONE, after which it is the control thread's to free.
 */
#pragma once

#include "session/session.h"

enum tether_news {
	/* To the control thread. */
	TETHER_WANTED = 1 << 0,
	TETHER_ATTACHED = 1 << 1,
	TETHER_GONE = 1 << 2,
	/* To the worker. */
	TETHER_OFFERED = 1 << 3,
	TETHER_OPENED = 1 << 4, /* `lane` is set: attach it */
	TETHER_GO = 1 << 5,     /* the other end has attached too */
	TETHER_STOP = 1 << 6
};

enum tether_state {
	TETHER_OPENING,
	TETHER_LIVE,
	TETHER_FAILED,
	TETHER_DRAINING
};

/* How a lane ended. The worker writes it, and the control thread reads it after TETHER_GONE. */
struct ending {
	int error;           /* 0 if it was told to stop */
	bool path;           /* the rail is to blame */
	bool used, fruitful; /* something was posted to it; something came of that, or came in */
	bool needed;         /* something was waiting for it, so another will be asked for */
	bool fence;          /* it held writes, so the worker has closed the gate */
	char why[HAUL_TEXT_MAX];
};

struct tether {
	/* The worker's. */
	struct lane *attached;
	struct channel *channel;
	uint64_t backlog;   /* bytes in the ledger */
	uint64_t turn_ends; /* the backlog at which the channel chooses a lane again */
	uint32_t max_slice;
	enum tether_state state;
	bool full;       /* until it completes something */
	bool far;        /* from the worker's NUMA node */
	bool has_atomic; /* it has carried one, in a frame that may be unacknowledged: */
	uint32_t last_atomic;
	bool watched, progressed; /* for a stall, and since the last look */
	uint64_t since;           /* it last made progress, or began to drain */
	struct list unflushed, in_channel, in_worker, stopping;
	struct ending ending;

	/* Fixed. It holds references to both. */
	struct session *session;
	struct remote *remote;
	uint64_t token;
	struct haul_worker *worker;
	uint16_t remote_worker;
	uint8_t rail;
	enum haul_transport transport;

	struct mail to_worker, to_control;
	struct lane *lane;
	void *control_data;
};

/* Any thread. NULL if memory is short. */
struct tether *tether_new(struct session *session, const struct view *view, unsigned worker,
			  unsigned remote_worker, unsigned rail);

/* On the control thread. */
void tether_tell(struct tether *tether, enum tether_news news);
void tether_free(struct tether *tether);

/* The rest is on the worker. */
bool tether_request(struct channel *channel, unsigned rail);

/* Takes a lane out of use. It is retired later in the worker's turn. `error` may be 0. */
void tether_fail(struct tether *tether, int error, bool path, const char *why);

/* The same, with the gate closed at once: a result is about to give up something that it holds. */
void tether_fence(struct tether *tether, const char *why);

void tethers_flush(struct haul_worker *worker);
void tethers_stop(struct haul_worker *worker);
void tethers_sweep(struct haul_worker *worker);
