/*
 * A lane is one QP, socket or shared ring between a worker here and a worker there. Either end may
 * post to it. It carries slices, which reach the other side's shares, and bundles of frames, which
 * reach its worker. It is reliable until it fails, and is never repaired. Bundles arrive in order.
 *
 * Its life, and the thread that makes each call (see struct transport_ops):
 *
 *   control:  create .. created(), connect .. opened()                         settled, destroy
 *   worker:                          attach, [bundles, flush].., stop, drained, detach
 *
 * A lane that never reached a worker goes straight to destroy. Neither end posts until both have
 * attached. The calls back are never made while a bundle is opened or closed.
 */
#pragma once

#include "base/address.h"
#include "base/counters.h"
#include "base/priority.h"
#include "lane/ledger.h"

#define BUNDLE_MAX 4352 /* room for a frame with 4 KiB of payload and two tickets */
#define RECEIPT_MAX 64  /* a bundle that has only a receipt */
#define BOUNCE_MAX 4096 /* the longest SLICE_UNREGISTERED that a device takes */
#define ENDPOINT_MAX 256
#define TOKEN_SIZE 16
#define PORT_OTHERS_MAX 3

/* An RDMA port or a network interface, as engines describe theirs to each other. */
struct port {
	char device[64];
	uint8_t number;
	uint8_t slot;   /* of its device */
	uint32_t epoch; /* of its device */
	bool up, infiniband;
	struct ip ip;   /* none, if it has no address */
	uint8_t prefix; /* of its subnet, of 128 bits; 0 if unknown */
	/* Its further addresses. In a rail's copy of a port, `ip` is the one that the rail uses. */
	uint8_t other_count;
	struct host_ip others[PORT_OTHERS_MAX];
	/* These are not sent. */
	int numa_node;
	uint8_t links; /* how many a bond has; otherwise 0 */
};

/* What earlier lanes have taught a transport about a rail. It starts as all false. */
struct rail_lore {
	bool prefers_direct; /* rdma_cm has failed on it */
	bool direct_works;   /* so one failure of direct bring-up does not change that preference */
	bool drops_jumbo;    /* it has carried a small packet, and lost a full-sized one */
};

/* What one end of a lane tells the other over the control connection. The transport's own bytes. */
struct endpoint {
	uint16_t length;
	uint8_t bytes[ENDPOINT_MAX];
};

struct lane_spec {
	uint64_t id;
	uint8_t token[TOKEN_SIZE];  /* admits one connection */
	uint64_t session;           /* as in a ticket's holder */
	char key_id[HAUL_WORD_MAX]; /* of that session */
	uint16_t worker;
	enum priority priority;
	bool dials;         /* this end makes the connection, and the other accepts it */
	bool wary;          /* the rail has failed, so the lane must show that it works now */
	bool datagram;      /* it is a verbs lane that has no QP of its own, and takes no slices */
	bool encrypted;     /* it is a TCP lane that must use TLS */
	bool long_endpoint; /* the peer has that feature */
	struct rail_lore *lore;    /* for the control thread alone, until destroy() returns */
	struct port local, remote; /* their `number` is 0 if the rail has no ports */
};

/* Where the worker may write a bundle. */
struct room {
	uint8_t *bytes; /* NULL if there is none */
	uint32_t size;  /* at most BUNDLE_MAX */
};

struct lane;
struct timers;
struct tls;

/* What a lane tells its worker, from flush(), poll(), drained() or a watch's handler. */
struct lane_user {
	/* ledger.done has advanced. The worker moves ledger.head up to it. */
	void (*completed)(struct lane *lane);
	/* The bytes are valid during the call. The peer may be able to change them meanwhile. */
	void (*received)(struct lane *lane, const uint8_t *bundle, uint32_t length);
	/* There may be room for a bundle or an unposted slice, although no slice has completed. */
	void (*writable)(struct lane *lane);
	/*
	 * The lane is useless, and the worker will stop it later in its loop. `path` says that it
	 * looks like a fault of the rail. -EPROTO and -EFAULT say that it is not one. It may be
	 * called more than once.
	 */
	void (*failed)(struct lane *lane, int error, bool path, const char *why);
};

struct lane {
	const struct transport_ops *ops;
	struct ledger ledger;

	/* The transport sets these by the time that the lane is open. */
	struct device *device; /* NULL where the CPU moves the bytes */
	uint32_t max_slice;
	uint32_t max_frames; /* how many the other end can take in without looking */

	/* By the end of detach(): a slice of either end was refused, and that broke the lane. */
	bool broken_by_op;

	/* The worker sets these before attach(). */
	const struct lane_user *user;
	struct rail_counters *counters, *totals; /* see count_on_lane() */
	struct timers *timers;                   /* the worker's, */
	const uint64_t *now;                     /* and the time of its turn */
	void *worker_data;

	struct tls *tls; /* if `encrypted`: set before connect(), and freed by destroy() */
	void *control_data;
	struct lane_spec spec;
};

/* Counts for the lane's rail and its worker. A transport counts wrs, doorbells and completions. */
#define count_on_lane(lane, name, more)                                                            \
	count_twice(&(lane)->counters->name, &(lane)->totals->name, more)
