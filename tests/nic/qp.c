/* A queue pair's life: creation, state changes, failure and destruction. Any thread. */
#include "model.h"

enum {
	FIRST_QP_NUM = 0x100,
	QP_NUM_MASK = 0xffffff,
	TIMER_MAX = 31,
	SEND_OPS = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_SEND |
		   IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
		   IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_BIND_MW,
	INIT_ATTRS = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
	RTR_ATTRS = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		    IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	RTS_ATTRS = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
		    IBV_QP_MAX_QP_RD_ATOMIC,
	LIVE_ATTRS = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER,
};

/* The kernel's rules, without alternate paths. Any state may also go to RESET or ERR. */
static const struct transition {
	enum ibv_qp_type type;
	enum ibv_qp_state from, to;
	int required, optional;
} transitions[] = {
	{ IBV_QPT_RC, IBV_QPS_RESET, IBV_QPS_INIT, INIT_ATTRS, 0 },
	{ IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_INIT, 0, INIT_ATTRS },
	{ IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_RTR, RTR_ATTRS,
	  IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX },
	{ IBV_QPT_RC, IBV_QPS_RTR, IBV_QPS_RTS, RTS_ATTRS, LIVE_ATTRS },
	{ IBV_QPT_RC, IBV_QPS_RTS, IBV_QPS_RTS, 0, LIVE_ATTRS },
	{ IBV_QPT_UD, IBV_QPS_RESET, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
	  0 },
	{ IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY },
	{ IBV_QPT_UD, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, IBV_QP_CUR_STATE | IBV_QP_QKEY },
};

static int check_init(const struct ibv_pd *pd, const struct ibv_qp_init_attr *init)
{
	const struct device *device = device_of(pd->context);
	const struct ibv_qp_cap *cap = &init->cap;

	if ((init->qp_type != IBV_QPT_RC && init->qp_type != IBV_QPT_UD) ||
	    model.profile->fabric == FABRIC_EFA)
		return EOPNOTSUPP;
	if (!init->send_cq || !init->recv_cq || init->send_cq->context != pd->context ||
	    init->recv_cq->context != pd->context ||
	    (init->srq && init->srq->context != pd->context))
		return violation(EINVAL, "a QP's CQs and SRQ must be of its own context");
	if (MAX(cap->max_send_wr, init->srq ? 0 : cap->max_recv_wr) > device->limits.max_qp_wr)
		return violation(EINVAL, "a QP over max_qp_wr");
	if (MAX(cap->max_send_sge, init->srq ? 0 : cap->max_recv_sge) > model.profile->max_sge)
		return violation(EINVAL, "a QP over max_sge");
	/* Trial is the only way to find the inline size, so this is no misuse. */
	if (cap->max_inline_data > model.profile->max_inline)
		return EINVAL;
	return device->counts.qps < QPS_PER_DEVICE ? 0 : ENOMEM;
}

static uint32_t next_qp_num(void)
{
	static uint32_t last;

	do
		last = MAX((last + 1) & QP_NUM_MASK, FIRST_QP_NUM);
	while (model.qp_table[last % MAX_QPS]);
	return last;
}

static void add_users(const struct qp *qp, int change)
{
	const struct ibv_qp *ibv = &qp->ex.qp_base;

	((struct pd *)ibv->pd)->users += (unsigned int)change;
	((struct cq *)ibv->send_cq)->users += (unsigned int)change;
	((struct cq *)ibv->recv_cq)->users += (unsigned int)change;
	if (ibv->srq)
		((struct srq *)ibv->srq)->users += (unsigned int)change;
	qp->device->counts.qps += (uint64_t)change;
	qp->device->counts.ud_qps += is_ud(qp) ? (uint64_t)change : 0;
}

static void make_queues(struct qp *qp, struct ibv_srq *srq)
{
	struct ibv_qp_cap *cap = &qp->attr.cap;
	const size_t payload =
		MAX(cap->max_send_sge * sizeof(struct ibv_sge), cap->max_inline_data);
	uint32_t slots = 1;

	while (slots < cap->max_send_wr)
		slots *= 2;
	qp->sq_mask = slots - 1;
	qp->wqe_size = roundup(sizeof(struct wqe) + payload, alignof(struct wqe));
	qp->sq = zalloc(slots * qp->wqe_size);
	if (srq)
		cap->max_recv_wr = cap->max_recv_sge = 0;
	rq_init(&qp->own_rq, qp->pd, cap->max_recv_wr, cap->max_recv_sge);
	qp->rq = srq ? &((struct srq *)srq)->rq : &qp->own_rq;
	TAILQ_INIT(&qp->hidden);
}

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init, uint64_t send_ops)
{
	COMMAND();
	const int error = check_init(pd, init) ?: context_admit(pd->context, NIC_FAULT_CREATE_QP);

	if (error)
		return fail_null(error);
	struct qp *qp = zalloc(sizeof(*qp));

	qp->ex.qp_base = (struct ibv_qp){
		.context = pd->context,
		.qp_context = init->qp_context,
		.pd = pd,
		.send_cq = init->send_cq,
		.recv_cq = init->recv_cq,
		.srq = init->srq,
		.qp_num = next_qp_num(),
		.qp_type = init->qp_type,
	};
	qp->device = device_of(pd->context);
	qp->pd = (struct pd *)pd;
	qp->attr.cap = init->cap;
	if (qp->device->limits.inline_cut)
		qp->attr.cap.max_inline_data =
			MIN(init->cap.max_inline_data, qp->device->limits.inline_cut);
	qp->signal_all = init->sq_sig_all;
	qp->send_ops = send_ops;
	make_queues(qp, init->srq);
	init->cap = qp->cap = qp->attr.cap;
	post_install_qp(&qp->ex);
	add_users(qp, 1);
	model.qp_table[qp->ex.qp_base.qp_num % MAX_QPS] = qp;
	LIST_INSERT_HEAD(&model.qps, qp, entry);
	return &qp->ex.qp_base;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	return create_qp(pd, init, 0);
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init)
{
	if (!(init->comp_mask & IBV_QP_INIT_ATTR_PD) || init->pd->context != context)
		return fail_null(violation(EINVAL, "ibv_create_qp_ex needs a PD of its context"));
	if (init->comp_mask != (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) ||
	    (init->send_ops_flags & ~(uint64_t)SEND_OPS))
		return fail_null(EOPNOTSUPP);
	return create_qp(init->pd, (struct ibv_qp_init_attr *)init, init->send_ops_flags);
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *ibv)
{
	struct qp *qp = (struct qp *)ibv;

	return qp->send_ops ? &qp->ex : NULL;
}

void qp_raise(struct qp *qp, enum ibv_event_type type)
{
	struct ibv_qp *ibv = &qp->ex.qp_base;
	const struct ibv_async_event event = { .element.qp = ibv, .event_type = type };

	context_raise(to_context(ibv->context), event, &qp->unacked);
}

static void discard_work(struct qp *qp)
{
	for (; qp->done != qp->posted; qp->done++)
		free(wqe_at(qp, qp->done)->sent);
	qp->reported = qp->done;
	qp->own_rq.count = 0;
	qp->give_up_at = 0;
	qp->in_rnr = false;
}

void qp_flush(struct qp *qp)
{
	if (qp->withhold_flush)
		discard_work(qp);
	while (qp->done != qp->posted)
		sq_complete(qp, IBV_WC_WR_FLUSH_ERR);
	while (qp->own_rq.count)
		rq_complete(qp, (struct ibv_wc){ .status = IBV_WC_WR_FLUSH_ERR }, false);
}

/* What was acknowledged is in memory by the time that either QP has stopped. */
static void stop(struct qp *qp)
{
	struct qp *peer = qp_find(qp->attr.dest_qp_num);

	wire_reveal(qp);
	if (!peer)
		return;
	wire_reveal(peer);
	if (peer->give_up_at)
		wake_at(0);
}

void qp_fail(struct qp *qp)
{
	if (qp->state == IBV_QPS_ERR)
		return;
	qp->state = IBV_QPS_ERR;
	qp->withhold_flush = fault_hits(qp->device, NIC_FAULT_WITHHOLD_FLUSH);
	stop(qp);
	qp_flush(qp);
	if (qp->ex.qp_base.srq && has(HAS_LAST_WQE) && !qp->withhold_flush)
		qp_raise(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
}

static void reset(struct qp *qp)
{
	wire_abandon(qp);
	stop(qp);
	discard_work(qp);
	cq_forget(qp->ex.qp_base.send_cq, qp);
	cq_forget(qp->ex.qp_base.recv_cq, qp);
	qp->freed = qp->posted;
	qp->attr = (struct ibv_qp_attr){ .cap = qp->attr.cap };
	qp->remote = NULL;
	qp->state = IBV_QPS_RESET;
}

void qp_add_work(const struct qp *qp, struct nic_counts *counts)
{
	const struct work *work = &qp->work;

	counts->posts += work->posts;
	counts->doorbells += work->doorbells;
	counts->signaled += work->signaled;
	counts->inlined += work->inlined;
	counts->writes += work->writes;
	counts->reads += work->reads;
	counts->sends += work->sends;
	counts->atomics += work->atomics;
	counts->binds += work->binds;
	counts->bytes += work->bytes;
	counts->rnr_waits += work->rnr_waits;
	counts->overruns += qp->overruns;
}

int ibv_destroy_qp(struct ibv_qp *ibv)
{
	struct ibv_context *context = ibv->context;
	struct qp *qp = (struct qp *)ibv;
	COMMAND();

	if (events_settle(&to_context(context)->events, NULL, &qp->unacked, __func__))
		return EBUSY;
	reset(qp);
	qp_add_work(qp, &qp->device->counts);
	add_users(qp, -1);
	model.qp_table[ibv->qp_num % MAX_QPS] = NULL;
	LIST_REMOVE(qp, entry);
	free(qp->own_rq.ring);
	free(qp->sq);
	free(qp);
	return context_release(context);
}

static int check_mask(const struct qp *qp, enum ibv_qp_state to, int mask)
{
	const enum ibv_qp_state from = qp->state;
	const int attrs = mask & ~IBV_QP_STATE;

	if (to == IBV_QPS_RESET || to == IBV_QPS_ERR)
		return attrs ? violation(EINVAL, "mask %#x on the way to RESET or ERR", mask) : 0;
	/* A QP can fail at any time without its owner knowing. */
	if (from == IBV_QPS_ERR)
		return EINVAL;
	for (size_t i = 0; i < ARRAY_SIZE(transitions); i++) {
		const struct transition *rule = &transitions[i];

		if (rule->type != qp->ex.qp_base.qp_type || rule->from != from || rule->to != to)
			continue;
		if ((attrs & ~rule->optional) == rule->required)
			return 0;
		return violation(EINVAL, "the mask for QP state %d lacks %#x and has %#x too much",
				 to, rule->required & ~attrs,
				 attrs & ~rule->required & ~rule->optional);
	}
	return violation(EINVAL, "a QP cannot go from state %d to %d", from, to);
}

const char *check_address(const struct device *device, const struct ibv_ah_attr *ah)
{
	struct ibv_gid_entry entry;

	if (model.profile->fabric == FABRIC_IWARP)
		return "an address vector on iWARP";
	if (ah->port_num != PORT)
		return "an address vector with a wrong port";
	if (!ah->is_global)
		return model.profile->fabric == FABRIC_ROCE ? "no GRH on RoCE" : NULL;
	return device_gid(device, ah->grh.sgid_index, &entry) ? NULL : "an empty source GID";
}

static const char *check_values(const struct device *device, const struct ibv_qp_attr *attr,
				int mask)
{
	const struct nic_limits *limits = &device->limits;

	if (((mask & IBV_QP_PORT) && attr->port_num != PORT) ||
	    ((mask & IBV_QP_PKEY_INDEX) && attr->pkey_index >= PKEYS))
		return "a wrong port or pkey index";
	if ((mask & IBV_QP_QKEY) && attr->qkey >> 31)
		return "a Q_Key that needs privileges";
	if ((mask & IBV_QP_PATH_MTU) &&
	    (attr->path_mtu < IBV_MTU_256 || attr->path_mtu > limits->mtu))
		return "a path MTU that the port does not have";
	if (((mask & IBV_QP_MAX_QP_RD_ATOMIC) && attr->max_rd_atomic > limits->max_rd_atom) ||
	    ((mask & IBV_QP_MAX_DEST_RD_ATOMIC) && attr->max_dest_rd_atomic > limits->max_rd_atom))
		return "an rd_atomic over the device's";
	if (((mask & IBV_QP_TIMEOUT) && attr->timeout > TIMER_MAX) ||
	    ((mask & IBV_QP_MIN_RNR_TIMER) && attr->min_rnr_timer > TIMER_MAX) ||
	    ((mask & IBV_QP_RETRY_CNT) && attr->retry_cnt > RETRY_MAX) ||
	    ((mask & IBV_QP_RNR_RETRY) && attr->rnr_retry > RETRY_MAX))
		return "a timer or retry count out of range";
	return mask & IBV_QP_AV ? check_address(device, &attr->ah_attr) : NULL;
}

static void copy_attrs(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
#define COPY(bit, field) (qp->attr.field = mask & (bit) ? attr->field : qp->attr.field)
	COPY(IBV_QP_ACCESS_FLAGS, qp_access_flags);
	COPY(IBV_QP_PORT, port_num);
	COPY(IBV_QP_PKEY_INDEX, pkey_index);
	COPY(IBV_QP_QKEY, qkey);
	COPY(IBV_QP_AV, ah_attr);
	COPY(IBV_QP_PATH_MTU, path_mtu);
	COPY(IBV_QP_DEST_QPN, dest_qp_num);
	COPY(IBV_QP_RQ_PSN, rq_psn);
	COPY(IBV_QP_SQ_PSN, sq_psn);
	COPY(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
	COPY(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic);
	COPY(IBV_QP_MIN_RNR_TIMER, min_rnr_timer);
	COPY(IBV_QP_TIMEOUT, timeout);
	COPY(IBV_QP_RETRY_CNT, retry_cnt);
	COPY(IBV_QP_RNR_RETRY, rnr_retry);
#undef COPY
	qp->attr.rq_psn &= PSN_MASK;
	qp->attr.sq_psn &= PSN_MASK;
}

static int advance(struct qp *qp, enum ibv_qp_state to, const struct ibv_qp_attr *attr, int mask)
{
	const char *misuse = check_values(qp->device, attr, mask);
	struct ibv_gid_entry source;

	if (misuse)
		return violation(EINVAL, "ibv_modify_qp with %s", misuse);
	if (fault_hits(qp->device, NIC_FAULT_MODIFY_QP))
		return ENOMEM;
	copy_attrs(qp, attr, mask);
	qp->state = to;
	if (!(mask & IBV_QP_AV))
		return 0;
	struct qp *peer = qp_find(attr->dest_qp_num);

	device_gid(qp->device, attr->ah_attr.grh.sgid_index, &source);
	qp->gid_type = source.gid_type;
	qp->remote = device_route(qp->device, &attr->ah_attr);
	if (peer)
		wire_run(peer);
	return 0;
}

int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask)
{
	struct qp *qp = (struct qp *)ibv;
	COMMAND();
	const enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : qp->state;
	int error = to_context(ibv->context)->dead ? EIO : check_mask(qp, to, mask);

	if (error)
		return error;
	if (to == IBV_QPS_RESET) {
		reset(qp);
	} else if (to == IBV_QPS_ERR) {
		wire_abandon(qp);
		qp_fail(qp);
	} else {
		error = advance(qp, to, attr, mask);
	}
	if (!error)
		ibv->state = to;
	return error;
}

int ibv_query_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask,
		 struct ibv_qp_init_attr *init)
{
	const struct qp *qp = (struct qp *)ibv;
	COMMAND();

	(void)mask;
	if (to_context(ibv->context)->dead)
		return EIO;
	*attr = qp->attr;
	attr->qp_state = attr->cur_qp_state = qp->state;
	*init = (struct ibv_qp_init_attr){
		.qp_context = ibv->qp_context,
		.send_cq = ibv->send_cq,
		.recv_cq = ibv->recv_cq,
		.srq = ibv->srq,
		.cap = qp->attr.cap,
		.qp_type = ibv->qp_type,
		.sq_sig_all = qp->signal_all,
	};
	return 0;
}

int ibv_query_ece(struct ibv_qp *ibv, struct ibv_ece *ece)
{
	if (!has(HAS_ECE))
		return EOPNOTSUPP;
	*ece = (struct ibv_ece){ model.profile->vendor, ((struct qp *)ibv)->device->limits.ece, 0 };
	return 0;
}

int ibv_set_ece(struct ibv_qp *ibv, struct ibv_ece *ece)
{
	struct qp *qp = (struct qp *)ibv;
	EXCLUSIVE();

	if (!has(HAS_ECE) || ece->vendor_id != model.profile->vendor || qp->state > IBV_QPS_INIT)
		return violation(EINVAL, "ECE options that are too late, or not for this device");
	qp->ece = ece->options & qp->device->limits.ece;
	return 0;
}

void qp_install(struct verbs_context *verbs)
{
	if (has(HAS_WR_API))
		verbs->create_qp_ex = create_qp_ex;
}
