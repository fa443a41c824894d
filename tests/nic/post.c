/*
 * The three ways onto a send queue: ibv_post_send, ibv_wr_* and ibv_bind_mw. The posting thread
 * builds WQEs in free slots under the QP's post_lock, and the doorbell hands them to the wire.
 */
#include "model.h"

#define MAX_WINDOW (UINT64_C(1) << 31)

static void begin_batch(struct qp *qp)
{
	if (!spin_try(&qp->post_lock)) {
		if (qp->pd->td)
			violation(0, "two threads post at once in a thread domain");
		spin_lock(&qp->post_lock);
	}
	qp->built = qp->posted;
	qp->build_error = 0;
}

static void count_wqe(struct work *work, const struct wqe *wqe)
{
	work->posts++;
	work->signaled += !!(wqe->flags & IBV_SEND_SIGNALED);
	work->inlined += !!(wqe->flags & IBV_SEND_INLINE);
	work->writes += wqe->opcode == IBV_WR_RDMA_WRITE;
	work->reads += wqe->opcode == IBV_WR_RDMA_READ;
	work->sends += is_send(wqe->opcode);
	work->atomics += is_atomic(wqe->opcode);
	work->binds += wqe->opcode == IBV_WR_BIND_MW;
}

static void draw_fault(struct qp *qp, struct wqe *wqe)
{
	if (!atomic_load_explicit(&qp->device->armed, memory_order_relaxed) ||
	    wqe->opcode == IBV_WR_BIND_MW || qp->state != IBV_QPS_RTS)
		return;
	for (enum nic_fault kind = NIC_FAULT_QP_ERROR_BEFORE; kind <= NIC_FAULT_QP_ERROR_AFTER;
	     kind++)
		if (wqe->fault == NIC_FAULT_KINDS && fault_hits(qp->device, kind))
			wqe->fault = kind;
	if (wqe->fault == NIC_FAULT_KINDS && wqe->opcode == IBV_WR_RDMA_READ &&
	    has(FALSIFIES_READS) && fault_hits(qp->device, NIC_FAULT_FALSE_READ))
		wqe->fault = NIC_FAULT_FALSE_READ;
}

static void ring_doorbell(struct qp *qp)
{
	lock_shared();
	qp->work.doorbells++;
	for (; qp->posted != qp->built; qp->posted++) {
		count_wqe(&qp->work, wqe_at(qp, qp->posted));
		draw_fault(qp, wqe_at(qp, qp->posted));
	}
	const bool finished = wire_run_fast(qp);

	unlock_shared();
	if (!finished) {
		EXCLUSIVE();

		wire_run(qp);
	}
}

static void end_batch(struct qp *qp)
{
	if (qp->built != qp->posted)
		ring_doorbell(qp);
	spin_unlock(&qp->post_lock);
}

/* Prepares the slot at `built`, without taking it. */
static int begin_wqe(struct qp *qp, uint64_t wr_id, enum ibv_wr_opcode opcode, unsigned int flags)
{
	const enum ibv_qp_state state = qp->state;

	if (state == IBV_QPS_ERR && has(REFUSES_POST_IN_ERR))
		return EINVAL;
	if (state != IBV_QPS_RTS && state != IBV_QPS_ERR)
		return violation(ENOMEM, "a post on a QP that is not yet in RTS");
	/* Pairs with the release in poll_cq. */
	if (qp->built - atomic_load_explicit(&qp->freed, memory_order_acquire) >=
	    qp->cap.max_send_wr)
		return violation(ENOMEM, "a post past a send queue of %u", qp->cap.max_send_wr);
	if (is_atomic(opcode) && model.profile->atomics == IBV_ATOMIC_NONE)
		return violation(EINVAL, "an atomic on a device without atomics");
	if (opcode != IBV_WR_BIND_MW && fault_hits(qp->device, NIC_FAULT_POST))
		return ENOMEM;
	struct wqe *wqe = wqe_at(qp, qp->built);

	wqe->wr_id = wr_id;
	wqe->opcode = opcode;
	wqe->flags =
		(flags & ~(unsigned int)IBV_SEND_INLINE) | (qp->signal_all ? IBV_SEND_SIGNALED : 0);
	wqe->fault = NIC_FAULT_KINDS;
	wqe->num_sge = 0;
	wqe->length = wqe->send_at = wqe->due = 0;
	wqe->sent = NULL;
	return 0;
}

static int set_sges(const struct qp *qp, struct wqe *wqe, const struct ibv_sge *sge, size_t count)
{
	if (count > qp->cap.max_send_sge)
		return violation(ENOMEM, "%zu SGEs on a QP made for %u", count,
				 qp->cap.max_send_sge);
	if (wqe->opcode == IBV_WR_RDMA_READ && count > model.profile->max_sge_rd)
		return violation(EINVAL, "a READ with %zu SGEs, over max_sge_rd", count);
	for (size_t i = 0; i < count; i++) {
		if (!sge[i].length)
			return violation(EINVAL, "an SGE of length 0");
		wqe->sge[i] = sge[i];
		wqe->length += sge[i].length;
	}
	wqe->num_sge = (uint32_t)count;
	return 0;
}

static int add_inline(const struct qp *qp, struct wqe *wqe, uintptr_t addr, size_t length)
{
	if (wqe->opcode != IBV_WR_RDMA_WRITE && !is_send(wqe->opcode))
		return violation(EINVAL, "inline data on a READ or an atomic");
	if (!length)
		return violation(EINVAL, "an SGE of length 0");
	if (length > qp->cap.max_inline_data - wqe->length)
		return violation(ENOMEM, "inline data over the QP's %u bytes",
				 qp->cap.max_inline_data);
	if (is_device_memory(addr))
		return violation(EFAULT, "inline data from a dmabuf, which the CPU cannot read");
	memcpy((char *)wqe->sge + wqe->length, (const void *)addr, length);
	wqe->length += length;
	wqe->flags |= IBV_SEND_INLINE;
	return 0;
}

static int set_address(const struct qp *qp, struct wqe *wqe, const struct ibv_send_wr *wr)
{
	struct ah *ah = (struct ah *)wr->wr.ud.ah;

	if (wr->opcode != IBV_WR_SEND || !ah || ((struct pd *)ah->ibv.pd)->root != qp->pd->root)
		return violation(EINVAL, "a UD WR that is no plain SEND, or has no AH of its PD");
	ah->used_by = qp->ex.qp_base.qp_num;
	ah->used_until = qp->built + 1;
	wqe->to = ah->remote;
	wqe->to_qp = wr->wr.ud.remote_qpn;
	wqe->qkey = wr->wr.ud.remote_qkey;
	return 0;
}

static int build(struct qp *qp, const struct ibv_send_wr *wr)
{
	struct wqe *wqe = wqe_at(qp, qp->built);
	int error = begin_wqe(qp, wr->wr_id, wr->opcode, wr->send_flags);

	if (error || (is_ud(qp) && (error = set_address(qp, wqe, wr))))
		return error;
	if (wr->opcode == IBV_WR_RDMA_WRITE || wr->opcode == IBV_WR_RDMA_READ) {
		wqe->remote_addr = wr->wr.rdma.remote_addr;
		wqe->rkey = wr->wr.rdma.rkey;
	} else if (is_atomic(wr->opcode)) {
		wqe->remote_addr = wr->wr.atomic.remote_addr;
		wqe->rkey = wr->wr.atomic.rkey;
		wqe->compare_add = wr->wr.atomic.compare_add;
		wqe->swap = wr->wr.atomic.swap;
	} else if (is_send(wr->opcode)) {
		wqe->imm = wr->imm_data;
	} else {
		return violation(EINVAL, "opcode %d is not modelled", wr->opcode);
	}
	if (!(wr->send_flags & IBV_SEND_INLINE))
		return set_sges(qp, wqe, wr->sg_list, (size_t)wr->num_sge);
	if ((uint32_t)wr->num_sge > qp->cap.max_send_sge)
		return violation(ENOMEM, "%d SGEs on a QP made for %u", wr->num_sge,
				 qp->cap.max_send_sge);
	for (int i = 0; i < wr->num_sge && !error; i++)
		error = add_inline(qp, wqe, wr->sg_list[i].addr, wr->sg_list[i].length);
	return error;
}

static int post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct qp *qp = (struct qp *)ibv;
	int error = 0;

	begin_batch(qp);
	for (; wr && !(error = build(qp, wr)); wr = wr->next)
		qp->built++;
	end_batch(qp);
	if (!error && fault_hits(qp->device, NIC_FAULT_POST_NO_BAD_WR))
		error = ENOMEM;
	if (error)
		*bad = wr;
	return error;
}

static int bind_mw(struct ibv_qp *ibv, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	const struct ibv_mw_bind_info *info = &bind->bind_info;
	struct qp *qp = (struct qp *)ibv;

	if (info->length > MAX_WINDOW && has(LIMITS_WINDOWS))
		return violation(EOPNOTSUPP, "a window over 2 GiB");
	if (info->mw_access_flags & ~(unsigned int)(ACCESS_REMOTE | IBV_ACCESS_LOCAL_WRITE))
		return violation(EINVAL, "a type 1 window with access %#x", info->mw_access_flags);
	if (mw->context != ibv->context)
		return violation(EINVAL, "a bind on a QP of another context");
	begin_batch(qp);
	const int error = begin_wqe(qp, bind->wr_id, IBV_WR_BIND_MW, bind->send_flags);

	if (!error) {
		struct wqe *wqe = wqe_at(qp, qp->built++);

		wqe->rkey = mw->rkey = model.fixed_keys ? mw->rkey : ibv_inc_rkey(mw->rkey);
		wqe->remote_addr = info->addr;
		wqe->mw_length = info->length;
		wqe->mw_access = info->mw_access_flags;
		wqe->mr_key = info->mr ? info->mr->lkey : 0;
	}
	end_batch(qp);
	return error;
}

static void wr_start(struct ibv_qp_ex *ex)
{
	begin_batch((struct qp *)ex);
}

static void wr_abort(struct ibv_qp_ex *ex)
{
	spin_unlock(&((struct qp *)ex)->post_lock);
}

/* Posts all of the batch, or none of it. */
static int wr_complete(struct ibv_qp_ex *ex)
{
	struct qp *qp = (struct qp *)ex;
	int error = qp->build_error;

	if (!error && has(BREAKS_CHAINS) && qp->built - qp->posted > 1)
		error = violation(EINVAL, "a chain, which this provider would leave malformed");
	if (error)
		wr_abort(ex);
	else
		end_batch(qp);
	return error;
}

/* Returns NULL once the batch has failed. */
static struct wqe *wr_begin(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint64_t send_op,
			    uint32_t rkey, uint64_t remote_addr)
{
	struct qp *qp = (struct qp *)ex;

	if (!qp->build_error && !(qp->send_ops & send_op))
		qp->build_error = violation(EINVAL, "opcode %d is not in send_ops_flags", opcode);
	qp->build_error = qp->build_error ?: begin_wqe(qp, ex->wr_id, opcode, ex->wr_flags);
	if (qp->build_error)
		return NULL;
	struct wqe *wqe = wqe_at(qp, qp->built++);

	wqe->rkey = rkey;
	wqe->remote_addr = remote_addr;
	return wqe;
}

static void wr_rdma_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr)
{
	wr_begin(ex, IBV_WR_RDMA_WRITE, IBV_QP_EX_WITH_RDMA_WRITE, rkey, addr);
}

static void wr_rdma_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr)
{
	wr_begin(ex, IBV_WR_RDMA_READ, IBV_QP_EX_WITH_RDMA_READ, rkey, addr);
}

static void wr_send(struct ibv_qp_ex *ex)
{
	wr_begin(ex, IBV_WR_SEND, IBV_QP_EX_WITH_SEND, 0, 0);
}

static void wr_send_imm(struct ibv_qp_ex *ex, __be32 imm)
{
	struct wqe *wqe = wr_begin(ex, IBV_WR_SEND_WITH_IMM, IBV_QP_EX_WITH_SEND_WITH_IMM, 0, 0);

	if (wqe)
		wqe->imm = imm;
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, uint64_t compare,
			      uint64_t swap)
{
	struct wqe *wqe = wr_begin(ex, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP,
				   rkey, addr);

	if (wqe) {
		wqe->compare_add = compare;
		wqe->swap = swap;
	}
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, uint64_t add)
{
	struct wqe *wqe = wr_begin(ex, IBV_WR_ATOMIC_FETCH_AND_ADD,
				   IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD, rkey, addr);

	if (wqe)
		wqe->compare_add = add;
}

/* The WQE that a data setter fills, or NULL once the batch has failed. */
static struct wqe *wr_current(struct qp *qp)
{
	if (!qp->build_error && (qp->built == qp->posted || wqe_at(qp, qp->built - 1)->length))
		qp->build_error =
			violation(EINVAL, "a data setter without its own ibv_wr_* operation");
	return qp->build_error ? NULL : wqe_at(qp, qp->built - 1);
}

static void wr_set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *sge)
{
	struct qp *qp = (struct qp *)ex;
	struct wqe *wqe = wr_current(qp);

	if (wqe)
		qp->build_error = set_sges(qp, wqe, sge, count);
}

static void wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t addr, uint32_t length)
{
	wr_set_sge_list(ex, 1, &(struct ibv_sge){ .addr = addr, .length = length, .lkey = lkey });
}

static void wr_set_inline_data_list(struct ibv_qp_ex *ex, size_t count,
				    const struct ibv_data_buf *buf)
{
	struct qp *qp = (struct qp *)ex;
	struct wqe *wqe = wr_current(qp);

	for (size_t i = 0; i < count && !qp->build_error; i++)
		qp->build_error = add_inline(qp, wqe, (uintptr_t)buf[i].addr, buf[i].length);
}

static void wr_set_inline_data(struct ibv_qp_ex *ex, void *addr, size_t length)
{
	wr_set_inline_data_list(ex, 1, &(struct ibv_data_buf){ .addr = addr, .length = length });
}

void post_install_qp(struct ibv_qp_ex *ex)
{
	ex->wr_start = wr_start;
	ex->wr_complete = wr_complete;
	ex->wr_abort = wr_abort;
	ex->wr_rdma_write = wr_rdma_write;
	ex->wr_rdma_read = wr_rdma_read;
	ex->wr_send = wr_send;
	ex->wr_send_imm = wr_send_imm;
	ex->wr_atomic_cmp_swp = wr_atomic_cmp_swp;
	ex->wr_atomic_fetch_add = wr_atomic_fetch_add;
	ex->wr_set_sge = wr_set_sge;
	ex->wr_set_sge_list = wr_set_sge_list;
	ex->wr_set_inline_data = wr_set_inline_data;
	ex->wr_set_inline_data_list = wr_set_inline_data_list;
}

void post_install(struct verbs_context *verbs)
{
	verbs->context.ops.post_send = post_send;
	verbs->context.ops.bind_mw = bind_mw;
}
