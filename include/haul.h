/*
 * libhaul moves data between the memory of two processes, over RDMA, shared memory or TCP.
 * haul(7) defines the terms and states the promises. Each function has a manual page.
 *
 * When a function that returns int fails, it returns a negative errno value and does not change
 * its output arguments. haul_last_error() then describes the failure.
 *
 * Any thread may call any function, but only one thread at a time may use each of these: a queue,
 * a reactor's worker together with its queues, and a configuration that is being changed.
 * Handles are not valid in a forked child.
 *
 * A function that takes an index lists things: start at 0, and count up until it returns -ENOENT.
 *
 * A struct that may grow in a later version either ends in reserved fields, which callers must set
 * to zero, or is passed together with its size. Enums may gain values.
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

/* A session with another engine. Never 0 and never reused: a stale handle only causes an error. */
typedef uint64_t haul_peer;

#define HAUL_ADDRESS_MAX 272    /* bytes in "HOST:PORT", with the NUL */
#define HAUL_NAME_MAX 256       /* bytes in the name of an exposure or rail, with the NUL */
#define HAUL_WORD_MAX 64        /* bytes in a key's id, a device's name or the like, with the NUL */
#define HAUL_TEXT_MAX 256       /* bytes in an explanation, with the NUL */
#define HAUL_SEGMENTS_MAX 65536 /* segments in a read or write */
#define HAUL_LOANS_MAX 32       /* buffers lent with a call, and segments of a message, together */
#define HAUL_CLASSES 4          /* independent classes of message credits */

/* The library's version, as "MAJOR.MINOR.PATCH". */
const char *haul_version(void);

/* Describes the calling thread's last failure. Valid until that thread's next call to haul. */
const char *haul_last_error(void);

/* ---- Configuration ---- */

int haul_config_new(struct haul_config **config);
void haul_config_free(struct haul_config *config);
int haul_config_set(struct haul_config *config, const char *key, const char *value);

/* Sets "KEY=VALUE" pairs, separated by spaces or semicolons. On error, none takes effect. */
int haul_config_parse(struct haul_config *config, const char *text);

/* Stores a key's value, in a form that haul_config_set() takes. -ERANGE if `size` is too small. */
int haul_config_get(const struct haul_config *config, const char *key, char *value, size_t size);

struct haul_config_key {
	const char *name;
	const char *initial; /* the default */
	const char *allowed;
	const char *help;
};

/* Describes the configuration key with this index. The strings are static. */
int haul_config_describe(unsigned index, struct haul_config_key *key, size_t size);

enum haul_log_level {
	HAUL_LOG_ERROR,
	HAUL_LOG_WARNING,
	HAUL_LOG_INFO,
	HAUL_LOG_DEBUG
};

/* The log hook. It runs on any thread, one call at a time, and must not block or call haul. */
typedef void haul_log_fn(void *arg, enum haul_log_level level, const char *line);
void haul_config_set_log(struct haul_config *config, haul_log_fn *log, void *arg);

/* Parse sizes ("64K", "1.5 GiB") and times ("200ms") with the syntax of the configuration. */
int haul_size_parse(const char *text, uint64_t *bytes);
int haul_time_parse(const char *text, uint64_t *nanoseconds);

/* ---- Engines ---- */

/* config may be NULL, and may be freed afterwards. HAUL_OPTIONS in the environment overrides it. */
int haul_engine_open(const struct haul_config *config, struct haul_engine **engine);

/*
 * Cancels every op and ends every session, in bounded time. The handles of regions and shares
 * become invalid. Open queues still deliver their results, and the arena stays valid until the
 * last queue is closed.
 */
void haul_engine_close(struct haul_engine *engine);

/* Makes a copy of the configuration that the engine runs with. The caller must free it. */
int haul_engine_config(struct haul_engine *engine, struct haul_config **config);

/* Accepts peers at "HOST:PORT" or "[IPv6]:PORT". Port 0 picks a free port. May be repeated. */
int haul_listen(struct haul_engine *engine, const char *address);

/* Closes every listening port. Peers can then open no more TCP lanes, so drain the engine first. */
int haul_unlisten(struct haul_engine *engine);

/* Stores the listening address with this index. */
int haul_engine_address(struct haul_engine *engine, unsigned index, char address[HAUL_ADDRESS_MAX]);

#define HAUL_END_SESSIONS 1u /* end those whose key is gone, or has another secret */

/* Reads key_file again. After an error, the engine keeps the keys that it had. */
int haul_reload_keys(struct haul_engine *engine, uint32_t flags);

/* ---- Peers ---- */

/*
 * Starts a session, and returns at once. Ops wait until the connection is ready, and haul
 * reconnects whenever it is lost. The handle is valid until this side closes or evicts the peer.
 */
int haul_connect(struct haul_engine *engine, const char *address, haul_peer *peer);

/* Ends the session, without waiting. Its ops are cancelled, and still get their results. */
int haul_peer_close(struct haul_engine *engine, haul_peer peer);

/* The same for a peer that dialled, but it may dial again, and then gets a new session. */
int haul_peer_dismiss(struct haul_engine *engine, haul_peer peer);

/* Sets the `user` of every message, notice and event from this peer that is reaped from now on. */
int haul_peer_set_user(struct haul_engine *engine, haul_peer peer, void *user);

/* Replaces *peer with the next peer, oldest first. Start with 0. Returns -ENOENT at the end. */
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
	int32_t error;              /* why the peer is down or closed */
	char reason[HAUL_TEXT_MAX]; /* a message that explains `error` */
	char address[HAUL_ADDRESS_MAX];
	char key_id[HAUL_WORD_MAX]; /* the key that the peer authenticated with, if any */
};

int haul_peer_describe(struct haul_engine *engine, haul_peer peer, struct haul_peer_info *info,
		       size_t size);

/* Each includes those before it. */
enum haul_security {
	HAUL_SECURITY_NONE,
	HAUL_SECURITY_PROOF,    /* the peer has proved a key, by the handshake of version 0.1 */
	HAUL_SECURITY_TLS,      /* the control connection is TLS */
	HAUL_SECURITY_ENCRYPTED /* no data leaves the host without TLS */
};

int haul_peer_security(struct haul_engine *engine, haul_peer peer, enum haul_security *security);

/* Stores a message that says why a transport is, or is not, used with a peer. */
int haul_peer_explain(struct haul_engine *engine, haul_peer peer, enum haul_transport transport,
		      char text[HAUL_TEXT_MAX]);

struct haul_rail_info {
	uint32_t transport; /* enum haul_transport */
	uint32_t up;
	char name[HAUL_NAME_MAX];   /* "shm", "tcp", "tcp:eth1-eth2" or "mlx5_0:1-mlx5_2:1" */
	char reason[HAUL_TEXT_MAX]; /* why it is not up */
};

/* Describes one path to a peer. `rail` is an index. A name has the local end first. */
int haul_rail_describe(struct haul_engine *engine, haul_peer peer, unsigned rail,
		       struct haul_rail_info *info, size_t size);

/* Gets the value that a rail's open lane uses for a numeric key. -ENOTCONN if no lane is open. */
int haul_rail_setting(struct haul_engine *engine, haul_peer peer, unsigned rail, const char *key,
		      uint64_t *value);

/* ---- Memory ---- */

/* An op can use any memory. Memory from the arena or a region needs no copy or registration. */

/* Allocate from the arena. On failure they return NULL and set errno. */
void *haul_alloc(struct haul_engine *engine, size_t size);
void *haul_alloc_aligned(struct haul_engine *engine, size_t alignment, size_t size);

/* Fails with -EBUSY while any part of the block is exposed or granted. NULL is ignored. */
int haul_free(struct haul_engine *engine, void *block);

/* Grows the arena now, so that the next `size` bytes of allocations need no registration. */
int haul_reserve(struct haul_engine *engine, size_t size);

struct haul_chunk_info {
	void *base;
	size_t length;
};

/* Describes the arena's chunk with this index. A chunk's address and index never change. */
int haul_chunk_describe(struct haul_engine *engine, unsigned index, struct haul_chunk_info *info,
			size_t size);

/* Registers the caller's own memory, which must stay mapped. Regions may not overlap. */
int haul_register(struct haul_engine *engine, void *base, size_t length,
		  struct haul_region **region);

struct haul_range {
	void *base;
	size_t length;
};

/* Makes regions[i] from ranges[i], as haul_register() would. On error it registers none of them. */
int haul_register_many(struct haul_engine *engine, const struct haul_range *ranges, size_t count,
		       struct haul_region **regions);

/*
 * Registers part of a dmabuf. In ops, refer to it by the address from haul_region_base(). That
 * address is only a placeholder: never dereference it.
 */
int haul_register_dmabuf(struct haul_engine *engine, int fd, uint64_t offset, size_t length,
			 struct haul_region **region);
void *haul_region_base(const struct haul_region *region);

/*
 * Names the RDMA devices that are near a region, as in "mlx5_0,mlx5_1". Its data then goes through
 * other devices only while those have no lane to the peer. "" names none.
 */
int haul_region_set_near(struct haul_region *region, const char *devices);

/* Fails with -EBUSY while the region is shared, or an op that uses it has not been reaped. */
int haul_deregister(struct haul_region *region);

/* ---- Shares and tickets ---- */

enum haul_rights {
	HAUL_READ = 1 << 0,
	HAUL_WRITE = 1 << 1,
	/* A share may have only one of the next two rights. */
	HAUL_ATOMIC = 1 << 2,    /* atomics, executed by the owner's CPU */
	HAUL_ATOMIC_NIC = 1 << 3 /* atomics, executed by one of its NICs; for exposures only */
};

/* Identifies a share. It is plain data, valid on every host, so any message can carry it. */
struct haul_ticket {
	uint8_t bytes[96];
};

/* Both return 0 if the bytes are not a ticket. */
uint64_t haul_ticket_length(const struct haul_ticket *ticket);
uint32_t haul_ticket_rights(const struct haul_ticket *ticket);

/*
 * Lets every peer access a range of memory under a name. If the memlock limit allows, the
 * range also counts as a region for this engine's own ops.
 */
int haul_expose(struct haul_engine *engine, const char *name, void *base, size_t length,
		uint32_t rights, struct haul_share **share);

/*
 * The same, but only for peers that have one of these keys. `key_ids` ends with NULL. To other
 * peers the exposure does not exist. A NIC cannot enforce this: see haul_expose(3).
 */
int haul_expose_to(struct haul_engine *engine, const char *name, void *base, size_t length,
		   uint32_t rights, const char *const *key_ids, struct haul_share **share);

/*
 * Allocates zeroed memory and exposes it. Peers on this host can map it and copy directly.
 * The memory is freed when the exposure ends.
 */
int haul_expose_mappable(struct haul_engine *engine, const char *name, size_t length,
			 uint32_t rights, struct haul_share **share);
void *haul_share_base(const struct haul_share *share);
void haul_share_ticket(const struct haul_share *share, struct haul_ticket *ticket);

/* After this returns 0, no peer touches the range. It needs no cooperation from the peers. */
int haul_unexpose(struct haul_share *share);

/* ---- Ops ---- */

/* Every op uses kind, flags, peer, user and timeout_ms. The comments list the other fields. */
enum haul_kind {
	/* The values start at 16, so that a set of rights cannot be mistaken for a kind. */
	HAUL_OP_LOOKUP = 16, /* name, ticket_out */
	HAUL_OP_READ,        /* ticket; offset, buf and len, or segments and count */
	HAUL_OP_WRITE,       /* as for a read; with HAUL_NOTICE, also notice */
	HAUL_OP_CAS,         /* ticket, offset, compare, operand; with HAUL_MASKED, both masks */
	HAUL_OP_FAA,         /* ticket, offset, operand; with HAUL_MASKED, operand_mask */
	HAUL_OP_SEND,        /* method, credit_class; buf and len, or segments and segment_count */
	HAUL_OP_CALL,        /* as for a send, and also reply_buf, reply_len, loans, count */
	HAUL_OP_REPLY,       /* request (in place of peer), and a payload as for a send */
	HAUL_OP_GRANT,       /* buf, len, rights, expiry_ms, ticket_out */
	HAUL_OP_REVOKE,      /* ticket (in place of peer), on the queue that granted it */
	HAUL_OP_FENCE,       /* none. Waits until no abandoned write can take effect at the peer */
	HAUL_OP_EVICT,       /* none. Ends the session, and waits until its ops cannot act here */

	/* This acts on the engine itself, and has no peer. */
	HAUL_OP_DRAIN = 32, /* Refuses new peers, sends and calls, and waits for those under way */

	/* These kinds appear only in results, on a queue that has subscribed. */
	HAUL_GOT_MESSAGE = 64, /* pass `message` to haul_release() when done */
	HAUL_GOT_CALL,         /* reply to `message`, or release it */
	HAUL_GOT_NOTICE,       /* a peer's write is visible; `value` is its notice */
	HAUL_GOT_PEER_UP,
	HAUL_GOT_PEER_DOWN,
	HAUL_GOT_PEER_RESTARTED, /* the peer is up again, but has lost the session's state */
	HAUL_GOT_PEER_CLOSED,    /* the last event; an accepted peer's handle is now stale */

	HAUL_GOT_WAKE = 96 /* another thread has called haul_queue_wake() */
};

enum haul_flags {
	/* Succeed only when the target's CPU can read the data, not as soon as its NIC has it. */
	HAUL_VISIBLE = 1 << 0,
	/*
	 * Start only when the earlier ops of the batch have succeeded and are visible. If one of
	 * them fails, fail with -ECANCELED.
	 */
	HAUL_BARRIER = 1 << 1,
	/* Never send the write again. If its lane is lost, it fails with HAUL_UNKNOWN. */
	HAUL_ONCE = 1 << 2,
	/* Free buf, or the buf of each segment, when the result is reaped. For arena blocks. */
	HAUL_FREE = 1 << 3,
	/* If the peer is down, fail instead of waiting. */
	HAUL_FAIL_FAST = 1 << 4,
	/* Once the write is visible, deliver `notice` to the target as a HAUL_GOT_NOTICE. */
	HAUL_NOTICE = 1 << 5,
	/*
	 * CAS: compare only the bits in compare_mask, and swap only the bits in operand_mask.
	 * FAA: add to several fields of the word separately. Each bit in operand_mask marks the
	 * highest bit of a field, and no carry passes from it to the next field.
	 */
	HAUL_MASKED = 1 << 6,
	/* If the queue has no room for this op, fail it with -EAGAIN, and accept the batch. */
	HAUL_FAIL_IF_FULL = 1 << 7,
	/*
	 * Compare the bytes at the destination with those at the source, and fail with -EBADMSG if
	 * they differ. For reads, writes and messages. A call's reply is then checked too. A share
	 * needs HAUL_READ, even for a write.
	 */
	HAUL_CHECKSUM = 1 << 8,
	/*
	 * CAS and FAA on `len` bytes, which is 16 or 32, of a share with HAUL_ATOMIC. `buf` points
	 * to a struct haul_wide, which takes the place of the op's own operands.
	 */
	HAUL_WIDE = 1 << 9
};

/*
 * One of these may be among the flags of a queue, or of an op. An op with none has its queue's, and
 * a queue with none is normal. A reply always has the priority of its call.
 */
enum haul_priority {
	HAUL_PRIORITY_HIGH = 1 << 12,
	HAUL_PRIORITY_LOW = 2 << 12,
	HAUL_PRIORITY_NORMAL = 3 << 12
};

struct haul_segment {
	uint64_t offset; /* in the share; not used in a message */
	void *buf;
	uint64_t len;
};

#define HAUL_WIDE_WORDS 4

/* Word 0 has the lowest address, and is the least significant. */
struct haul_wide {
	uint64_t compare[HAUL_WIDE_WORDS];
	uint64_t operand[HAUL_WIDE_WORDS];
	uint64_t compare_mask[HAUL_WIDE_WORDS];
	uint64_t operand_mask[HAUL_WIDE_WORDS];
	uint64_t old[HAUL_WIDE_WORDS]; /* haul sets these if the op succeeds */
};

/* A buffer that haul grants to the server with a call, and revokes before the call's result. */
struct haul_loan {
	void *buf;
	uint64_t len;
	uint32_t rights;
	uint32_t reserved;
};

#define HAUL_FOREVER UINT32_MAX /* as timeout_ms: no deadline */

struct haul_op {
	uint32_t kind;  /* enum haul_kind */
	uint32_t flags; /* enum haul_flags, and enum haul_priority */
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
	uint32_t credit_class; /* below HAUL_CLASSES. Use a higher class for a nested call */
	uint32_t rights;
	void *reply_buf;
	uint64_t reply_len; /* a longer reply fails with -EMSGSIZE, and its length is in `value` */
	const struct haul_loan *loans;
	struct haul_message *request; /* released when the reply has a result, even a failure */
	const char *name;
	struct haul_ticket *ticket_out;
	uint64_t compare;
	uint64_t operand;
	uint64_t compare_mask;
	uint64_t operand_mask;
	uint32_t expiry_ms; /* 0: the grant lasts until it is revoked or its session ends */
	__extension__ union {
		uint32_t segment_count; /* of a message */
		uint32_t reserved32;
	};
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
	uint64_t value; /* an atomic's old value, a reply's length, a notice or an instance id */
	struct haul_message *message;
	const char *reason; /* explains `status`, or is "". Valid until the queue's next reap */
	__extension__ union {
		uint64_t checksum; /* with HAUL_CHECKSUM: XXH3_64bits() of the data, or of a call's
				      reply */
		uint64_t reserved[2];
	};
};

/*
 * A received message or call. Only haul allocates these, so later versions may add fields.
 * It is valid until it is released, or until its reply has a result.
 */
struct haul_message {
	haul_peer peer;
	void *data; /* aligned to 16 bytes */
	uint64_t len;
	uint32_t method;
	uint32_t count;                    /* of tickets */
	const struct haul_ticket *tickets; /* one for each buffer that was lent, in order */
	uint32_t timeout_ms;               /* the caller's time left when reaped; never 0 */
	uint32_t credit_class;
	uint32_t priority; /* enum haul_priority. Put it in the flags of the ops that serve this */
	uint32_t reserved;
};

/* ---- Queues ---- */

struct haul_queue_attr {
	uint32_t depth;      /* the most ops that are submitted and not yet reaped; 0 for 1024 */
	uint32_t peer_depth; /* the most of those for one peer; for 0, see haul_queue_open(3) */
	uint32_t flags;      /* HAUL_QUEUE_ON_WORKER, and enum haul_priority */
	uint32_t worker;     /* without that flag, queues are spread over the workers */
	uint64_t reserved[4];
};

#define HAUL_QUEUE_ON_WORKER 1u

/* attr may be NULL. */
int haul_queue_open(struct haul_engine *engine, const struct haul_queue_attr *attr,
		    struct haul_queue **queue);

/*
 * Limits the bytes that the queue's ops move in a second. 0 lifts the limit. It slows only ops that
 * were submitted while the queue had a limit. Any thread may call this while the queue is in use.
 */
int haul_queue_set_limit(struct haul_queue *queue, uint64_t bytes_per_second);

typedef void haul_result_fn(void *arg, const struct haul_result *result);

/*
 * Cancels the queue's ops and revokes its grants, and waits until they have ended. If `last` is not
 * NULL, it is called with the result of each op that has not been reaped. Messages that have not
 * been reaped are released.
 */
void haul_queue_close(struct haul_queue *queue, haul_result_fn *last, void *arg);

/*
 * Accepts the whole batch and returns 0, or accepts none of it. -EAGAIN means that the queue is
 * full: reap results and try again. -E2BIG means that the batch can never fit. Replies and revokes
 * always fit. An invalid op is accepted, and its result reports the error.
 *
 * haul copies the ops, with their tickets, names and arrays of segments and loans. The data buffers
 * and ticket_out belong to haul until the op's result.
 *
 * Ops may run in any order, except with HAUL_BARRIER. Messages from one queue to one peer arrive in
 * order if they have the same credit_class and priority.
 */
int haul_submit(struct haul_queue *queue, const struct haul_op *ops, unsigned count);

/*
 * Stores up to `max` results, and returns their number. It waits up to timeout_ms for the first, or
 * without limit for -1. On a reactor's queue, it drives the worker while it has no result.
 *
 * Once the engine is closed and the queue has no ops or results left, it returns -ESHUTDOWN. A
 * thread that was already waiting wakes up and gets that too.
 */
int haul_reap(struct haul_queue *queue, struct haul_result *results, unsigned max, int timeout_ms);

/*
 * Returns a descriptor that becomes readable when a result arrives, and stays readable until
 * haul_reap() returns fewer than `max` results. It also becomes readable when the engine closes.
 */
int haul_queue_fd(struct haul_queue *queue);

/*
 * Gives the queue a result of kind HAUL_GOT_WAKE, unless one is waiting to be reaped. Any thread,
 * or a signal handler, may call this while the queue is in use.
 */
int haul_queue_wake(struct haul_queue *queue);

/*
 * Cancels the queue's ops that have this `user`, and returns their number, which may be 0. It does
 * not wait. Each op still gets its result, and may still succeed.
 */
int haul_cancel(struct haul_queue *queue, const void *user);

/* Submits a HAUL_OP_LOOKUP and waits for its result. Other results stay on the queue. */
int haul_lookup(struct haul_queue *queue, haul_peer peer, const char *name,
		struct haul_ticket *ticket);

#define HAUL_TOPIC_FIRST 0xffffff00u
#define HAUL_TOPIC_NOTICES 0xffffff00u
#define HAUL_TOPIC_PEERS 0xffffff01u

/*
 * A topic is a method number, HAUL_TOPIC_NOTICES or HAUL_TOPIC_PEERS. A peer event goes to every
 * subscribed queue. A message, call or notice goes to only one, preferably a queue of its own
 * priority, and of the worker that received it.
 */
int haul_subscribe(struct haul_queue *queue, uint32_t topic);
int haul_unsubscribe(struct haul_queue *queue, uint32_t topic);

#define HAUL_IN_TURN 1u /* deal calls over the queues that have this flag, in turn */

/*
 * Subscribes with flags. Unless `key_ids` is NULL, it ends with NULL, and the queue gets only what
 * comes from peers that have one of those keys.
 */
int haul_subscribe_with(struct haul_queue *queue, uint32_t topic, uint32_t flags,
			const char *const *key_ids);

/* Frees a message and returns its credit. Releasing a call makes it fail with -ENOMSG. */
int haul_release(struct haul_message *message);

/* ---- Reactors ---- */

/*
 * With reactor=yes the engine starts no worker threads, and the application drives each worker.
 * Poll the worker while it has work. Then arm it, and sleep until its descriptor is readable or its
 * time-out has passed.
 */
unsigned haul_worker_count(const struct haul_engine *engine);
int haul_worker_get(struct haul_engine *engine, unsigned index, struct haul_worker **worker);

/* Runs the worker for about `budget` ops, without blocking. Returns 0 if there was no work. */
int haul_worker_poll(struct haul_worker *worker, unsigned budget);

/* Returns 0 if the caller may now sleep, or -EAGAIN if it should poll again. */
int haul_worker_arm(struct haul_worker *worker);
int haul_worker_fd(const struct haul_worker *worker);

/* How many milliseconds the caller may sleep before it polls again, or -1 for no limit. */
int haul_worker_timeout(const struct haul_worker *worker);

/* ---- Devices and counters ---- */

enum haul_port_features {
	HAUL_PORT_WINDOWS = 1 << 0, /* memory windows, so a grant needs no registration */
	HAUL_PORT_SRQ = 1 << 1,     /* lanes can share a receive queue */
	HAUL_PORT_ATOMICS = 1 << 2, /* the device can execute atomics for HAUL_ATOMIC_NIC */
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
	uint64_t features;   /* enum haul_port_features */
	uint32_t speed_mbps; /* 0 if unknown */
	uint32_t links;      /* more than 1 for a bond */
};

/* Describes the host's RDMA port with this index, whether or not haul uses it. */
int haul_port_describe(struct haul_engine *engine, unsigned index, struct haul_port_info *info,
		       size_t size);

/* A counter that a port's hardware keeps. It covers every process that uses the port. */
struct haul_port_counter {
	char name[HAUL_WORD_MAX]; /* the driver's */
	char kind[HAUL_WORD_MAX]; /* "resends", "out_of_sequence", "rnr", "congestion" or "other" */
	uint64_t value;
};

/* Reads the counter with this index. `port` is an index too, as in haul_port_describe(). */
int haul_port_counter_get(struct haul_engine *engine, unsigned port, unsigned index,
			  struct haul_port_counter *reading, size_t size);

#define HAUL_LATENCY_BUCKETS 32

/* Totals since the engine opened. A field that does not apply to the object is 0. */
struct haul_counters {
	uint64_t ops;    /* ops with a result of any status; for a rail, slices */
	uint64_t errors; /* ops that failed; for a rail, lanes that were lost or did not open */
	uint64_t timeouts;
	uint64_t replays;
	uint64_t bytes;            /* moved by this side's reads, writes and messages */
	uint64_t wrs;              /* work requests, or packets */
	uint64_t doorbells;        /* posts to a QP, or writes to a socket or ring */
	uint64_t completions;      /* CQ entries or acknowledgements for this side's requests */
	uint64_t op_registrations; /* memory registrations made for a single op or grant */
	uint64_t registrations;    /* engine only: all memory registrations */
	uint64_t arena_mapped;     /* engine only: the current size of the arena, in bytes */
	uint64_t arena_used;       /* engine only: bytes that are currently allocated */
	uint64_t latency_ns;       /* the sum of all ops' latencies */
	/*
	 * An op is counted in the first bucket i for which its latency is under 2^(i + 8) ns.
	 * The last bucket also counts all slower ops.
	 */
	uint64_t latency[HAUL_LATENCY_BUCKETS];
	uint64_t datagrams; /* sent, with acknowledgements and resends */
	uint64_t resends;   /* datagrams that were sent again */
};

int haul_engine_counters(struct haul_engine *engine, struct haul_counters *counters, size_t size);
int haul_worker_counters(struct haul_worker *worker, struct haul_counters *counters, size_t size);
int haul_peer_counters(struct haul_engine *engine, haul_peer peer, struct haul_counters *counters,
		       size_t size);
int haul_rail_counters(struct haul_engine *engine, haul_peer peer, unsigned rail,
		       struct haul_counters *counters, size_t size);

/* Formats all counters as Prometheus text. The caller must pass *text to free(). */
int haul_engine_metrics(struct haul_engine *engine, char **text);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
