/*
 * The verbs transport's own objects. Each field belongs to the thread that its comment names.
 *
 *   verbs ── adapter (a device) ── worker device (what one worker has on it) ── lanes and windows
 *
 * The control thread makes and connects QPs. A worker device's CQ may have no lock, so only its
 * worker posts, polls or destroys a QP, which cleans the CQ. The two talk by mail.
 */
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/job.h"
#include "lane/transport.h"

#define TAG_SLOT_BITS 13
#define WORKER_DEVICE_LANES (1U << TAG_SLOT_BITS)
#define VENDOR_SOFT_ROCE 0xffffff
#define VENDOR_MELLANOX 0x02c9
#define BOUNCE_SIZE ((uint32_t)(32 * KIB))
#define BOUNCE_ALIGN 64U
#define ATOMIC_SIZE 8U
#define DUMMY_READ_SIZE 8U

/*
 * A wr_id is a purpose, a lane's handle (its generation above its slot), and a number: a slice's
 * in the ledger, or a receive buffer's.
 */
enum wr_kind {
	WR_SLICE,
	WR_RECEIVE,
	WR_PROBE,
	WR_BIND
};

#define TAG_SHIFT 32
#define WR_KIND_SHIFT 62
#define TAG_MASK ((1U << (WR_KIND_SHIFT - TAG_SHIFT)) - 1)

static inline uint64_t wr_id_make(enum wr_kind kind, uint32_t tag, uint32_t number)
{
	return (uint64_t)kind << WR_KIND_SHIFT | (uint64_t)tag << TAG_SHIFT | number;
}

static inline uint32_t tag_slot(uint32_t tag)
{
	return tag & (WORKER_DEVICE_LANES - 1);
}

/* Registered memory of the transport's own. */
struct buffer {
	uint8_t *bytes;
	size_t size;
	struct ibv_mr *mr;
};

struct verbs_worker {
	_Alignas(CACHE_LINE) struct mailbox mailbox;
	struct list worker_devices; /* those that it polls */
	struct list windows;        /* all of them, which may outlive their worker device */
	struct list closing;        /* windows whose bind failed, and that are owed done() */
};

/* The control thread's, but for `workers`. */
struct verbs {
	struct transport transport;
	struct transport_host *host;
	const struct config *config;
	pthread_mutex_t lock; /* for describe(): the list, and each adapter's state and ports */
	struct list adapters;
	uint32_t epoch;
	uint64_t next_scan;

	struct job_thread
		job_thread; /* adds and releases devices, and destroys QPs that take long */
	struct job_thread connector; /* takes QPs to RTS, for direct bring-up */
	bool closing;
	struct poller mail_poller; /* the mailbox's, nested in the control thread's poller */
	struct watch mail_watch;
	struct mailbox mailbox;

	struct rdma_event_channel *cm;
	struct watch cm_watch;
	struct list accepting; /* lanes that a connection request may name */

	struct verbs_worker workers[];
};

struct deferred_id {
	struct rdma_cm_id *id;
	struct deferred_id *next;
};

/* What a port keeps however it changes. */
struct port_bringup {
	struct rdma_cm_id *listener;
	struct deferred_id *deferred;
	bool prefers_direct; /* because rdma_cm has failed here */
	bool direct_works;
};

struct adapter_port {
	struct port port;
	struct haul_port_info info;
	bool allowed;
	bool needs_grh;
	union ibv_gid gid;
	enum ibv_mtu mtu;
	struct port_bringup bringup;
};

/* The configuration's numbers, with each "auto" settled for one device. */
struct limits {
	uint32_t send_depth, receive_depth, bind_depth, cq_depth;
	uint32_t sges[2]; /* for SLICE_READ and SLICE_WRITE */
	uint32_t inline_size, signal_interval, chain_length;
	uint8_t reads_out, reads_in;
};

enum adapter_state {
	ADAPTER_DECLINED,  /* not used, for `reason` */
	ADAPTER_JOINING,   /* the job thread is registering the engine's memory */
	ADAPTER_LIVE,      /* in use */
	ADAPTER_REMOVED,   /* waiting for its lanes to be destroyed */
	ADAPTER_LEAVING,   /* waiting for the workers to close its worker devices */
	ADAPTER_RELEASING, /* the job thread is closing it */
	ADAPTER_GONE
};

struct adapter {
	struct device device;
	struct verbs *verbs;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_device_attr_ex attr;
	struct limits limits;
	bool srq, odp, wr_api, has_windows;
	struct buffer dummy_source; /* what peers read to flush their writes, and to prove a lane */
	struct buffer
		dummy_sink; /* where this side's such reads land, a cache line for each worker */

	/* The control thread's. */
	struct list node;
	enum adapter_state state;
	char reason[HAUL_TEXT_MAX];
	bool unopened; /* so each scan tries again: udev may not have set its permissions yet */
	struct adapter_port *ports;
	uint8_t port_count;
	struct watch events;
	uint32_t lanes;
	struct job job;
	char join_failure[HAUL_TEXT_MAX]; /* the job thread's, until the job is done */
	bool cm_was_used;                 /* likewise */
	struct mail worker_device_closed;

	pthread_rwlock_t open; /* read-locked by registrations, to keep the context from closing */
	pthread_mutex_t lock; /* for `pins`, and so that no worker device is made after a removal */
	struct list registrations;
	struct worker_device *_Atomic worker_devices[WORKERS_MAX];
};

struct verbs_registration {
	struct registration registration;
	struct ibv_mr *mr; /* NULL once the adapter is closed */
	bool bindable;
	struct list node;
};

/* Type 1 windows are bound through a QP that is connected to itself. */
struct binder {
	struct ibv_qp *qp;
	struct list free, waiting, posted;
	uint32_t posted_count;
	uint32_t generation;
	uint64_t retry_at;
	bool stale; /* the CQ may still hold entries of the last QP */
};

/* The worker's, except where it says otherwise. */
struct worker_device {
	struct ibv_cq *cq;
	struct ibv_cq_ex *cq_ex; /* the same one, where it can be polled that way */
	uint32_t room;           /* CQ entries that no WR has a claim on */
	uint32_t room_due;       /* those of destroyed QPs, free once the CQ has been empty */
	uint32_t receive_room;   /* without an SRQ: entries for the lanes' own receives */
	uint32_t receive_room_due;
	uint32_t emptied; /* how often the CQ has been found empty */
	uint32_t polled;  /* entries taken from it */
	bool armed, peeked;
	struct ibv_wc peek; /* taken by arm(), which may not call back */
	struct list node;
	struct list starved;
	struct binder binder;

	struct adapter *adapter;
	unsigned worker;
	struct ibv_comp_channel *channel;
	struct watch watch;
	struct ibv_td *td;
	struct ibv_pd *pd; /* the adapter's, or a parent domain of it and `td` */
	struct mail leave;

	/* The control thread makes these for the first lane. */
	struct ibv_srq *srq;
	struct buffer frames;

	struct verbs_lane *lanes[WORKER_DEVICE_LANES];

	/* The control thread's. Odd while the slot is taken. */
	uint16_t generations[WORKER_DEVICE_LANES];
};

enum bringup_bits {
	CAN_CM = 1 << 0,
	CAN_DIRECT = 1 << 1,
	PREFERS_DIRECT = 1 << 2
};

/* One end of a lane, as its endpoint tells it. */
struct lane_end {
	uint8_t bringup;  /* enum bringup_bits */
	uint16_t cm_port; /* where an accepting end listens */
	uint32_t qp_num, psn;
	uint16_t lid;
	union ibv_gid gid;
	bool infiniband, needs_grh;
	uint8_t mtu; /* enum ibv_mtu */
	uint8_t reads_out, reads_in;
	uint32_t max_message, max_frames;
	uint32_t tag;
	uint64_t dummy_address;
	uint32_t dummy_rkey;
};

/* The bits of a lane's `to_worker`. */
enum lane_request {
	LANE_PROBE = 1 << 0,
	LANE_DESTROY = 1 << 1
};

enum verbs_lane_stage {
	VERBS_LANE_CREATED,
	VERBS_LANE_CONNECTING,
	VERBS_LANE_OPEN,
	VERBS_LANE_FAILED
};

/* In a slice's scratch, below where its bytes end in the ring. */
enum scratch_bits {
	BOUNCE_HELD = 1 << 0,
	BOUNCE_RESULT = 1 << 1, /* they are to be copied to the slice's buf */
	ENDS_GROUP = 1 << 2     /* no later slice shares its completion */
};

/* Each ledger entry is one WR. The worker's, down to the comment that says otherwise. */
struct verbs_lane {
	struct lane lane;
	struct worker_device *worker_device;
	struct ibv_qp *qp;
	struct ibv_qp_ex *qp_ex; /* the same one, where it takes ibv_wr_*() */
	uint32_t tag;
	uint32_t depth; /* 0 once nothing more may be posted */
	uint32_t inline_size;
	bool doubts_reads; /* see needs_trailing_read() */
	bool vague_errors; /* see switch_key() */
	uint64_t key;      /* of the last WR, if so */

	struct ibv_send_wr *chain, *next_wr, *chain_full;
	struct ibv_sge *sges, *next_sge, *sges_full;
	uint32_t until_signal;
	uint64_t unsignaled_bytes;
	bool owes_read; /* its room in the CQ is taken already */
	int post_error; /* for flush() to report */

	uint32_t polled; /* as ledger.done, but errors advance it too */
	bool stuck;      /* ledger.done goes no further */
	bool probing, attached, stopped;
	struct list starved;

	struct buffer bounce; /* BOUNCE_SIZE, then its own receives */
	uint32_t bounce_head, bounce_tail;
	uint32_t receives; /* its own, where there is no SRQ */

	uint64_t stopped_at;
	uint32_t expected;      /* where `reaped` ends, once every WR has been flushed */
	uint32_t quiet_emptied; /* worker device.emptied, when no more could be added to the CQ */
	uint32_t quiet_polled;  /* and worker device.reaped */
	bool quiet;
	_Atomic bool last_wqe;

	struct mail to_worker, to_control;
	enum ibv_wc_status probe_status;

	/* The control thread's. The ends are fixed before the worker sees them. */
	struct adapter_port *port;
	struct lane_end local, remote;
	enum verbs_lane_stage stage;
	bool direct;
	struct rdma_cm_id *id;
	struct list accepting;
	struct connecting *connecting; /* while the connector has the QP */
	struct job destroy_job;        /* of a QP that its worker has only reset */
	struct ibv_qp_attr attr;       /* read back from the connected QP */
};

static inline struct verbs *verbs_of(struct transport *transport)
{
	return container_of(transport, struct verbs, transport);
}

static inline struct adapter *adapter_of(struct device *device)
{
	return container_of(device, struct adapter, device);
}

static inline struct verbs_lane *verbs_lane_of(struct lane *lane)
{
	return container_of(lane, struct verbs_lane, lane);
}

static inline struct verbs *verbs_of_lane(const struct verbs_lane *lane)
{
	return lane->worker_device->adapter->verbs;
}

static inline struct verbs_worker *verbs_worker_of(const struct worker_device *worker_device)
{
	return &worker_device->adapter->verbs->workers[worker_device->worker];
}

static inline bool is_soft_roce(const struct adapter *adapter)
{
	return adapter->attr.orig_attr.vendor_id == VENDOR_SOFT_ROCE;
}

/*
 * Whether a slice is done only once a READ behind it has succeeded. That is what makes a write
 * visible. And Soft-RoCE reports success for a READ that it abandons, as when the first packet of
 * the response could not be sent. The only sign is that it then flushes the next WR.
 */
static inline bool needs_trailing_read(const struct verbs_lane *lane, const struct slice *slice)
{
	return slice->kind == SLICE_READ ? lane->doubts_reads : slice->flags & SLICE_VISIBLE;
}

static inline uint64_t auto_or(uint64_t setting, uint64_t otherwise)
{
	return setting == CONFIG_AUTO ? otherwise : setting;
}

static inline uint32_t mtu_bytes(enum ibv_mtu mtu)
{
	return 128U << mtu;
}

/* Most verbs return an errno. This leaves it in errno, as the others do, for fail_errno(). */
static inline bool verb_failed(int result)
{
	if (result > 0)
		errno = result;
	return result != 0;
}

/* Once the kernel has taken a device away, it has destroyed everything, and says EIO. */
static inline bool verb_destroyed(int result)
{
	return !verb_failed(result) || errno == EIO;
}

/* adapter.c */
struct adapter *adapter_new(struct verbs *verbs, struct ibv_device *device);
int adapter_open(struct adapter *adapter, struct ibv_device *device);
void adapter_close(struct adapter *adapter);
void adapter_free(struct adapter *adapter);
void adapter_set_state(struct adapter *adapter, enum adapter_state state, const char *reason);
struct adapter *adapter_find(struct verbs *verbs, const char *name);
int verbs_watch(struct poller *poller, struct watch *watch);

/* limits.c */
int limits_settle(struct adapter *adapter);
int limits_try(struct adapter *adapter);
int limits_check(const struct adapter *adapter, const char *key, uint64_t value, uint64_t most);

/* port.c */
int ports_check_names(struct verbs *verbs);
int ports_check_settings(const struct adapter *adapter);
bool ports_refresh(struct adapter *adapter);
size_t verbs_ports(struct transport *transport, struct port ports[PORTS_MAX]);
int verbs_describe(struct transport *transport, unsigned index, struct haul_port_info *info);

/* hotplug.c */
int hotplug_open(struct verbs *verbs);
uint64_t verbs_tick(struct transport *transport, uint64_t now);
void adapter_remove(struct adapter *adapter, const char *why);
void adapter_advance(struct adapter *adapter);

/* pin.c */
int verbs_register_memory(struct device *device, const struct registration_request *request,
			  struct registration **registration);
int verbs_deregister_memory(struct registration *registration);
int buffer_open(struct buffer *buffer, struct adapter *adapter, size_t size, unsigned access);
void buffer_close(struct buffer *buffer);
int fail_pinning(const struct adapter *adapter, const char *what);

/* worker device.c */
int worker_device_get(struct adapter *adapter, unsigned worker,
		      struct worker_device **worker_device);
int worker_device_open_srq(struct worker_device *worker_device);
void worker_device_close(struct worker_device *worker_device);
int worker_device_post_receive(struct worker_device *worker_device, struct verbs_lane *lane,
			       uint32_t index);
uint8_t *worker_device_frame(const struct worker_device *worker_device,
			     const struct verbs_lane *lane, uint32_t index);

/* window.c */
struct window *binder_take_window(struct worker_device *worker_device);
void verbs_window_bind(struct window *generic, const struct registration *over, void *base,
		       uint64_t length, uint32_t rights);
void verbs_window_return(struct window *generic);
void binder_completed(struct worker_device *worker_device, const struct ibv_wc *wc);
void binder_poll(struct worker_device *worker_device, bool emptied);
void binder_close(struct worker_device *worker_device);
unsigned windows_finish(struct verbs_worker *worker);
void windows_free(struct verbs_worker *worker);

/* qp.c */
struct ibv_qp *qp_create(const struct adapter *adapter, struct ibv_pd *pd,
			 struct ibv_qp_init_attr *init, bool wr_api);
int qp_connect(struct verbs_lane *lane, const struct ibv_qp_attr *route);
struct ibv_qp_attr qp_direct_route(const struct verbs_lane *lane);
int qp_connect_loopback(struct adapter *adapter, struct ibv_qp *qp);
void qp_stop(struct ibv_qp *qp);
void verbs_settings(struct lane *generic, struct config *settings);

/* endpoint.c */
int endpoint_make(struct verbs_lane *lane, struct endpoint *endpoint);
int endpoint_agree(struct verbs_lane *lane, const struct endpoint *endpoint);
const char *endpoint_direct_key(const struct config *config);

/* cm.c */
int cm_prepare(struct verbs_lane *lane);
int cm_connect(struct verbs_lane *lane);
void cm_forget(struct verbs_lane *lane);
void port_stop_listening(struct adapter_port *port);
void adapter_mark_removed(struct adapter *adapter, const char *why);
void verbs_ports_changed(struct verbs *verbs);
void ports_destroy_ids(struct adapter *adapter);

/* direct.c */
int direct_connect(struct verbs_lane *lane);
bool direct_withdraw(struct verbs_lane *lane);

/* lane.c */
int verbs_create(struct transport *transport, const struct lane_spec *spec, struct lane **created,
		 struct endpoint *local);
int verbs_connect(struct lane *generic, const struct endpoint *remote, int socket);
void verbs_destroy(struct lane *generic);
int verbs_attach(struct lane *generic);
void verbs_stop(struct lane *generic);
bool verbs_drained(struct lane *generic);
bool verbs_detach(struct lane *generic);
struct verbs_lane *verbs_lane_new(struct worker_device *worker_device,
				  const struct lane_spec *spec);
int verbs_lane_create_qp(struct verbs_lane *lane);
void verbs_lane_give_up(struct verbs_lane *lane);
void verbs_lane_release(struct verbs_lane *lane);
void verbs_lane_opened(struct verbs_lane *lane);
void verbs_lane_lost(struct verbs_lane *lane, int error);
void verbs_lane_probed(struct verbs_lane *lane, enum ibv_wc_status status);

/* post.c */
int chain_init(struct verbs_lane *lane);
int verbs_post(struct lane *generic, const struct work *work);
unsigned verbs_post_burst(struct lane *generic, struct burst *burst);
int verbs_send(struct lane *generic, const void *header, uint32_t header_length,
	       const void *payload, uint32_t payload_length);
void verbs_flush(struct lane *generic);
int verbs_post_probe(struct verbs_lane *lane);

/* complete.c */
unsigned verbs_poll(struct transport *transport, unsigned index);
bool verbs_arm(struct transport *transport, unsigned index);
