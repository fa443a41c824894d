/*
 * What one WR does at both ends. Runs in the posting thread with the model shared, or in any thread
 * that has it exclusively. Every check comes before the first effect, so an attempt can be
 * repeated.
 */
#include "model.h"

#include <sys/uio.h>

struct buffers {
	struct iovec piece[MAX_SGE];
	uint32_t count;
};

static struct outcome misuse(enum ibv_wc_status status, struct qp *target, const char *text)
{
	return (struct outcome){ .status = status, .target = target, .misuse = text };
}

static bool is_spoilt(const struct iovec *pieces, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		if ((uintptr_t)model.spoilt - (uintptr_t)pieces[i].iov_base < pieces[i].iov_len)
			return true;
	return false;
}

static bool resolve(const struct device *device, const struct pd *root, const struct ibv_sge *sge,
		    uint32_t count, unsigned int access, struct buffers *buffers)
{
	char *host;

	for (uint32_t i = 0; i < count; i++) {
		if (!key_translate(device, root, sge[i].lkey, sge[i].addr, sge[i].length, access,
				   &host))
			return false;
		buffers->piece[i] = (struct iovec){ host, sge[i].length };
	}
	buffers->count = count;
	return true;
}

static bool resolve_local(const struct qp *qp, const struct wqe *wqe, struct buffers *local)
{
	const bool fetches = wqe->opcode == IBV_WR_RDMA_READ || is_atomic(wqe->opcode);

	if (wqe->sent || (wqe->flags & IBV_SEND_INLINE)) {
		local->piece[0] = (struct iovec){ wqe->sent ?: (void *)wqe->sge, wqe->length };
		local->count = 1;
		return true;
	}
	return resolve(qp->device, qp->pd->root, wqe->sge, wqe->num_sge,
		       fetches ? IBV_ACCESS_LOCAL_WRITE : 0, local);
}

static const char *_Atomic flip_mark;

void nic_flip(const char *mark)
{
	flip_mark = mark;
}

void move_bytes(char *to, const char *from, size_t length)
{
	const char *mark = atomic_load_explicit(&flip_mark, memory_order_relaxed);

	memmove(to, from, length);
	char *found = mark ? memmem(to, length, mark, strlen(mark)) : NULL;

	if (found && atomic_exchange(&flip_mark, NULL))
		*found ^= 1;
}

static void gather(char *to, const struct buffers *from, uint64_t length)
{
	for (uint32_t i = 0; i < from->count && length; i++) {
		const size_t part = MIN(length, from->piece[i].iov_len);

		move_bytes(to, from->piece[i].iov_base, part);
		to += part;
		length -= part;
	}
}

static void scatter(const struct buffers *to, uint64_t offset, const char *from, uint64_t length)
{
	for (uint32_t i = 0; i < to->count && length; i++) {
		const size_t skip = MIN(offset, to->piece[i].iov_len);
		const size_t part = MIN(length, to->piece[i].iov_len - skip);

		move_bytes((char *)to->piece[i].iov_base + skip, from, part);
		offset -= skip;
		from += part;
		length -= part;
	}
}

static void *copy_of(const struct buffers *buffers, uint64_t length)
{
	char *bytes = malloc(length);

	if (!bytes)
		abort();
	gather(bytes, buffers, length);
	return bytes;
}

/* A copy of a write's bytes, or NULL if it has none that it may send. */
void *capture(const struct qp *qp, const struct wqe *wqe)
{
	struct buffers local;

	if (!wqe->length || wqe->length > qp->device->limits.max_msg_sz ||
	    !resolve_local(qp, wqe, &local) || is_spoilt(local.piece, local.count))
		return NULL;
	return copy_of(&local, wqe->length);
}

/* QP `to`, if it is on that device and takes packets from QP `from`. */
struct qp *target_of(const struct device *remote, uint32_t from, uint32_t to)
{
	struct qp *target = qp_find(to);

	if (!target || target->device != remote || target->attr.dest_qp_num != from)
		return NULL;
	return target->state == IBV_QPS_RTR || target->state == IBV_QPS_RTS ? target : NULL;
}

static struct outcome reach(const struct qp *qp, struct qp **found)
{
	const struct outcome lost = { .status = IBV_WC_RETRY_EXC_ERR };
	struct qp *target = target_of(qp->remote, qp->ex.qp_base.qp_num, qp->attr.dest_qp_num);

	if (rail_between(qp->device, qp->remote)->down)
		return lost;
	if (!target) {
		target = qp_find(qp->attr.dest_qp_num);
		if (!target || target->device != qp->remote || target->state > IBV_QPS_INIT)
			return lost;
		return (struct outcome){ .status = lost.status,
					 .wait = WAIT_RTR,
					 .target = target };
	}
	if (target->remote != qp->device || target->gid_type != qp->gid_type)
		return lost;
	if (target->attr.rq_psn != qp->attr.sq_psn)
		return misuse(lost.status, NULL, "the two ends' PSNs differ");
	if (target->attr.pkey_index != qp->attr.pkey_index)
		return lost;
	if (target->ece != qp->ece)
		return misuse(lost.status, NULL, "the two ends' ECE options differ");
	if (target->attr.path_mtu != qp->attr.path_mtu)
		return misuse(IBV_WC_REM_INV_REQ_ERR, target, "the two ends' path MTUs differ");
	*found = target;
	return (struct outcome){ 0 };
}

static struct outcome receive(const struct qp *qp, const struct wqe *wqe, struct qp *target,
			      const struct buffers *local)
{
	const struct recv *recv = rq_first(target->rq);
	struct buffers remote;
	uint64_t room = 0, offset = 0;

	if (!recv) {
		target->rq->starved = true;
		return (struct outcome){ .status = IBV_WC_RNR_RETRY_EXC_ERR,
					 .wait = WAIT_RECV,
					 .target = target };
	}
	if (!resolve(target->device, target->rq->root, recv->sge, recv->num_sge,
		     IBV_ACCESS_LOCAL_WRITE, &remote))
		return (struct outcome){ IBV_WC_REM_OP_ERR, WAIT_NONE, "a receive with a bad lkey",
					 target, IBV_WC_LOC_PROT_ERR };
	for (uint32_t i = 0; i < remote.count; i++)
		room += remote.piece[i].iov_len;
	if (room < wqe->length)
		return (struct outcome){ IBV_WC_REM_INV_REQ_ERR, WAIT_NONE,
					 "a SEND longer than its receive", target,
					 IBV_WC_LOC_LEN_ERR };
	for (uint32_t i = 0; i < local->count; offset += local->piece[i++].iov_len)
		scatter(&remote, offset, local->piece[i].iov_base, local->piece[i].iov_len);
	struct ibv_wc wc = { .byte_len = (uint32_t)wqe->length, .src_qp = qp->ex.qp_base.qp_num };

	if (wqe->opcode == IBV_WR_SEND_WITH_IMM) {
		wc.imm_data = wqe->imm;
		wc.wc_flags = IBV_WC_WITH_IMM;
	}
	rq_complete(target, wc, wqe->flags & IBV_SEND_SOLICITED);
	return (struct outcome){ 0 };
}

static struct outcome execute_send(const struct qp *qp, const struct wqe *wqe, struct qp *target,
				   const struct buffers *local)
{
	if (!wqe->length) {
		violation(0, "an empty SEND, which some NICs drop, as this one does");
		return (struct outcome){ 0 };
	}
	spin_lock(&target->rq->lock);
	const struct outcome outcome = receive(qp, wqe, target, local);

	spin_unlock(&target->rq->lock);
	return outcome;
}

/* rxe takes the ACK of a repeated write for the answer to the atomic behind it. */
static void execute_atomic(const struct qp *qp, const struct wqe *wqe, char *host,
			   const struct buffers *local)
{
	_Atomic uint64_t *word = (_Atomic uint64_t *)(void *)host;
	uint64_t old = wqe->compare_add;

	if (wqe->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		old = atomic_fetch_add(word, wqe->compare_add);
	else
		atomic_compare_exchange_strong(word, &old, wqe->swap);
	if (!has(LOSES_RESULTS) || !fault_hits(qp->device, NIC_FAULT_LOST_RESULT))
		scatter(local, 0, (const char *)&old, sizeof(old));
}

static unsigned int access_needed(enum ibv_wr_opcode opcode)
{
	if (is_atomic(opcode))
		return IBV_ACCESS_REMOTE_ATOMIC;
	return opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
}

static const char *check_request(const struct qp *qp, const struct wqe *wqe,
				 const struct qp *target)
{
	if (!(target->attr.qp_access_flags & access_needed(wqe->opcode)))
		return "an operation that the target QP's access flags forbid";
	if (wqe->opcode == IBV_WR_RDMA_WRITE)
		return NULL;
	if (!qp->attr.max_rd_atomic || qp->attr.max_rd_atomic > target->attr.max_dest_rd_atomic)
		return "max_rd_atomic is 0, or over the target's max_dest_rd_atomic";
	if (is_atomic(wqe->opcode) &&
	    (wqe->length != sizeof(uint64_t) || wqe->remote_addr % sizeof(uint64_t)))
		return "an atomic that is not 8 bytes, 8-aligned";
	return NULL;
}

static struct outcome execute_rdma(struct qp *qp, const struct wqe *wqe, struct qp *target,
				   const struct buffers *local)
{
	const uint64_t length =
		wqe->fault == NIC_FAULT_QP_ERROR_PARTIAL ? wqe->length / 2 : wqe->length;
	const char *wrong = check_request(qp, wqe, target);
	char *host;

	if (wrong)
		return misuse(IBV_WC_REM_INV_REQ_ERR, target, wrong);
	if (!wqe->length)
		return (struct outcome){ 0 };
	/* No misuse: the owner of the memory may have withdrawn the key. */
	if (!key_translate(target->device, target->pd->root, wqe->rkey, wqe->remote_addr,
			   wqe->length, access_needed(wqe->opcode), &host))
		return (struct outcome){ .status = IBV_WC_REM_ACCESS_ERR, .target = target };
	if (is_spoilt(&(struct iovec){ host, wqe->length }, 1))
		return (struct outcome){ .status = IBV_WC_REM_OP_ERR, .target = target };
	if (is_atomic(wqe->opcode))
		execute_atomic(qp, wqe, host, local);
	else if (wqe->opcode == IBV_WR_RDMA_READ)
		scatter(local, 0, host, length);
	else if (length && rail_between(qp->device, qp->remote)->link.visibility_us)
		wire_hide(qp, host, key_is_dmabuf(target->device, wqe->rkey),
			  copy_of(local, length), length);
	else
		gather(host, local, length);
	return (struct outcome){ 0 };
}

static struct outcome execute_datagram(struct qp *qp, const struct wqe *wqe,
				       const struct buffers *local)
{
	if (local->count != 1 || wqe->length > 128u << qp->device->limits.mtu)
		return misuse(IBV_WC_LOC_LEN_ERR, NULL,
			      "a datagram over the MTU, or not in one piece");
	qp->work.bytes += wqe->length;
	datagram_send(&(struct datagram){ qp->device, wqe->to, qp->ex.qp_base.qp_num, wqe->to_qp,
					  wqe->qkey, (uint32_t)wqe->length, qp->attr.pkey_index },
		      local->piece[0].iov_base);
	return (struct outcome){ 0 };
}

struct outcome execute(struct qp *qp, struct wqe *wqe)
{
	struct buffers local;
	struct qp *target = NULL;

	if (wqe->opcode == IBV_WR_BIND_MW) {
		const char *wrong = window_bind(qp, wqe);

		return misuse(wrong ? IBV_WC_MW_BIND_ERR : IBV_WC_SUCCESS, NULL, wrong);
	}
	if (wqe->length > qp->device->limits.max_msg_sz)
		return misuse(IBV_WC_LOC_LEN_ERR, NULL, "a message over max_msg_sz");
	if (!resolve_local(qp, wqe, &local))
		return misuse(IBV_WC_LOC_PROT_ERR, NULL,
			      "a bad lkey, or an SGE outside its MR or rights");
	if (is_spoilt(local.piece, local.count))
		return (struct outcome){ .status = IBV_WC_LOC_PROT_ERR };
	if (is_ud(qp))
		return execute_datagram(qp, wqe, &local);
	struct outcome outcome = reach(qp, &target);

	if (!target)
		return outcome;
	const uint32_t max_packet = rail_between(qp->device, qp->remote)->link.max_packet;

	if (max_packet && MIN(wqe->length, 128u << qp->attr.path_mtu) > max_packet)
		return (struct outcome){ .status = IBV_WC_RETRY_EXC_ERR };
	if (wqe->length > target->device->limits.max_msg_sz)
		return misuse(IBV_WC_REM_INV_REQ_ERR, target,
			      "a message over the target's max_msg_sz");
	if (is_send(wqe->opcode))
		outcome = execute_send(qp, wqe, target, &local);
	else
		outcome = execute_rdma(qp, wqe, target, &local);
	if (outcome.status == IBV_WC_SUCCESS)
		qp->work.bytes += wqe->length;
	return outcome;
}

static void report(struct qp *qp, uint64_t position, enum ibv_wc_status status)
{
	static const enum ibv_wc_opcode opcodes[] = {
		[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
		[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
		[IBV_WR_SEND] = IBV_WC_SEND,
		[IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
		[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
		[IBV_WR_BIND_MW] = IBV_WC_BIND_MW,
	};
	const struct wqe *wqe = wqe_at(qp, position);
	const struct cqe cqe = {
		.wc.wr_id = wqe->wr_id,
		.wc.status = status,
		.wc.opcode = opcodes[wqe->opcode],
		.wc.byte_len = (uint32_t)wqe->length,
		.wc.qp_num = qp->ex.qp_base.qp_num,
		.qp = qp,
		.sq_end = position + 1,
	};

	qp->reported = position + 1;
	cq_push(qp->ex.qp_base.send_cq, &cqe, false);
}

/* Retires the first WR. A failure completes even if it is unsignaled. */
void sq_complete(struct qp *qp, enum ibv_wc_status status)
{
	const struct wqe *wqe = wqe_at(qp, qp->done++);

	if (wqe->sent)
		free(wqe->sent);
	qp->give_up_at = 0;
	qp->in_rnr = false;
	if (status != IBV_WC_SUCCESS && has(BLAMES_OLDEST))
		for (; qp->reported != qp->done; status = IBV_WC_WR_FLUSH_ERR)
			report(qp, qp->reported, status);
	else if (status != IBV_WC_SUCCESS || (wqe->flags & IBV_SEND_SIGNALED))
		report(qp, qp->done - 1, status);
}
