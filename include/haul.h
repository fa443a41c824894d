/*
 * libhaul moves bytes between the memory of two processes, over RDMA, shared memory or TCP.
 * haul(7) gives the concepts and the promises.
 *
 * A call that returns int gives a negative errno on failure, leaves its outputs alone, and says
 * why in haul_last_error(). Any thread may make any call, but a queue is for one thread at a time.
 * So is a reactor's worker together with its queues, and a configuration that is being changed.
 * Handles mean nothing in a forked child.
 *
 * Structs that can grow either end in reserved fields, which callers must zero, or are passed with
 * their size. Enums may gain values.
 */
#ifndef HAUL_H
#define HAUL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

struct haul_config;
struct haul_engine;
struct haul_message;
struct haul_queue;
struct haul_region;
struct haul_share;
struct haul_worker;

/* A session with another engine. Never 0 and never reused, so a stale one only gives an error. */
typedef uint64_t haul_peer;

#define HAUL_ADDRESS_MAX 272    /* bytes in "HOST:PORT", with the NUL */
#define HAUL_NAME_MAX 256       /* bytes in the name of an exposure or rail, with the NUL */
#define HAUL_WORD_MAX 64        /* bytes in a key's id, a device's name or the like, with the NUL */
#define HAUL_TEXT_MAX 256       /* bytes in an explanation, with the NUL */
#define HAUL_SEGMENTS_MAX 65536 /* segments in a read or write */
#define HAUL_LOANS_MAX 32       /* buffers lent with a call */
#define HAUL_CLASSES 4          /* independent classes of message credits */

/* The library's version, as "MAJOR.MINOR.PATCH". */
const char *haul_version(void);

/* The calling thread's last failure, in words. Valid until its next call into haul. */
const char *haul_last_error(void);

/* ---- Configuration ---- */

int haul_config_new(struct haul_config **config);
void haul_config_free(struct haul_config *config);
int haul_config_set(struct haul_config *config, const char *key, const char *value);

/* Sets "KEY=VALUE", or several of them, apart by spaces or semicolons. All take effect or none. */
int haul_config_parse(struct haul_config *config, const char *text);

struct haul_config_key {
	const char *name;
	const char *initial; /* the default */
	const char *allowed;
	const char *help;
};

/* Describes the keys, from index 0 until -ENOENT. The strings are static. */
int haul_config_describe(unsigned index, struct haul_config_key *key, size_t size);

enum haul_log_level {
	HAUL_LOG_ERROR,
	HAUL_LOG_WARNING,
	HAUL_LOG_INFO,
	HAUL_LOG_DEBUG
};

/* Runs on any thread, one call at a time. It must not block or call into haul. */
typedef void haul_log_fn(void *arg, enum haul_log_level level, const char *line);
void haul_config_set_log(struct haul_config *config, haul_log_fn *log, void *arg);

/* Read sizes ("64K", "1.5 GiB") and times ("200ms") as the configuration does. */
int haul_size_parse(const char *text, uint64_t *bytes);
int haul_time_parse(const char *text, uint64_t *nanoseconds);

/* ---- Engines ---- */

/* config may be NULL, and is not kept. HAUL_OPTIONS in the environment overrides it. */
int haul_engine_open(const struct haul_config *config, struct haul_engine **engine);

/*
 * Cancels every op and ends every session, in bounded time. Open queues still yield their results,
 * and the arena lasts until the last of them is closed. Regions and shares go with the engine.
 */
void haul_engine_close(struct haul_engine *engine);

/* Accepts peers at "HOST:PORT" or "[IPv6]:PORT". Port 0 picks a free one. May be called again. */
int haul_listen(struct haul_engine *engine, const char *address);

/* Where the engine listens, from index 0 until -ENOENT. */
int haul_engine_address(struct haul_engine *engine, unsigned index, char address[HAUL_ADDRESS_MAX]);

/* ---- Peers ---- */

/* Returns at once. Ops wait for the link, and haul redials. The handle lasts until it is closed. */
int haul_connect(struct haul_engine *engine, const char *address, haul_peer *peer);

/* Ends the session and cancels its ops, whose results still arrive. Does not wait. */
int haul_peer_close(struct haul_engine *engine, haul_peer peer);

/* Sets the `user` of every message, notice and event from this peer that is reaped from now on. */
int haul_peer_set_user(struct haul_engine *engine, haul_peer peer, void *user);

/* The peers, oldest first: the one after `*peer`, or the first for 0, until -ENOENT. */
int haul_peer_next(struct haul_engine *engine, haul_peer *peer);

/* In order of preference. */
enum haul_transport {
	HAUL_TRANSPORT_NONE,
	HAUL_TRANSPORT_SHM,
	HAUL_TRANSPORT_VERBS,
	HAUL_TRANSPORT_TCP
};

/* "none", "shm", "verbs" or "tcp". */
const char *haul_transport_name(enum haul_transport transport);

enum haul_peer_state {
	HAUL_PEER_CONNECTING,
	HAUL_PEER_UP,
	HAUL_PEER_DOWN,
	HAUL_PEER_CLOSED
};

struct haul_peer_info {
	uint64_t instance;          /* the other engine's random id; 0 until it has answered */
	uint32_t state;             /* enum haul_peer_state */
	uint32_t transport;         /* enum haul_transport: the one in use */
	uint32_t dialled;           /* 1 if this side called haul_connect() */
	int32_t error;              /* why it is down or closed */
	char reason[HAUL_TEXT_MAX]; /* the same in words */
	char address[HAUL_ADDRESS_MAX];
	char key_id[HAUL_WORD_MAX]; /* the key that it proved, if any */
};

int haul_peer_describe(struct haul_engine *engine, haul_peer peer, struct haul_peer_info *info,
		       size_t size);

/* Says why a transport is in use with a peer, or why it was passed over. */
int haul_peer_explain(struct haul_engine *engine, haul_peer peer, enum haul_transport transport,
		      char text[HAUL_TEXT_MAX]);

struct haul_rail_info {
	uint32_t transport; /* enum haul_transport */
	uint32_t up;
	char name[HAUL_NAME_MAX];   /* "tcp", "shm", or "mlx5_0:1-mlx5_2:1", local port first */
	char reason[HAUL_TEXT_MAX]; /* why it is not up */
};

/* The paths to a peer, from index 0 until -ENOENT. */
int haul_rail_describe(struct haul_engine *engine, haul_peer peer, unsigned rail,
		       struct haul_rail_info *info, size_t size);

/* Reads a numeric configuration key back from a live lane of a rail. -ENOTCONN if it has none. */
int haul_rail_setting(struct haul_engine *engine, haul_peer peer, unsigned rail, const char *key,
		      uint64_t *value);

/* ---- Memory ---- */

/* Any pointer works in an op. Memory from the arena or a region costs no copy or registration. */

/* Allocate from the arena. On failure they return NULL and set errno. */
void *haul_alloc(struct haul_engine *engine, size_t size);
void *haul_alloc_aligned(struct haul_engine *engine, size_t alignment, size_t size);

/* -EBUSY while any of the block is exposed or granted. NULL is ignored. */
int haul_free(struct haul_engine *engine, void *block);

/* Maps and registers ahead, so that `size` more bytes of allocations need neither. */
int haul_reserve(struct haul_engine *engine, size_t size);

struct haul_chunk_info {
	void *base;
	size_t length;
};

/* The arena's chunks, from index 0 until -ENOENT. A chunk keeps its place and index for good. */
int haul_chunk_describe(struct haul_engine *engine, unsigned index, struct haul_chunk_info *info,
			size_t size);

/* Registers the caller's own memory, which must stay mapped. Regions may not overlap. */
int haul_register(struct haul_engine *engine, void *base, size_t length,
		  struct haul_region **region);

/* Registers part of a dmabuf. haul_region_base() stands for it in ops; the CPU cannot touch it. */
int haul_register_dmabuf(struct haul_engine *engine, int fd, uint64_t offset, size_t length,
			 struct haul_region **region);
void *haul_region_base(const struct haul_region *region);

/* -EBUSY while it is shared, or an op that uses it has not been reaped. */
int haul_deregister(struct haul_region *region);

/* ---- Shares and tickets ---- */

enum haul_rights {
	HAUL_READ = 1 << 0,
	HAUL_WRITE = 1 << 1,
	/* At most one home for atomics: the owner's CPU, or one of its devices (exposures only). */
	HAUL_ATOMIC = 1 << 2,
	HAUL_ATOMIC_NIC = 1 << 3
};

/* Names a share. Plain bytes that mean the same on every host, and may travel in any message. */
struct haul_ticket {
	uint8_t bytes[96];
};

/* Both give 0 for bytes that are not a ticket. */
uint64_t haul_ticket_length(const struct haul_ticket *ticket);
uint32_t haul_ticket_rights(const struct haul_ticket *ticket);

/* Lets every peer reach a range under a name. */
int haul_expose(struct haul_engine *engine, const char *name, void *base, size_t length,
		uint32_t rights, struct haul_share **share);

/* The same for fresh, zeroed memory that peers on this host map. It dies with the share. */
int haul_expose_mappable(struct haul_engine *engine, const char *name, size_t length,
			 uint32_t rights, struct haul_share **share);
void *haul_share_base(const struct haul_share *share);
void haul_share_ticket(const struct haul_share *share, struct haul_ticket *ticket);

/* Once this returns 0, no peer touches the range. It needs nothing from them. */
int haul_unexpose(struct haul_share *share);

/* ---- Ops ---- */

/* Each kind lists the fields that it reads, beside kind, flags, peer, user and timeout_ms. */
enum haul_kind {
	/* From 16, so that no rights can be mistaken for a kind. */
	HAUL_OP_LOOKUP = 16, /* name, ticket_out */
	HAUL_OP_READ,        /* ticket; offset, buf and len, or segments and count */
	HAUL_OP_WRITE,       /* the same, and notice with HAUL_NOTICE */
	HAUL_OP_CAS,         /* ticket, offset, compare, operand; with HAUL_MASKED, both masks */
	HAUL_OP_FAA,         /* ticket, offset, operand; with HAUL_MASKED, operand_mask */
	HAUL_OP_SEND,        /* method, credit_class, buf, len */
	HAUL_OP_CALL,        /* the same, and reply_buf, reply_len, loans, count */
	HAUL_OP_REPLY,       /* request (in place of peer), buf, len */
	HAUL_OP_GRANT,       /* buf, len, rights, expiry_ms, ticket_out */
	HAUL_OP_REVOKE,      /* ticket (in place of peer), on the queue that granted it */
	HAUL_OP_FENCE,       /* succeeds once no abandoned write can still land at the peer */
	HAUL_OP_EVICT,       /* ends the session; succeeds once none of it can still land here */

	/* Only in results, on a queue that subscribed. */
	HAUL_GOT_MESSAGE = 64, /* release `message` */
	HAUL_GOT_CALL,         /* reply to `message`, or release it */
	HAUL_GOT_NOTICE,       /* a write has landed; `value` is its notice */
	HAUL_GOT_PEER_UP,
	HAUL_GOT_PEER_DOWN,
	HAUL_GOT_PEER_RESTARTED, /* it is up again, and has forgotten this session */
	HAUL_GOT_PEER_CLOSED     /* the last word; an accepted peer's handle is now stale */
};

enum haul_flags {
	/* Success means that the target's CPU can see the bytes, not only that its NIC has them. */
	HAUL_VISIBLE = 1 << 0,
	/* Start once the batch's earlier ops have succeeded and are visible, else -ECANCELED. */
	HAUL_BARRIER = 1 << 1,
	/* Never replay: a write in doubt gets HAUL_UNKNOWN. */
	HAUL_ONCE = 1 << 2,
	/* Give buf, or each segment's buf, back to the arena when the result is reaped. */
	HAUL_FREE = 1 << 3,
	/* Fail, not wait, while the peer is down. */
	HAUL_FAIL_FAST = 1 << 4,
	/* Tell the target, once the write is visible. */
	HAUL_NOTICE = 1 << 5,
	/*
	 * CAS: compare the bits of compare_mask, and swap those of operand_mask.
	 * FAA: add in fields. Each bit of operand_mask is the top of one, and passes on no carry.
	 */
	HAUL_MASKED = 1 << 6
};

struct haul_segment {
	uint64_t offset; /* in the share */
	void *buf;
	uint64_t len;
};

/* A buffer that is granted with a call, and revoked before its result. */
struct haul_loan {
	void *buf;
	uint64_t len;
	uint32_t rights;
	uint32_t reserved;
};

#define HAUL_FOREVER UINT32_MAX /* as timeout_ms: no deadline */

struct haul_op {
	uint32_t kind;  /* enum haul_kind */
	uint32_t flags; /* enum haul_flags */
	haul_peer peer;
	void *user;
	uint32_t timeout_ms; /* from submission; 0 for the engine's `timeout` */
	uint32_t count;      /* of segments or loans */
	void *buf;
	uint64_t len;
	const struct haul_ticket *ticket;
	uint64_t offset;
	const struct haul_segment *segments;
	uint32_t notice;
	uint32_t method;       /* below HAUL_TOPIC_FIRST */
	uint32_t credit_class; /* below HAUL_CLASSES. A handler that calls on uses a higher class */
	uint32_t rights;
	void *reply_buf;
	uint64_t reply_len; /* a longer reply gives -EMSGSIZE, with its length in `value` */
	const struct haul_loan *loans;
	struct haul_message *request; /* released with the reply's result, whatever that is */
	const char *name;
	struct haul_ticket *ticket_out;
	uint64_t compare;
	uint64_t operand;
	uint64_t compare_mask;
	uint64_t operand_mask;
	uint32_t expiry_ms; /* 0: the grant lasts until it is revoked or its session ends */
	uint32_t reserved32;
	uint64_t reserved[2];
};

enum haul_outcome {
	HAUL_UNKNOWN,
	HAUL_APPLIED,
	HAUL_NOT_APPLIED
};

struct haul_result {
	uint16_t kind;    /* enum haul_kind */
	uint16_t outcome; /* enum haul_outcome */
	int32_t status;   /* 0 or a negative errno */
	void *user;
	haul_peer peer;
	uint64_t value; /* an atomic's old value, a reply's length, a notice or an instance */
	struct haul_message *message;
	const char *reason; /* status in words, or "". Valid until the queue's next reap */
	uint64_t reserved[2];
};

/* Made by haul, which may add fields. Valid until it is released, or its reply has a result. */
struct haul_message {
	haul_peer peer;
	void *data; /* aligned to 16 bytes */
	uint64_t len;
	uint32_t method;
	uint32_t count;                    /* of tickets */
	const struct haul_ticket *tickets; /* one for each buffer that was lent, in order */
	uint32_t timeout_ms;               /* what the caller had left at the reap; never 0 */
	uint32_t credit_class;
};

/* ---- Queues ---- */

struct haul_queue_attr {
	uint32_t depth;      /* ops submitted and not yet reaped; 0 for 1024 */
	uint32_t peer_depth; /* of those, to one peer; 0 for three quarters */
	uint32_t flags;      /* HAUL_QUEUE_ON_WORKER, or 0 to spread queues over the workers */
	uint32_t worker;
	uint64_t reserved[4];
};

#define HAUL_QUEUE_ON_WORKER 1u

/* attr may be NULL. */
int haul_queue_open(struct haul_engine *engine, const struct haul_queue_attr *attr,
		    struct haul_queue **queue);

typedef void haul_result_fn(void *arg, const struct haul_result *result);

/*
 * Cancels the queue's ops, revokes its grants and waits for both. `last`, unless NULL, is given the
 * result of each op that has not been reaped. Messages that have not been reaped are released.
 */
void haul_queue_close(struct haul_queue *queue, haul_result_fn *last, void *arg);

/*
 * Accepts all of a batch and returns 0, or none of it: -EAGAIN until results have been reaped,
 * -E2BIG if it can never fit. Replies and revokes always fit. A bad op is accepted, and gets its
 * own result. Ops, tickets, names, segments and loans are copied; buffers and ticket_out are haul's
 * until the result. Ops are unordered, except for a queue's messages of one class to one peer.
 */
int haul_submit(struct haul_queue *queue, const struct haul_op *ops, unsigned count);

/*
 * Returns how many results it stored, waiting up to timeout_ms (-1: for ever) for the first. On a
 * reactor's queue it drives the worker while it has nothing to return. -ESHUTDOWN, even for a
 * thread that was waiting, once the engine is closed and the queue has no op or result left.
 */
int haul_reap(struct haul_queue *queue, struct haul_result *results, unsigned max, int timeout_ms);

/*
 * A descriptor that is readable from when a result arrives until a reap returns fewer than max.
 * Closing the engine makes it readable too.
 */
int haul_queue_fd(struct haul_queue *queue);

/* Hurries the queue's ops that have this `user` to their results. Returns how many: maybe 0. */
int haul_cancel(struct haul_queue *queue, const void *user);

/* HAUL_OP_LOOKUP, and a wait for it. Other results stay on the queue. */
int haul_lookup(struct haul_queue *queue, haul_peer peer, const char *name,
		struct haul_ticket *ticket);

#define HAUL_TOPIC_FIRST 0xffffff00u
#define HAUL_TOPIC_NOTICES 0xffffff00u
#define HAUL_TOPIC_PEERS 0xffffff01u

/*
 * A topic is a method number, or one of the above. Peer events go to every queue that subscribed.
 * Anything else goes to one: a queue of the worker that received it, where there is one.
 */
int haul_subscribe(struct haul_queue *queue, uint32_t topic);
int haul_unsubscribe(struct haul_queue *queue, uint32_t topic);

/* Returns a message's memory and credit. The caller of a call that is released gets -ENOMSG. */
int haul_release(struct haul_message *message);

/* ---- Reactors ---- */

/*
 * With reactor=yes the engine starts no worker threads, and the application drives each worker:
 * poll it while it has work; then arm it, and wait for its descriptor or its time-out.
 */
unsigned haul_worker_count(const struct haul_engine *engine);
int haul_worker_get(struct haul_engine *engine, unsigned index, struct haul_worker **worker);

/* Does about `budget` ops' worth of work without blocking. Returns 0 if there was none. */
int haul_worker_poll(struct haul_worker *worker, unsigned budget);

/* Returns 0 if the caller may now wait, or -EAGAIN if it should poll again. */
int haul_worker_arm(struct haul_worker *worker);
int haul_worker_fd(const struct haul_worker *worker);

/* Milliseconds until the worker must be polled regardless, or -1 for no limit, as poll() takes. */
int haul_worker_timeout(const struct haul_worker *worker);

/* ---- Devices and counters ---- */

enum haul_port_features {
	HAUL_PORT_WINDOWS = 1 << 0, /* a grant needs no registration */
	HAUL_PORT_SRQ = 1 << 1,     /* lanes can share a receive queue */
	HAUL_PORT_ATOMICS = 1 << 2, /* it can be the home of HAUL_ATOMIC_NIC */
	HAUL_PORT_ODP = 1 << 3      /* on-demand paging */
};

struct haul_port_info {
	char device[HAUL_WORD_MAX];
	uint32_t port;
	uint32_t usable;
	char reason[HAUL_TEXT_MAX];     /* why haul does not use it, and what to do */
	char link_layer[HAUL_WORD_MAX]; /* "RoCE", "InfiniBand", "iWARP", "EFA" or "unknown" */
	char state[HAUL_WORD_MAX];      /* "down", "init", "armed", "active" or "unknown" */
	char gid[HAUL_WORD_MAX];        /* the one that haul uses */
	char address[HAUL_WORD_MAX];    /* empty if it has no IP address */
	int32_t gid_index;
	int32_t numa_node; /* -1 if unknown */
	uint32_t lid;
	uint32_t mtu;
	uint32_t max_qp_wr;
	uint32_t max_cqe;
	uint32_t max_sge;
	uint32_t max_reads;
	uint64_t max_message;
	uint64_t max_mr_size;
	uint64_t features; /* enum haul_port_features */
};

/* Every RDMA port of the host, used or not, from index 0 until -ENOENT. */
int haul_port_describe(struct haul_engine *engine, unsigned index, struct haul_port_info *info,
		       size_t size);

#define HAUL_LATENCY_BUCKETS 32

/* Totals since the engine opened. Those that a scope does not have are 0. */
struct haul_counters {
	uint64_t ops;    /* results of any status; on a rail, slices */
	uint64_t errors; /* on a rail, lanes lost or not opened */
	uint64_t timeouts;
	uint64_t replays;
	uint64_t bytes;            /* moved by this side's reads, writes and messages */
	uint64_t wrs;              /* work requests, or frames */
	uint64_t doorbells;        /* posts to a QP, or writes to a socket or ring */
	uint64_t completions;      /* of this side's requests: CQ entries, or acknowledgements */
	uint64_t op_registrations; /* made for one op or grant */
	uint64_t registrations;    /* engine: all of them */
	uint64_t arena_mapped;     /* engine: bytes in chunks now */
	uint64_t arena_used;       /* engine: bytes allocated now */
	uint64_t latency_ns;       /* the sum, over all ops */
	/* An op counts in the first bucket i with 2^(i + 8) ns above its time, or else the last. */
	uint64_t latency[HAUL_LATENCY_BUCKETS];
};

int haul_engine_counters(struct haul_engine *engine, struct haul_counters *counters, size_t size);
int haul_worker_counters(struct haul_worker *worker, struct haul_counters *counters, size_t size);
int haul_peer_counters(struct haul_engine *engine, haul_peer peer, struct haul_counters *counters,
		       size_t size);
int haul_rail_counters(struct haul_engine *engine, haul_peer peer, unsigned rail,
		       struct haul_counters *counters, size_t size);

/* All counters in Prometheus's text format. The caller passes *text to free(). */
int haul_engine_metrics(struct haul_engine *engine, char **text);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
