/*
 * A lane is one QP, socket or shared ring between a worker here and a worker there. Either end may
 * post to it. It carries slices, which reach the other side's shares, and frames, which reach its
 * worker. It is reliable and in order until it fails, and is never repaired.
 *
 * Its life, and the thread that makes each call (see struct transport_ops):
 *
 *   control:  create, connect ... opened()                                 settled, destroy
 *   worker:                        attach, [post, send, flush]..., stop, drained, detach
 *
 * A lane that never reached a worker goes straight to destroy. Neither end posts until both have
 * attached. The calls back are never made from within post() or send().
 */
#pragma once

#include "base/address.h"
#include "base/counters.h"
#include "base/ticket.h"
#include "lane/ledger.h"

#define FRAME_MAX 4352  /* 4 KiB of payload, a header and two tickets */
#define BOUNCE_MAX 4096 /* the longest SLICE_UNREGISTERED */
#define SGES_MAX 16
#define ENDPOINT_MAX 256
#define TOKEN_SIZE 16

/* An RDMA port, as engines describe theirs to each other. */
struct port {
	char device[64];
	uint8_t number;
	uint8_t slot;   /* of its device */
	uint32_t epoch; /* of its device */
	bool up, infiniband;
	struct ip ip;   /* none, if it has no address */
	uint8_t prefix; /* of its subnet, of 128 bits; 0 if unknown */
	int numa_node;  /* not sent */
};

/* What one end of a lane tells the other over the control connection. The transport's own bytes. */
struct endpoint {
	uint16_t length;
	uint8_t bytes[ENDPOINT_MAX];
};

struct lane_spec {
	uint64_t id;
	uint8_t token[TOKEN_SIZE]; /* admits one connection */
	uint64_t session;          /* as in a ticket's holder */
	uint16_t worker;
	bool dials;                /* this end makes the connection, and the other accepts it */
	struct port local, remote; /* verbs only */
};

struct sge {
	void *buf;
	uint32_t length; /* never 0 */
	uint32_t lkey;
};

/* A slice to post. The worker has checked it against the ticket, and that the key is there. */
struct work {
	struct slice slice; /* for an atomic, buf receives the old value and there are no pieces */
	const struct ticket *ticket;
	uint64_t offset; /* in the share */
	uint64_t compare, operand;
	uint32_t count;
	struct sge sges[SGES_MAX]; /* gathered to, or scattered from, one remote range */
};

#define BURST_MAX 64

/* Whole reads, or whole writes, of one piece each, on one share and from one region. */
struct burst {
	enum slice_kind kind;
	const struct ticket *ticket;
	uint32_t lkey;
	uint32_t count;
	struct burst_slice {
		void *op, *buf;
		uint64_t offset;
		uint32_t length;
	} slices[BURST_MAX];

	/* The transport sets these, as post() would by POSTED_AND_DONE and POSTED_AND_SPOILED. */
	bool done;    /* all that it took */
	bool spoiled; /* the first that it did not */
};

static inline struct slice burst_to_slice(enum slice_kind kind, const struct burst_slice *slice)
{
	return (struct slice){
		.op = slice->op, .buf = slice->buf, .length = slice->length, .kind = (uint8_t)kind
	};
}

struct lane;

/* What a lane tells its worker, from flush(), poll(), drained() or a watch's handler. */
struct lane_user {
	/* ledger.done has advanced. The worker moves ledger.head up to it. */
	void (*completed)(struct lane *lane);
	/* The bytes are the lane's own copy, of at most FRAME_MAX, and valid during the call. */
	void (*received)(struct lane *lane, const uint8_t *frame, uint32_t length);
	/* post() or send() may succeed again, although nothing of this lane's has completed. */
	void (*writable)(struct lane *lane);
	/*
	 * The lane is useless, and the worker will stop it later in its loop. `path` blames the
	 * rail and not one slice or the other end. It may be called more than once.
	 */
	void (*failed)(struct lane *lane, int error, bool path, const char *why);
};

struct lane {
	const struct transport_ops *ops;
	struct ledger ledger;

	/* The transport sets these by the time that the lane is open. */
	struct device *device; /* NULL where the CPU moves the bytes */
	uint32_t max_slice;
	uint32_t max_sges[2]; /* for SLICE_READ and SLICE_WRITE; 1 without a device */
	uint32_t max_frames;  /* how many the other end can take in without looking */

	/* The worker sets these before attach(). */
	const struct lane_user *user;
	struct rail_counters *counters; /* the transport counts wrs, doorbells and completions */
	void *worker_data;

	void *control_data;
	struct lane_spec spec;
};
