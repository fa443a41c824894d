/*
 * What one worker has on one device: a CQ, and an SRQ with its buffers. Whichever thread first
 * needs a station makes it, and its worker closes it.
 */
#include <unistd.h>

#include "transport/verbs/verbs.h"

static void cq_woke(struct watch *watch, uint32_t events)
{
	struct station *station = container_of(watch, struct station, watch);
	struct ibv_cq *cq;
	void *context;

	(void)events;
	if (ibv_get_cq_event(station->channel, &cq, &context) == 0) {
		ibv_ack_cq_events(cq, 1);
		station->armed = false;
	} else if (errno != EAGAIN && errno != EINTR) {
		/* The device is gone, and its descriptor would keep the worker awake. */
		poller_remove(station->adapter->verbs->host->workers[station->worker], watch);
	}
}

/* A thread domain takes the locks out of posting. Without one, the adapter's PD serves. */
static void open_domain(struct station *station)
{
	const struct adapter *adapter = station->adapter;
	struct ibv_td_init_attr td = { 0 };

	station->pd = adapter->pd;
	if (adapter->verbs->config->fast_paths)
		station->td = ibv_alloc_td(adapter->context, &td);
	if (!station->td)
		return;
	struct ibv_parent_domain_init_attr attr = { .pd = adapter->pd, .td = station->td };
	struct ibv_pd *parent = ibv_alloc_parent_domain(adapter->context, &attr);

	if (parent)
		station->pd = parent;
}

static int open_cq(struct station *station)
{
	const struct adapter *adapter = station->adapter;
	struct ibv_context *context = adapter->context;
	struct ibv_cq_init_attr_ex attr = {
		.cqe = adapter->limits.cq_depth,
		.channel = station->channel,
		.comp_vector = station->worker % (uint32_t)MAX(context->num_comp_vectors, 1),
		.wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM | IBV_WC_EX_WITH_QP_NUM,
	};

	if (station->pd != adapter->pd) {
		attr.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD;
		attr.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
		attr.parent_domain = station->pd;
	}
	/* Not on irdma, which has no ibv_wr_*(), and whose extended CQ calls a receive a send. */
	if (adapter->wr_api)
		station->cq_ex = ibv_create_cq_ex(context, &attr);
	station->cq = station->cq_ex ? ibv_cq_ex_to_cq(station->cq_ex)
				     : ibv_create_cq(context, (int)attr.cqe, NULL, attr.channel,
						     (int)attr.comp_vector);
	return station->cq ? 0 : fail_pinning(adapter, "a completion queue");
}

static void station_free(struct station *station)
{
	if (station->srq)
		(void)ibv_destroy_srq(station->srq);
	buffer_close(&station->frames);
	if (station->cq)
		(void)ibv_destroy_cq(station->cq);
	/* The CQ of a device that was taken away cannot be destroyed, and holds its channel. */
	if (station->channel && ibv_destroy_comp_channel(station->channel))
		close(station->channel->fd);
	if (station->pd != station->adapter->pd)
		(void)ibv_dealloc_pd(station->pd);
	if (station->td)
		(void)ibv_dealloc_td(station->td);
	free(station);
}

/* Its lanes are gone. */
void station_close(struct station *station)
{
	struct adapter *adapter = station->adapter;
	const unsigned worker = station->worker;

	list_remove(&station->node);
	poller_remove(adapter->verbs->host->workers[worker], &station->watch);
	binder_close(station);
	station_free(station);
	store_release(&adapter->stations[worker], NULL);
}

static void leave(struct mail *mail, uint32_t bits)
{
	struct station *station = container_of(mail, struct station, leave);
	struct adapter *adapter = station->adapter;

	(void)bits;
	station_close(station);
	mailbox_post(&adapter->verbs->mailbox, &adapter->station_closed, 0);
}

static void station_init(struct station *station, struct adapter *adapter, unsigned worker)
{
	const struct limits *limits = &adapter->limits;

	station->adapter = adapter;
	station->worker = worker;
	station->receive_room = adapter->srq ? limits->receive_depth : limits->cq_depth / 2;
	station->room = limits->cq_depth - station->receive_room - limits->bind_depth;
	list_init(&station->node);
	list_init(&station->starved);
	list_init(&station->binder.free);
	list_init(&station->binder.waiting);
	list_init(&station->binder.posted);
	mail_init(&station->leave, leave);
}

static int open_queues(struct station *station)
{
	const struct adapter *adapter = station->adapter;

	open_domain(station);
	station->channel = ibv_create_comp_channel(adapter->context);
	if (!station->channel)
		return fail_errno("cannot create a completion channel on %s", adapter->device.name);
	const int error = open_cq(station);

	if (error)
		return error;
	station->watch = (struct watch){ station->channel->fd, cq_woke };
	return verbs_watch(adapter->verbs->host->workers[station->worker], &station->watch);
}

static int station_open(struct adapter *adapter, unsigned worker)
{
	if (load_relaxed(&adapter->device.removed))
		return fail(-ENODEV, "%s has been removed", adapter->device.name);
	struct station *station = calloc_lines(sizeof(*station));

	if (!station)
		return fail(-ENOMEM, "no memory for a worker's queues");
	station_init(station, adapter, worker);
	const int error = open_queues(station);

	if (error)
		station_free(station);
	else
		store_release(&adapter->stations[worker], station);
	return error;
}

int station_get(struct adapter *adapter, unsigned worker, struct station **station)
{
	int error = 0;

	*station = load_acquire(&adapter->stations[worker]);
	if (*station)
		return 0;
	pthread_mutex_lock(&adapter->lock);
	if (!load_relaxed(&adapter->stations[worker]))
		error = station_open(adapter, worker);
	*station = load_relaxed(&adapter->stations[worker]);
	pthread_mutex_unlock(&adapter->lock);
	return error;
}

/* For these two, `lane` is NULL for a buffer of the SRQ. */
uint8_t *station_frame(const struct station *station, const struct verbs_lane *lane, uint32_t index)
{
	uint8_t *first = lane ? lane->ring.bytes + RING_SIZE : station->frames.bytes;

	return first + (size_t)index * FRAME_MAX;
}

int station_post_receive(struct station *station, struct verbs_lane *lane, uint32_t index)
{
	const struct buffer *buffer = lane ? &lane->ring : &station->frames;
	struct ibv_sge sge = { (uintptr_t)station_frame(station, lane, index), FRAME_MAX,
			       buffer->mr->lkey };
	struct ibv_recv_wr wr = {
		.wr_id = wr_id_make(FOR_RECEIVE, lane ? lane->handle : 0, index),
		.sg_list = &sge,
		.num_sge = 1,
	};
	struct ibv_recv_wr *bad;

	if (verb_failed(lane ? ibv_post_recv(lane->qp, &wr, &bad)
			     : ibv_post_srq_recv(station->srq, &wr, &bad)))
		return fail_errno("cannot post a receive on %s", station->adapter->device.name);
	return 0;
}

/* On the control thread. The worker has no use for the SRQ until a lane reaches it. */
int station_open_srq(struct station *station)
{
	struct adapter *adapter = station->adapter;
	const uint32_t depth = adapter->limits.receive_depth;
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = depth, .max_sge = 1 } };

	if (station->srq || !adapter->srq)
		return 0;
	station->srq = ibv_create_srq(station->pd, &attr);
	if (!station->srq)
		return fail_pinning(adapter, "a shared receive queue");
	int error = buffer_open(&station->frames, adapter, (size_t)depth * FRAME_MAX, 0);

	for (uint32_t i = 0; i < depth && !error; i++)
		error = station_post_receive(station, NULL, i);
	if (error) {
		(void)ibv_destroy_srq(station->srq);
		station->srq = NULL;
		buffer_close(&station->frames);
	}
	return error;
}
