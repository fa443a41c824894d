/* A lane over a reliable connected QP. */
#pragma once

#include "transport/verbs/endpoint.h"
#include "transport/verbs/proxy.h"
#include "transport/verbs/worker_device.h"

/* The bounce ring holds bundles, the results of atomics, and slices of unregistered memory. */
#define BOUNCE_SIZE ((uint32_t)(32 * KIB))
#define BOUNCE_ALIGN 64U
#define BUNDLES_MAX 64U /* that have not completed */

/* The low bits of a slice's `scratch`. The rest is where its bytes end in the bounce ring. */
enum scratch_bits {
	BOUNCE_HELD = 1 << 0,   /* the slice has bytes in the ring */
	BOUNCE_RESULT = 1 << 1, /* they are copied to its `buf` when it completes */
	ENDS_GROUP = 1 << 2,    /* no later slice shares its completion */
	JOINS_NEXT = 1 << 3     /* the next slice is in the same work request (WR) */
};

/* See chain.h. */
struct chain {
	struct ibv_qp_ex *qp_ex; /* NULL while the chain is a list */
	uint32_t length, most;   /* in WRs */
	struct ibv_send_wr *wrs, *next_wr;
	struct ibv_sge *sges, *next_sge;
};

/* A lane's bundles are numbered for ever, modulo 2^32: done <= posted <= closed. */
struct bundles {
	uint32_t done, posted, closed;
	struct bundle_place {
		uint32_t start, length; /* in the bounce ring */
	} places[BUNDLES_MAX];
};

/* How far the device thread has got with a lane. */
enum verbs_lane_stage {
	VERBS_LANE_CREATED,    /* waits for its QP, and then for the other end's endpoint */
	VERBS_LANE_CONNECTING, /* the engine waits for opened() */
	VERBS_LANE_OPEN,       /* the engine may give it to its worker */
	VERBS_LANE_FAILED      /* lost, or being destroyed. The engine hears no more of it */
};

/* The bits of a lane's `to_worker`. Both are for a lane that has not been attached. */
enum lane_request {
	LANE_PROBE = 1 << 0, /* post a dummy READ of `probe_length` bytes, to test the path */
	LANE_DETACH = 1 << 1 /* end the QP, and answer with the mail of `destroy_job` */
};

struct verbs_lane {
	struct lane lane;

	/* ---- The device thread sets these first. Then they are the worker's ---- */
	struct worker_device *worker_device;
	struct ibv_qp *qp;
	struct ibv_qp_ex *qp_ex; /* the same QP, if it takes ibv_wr_*() */
	uint32_t tag;            /* see wr_id.h */
	uint32_t depth;          /* the most WRs outstanding; 0 while nothing may be posted */
	uint32_t inline_size, signal_interval;
	uint8_t local_slot;      /* of its device */
	bool false_read_success; /* the adapter's quirks of these names, close at hand */
	bool blames_oldest;

	/* ---- The worker's: posting ---- */
	struct chain chain;
	/* The WRs that have not completed. A slice counts as one even if it shares its WR. */
	uint32_t held;
	int post_error;

	/* ---- The worker's: completing ---- */
	uint32_t polled; /* like ledger.done, but failed WRs advance it too */
	bool stuck;      /* after an error, ledger.done goes no further */
	bool probing, attached, stopped;
	bool wr_failed;      /* one of its own WRs has made the QP fail */
	bool found_failed;   /* the QP had failed before it was stopped */
	bool has_turn;       /* at the front of `starved` */
	struct list starved; /* in the worker device's list */
	struct index_entry by_qp;

	struct buffer bounce; /* the ring of BOUNCE_SIZE, and then the lane's own receive buffers */
	uint32_t bounce_head, bounce_tail;
	uint32_t receives; /* how many of those there are; 0 with an SRQ */
	struct bundles bundles;

	/* ---- The worker's: draining ---- */
	uint64_t stopped_at;
	uint32_t quiet_emptied; /* the device's `emptied` and `polled` when `quiet` was set */
	uint32_t quiet_polled;
	bool quiet; /* the QP will add nothing more to the CQ */

	/* ---- Between the worker and the device thread ---- */
	_Atomic bool last_wqe; /* the device thread has seen IBV_EVENT_QP_LAST_WQE_REACHED */
	_Atomic bool fatal;    /* it has seen the QP fail, and not by refusing a key */
	struct mail to_worker, probed;
	uint32_t probe_length;
	struct ibv_wc probe; /* travels with `probed` */

	/* ---- Between the control thread and the device thread ---- */
	struct verbs *verbs;
	struct proxy proxy;

	/* ---- The device thread's. Once it is connected, the others may read them ---- */
	struct list unmade; /* in the transport's list */
	uint8_t address;    /* which of its port's it uses */
	uint8_t gid_index;
	struct adapter_port *port;
	struct lane_end local, remote;
	enum verbs_lane_stage stage;
	bool direct; /* it connects without rdma_cm */
	struct rdma_cm_id *id;
	struct index_entry accepting;  /* in the transport's index */
	struct connecting *connecting; /* while the connector thread has the QP */
	struct job destroy_job;        /* for a QP that its worker has only reset */
	struct ibv_qp_attr attr;       /* read back from the connected QP */
};

static inline struct verbs_lane *verbs_lane_of(struct lane *lane)
{
	return container_of(lane, struct verbs_lane, lane);
}

/*
 * Whether a slice is done only when a dummy READ behind it has succeeded. A write's own completion
 * shows that the remote NIC has the bytes, and the READ shows that the remote CPU can see them. For
 * a read, see QUIRK_FALSE_READ_SUCCESS.
 */
static inline bool needs_trailing_read(const struct verbs_lane *lane, const struct slice *slice)
{
	return slice->kind == SLICE_READ ? lane->false_read_success : slice->flags & SLICE_VISIBLE;
}

/*
 * What an atomic's result holds until the device writes it, for QUIRK_LOSES_ATOMIC_RESULT. A word
 * that really has this value puts its atomic in doubt too. So the value is random, as a lane's id
 * is, and differs for each slice.
 */
static inline uint64_t atomic_sentinel(const struct verbs_lane *lane, uint32_t number)
{
	return lane->lane.spec.id + number;
}

static inline uint32_t bounce_size(uint64_t length)
{
	return (uint32_t)round_up(length, BOUNCE_ALIGN);
}

/* On the control thread. NULL if there is no memory. Otherwise verbs_lane_release() must follow. */
struct lane *verbs_lane_new(struct verbs *verbs, const struct lane_spec *spec);

/* ---- On the device thread ---- */

int verbs_lane_create_qp(struct verbs_lane *lane, struct worker_device *worker_device);
void verbs_lane_set_stage(struct verbs_lane *lane, enum verbs_lane_stage stage);

/* Its QP is ready to send. The lane opens once it has passed any probes that it needs. */
void verbs_lane_connected(struct verbs_lane *lane);

/* The reason is in error_text(). Only the first counts. */
void verbs_lane_lost(struct verbs_lane *lane, int error);

/* Frees a failed lane that bring-up has finished with. Another thread may complete the job. */
void verbs_lane_release(struct verbs_lane *lane);

/* ---- On the worker ---- */

/* As in struct transport_ops. */
int verbs_attach(struct lane *generic);
bool verbs_idle(struct lane *generic);
void verbs_stop(struct lane *generic);
bool verbs_drained(struct lane *generic);
bool verbs_detach(struct lane *generic);

/* Posts no more on the lane, and tells its worker. */
void verbs_lane_fail(struct verbs_lane *lane, int error, bool path, const char *why);

/* Sends the result of LANE_PROBE to the device thread. */
void verbs_lane_probed(struct verbs_lane *lane, const struct ibv_wc *wc);

/* Any thread. Says how `what` failed, with the numbers that a vendor asks for. */
void verbs_lane_explain(const struct verbs_lane *lane, const char *what, const struct ibv_wc *wc,
			char why[HAUL_TEXT_MAX]);
