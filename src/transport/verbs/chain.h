/*
 * The work requests (WRs) that share one doorbell. They go to the device by ibv_wr_*() if the QP
 * takes those, and otherwise as a list for ibv_post_send(). On the lane's worker.
 */
#pragma once

#include "transport/verbs/lane.h"

#define SPARE_SGES (4 * SGES_MAX) /* in a list, beyond one for each WR */

/* One WR, whichever way it goes, but for its local buffer. */
struct request {
	uint64_t id;
	enum ibv_wr_opcode opcode;
	unsigned flags;
	uint32_t rkey;    /* or the immediate data of a send */
	uint64_t address; /* in the peer */
	const struct slice_operands *operands;
};

/* On the device thread. chain_fini() follows even after an error. */
int chain_init(struct chain *chain, const struct limits *limits);
void chain_fini(struct chain *chain);

static inline void chain_begin(struct verbs_lane *lane)
{
	lane->chain.qp_ex = lane->qp_ex;
	if (lane->qp_ex)
		ibv_wr_start(lane->qp_ex);
}

static ALWAYS_INLINE void chain_add_extended(struct ibv_qp_ex *qp, const struct request *request)
{
	qp->wr_id = request->id;
	qp->wr_flags = request->flags; /* with IBV_SEND_INLINE, for QUIRK_INLINE_NEEDS_FLAG */
	if (request->opcode == IBV_WR_RDMA_WRITE)
		ibv_wr_rdma_write(qp, request->rkey, request->address);
	else if (request->opcode == IBV_WR_RDMA_READ)
		ibv_wr_rdma_read(qp, request->rkey, request->address);
	else if (request->opcode == IBV_WR_SEND_WITH_IMM)
		ibv_wr_send_imm(qp, request->rkey);
	else if (request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		ibv_wr_atomic_fetch_add(qp, request->rkey, request->address,
					request->operands->operand);
	else
		ibv_wr_atomic_cmp_swp(qp, request->rkey, request->address,
				      request->operands->compare, request->operands->operand);
}

static ALWAYS_INLINE void chain_add_listed(struct chain *chain, const struct request *request)
{
	struct ibv_send_wr *wr = chain->next_wr++;

	wr->wr_id = request->id;
	wr->opcode = request->opcode;
	wr->send_flags = request->flags;
	wr->sg_list = chain->next_sge;
	wr->num_sge = 0;
	if (request->opcode == IBV_WR_RDMA_WRITE || request->opcode == IBV_WR_RDMA_READ) {
		wr->wr.rdma.rkey = request->rkey;
		wr->wr.rdma.remote_addr = request->address;
	} else if (request->opcode == IBV_WR_SEND_WITH_IMM) {
		wr->imm_data = request->rkey;
	} else {
		const bool adds = request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;

		wr->wr.atomic.rkey = request->rkey;
		wr->wr.atomic.remote_addr = request->address;
		wr->wr.atomic.compare_add =
			adds ? request->operands->operand : request->operands->compare;
		wr->wr.atomic.swap = request->operands->operand;
	}
}

/*
 * Begins a WR, which the caller counts in `length`. chain_add_sge() must follow. Both are given the
 * chain's qp_ex, so that a loop need not read it again after each call to the driver.
 */
static ALWAYS_INLINE void chain_add(struct chain *chain, struct ibv_qp_ex *qp,
				    const struct request *request)
{
	if (likely(qp))
		chain_add_extended(qp, request);
	else
		chain_add_listed(chain, request);
}

static ALWAYS_INLINE void chain_add_sge(struct chain *chain, struct ibv_qp_ex *qp,
					struct ibv_sge sge, bool is_inline)
{
	if (unlikely(!qp)) {
		*chain->next_sge++ = sge;
		chain->next_wr[-1].num_sge++;
	} else if (is_inline) {
		ibv_wr_set_inline_data(qp, (void *)(uintptr_t)sge.addr, sge.length);
	} else {
		ibv_wr_set_sge(qp, sge.lkey, sge.addr, sge.length);
	}
}

/*
 * Whether the next WR can have this many SGEs. Only a list takes more than one, to avoid
 * QUIRK_SGE_LIST_WRONG_LENGTH.
 */
static inline bool chain_takes_sges(const struct chain *chain, uint32_t sges)
{
	return !chain->qp_ex &&
	       (chain->next_sge - chain->sges) - (chain->next_wr - chain->wrs) + sges <= SPARE_SGES;
}

int chain_post_list(struct verbs_lane *lane);

/* Ends the chain, and rings the doorbell if it has any WR. Returns 0 or an error of the device. */
static inline int chain_end(struct verbs_lane *lane)
{
	struct chain *chain = &lane->chain;
	int error = 0;

	if (likely(chain->length))
		error = chain->qp_ex ? ibv_wr_complete(chain->qp_ex) : chain_post_list(lane);
	else if (chain->qp_ex)
		ibv_wr_abort(chain->qp_ex);
	chain->length = 0;
	return error;
}
