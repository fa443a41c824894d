/*
 * Datagram lanes on verbs. A worker has one unreliable datagram (UD) QP on a port, for any number
 * of lanes, and each lane has only an address handle. transport/datagram/ makes them reliable.
 *
 * The device thread makes the QP for the first lane, and destroys it after the last. The worker
 * polls it while any lane is attached. It has its own CQ, with an entry for every WR, so it needs
 * no part of the connected lanes' accounts. A QP that fails takes its lanes with it.
 */
#pragma once

#include "transport/datagram/datagram.h"
#include "transport/verbs/adapter.h"
#include "transport/verbs/endpoint.h"
#include "transport/verbs/proxy.h"

#define UD_SENDS_MAX 128U
#define UD_BLOCKS_MAX 8U /* of receive buffers */
#define UD_MTU_MAX 4096U
#define UD_GRH 40U /* a receive begins with room for a global route header */
/* For the largest MTU, whatever the port's, since a datagram that did not fit would fail the QP. */
#define UD_RECEIVE_SIZE (UD_MTU_MAX + CACHE_LINE)

/* A place in the send queue, which has UD_MTU_MAX bytes of `sends` too. */
struct ud_slot {
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	struct ibv_ah *orphan; /* of a lane that has gone. It is destroyed when this WR is done */
};

struct ud_qp {
	/* ---- The worker's. Sends are numbered for ever: done <= rung <= posted ---- */
	struct mux mux;
	uint64_t done, rung, posted, signaled;
	struct lane *last_poster; /* which the next doorbell is counted for */
	uint32_t attached, orphans, blocks_posted;
	bool broken, armed, peeked;
	struct ibv_wc peek;
	struct list in_worker;
	struct watch watch;

	/* ---- Fixed once it is open ---- */
	struct ibv_qp *qp;
	struct ibv_cq *cq;
	struct ibv_comp_channel *channel;
	struct adapter *adapter;
	struct adapter_port *port;
	unsigned worker;
	uint16_t pkey_index;
	uint32_t qkey;
	uint32_t depth; /* of the send queue: a power of 2 */
	uint32_t signal_interval, chain_length, inline_size;
	uint32_t block_size, blocks_most; /* in buffers, and in blocks */
	struct buffer sends;

	/* ---- The device thread adds these as it creates lanes ---- */
	struct buffer blocks[UD_BLOCKS_MAX];
	_Atomic uint32_t block_count;

	/* ---- The device thread's ---- */
	struct list in_adapter;
	struct list lanes;
	uint32_t lane_count;
	struct mail broke; /* from the worker, with `why` */
	const char *why;
	struct job destroy_job;

	struct ud_slot slots[UD_SENDS_MAX]; /* the worker's */
};

struct ud_lane {
	struct datagram_lane datagrams;

	/* ---- The device thread sets these first. Then they are the worker's ---- */
	struct ud_qp *ud;
	struct ibv_ah *ah;
	struct lane_end local, remote;
	uint64_t last_send; /* the QP's `posted`, after its latest */

	struct proxy proxy;

	/* ---- The device thread's ---- */
	struct list in_qp;
	uint8_t gid_index;
	bool connecting; /* a connector thread has the next three, and `ah` */
	struct job job;
	struct ibv_ah_attr route;
	int ah_errno;
	bool abandoned; /* it is to be destroyed once the connector has let go */
};

static inline struct ud_lane *ud_lane_of(struct lane *lane)
{
	return container_of(lane, struct ud_lane, datagrams.lane);
}

/* ---- ud_lane.c ---- */

/* On the control thread. NULL if there is no memory. Otherwise VERBS_DESTROY must follow. */
struct lane *ud_lane_new(const struct lane_spec *spec);

/* On the device thread. */
void ud_lane_on_request(struct mail *mail, uint32_t requests);

/* ---- ud_qp.c, on the device thread ---- */

/* Sets the lane's `ud` to its worker's QP on a port. After success, ud_qp_leave() must follow. */
int ud_qp_join(struct ud_lane *lane, struct adapter *adapter, struct adapter_port *port);
void ud_qp_leave(struct ud_lane *lane);

/* Fails its lanes. New ones get another QP. */
void ud_qp_lost(struct ud_qp *ud, const char *why);

/* ---- ud_worker.c, on the worker ---- */

/* As in struct transport_ops. */
int ud_attach(struct lane *generic);
void ud_flush(struct lane *generic);
bool ud_detach(struct lane *generic);

/* The same, for all of a worker's UD QPs. */
unsigned ud_poll(struct verbs_worker *worker);
bool ud_arm(struct verbs_worker *worker);
