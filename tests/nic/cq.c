/* Completion queues and channels. Any thread; polling takes only the CQ's own lock. */
#include "model.h"

enum {
	GARBAGE = 0x5a, /* in the fields that a failed completion leaves undefined */
};

struct channel {
	struct ibv_comp_channel ibv;
	struct events events;
};

static struct events *channel_events(struct ibv_comp_channel *ibv)
{
	return ibv ? &((struct channel *)ibv)->events : NULL;
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	EXCLUSIVE();
	const int error = context_admit(context, NIC_FAULT_KINDS);

	if (error)
		return fail_null(error);
	struct channel *channel = zalloc(sizeof(*channel));

	channel->ibv.context = context;
	channel->ibv.fd = events_open(&channel->events);
	if (channel->ibv.fd < 0) {
		context_release(context);
		free(channel);
		return NULL;
	}
	device_of(context)->counts.channels++;
	return &channel->ibv;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	EXCLUSIVE();

	if (channel->refcnt)
		return violation(EBUSY, "ibv_destroy_comp_channel before its CQs");
	device_of(channel->context)->counts.channels--;
	context_release(channel->context);
	events_close(channel_events(channel));
	free(channel);
	return 0;
}

/* The CQ holds exactly what was asked for, which no real one need exceed. */
struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
			     struct ibv_comp_channel *channel, int vector)
{
	struct device *device = device_of(context);
	COMMAND();

	if (cqe < 1 || (uint32_t)cqe > device->limits.max_cqe)
		return fail_null(violation(EINVAL, "a CQ of %d is empty or over max_cqe", cqe));
	if (vector < 0 || vector >= context->num_comp_vectors ||
	    (channel && channel->context != context))
		return fail_null(
			violation(EINVAL, "a CQ's vector or channel is not of its context"));
	const int error = context_admit(context, NIC_FAULT_CREATE_CQ);

	if (error)
		return fail_null(error);
	struct cq *cq = zalloc(sizeof(*cq) + (size_t)cqe * sizeof(cq->ring[0]));

	cq->ibv.context = context;
	cq->ibv.channel = channel;
	cq->ibv.cq_context = cq_context;
	cq->ibv.cqe = cqe;
	if (channel)
		channel->refcnt++;
	device->counts.cqs++;
	return &cq->ibv;
}

int ibv_destroy_cq(struct ibv_cq *ibv)
{
	struct ibv_context *context = ibv->context;
	struct cq *cq = (struct cq *)ibv;
	EXCLUSIVE();

	if (cq->users)
		return violation(EBUSY, "ibv_destroy_cq before its QPs");
	if (events_settle(&to_context(context)->events, channel_events(ibv->channel), &cq->unacked,
			  __func__))
		return EBUSY;
	if (ibv->channel)
		ibv->channel->refcnt--;
	device_of(context)->counts.cqs--;
	free(cq);
	return context_release(context);
}

static uint32_t cq_count(const struct cq *cq)
{
	return atomic_load_explicit(&cq->count, memory_order_relaxed);
}

static void set_count(struct cq *cq, uint32_t count)
{
	atomic_store_explicit(&cq->count, count, memory_order_relaxed);
}

static struct cqe *cqe_at(struct cq *cq, uint32_t offset)
{
	const uint32_t index = cq->head + offset, size = (uint32_t)cq->ibv.cqe;

	return &cq->ring[index < size ? index : index - size];
}

/* The model's thread fails the QPs, as the caller may hold the lock only shared. */
static void overrun(struct cq *cq)
{
	const struct ibv_async_event event = { .element.cq = &cq->ibv,
					       .event_type = IBV_EVENT_CQ_ERR };

	if (atomic_exchange(&cq->overrun, true))
		return;
	violation(0, "overrun of a CQ of %d entries", cq->ibv.cqe);
	context_raise(to_context(cq->ibv.context), event, &cq->unacked);
	wake_at(0);
}

static void scramble(struct ibv_wc *wc)
{
	const struct ibv_wc valid = *wc;

	memset(wc, GARBAGE, sizeof(*wc));
	wc->wr_id = valid.wr_id;
	wc->status = valid.status;
	wc->qp_num = valid.qp_num;
	wc->vendor_err = NIC_VENDOR_ERR;
}

void cq_push(struct ibv_cq *ibv, const struct cqe *cqe, bool solicited)
{
	const bool failed = cqe->wc.status != IBV_WC_SUCCESS;
	struct cq *cq = (struct cq *)ibv;

	spin_lock(&cq->lock);
	if (cq->overrun || cq_count(cq) == (uint32_t)ibv->cqe) {
		spin_unlock(&cq->lock);
		overrun(cq);
		return;
	}
	struct cqe *slot = cqe_at(cq, cq_count(cq));
	const bool notify = cq->armed && (!cq->solicited_only || solicited || failed);

	*slot = *cqe;
	if (failed)
		scramble(&slot->wc);
	set_count(cq, cq_count(cq) + 1);
	cq->armed &= !notify;
	spin_unlock(&cq->lock);
	if (notify && ibv->channel) {
		struct event *event = zalloc(sizeof(*event));

		event->cq = ibv;
		event->unacked = &cq->unacked;
		events_push(channel_events(ibv->channel), event);
	}
}

/* For a QP that is reset or destroyed. */
void cq_forget(struct ibv_cq *ibv, const struct qp *qp)
{
	struct cq *cq = (struct cq *)ibv;
	uint32_t kept = 0;

	spin_lock(&cq->lock);
	for (uint32_t i = 0; i < cq_count(cq); i++) {
		struct cqe cqe = *cqe_at(cq, i);

		if (cqe.qp == qp && !has(KEEPS_DEAD_CQES))
			continue;
		if (cqe.qp == qp)
			cqe.qp = NULL;
		*cqe_at(cq, kept++) = cqe;
	}
	set_count(cq, kept);
	spin_unlock(&cq->lock);
}

static int poll_cq(struct ibv_cq *ibv, int max, struct ibv_wc *wc)
{
	struct cq *cq = (struct cq *)ibv;
	int polled = 0;

	/* Arming takes the lock, so a poll after it sees all that raised no event. */
	if (!cq_count(cq))
		return cq->overrun ? -EIO : 0;
	spin_lock(&cq->lock);
	for (; polled < max && cq_count(cq); polled++) {
		const struct cqe *cqe = cqe_at(cq, 0);

		wc[polled] = cqe->wc;
		/* Pairs with the acquire in begin_wqe. */
		if (cqe->qp && cqe->sq_end)
			atomic_store_explicit(&cqe->qp->freed, cqe->sq_end, memory_order_release);
		cq->head = (uint32_t)(cqe_at(cq, 1) - cq->ring);
		set_count(cq, cq_count(cq) - 1);
	}
	spin_unlock(&cq->lock);
	return polled;
}

static int req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	struct cq *cq = (struct cq *)ibv;

	spin_lock(&cq->lock);
	cq->solicited_only = solicited_only && (!cq->armed || cq->solicited_only);
	cq->armed = true;
	spin_unlock(&cq->lock);
	return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct event *event = events_pop(channel_events(channel));

	if (!event)
		return -1;
	*cq = event->cq;
	*cq_context = event->cq->cq_context;
	free(event);
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int count)
{
	if (atomic_fetch_sub(&((struct cq *)cq)->unacked, count) < count)
		violation(0, "more CQ events acknowledged than were read");
}

static int next_poll(struct ibv_cq_ex *ex)
{
	struct cq *cq = (struct cq *)ex;
	const int polled = poll_cq(&cq->ibv, 1, &cq->current);

	if (polled <= 0)
		return polled ? -polled : ENOENT;
	ex->wr_id = cq->current.wr_id;
	ex->status = cq->current.status;
	return 0;
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	struct cq *cq = (struct cq *)ex;

	if (attr->comp_mask)
		return violation(EINVAL, "ibv_start_poll with a comp_mask");
	if (!cq_count(cq) && !cq->overrun)
		return ENOENT;
	if (!spin_try(&cq->poll_lock)) {
		if (cq->single_threaded)
			return violation(EBUSY, "two polls at once of a single-threaded CQ");
		spin_lock(&cq->poll_lock);
	}
	const int error = next_poll(ex);

	if (error)
		spin_unlock(&cq->poll_lock);
	return error;
}

static void end_poll(struct ibv_cq_ex *ex)
{
	struct cq *cq = (struct cq *)ex;

	if (!atomic_load_explicit(&cq->poll_lock.held, memory_order_relaxed))
		violation(0, "ibv_end_poll without a successful ibv_start_poll");
	spin_unlock(&cq->poll_lock);
}

#define READER(type, field)                                                                        \
	static type read_##field(struct ibv_cq_ex *ex)                                             \
	{                                                                                          \
		return ((struct cq *)ex)->current.field;                                           \
	}

READER(enum ibv_wc_opcode, opcode)
READER(uint32_t, vendor_err)
READER(uint32_t, byte_len)
READER(__be32, imm_data)
READER(uint32_t, qp_num)
READER(uint32_t, src_qp)
READER(unsigned int, wc_flags)

static enum ibv_wc_opcode misread_opcode(struct ibv_cq_ex *cq)
{
	return read_opcode(cq) == IBV_WC_RECV ? IBV_WC_SEND : read_opcode(cq);
}

/* As in the providers, a field that was not asked for has no reader. */
static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	if (attr->wc_flags & ~(uint64_t)IBV_WC_STANDARD_FLAGS)
		return fail_null(EOPNOTSUPP);
	struct cq *cq = (struct cq *)ibv_create_cq(context, (int)attr->cqe, attr->cq_context,
						   attr->channel, (int)attr->comp_vector);

	if (!cq)
		return NULL;
	cq->single_threaded = (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) &&
			      (attr->flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED);
	cq->ex.start_poll = start_poll;
	cq->ex.next_poll = next_poll;
	cq->ex.end_poll = end_poll;
	cq->ex.read_opcode = has(MISNAMES_RECEIVES) ? misread_opcode : read_opcode;
	cq->ex.read_vendor_err = read_vendor_err;
	cq->ex.read_wc_flags = read_wc_flags;
	cq->ex.read_byte_len = attr->wc_flags & IBV_WC_EX_WITH_BYTE_LEN ? read_byte_len : NULL;
	cq->ex.read_imm_data = attr->wc_flags & IBV_WC_EX_WITH_IMM ? read_imm_data : NULL;
	cq->ex.read_qp_num = attr->wc_flags & IBV_WC_EX_WITH_QP_NUM ? read_qp_num : NULL;
	cq->ex.read_src_qp = attr->wc_flags & IBV_WC_EX_WITH_SRC_QP ? read_src_qp : NULL;
	return &cq->ex;
}

void cq_install(struct verbs_context *verbs)
{
	verbs->context.ops.poll_cq = poll_cq;
	verbs->context.ops.req_notify_cq = req_notify_cq;
	if (has(HAS_CQ_EX))
		verbs->create_cq_ex = create_cq_ex;
}
