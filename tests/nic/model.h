/*
 * The model's objects, and the calls between its files.
 *
 * One lock guards the whole model. Posting takes it shared, which writes only a cache line of the
 * calling thread; that is enough to execute work that succeeds at once. Everything else (errors,
 * delays, binds, making and destroying objects) takes it exclusively, so a poster may read any QP,
 * key or link without further care. Functions here need it exclusively unless they say otherwise.
 *
 * Lock order: a QP's post_lock or a CQ's poll_lock, the model, a receive queue, a CQ, the rest.
 */
#ifndef NIC_MODEL_H
#define NIC_MODEL_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "nic.h"

#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

#pragma GCC visibility push(hidden)

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(ptr, type, member) ((type *)(void *)((char *)(ptr)-offsetof(type, member)))
#define NEVER UINT64_MAX
#define NS_PER_US UINT64_C(1000)
#define NS_PER_S UINT64_C(1000000000)

enum {
	CACHE_LINE = 128, /* lines are prefetched in pairs */
	DEVICES = 24,
	USUAL_DEVICES = 4,
	PKEYS = 2,
	GID_TABLE = 16, /* no entry lies beyond this, however long the table is */
	PORT = 1,
	MAX_SGE = 32,
	MAX_KEYS = 1 << 18,
	MAX_QPS = 1 << 16,
	QPS_PER_DEVICE = MAX_QPS / USUAL_DEVICES,
	PSN_MASK = 0xffffff,
	RETRY_MAX = 7,
	ACCESS_REMOTE = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
};

enum fabric {
	FABRIC_ROCE,
	FABRIC_IB,
	FABRIC_IWARP,
	FABRIC_EFA,
};

enum feature {
	HAS_SRQ = 1 << 0,
	HAS_LAST_WQE = 1 << 1,
	HAS_MW = 1 << 2,
	HAS_WR_API = 1 << 3,
	HAS_CQ_EX = 1 << 4,
	HAS_TD = 1 << 5,
	HAS_ODP = 1 << 6,
	HAS_DMABUF = 1 << 7,
	HAS_ROCE_V1 = 1 << 8,
	KEEPS_DEAD_CQES = 1 << 9,
	REFUSES_POST_IN_ERR = 1 << 10,
	LIMITS_WINDOWS = 1 << 11,
	FALSIFIES_READS = 1 << 12,
	BLAMES_OLDEST = 1 << 13,     /* an error goes to the first WR since the last completion */
	MISNAMES_RECEIVES = 1 << 14, /* ibv_wc_read_opcode() gives IBV_WC_SEND for them */
	CLAIMS_MW = 1 << 15,         /* in its attributes, though its provider has none */
	LOSES_RESULTS = 1 << 16,
	REFUSES_SILENTLY = 1 << 17, /* a QP that refuses a request fails without an event */
	BREAKS_CHAINS = 1 << 18,    /* ibv_wr_complete() writes a header for the last WR only */
	HAS_ECE = 1 << 19,
};

struct profile {
	const char *name;
	enum fabric fabric;
	uint32_t vendor;
	uint32_t max_sge, max_sge_rd, max_inline;
	enum ibv_atomic_cap atomics;
	unsigned int features;
	struct nic_limits limits;
};

struct spin {
	atomic_bool held;
};

struct event {
	TAILQ_ENTRY(event) entry;
	atomic_uint *unacked; /* the counter of the object that this event pins, or NULL */
	union {
		struct ibv_async_event async;
		struct ibv_cq *cq;
		struct rdma_cm_event cm;
	};
	uint8_t private_data[];
};

/* A queue whose descriptor is readable while it holds an event. It has its own lock. */
struct events {
	struct spin lock;
	int fd;
	TAILQ_HEAD(, event) queue;
};

struct fault {
	uint32_t skip, count, one_in;
	uint64_t random;
};

struct rail {
	struct nic_link link;
	bool down;
};

struct device {
	struct ibv_device ibv;
	unsigned int index; /* the other end of the rail is index ^ 1 */
	char name[16];      /* in nic.h */
	bool removed, adopted, owns_decoy;
	uint32_t decoy; /* the address from nic_add_gid(), in host order, or 0 */
	struct rail *rail;
	struct nic_limits limits;
	uint64_t busy_until; /* when a slow link has sent all that it was given */
	struct context *cm_context;
	struct nic_counts counts; /* without the work of live QPs */
	atomic_uint armed;        /* a bit for each fault that is on */
	_Atomic uint64_t faults_taken;
	struct fault faults[NIC_FAULT_KINDS];
	uint8_t next_tag;
	uint32_t first_free_key;
	struct key *keys[MAX_KEYS];
};

struct context {
	struct verbs_context verbs;
	LIST_ENTRY(context) entry;
	struct device *device;
	struct events events;
	unsigned int users;
	bool dead;
	bool of_cm;
};

struct td {
	struct ibv_td ibv;
	unsigned int users;
};

struct pd {
	struct ibv_pd ibv;
	struct pd *root; /* itself, unless this is a parent domain */
	struct td *td;
	unsigned int users;
};

/* What an lkey or rkey opens. */
struct key {
	uint32_t value;
	unsigned int access;
	const struct pd *root;
	uint64_t iova, length;
	uintptr_t host;
	bool window, dmabuf;
};

struct cqe {
	struct ibv_wc wc;
	struct qp *qp;   /* NULL once it is destroyed */
	uint64_t sq_end; /* polling this frees the send queue up to here; 0 for a receive */
};

struct cq {
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
	};
	unsigned int users;
	atomic_uint unacked;
	atomic_bool overrun;
	bool single_threaded;
	struct spin poll_lock; /* from start_poll to end_poll */
	struct ibv_wc current;
	struct spin lock;
	bool armed, solicited_only;
	uint32_t head;
	atomic_uint count;
	struct cqe ring[];
};

struct recv {
	uint64_t wr_id;
	uint32_t num_sge;
	struct ibv_sge sge[];
};

struct rq {
	struct spin lock;
	const struct pd *root;
	uint32_t depth, max_sge, head, count;
	bool starved; /* a SEND is waiting for the next receive */
	char *ring;
};

struct srq {
	struct ibv_srq ibv;
	struct rq rq;
	unsigned int users;
};

struct ah {
	struct ibv_ah ibv;
	struct device *remote; /* NULL if the address leads nowhere */
	uint32_t used_by;      /* the QP of its latest WR, */
	uint64_t used_until;   /* and the position after that */
};

struct datagram {
	struct device *from, *to;
	uint32_t from_qp, to_qp, qkey, length;
	uint16_t pkey_index;
};

struct wqe {
	uint64_t wr_id;
	enum ibv_wr_opcode opcode;
	unsigned int flags;
	enum nic_fault fault; /* NIC_FAULT_KINDS for none */
	uint32_t num_sge, rkey;
	__be32 imm;
	uint64_t length, remote_addr;
	union {
		struct {
			uint64_t compare_add, swap;
		};
		struct {
			uint32_t mr_key;
			unsigned int mw_access;
			uint64_t mw_length;
		};
		struct {
			struct device *to;
			uint32_t to_qp, qkey;
		};
	};
	uint64_t send_at, due; /* 0 until it is scheduled */
	void *sent;            /* a write's bytes, once they are on the wire */
	struct ibv_sge sge[];  /* or the inline bytes */
};

struct work {
	uint64_t posts, doorbells, signaled, inlined, writes, reads, sends, atomics, binds, bytes;
	uint64_t rnr_waits;
};

TAILQ_HEAD(landings, landing);

struct qp {
	struct ibv_qp_ex ex;
	LIST_ENTRY(qp) entry;
	struct device *device;
	struct device *remote; /* NULL if the address leads nowhere */
	const struct pd *pd;
	struct rq *rq; /* own_rq, or the SRQ's */
	_Atomic enum ibv_qp_state state;
	struct ibv_qp_attr attr;
	uint32_t gid_type, ece;
	uint64_t send_ops; /* 0 unless made for ibv_wr_* */
	bool signal_all, withhold_flush;
	atomic_uint unacked;
	struct ibv_qp_cap cap; /* never changes, so it needs no lock */
	char *sq;
	size_t wqe_size;
	uint32_t sq_mask;

	/* Send queue positions only grow: freed <= reported <= done <= posted <= built. */
	alignas(CACHE_LINE) struct spin post_lock;
	_Atomic uint64_t freed;
	uint64_t reported, done, posted, built;
	int build_error;
	uint64_t give_up_at; /* while the first WR waits for its target, else 0 */
	bool in_rnr;
	struct landings hidden;
	struct work work;

	alignas(CACHE_LINE) struct rq own_rq;
	uint64_t overruns; /* under its receive queue's lock */
};

struct model {
	const char *spoilt;
	uintptr_t refused, refused_end;
	unsigned int device_count;
	bool has_namespace;
	uint8_t site_tos, site_sl;
	uint16_t site_pkey_index;
	void (*_Atomic on_command)(const char *verb);
	void (*_Atomic on_datagram)(const struct nic_datagram *datagram);
	const struct profile *profile;
	struct rail rails[DEVICES / 2];
	uint64_t memlock, pinned;
	uint64_t cm_ids, cm_channels;
	bool fixed_keys;
	LIST_HEAD(, context) contexts;
	LIST_HEAD(, qp) qps;
	struct qp *qp_table[MAX_QPS];
	struct device devices[DEVICES];
};

extern struct model model;

/* sync.c: none of these needs the lock. */
void *zalloc(size_t size);
uint64_t now_ns(void);
bool spin_try(struct spin *spin);
void spin_lock(struct spin *spin);
void spin_unlock(struct spin *spin);
void lock_shared(void);
void unlock_shared(void);
int lock_model(void);
void unlock_model(const int *unused);
void wake_at(uint64_t time);
void stop_thread(void); /* must not hold the lock */
int events_open(struct events *events);
void events_close(struct events *events);
void events_push(struct events *events, struct event *event);
struct event *events_pop(struct events *events);
struct event *events_take(struct events *events, const atomic_uint *unacked);
int events_settle(struct events *first, struct events *second, atomic_uint *unacked,
		  const char *call); /* needs the lock, and may drop it for a while */

/* Holds the model exclusively to the end of the block. */
#define EXCLUSIVE() const int held __attribute__((cleanup(unlock_model), unused)) = lock_model()

/* The same, for a verb that would be a command to the firmware. */
#define COMMAND()                                                                                  \
	command(__func__);                                                                         \
	EXCLUSIVE()

/* control.c: none of these needs the lock, and command() must not have it. */
int violation(int error, const char *format, ...) __attribute__((format(printf, 2, 3)));
void command(const char *verb);
bool fault_hits(struct device *device, enum nic_fault kind);

/* device.c */
const struct profile *profile_find(const char *name);
struct context *context_open(struct device *device);
void context_close(struct context *context);
void context_raise(struct context *context, struct ibv_async_event async, atomic_uint *unacked);
int context_admit(struct ibv_context *ibv, enum nic_fault fault);
int context_release(struct ibv_context *ibv);

/* address.c */
uint16_t pkey_at(unsigned int index);
__be64 device_guid(const struct device *device);
uint16_t device_lid(const struct device *device);
uint32_t device_ip(const struct device *device);
uint32_t device_ip_gid_index(const struct device *device);
bool device_gid(const struct device *device, uint32_t index, struct ibv_gid_entry *entry);
struct device *device_route(struct device *from, const struct ibv_ah_attr *ah);

/* datagram.c: the first needs the lock only shared. */
void datagram_send(const struct datagram *datagram, const char *bytes);
void datagrams_run(uint64_t now);
void datagrams_count(const struct device *device, struct nic_counts *counts);
void datagrams_reset(void);

/* memory.c: the first needs the lock only shared, and the second must not hold it. */
bool key_translate(const struct device *device, const struct pd *root, uint32_t value,
		   uint64_t addr, uint64_t length, unsigned int access, char **host);
bool key_is_dmabuf(const struct device *device, uint32_t value);
bool is_device_memory(uint64_t addr);
const char *window_bind(const struct qp *qp, const struct wqe *wqe);
void memory_install(struct verbs_context *verbs);

/* cq.c: cq_push needs the lock only shared. */
void cq_push(struct ibv_cq *ibv, const struct cqe *cqe, bool solicited);
void cq_forget(struct ibv_cq *ibv, const struct qp *qp);
void cq_install(struct verbs_context *verbs);

/* qp.c */
const char *check_address(const struct device *device, const struct ibv_ah_attr *ah);
void qp_raise(struct qp *qp, enum ibv_event_type type);
void qp_fail(struct qp *qp);
void qp_flush(struct qp *qp);
void qp_add_work(const struct qp *qp, struct nic_counts *counts);
void qp_install(struct verbs_context *verbs);

/* recv.c */
void rq_init(struct rq *rq, const struct pd *pd, uint32_t depth, uint32_t max_sge);
const struct recv *rq_first(const struct rq *rq);
void rq_complete(struct qp *qp, struct ibv_wc wc, bool solicited);
void recv_install(struct verbs_context *verbs);

/* post.c */
void post_install(struct verbs_context *verbs);
void post_install_qp(struct ibv_qp_ex *ex);

/* execute.c */
enum wait {
	WAIT_NONE,
	WAIT_RTR,
	WAIT_RECV,
};

/* How an attempt at a WR went. Unless it succeeded, it has changed nothing. */
struct outcome {
	enum ibv_wc_status status;
	enum wait wait;
	const char *misuse;
	struct qp *target; /* the QP that is waited for, or that fails too */
	enum ibv_wc_status recv_status;
};

struct outcome execute(struct qp *qp, struct wqe *wqe);
void move_bytes(char *to, const char *from, size_t length);
void *capture(const struct qp *qp, const struct wqe *wqe);
struct qp *target_of(const struct device *remote, uint32_t from, uint32_t to);
void sq_complete(struct qp *qp, enum ibv_wc_status status);

/* wire.c: wire_run_fast needs the lock only shared, and says whether it finished the queue. */
bool wire_run_fast(struct qp *qp);
void wire_run(struct qp *qp);
void wire_run_all(void);
void wire_reschedule(void);
void wire_abandon(struct qp *qp);
void wire_hide(struct qp *qp, char *host, bool dmabuf, void *bytes, uint64_t length);
void wire_reveal(struct qp *qp);
void wire_reveal_all(void);
void wire_count(const struct device *device, struct nic_counts *counts);
void wire_reset(void);

/* cm.c */
void cm_run(void);
void cm_remove_device(const struct device *device);
void cm_reset(void);

static inline bool has(enum feature feature)
{
	return model.profile->features & feature;
}

static inline struct context *to_context(struct ibv_context *ibv)
{
	return container_of(ibv, struct context, verbs.context);
}

static inline struct device *device_of(struct ibv_context *ibv)
{
	return to_context(ibv)->device;
}

static inline struct qp *qp_find(uint32_t qp_num)
{
	struct qp *qp = model.qp_table[qp_num % MAX_QPS];

	return qp && qp->ex.qp_base.qp_num == qp_num ? qp : NULL;
}

static inline struct wqe *wqe_at(const struct qp *qp, uint64_t position)
{
	return (struct wqe *)(void *)(qp->sq + (position & qp->sq_mask) * qp->wqe_size);
}

static inline bool is_ud(const struct qp *qp)
{
	return qp->ex.qp_base.qp_type == IBV_QPT_UD;
}

static inline bool is_atomic(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static inline bool is_send(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
}

/* The rail between two devices; a device talks to itself over a perfect one. */
static inline const struct rail *rail_between(const struct device *from, const struct device *to)
{
	static const struct rail perfect;

	return !to || to == from ? &perfect : from->rail;
}

static inline void *fail_null(int error)
{
	errno = error;
	return NULL;
}

static inline int fail_int(int error)
{
	errno = error;
	return -1;
}

#pragma GCC visibility pop

#endif
