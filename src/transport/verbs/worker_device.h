/* What one worker has on one device: a CQ that all of its lanes share, an SRQ, and windows. */
#pragma once

#include "transport/verbs/adapter.h"
#include "transport/verbs/window.h"
#include "transport/verbs/wr_id.h"

/*
 * A CQ that overflows is lost with all of its QPs, and after an error even unsignaled WRs complete.
 * So every WR reserves an entry before it is posted. The entries are divided among sends (`room`
 * and `reserve`), receives (`receive_room`) and binds (the limit bind_depth).
 */
struct worker_device {
	/* ---- The worker's. Other threads read `cq`, which is fixed, to create QPs ---- */
	struct ibv_cq *cq;
	struct ibv_cq_ex *cq_ex; /* the same CQ, if it can be polled with ibv_start_poll() */
	int32_t room;            /* free entries for sends, less `reserve` */
	uint32_t reserve;        /* see reserve.c */
	uint32_t room_due;       /* entries of destroyed QPs, free once the CQ has been empty */
	uint32_t receive_room;   /* these two are the same for lanes' own receives, with no SRQ */
	uint32_t receive_room_due;
	uint32_t emptied;   /* how often the CQ has been found empty */
	uint32_t polled;    /* how many completions have been taken from it */
	uint32_t destroyed; /* how many QPs, since the CQ was last found empty */
	bool armed, peeked;
	struct ibv_wc peek;  /* a completion that arm() found, and that the next poll() handles */
	struct list node;    /* in the verbs_worker's list, from the first lane or window */
	struct list starved; /* lanes that have no entry, and wait for one */
	uint64_t starved_since; /* when the first of those began to wait at the front */
	struct binder binder;
	bool leaving; /* it closes when the binder's job is back */

	/* ---- Fixed once it is open ---- */
	struct adapter *adapter;
	unsigned worker;
	struct ibv_comp_channel *channel;
	struct watch watch;
	struct ibv_td *td;
	struct ibv_pd *pd; /* the adapter's, or a parent domain of that and `td` */
	struct mail leave; /* asks the worker to close it */

	/* ---- The device thread adds these as it creates lanes. Each is then fixed ---- */
	struct ibv_srq *srq;
	struct buffer blocks[RECEIVE_BLOCKS_MAX]; /* the SRQ's buffers */
	_Atomic uint32_t block_count;

	/* ---- The worker's ---- */
	uint32_t blocks_posted;
	struct verbs_lane *lanes[TAG_SLOTS];
	struct index lanes_by_qp; /* those that are attached */

	/* ---- The device thread's ---- */
	uint16_t generations[TAG_SLOTS];      /* odd while the slot is taken */
	uint16_t free_slots[TAG_SLOTS];       /* a stack of those that have been given back */
	uint32_t free_slot_count, slots_used; /* no slot from `slots_used` on has ever been taken */
};

static inline struct verbs_worker *verbs_worker_of(const struct worker_device *worker_device)
{
	return &worker_device->adapter->verbs->workers[worker_device->worker];
}

/* On the worker or the device thread. Creates it on first use. */
int worker_device_get(struct adapter *adapter, unsigned worker,
		      struct worker_device **worker_device);

/* On the device thread, for each new lane. Opens any SRQ, or adds buffers to it. */
int worker_device_stock_srq(struct worker_device *worker_device);

/* On the worker. Posts the buffers that have been added, as far as the CQ has room for them. */
void worker_device_fill_srq(struct worker_device *worker_device);

/* On the worker, or after it has stopped. Its lanes must be gone. */
void worker_device_close(struct worker_device *worker_device);

/* The receive buffer with this index, and posting it. `lane` is NULL for a buffer of the SRQ. */
uint8_t *worker_device_frame(const struct worker_device *worker_device,
			     const struct verbs_lane *lane, uint32_t index);
int worker_device_post_receive(struct worker_device *worker_device, struct verbs_lane *lane,
			       uint32_t index);
