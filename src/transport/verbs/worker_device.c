/*
 * What one worker has on one device: a CQ, and an SRQ with its buffers. Whichever thread first
 * needs a worker device makes it, and its worker closes it.
 */
#include "transport/verbs/worker_device.h"

#include <unistd.h>

#include "memory/mapping.h"
#include "transport/verbs/lane.h"

#define BLOCK_SHIFT 26

static void worker_device_cq_event(struct watch *watch, uint32_t events)
{
	struct worker_device *worker_device = container_of(watch, struct worker_device, watch);

	(void)events;
	verbs_take_cq_event(worker_device->adapter->verbs->host->workers[worker_device->worker],
			    watch, worker_device->channel, &worker_device->armed);
}

/* A thread domain takes the locks out of posting. Without one, the adapter's PD serves. */
static void worker_device_open_domain(struct worker_device *worker_device)
{
	const struct adapter *adapter = worker_device->adapter;
	struct ibv_td_init_attr td = { 0 };

	worker_device->pd = adapter->pd;
	if (adapter->verbs->config->fast_paths)
		worker_device->td = ibv_alloc_td(adapter->context, &td);
	if (!worker_device->td)
		return;
	struct ibv_parent_domain_init_attr attr = { .pd = adapter->pd, .td = worker_device->td };
	struct ibv_pd *parent = ibv_alloc_parent_domain(adapter->context, &attr);

	if (parent)
		worker_device->pd = parent;
}

static int worker_device_open_cq(struct worker_device *worker_device)
{
	const struct adapter *adapter = worker_device->adapter;
	struct ibv_context *context = adapter->context;
	struct ibv_cq_init_attr_ex attr = {
		.cqe = adapter->limits.cq_depth,
		.channel = worker_device->channel,
		.comp_vector = worker_device->worker % (uint32_t)MAX(context->num_comp_vectors, 1),
		.wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM | IBV_WC_EX_WITH_QP_NUM,
	};

	if (worker_device->pd != adapter->pd) {
		attr.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD;
		attr.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
		attr.parent_domain = worker_device->pd;
	}
	/* irdma is not given ibv_wr_*(), so this test also avoids its QUIRK_CQ_EX_WRONG_OPCODE. */
	if (adapter->wr_api)
		worker_device->cq_ex = ibv_create_cq_ex(context, &attr);
	worker_device->cq = worker_device->cq_ex
				    ? ibv_cq_ex_to_cq(worker_device->cq_ex)
				    : ibv_create_cq(context, (int)attr.cqe, NULL, attr.channel,
						    (int)attr.comp_vector);
	return worker_device->cq ? 0 : fail_pinning(adapter, "a completion queue");
}

static void worker_device_free(struct worker_device *worker_device)
{
	if (worker_device->srq)
		(void)ibv_destroy_srq(worker_device->srq);
	for (size_t i = 0; i < RECEIVE_BLOCKS_MAX; i++)
		buffer_close(&worker_device->blocks[i]);
	if (worker_device->cq)
		(void)ibv_destroy_cq(worker_device->cq);
	/* The CQ of a device that was taken away cannot be destroyed, and holds its channel. */
	if (worker_device->channel && ibv_destroy_comp_channel(worker_device->channel))
		close(worker_device->channel->fd);
	if (worker_device->pd != worker_device->adapter->pd)
		(void)ibv_dealloc_pd(worker_device->pd);
	if (worker_device->td)
		(void)ibv_dealloc_td(worker_device->td);
	index_fini(&worker_device->lanes_by_qp);
	free(worker_device);
}

void worker_device_close(struct worker_device *worker_device)
{
	struct adapter *adapter = worker_device->adapter;
	const unsigned worker = worker_device->worker;

	ASSERT(list_empty(&worker_device->starved));
	list_remove(&worker_device->node);
	poller_remove(adapter->verbs->host->workers[worker], &worker_device->watch);
	binder_close(worker_device);
	worker_device_free(worker_device);
	store_release(&adapter->worker_devices[worker], NULL);
}

static void worker_device_leave(struct mail *mail, uint32_t bits)
{
	struct worker_device *worker_device = container_of(mail, struct worker_device, leave);
	struct adapter *adapter = worker_device->adapter;

	(void)bits;
	worker_device->leaving = true;
	if (worker_device->binder.supplying)
		return;
	worker_device_close(worker_device);
	mailbox_post(&adapter->verbs->mailbox, &adapter->worker_device_closed, 0);
}

static void worker_device_init(struct worker_device *worker_device, struct adapter *adapter,
			       unsigned worker)
{
	const struct limits *limits = &adapter->limits;

	worker_device->adapter = adapter;
	worker_device->worker = worker;
	worker_device->receive_room = adapter->srq ? limits->receive_depth : limits->cq_depth / 2;
	const uint32_t sends = limits->cq_depth - worker_device->receive_room - limits->bind_depth;

	worker_device->reserve = sends / 2;
	worker_device->room = (int32_t)(sends - worker_device->reserve);
	index_init(&worker_device->lanes_by_qp);
	list_init(&worker_device->node);
	list_init(&worker_device->starved);
	list_init(&worker_device->binder.unmade);
	list_init(&worker_device->binder.free);
	list_init(&worker_device->binder.waiting);
	list_init(&worker_device->binder.posted);
	mail_init(&worker_device->leave, worker_device_leave);
}

static int worker_device_open_queues(struct worker_device *worker_device)
{
	const struct adapter *adapter = worker_device->adapter;

	worker_device_open_domain(worker_device);
	worker_device->channel = ibv_create_comp_channel(adapter->context);
	if (!worker_device->channel)
		return fail_errno("cannot create a completion channel on %s", adapter->device.name);
	const int error = worker_device_open_cq(worker_device);

	if (error)
		return error;
	worker_device->watch = (struct watch){ worker_device->channel->fd, worker_device_cq_event };
	return verbs_watch(adapter->verbs->host->workers[worker_device->worker],
			   &worker_device->watch);
}

static int worker_device_open(struct adapter *adapter, unsigned worker)
{
	if (load_relaxed(&adapter->device.removed))
		return fail(-ENODEV, "%s has been removed", adapter->device.name);
	struct worker_device *worker_device = calloc_lines(sizeof(*worker_device));

	if (!worker_device)
		return fail(-ENOMEM, "no memory for a worker's queues");
	worker_device_init(worker_device, adapter, worker);
	const int error = worker_device_open_queues(worker_device);

	if (error)
		worker_device_free(worker_device);
	else
		store_release(&adapter->worker_devices[worker], worker_device);
	return error;
}

int worker_device_get(struct adapter *adapter, unsigned worker,
		      struct worker_device **worker_device)
{
	int error = 0;

	*worker_device = load_acquire(&adapter->worker_devices[worker]);
	if (*worker_device)
		return 0;
	pthread_mutex_lock(&adapter->lock);
	if (!load_relaxed(&adapter->worker_devices[worker]))
		error = worker_device_open(adapter, worker);
	*worker_device = load_relaxed(&adapter->worker_devices[worker]);
	pthread_mutex_unlock(&adapter->lock);
	return error;
}

/* ---- Receive buffers. In an SRQ, the high bits of an index are the number of its block. ---- */

static const struct buffer *worker_device_buffer(const struct worker_device *worker_device,
						 const struct verbs_lane *lane, uint32_t index)
{
	return lane ? &lane->bounce : &worker_device->blocks[index >> BLOCK_SHIFT];
}

uint8_t *worker_device_frame(const struct worker_device *worker_device,
			     const struct verbs_lane *lane, uint32_t index)
{
	return worker_device_buffer(worker_device, lane, index)->bytes + (lane ? BOUNCE_SIZE : 0) +
	       (size_t)(index % (1U << BLOCK_SHIFT)) * BUNDLE_MAX;
}

int worker_device_post_receive(struct worker_device *worker_device, struct verbs_lane *lane,
			       uint32_t index)
{
	struct ibv_sge sge = { (uintptr_t)worker_device_frame(worker_device, lane, index),
			       BUNDLE_MAX,
			       worker_device_buffer(worker_device, lane, index)->mr->lkey };
	struct ibv_recv_wr wr = {
		.wr_id = wr_id_make(WR_RECEIVE, lane ? lane->tag : 0, index),
		.sg_list = &sge,
		.num_sge = 1,
	};
	struct ibv_recv_wr *bad;

	if (verb_failed(lane ? ibv_post_recv(lane->qp, &wr, &bad)
			     : ibv_post_srq_recv(worker_device->srq, &wr, &bad)))
		return fail_errno("cannot post a receive on %s",
				  worker_device->adapter->device.name);
	return 0;
}

/* The first block's entries in the CQ are set aside. Later ones come out of those for sends. */
void worker_device_fill_srq(struct worker_device *worker_device)
{
	const uint32_t depth = worker_device->adapter->limits.receive_depth;

	while (worker_device->blocks_posted != load_acquire(&worker_device->block_count)) {
		const uint32_t block = worker_device->blocks_posted;

		if (block && worker_device->room < (int32_t)depth)
			return;
		worker_device->room -= block ? (int32_t)depth : 0;
		worker_device->blocks_posted++;
		/* This fails only on a dead SRQ, whose event removes the adapter. */
		for (uint32_t i = 0; i < depth; i++)
			(void)worker_device_post_receive(worker_device, NULL,
							 block << BLOCK_SHIFT | i);
	}
}

/*
 * A lane that is cut in the middle of a frame holds a buffer, so there are more buffers than lanes.
 * But locked memory may be scarce, and only the first block is a must.
 */
int worker_device_stock_srq(struct worker_device *worker_device)
{
	struct adapter *adapter = worker_device->adapter;
	const struct limits *limits = &adapter->limits;
	const uint32_t lanes = worker_device->slots_used - worker_device->free_slot_count;
	const uint32_t blocks = load_relaxed(&worker_device->block_count);
	const uint32_t buffers = blocks * limits->receive_depth;
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = limits->srq_depth, .max_sge = 1 } };

	if (!adapter->srq || buffers > lanes + limits->receive_depth / 2 ||
	    blocks == RECEIVE_BLOCKS_MAX || buffers + limits->receive_depth > limits->srq_depth ||
	    (blocks && memlock_is_half_used()))
		return 0;
	if (!worker_device->srq && !(worker_device->srq = ibv_create_srq(worker_device->pd, &attr)))
		return fail_pinning(adapter, "a shared receive queue");
	const int error = buffer_open(&worker_device->blocks[blocks], adapter,
				      (size_t)limits->receive_depth * BUNDLE_MAX, 0);

	if (!error)
		store_release(&worker_device->block_count, blocks + 1);
	return blocks ? 0 : error;
}
