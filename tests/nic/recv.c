/* Receive queues, a QP's own or shared. Any thread. */
#include "model.h"

static size_t recv_size(const struct rq *rq)
{
	return sizeof(struct recv) + rq->max_sge * sizeof(struct ibv_sge);
}

static struct recv *recv_at(const struct rq *rq, uint32_t offset)
{
	return (struct recv *)(void *)(rq->ring + (rq->head + offset) % rq->depth * recv_size(rq));
}

void rq_init(struct rq *rq, const struct pd *pd, uint32_t depth, uint32_t max_sge)
{
	rq->root = pd->root;
	rq->depth = depth;
	rq->max_sge = max_sge;
	rq->ring = zalloc(depth * recv_size(rq));
}

/* This and the next need the model exclusively, or else shared with the queue's lock. */
const struct recv *rq_first(const struct rq *rq)
{
	return rq->count ? recv_at(rq, 0) : NULL;
}

void rq_complete(struct qp *qp, struct ibv_wc wc, bool solicited)
{
	struct rq *rq = qp->rq;

	wc.wr_id = rq_first(rq)->wr_id;
	wc.opcode = IBV_WC_RECV;
	wc.qp_num = qp->ex.qp_base.qp_num;
	rq->head = (rq->head + 1) % rq->depth;
	rq->count--;
	cq_push(qp->ex.qp_base.recv_cq, &(struct cqe){ .wc = wc, .qp = qp }, solicited);
}

static int rq_append(struct rq *rq, const struct ibv_recv_wr *wr)
{
	if (rq->count == rq->depth)
		return violation(ENOMEM, "a post past a receive queue of %u", rq->depth);
	if ((uint32_t)wr->num_sge > rq->max_sge)
		return violation(EINVAL, "a receive with %d SGEs", wr->num_sge);
	struct recv *recv = recv_at(rq, rq->count);

	for (int i = 0; i < wr->num_sge; i++) {
		if (!wr->sg_list[i].length)
			return violation(EINVAL, "an SGE of length 0");
		recv->sge[i] = wr->sg_list[i];
	}
	recv->wr_id = wr->wr_id;
	recv->num_sge = (uint32_t)wr->num_sge;
	rq->count++;
	return 0;
}

/* `qp` is NULL for a shared queue. */
static int rq_post(struct rq *rq, struct qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	int error = 0;

	lock_shared();
	spin_lock(&rq->lock);
	while (wr && !(error = rq_append(rq, wr)))
		wr = wr->next;
	const bool flush = qp && qp->state == IBV_QPS_ERR, starved = rq->starved;

	rq->starved = false;
	spin_unlock(&rq->lock);
	unlock_shared();
	if (error)
		*bad = wr;
	if (flush || starved) {
		EXCLUSIVE();

		if (flush)
			qp_flush(qp);
		wire_run_all();
	}
	return error;
}

static int post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct qp *qp = (struct qp *)ibv;
	const enum ibv_qp_state state = qp->state;

	if (ibv->srq || state == IBV_QPS_RESET) {
		*bad = wr;
		return violation(EINVAL, "ibv_post_recv on a QP that is in RESET or has an SRQ");
	}
	if (state == IBV_QPS_ERR && has(REFUSES_POST_IN_ERR)) {
		*bad = wr;
		return EINVAL;
	}
	return rq_post(qp->rq, qp, wr, bad);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return rq_post(&((struct srq *)srq)->rq, NULL, wr, bad);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	struct device *device = device_of(pd->context);
	const struct ibv_srq_attr *attr = &init->attr;
	COMMAND();

	if (!has(HAS_SRQ))
		return fail_null(EOPNOTSUPP);
	if (!attr->max_wr || attr->max_wr > device->limits.max_qp_wr ||
	    attr->max_sge > model.profile->max_sge)
		return fail_null(violation(EINVAL, "an SRQ over max_srq_wr or max_srq_sge"));
	const int error = context_admit(pd->context, NIC_FAULT_CREATE_SRQ);

	if (error)
		return fail_null(error);
	struct srq *srq = zalloc(sizeof(*srq));

	srq->ibv.context = pd->context;
	srq->ibv.srq_context = init->srq_context;
	srq->ibv.pd = pd;
	rq_init(&srq->rq, (struct pd *)pd, attr->max_wr, attr->max_sge);
	((struct pd *)pd)->users++;
	device->counts.srqs++;
	return &srq->ibv;
}

int ibv_destroy_srq(struct ibv_srq *ibv)
{
	struct ibv_context *context = ibv->context;
	struct srq *srq = (struct srq *)ibv;
	EXCLUSIVE();

	if (srq->users)
		return violation(EBUSY, "ibv_destroy_srq before its QPs");
	((struct pd *)ibv->pd)->users--;
	device_of(context)->counts.srqs--;
	free(srq->rq.ring);
	free(srq);
	return context_release(context);
}

void recv_install(struct verbs_context *verbs)
{
	verbs->context.ops.post_recv = post_recv;
	verbs->context.ops.post_srq_recv = post_srq_recv;
}
