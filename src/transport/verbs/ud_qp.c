/* Makes a worker's UD QP on a port, gives it buffers, and destroys it. On the device thread. */
#include <unistd.h>

#include "base/thread.h"
#include "memory/mapping.h"
#include "transport/verbs/qp.h"
#include "transport/verbs/ud.h"

#define BLOCK_SIZE 128 /* buffers */

/* ---- Destroying ---- */

/* On any thread. A device that has gone may refuse these, and has freed the objects itself. */
static void ud_qp_destroy(struct job *job)
{
	struct ud_qp *ud = container_of(job, struct ud_qp, destroy_job);

	if (ud->qp && !verb_destroyed(ud->adapter->context, ibv_destroy_qp(ud->qp)))
		return;
	ud->qp = NULL;
	for (size_t i = 0; i < UD_SENDS_MAX; i++)
		if (ud->slots[i].orphan)
			(void)ibv_destroy_ah(ud->slots[i].orphan);
	if (ud->cq)
		(void)ibv_destroy_cq(ud->cq);
	if (ud->channel && ibv_destroy_comp_channel(ud->channel))
		close(ud->channel->fd);
	buffer_close(&ud->sends);
	for (size_t i = 0; i < UD_BLOCKS_MAX; i++)
		buffer_close(&ud->blocks[i]);
}

/* A QP that will not be destroyed may still use its buffers, and points to the struct. */
static void ud_qp_destroyed(struct mail *mail, uint32_t bits)
{
	struct ud_qp *ud = container_of(mail, struct ud_qp, destroy_job.done);
	struct adapter *adapter = ud->adapter;

	(void)bits;
	mux_fini(&ud->mux);
	if (!ud->qp)
		free(ud);
	adapter->lanes--;
	adapter_advance(adapter);
}

/* On the hotplug thread, because of QUIRK_SLOW_QP_DESTROY. */
static void ud_qp_close(struct ud_qp *ud)
{
	struct verbs *verbs = ud->adapter->verbs;

	list_remove(&ud->in_adapter);
	mailbox_seal(&verbs->mailbox, &ud->broke);
	ud->destroy_job = (struct job){ .run = ud_qp_destroy, .reply_to = &verbs->mailbox };
	mail_init(&ud->destroy_job.done, ud_qp_destroyed);
	if (verbs->closing || job_thread_add(&verbs->hotplug, &ud->destroy_job)) {
		ud_qp_destroy(&ud->destroy_job);
		ud_qp_destroyed(&ud->destroy_job.done, 0);
	}
}

void ud_qp_leave(struct ud_lane *lane)
{
	list_remove(&lane->in_qp);
	if (--lane->ud->lane_count == 0)
		ud_qp_close(lane->ud);
}

void ud_qp_lost(struct ud_qp *ud, const char *why)
{
	const int error = fail(-ECONNRESET, "the queue pair for datagrams on %s failed: %s",
			       ud->adapter->device.name, why);

	list_remove(&ud->in_adapter);
	list_for_each (lane, &ud->lanes, struct ud_lane, in_qp)
		proxy_fail(&lane->proxy, error);
}

static void ud_qp_on_broke(struct mail *mail, uint32_t bits)
{
	struct ud_qp *ud = container_of(mail, struct ud_qp, broke);

	(void)bits;
	ud_qp_lost(ud, ud->why);
}

/* ---- Making ---- */

static void ud_qp_choose_sizes(struct ud_qp *ud)
{
	const struct limits *limits = &ud->adapter->limits;
	const struct ibv_device_attr *attr = &ud->adapter->attr.orig_attr;
	const uint64_t chosen = ud->adapter->verbs->config->receive_depth;
	const uint32_t most = (uint32_t)MIN(attr->max_qp_wr, attr->max_cqe / 2);

	ud->depth = MIN(UD_SENDS_MAX, round_up_to_power_of_2(most + 1) / 2);
	ud->signal_interval = MIN(limits->signal_interval, ud->depth / 2);
	ud->chain_length = MIN(limits->chain_length, ud->depth);
	ud->block_size = (uint32_t)MIN(auto_or(chosen, BLOCK_SIZE), most);
	ud->blocks_most = chosen == CONFIG_AUTO ? MIN(most / ud->block_size, UD_BLOCKS_MAX) : 1;
}

static int ud_qp_create(struct ud_qp *ud)
{
	const struct adapter *adapter = ud->adapter;
	const uint32_t receives = ud->block_size * ud->blocks_most;
	const uint32_t vector = ud->worker % (uint32_t)MAX(adapter->context->num_comp_vectors, 1);

	ud->channel = ibv_create_comp_channel(adapter->context);
	if (!ud->channel)
		return fail_errno("cannot create a completion channel on %s", adapter->device.name);
	ud->cq = ibv_create_cq(adapter->context, (int)(ud->depth + receives), NULL, ud->channel,
			       (int)vector);
	if (!ud->cq)
		return fail_pinning(adapter, "a completion queue");
	struct ibv_qp_init_attr init = {
		.qp_context = ud,
		.send_cq = ud->cq,
		.recv_cq = ud->cq,
		.cap = { .max_send_wr = ud->depth,
			 .max_recv_wr = receives,
			 .max_send_sge = 1,
			 .max_recv_sge = 1,
			 .max_inline_data = adapter->limits.inline_size },
		.qp_type = IBV_QPT_UD,
	};

	/* The inline size is that of a connected QP, and a datagram's WR has an address too. */
	if (!(ud->qp = ibv_create_qp(adapter->pd, &init)) && init.cap.max_inline_data) {
		init.cap.max_inline_data = 0;
		ud->qp = ibv_create_qp(adapter->pd, &init);
	}
	ud->inline_size = MIN(init.cap.max_inline_data, adapter->limits.inline_size);
	return ud->qp ? 0 : fail_pinning(adapter, "a queue pair for datagrams");
}

static int ud_qp_bring_up(struct ud_qp *ud)
{
	static const int masks[] = { [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
				     [IBV_QPS_RTS] = IBV_QP_SQ_PSN };
	const int error = random_fill(&ud->qkey, sizeof(ud->qkey));

	if (error)
		return error;
	ud->qkey &= QKEY_MAX;
	struct ibv_qp_attr attr = { .qkey = ud->qkey,
				    .pkey_index = ud->pkey_index,
				    .port_num = ud->port->port.number };

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		if (verb_failed(ibv_modify_qp(ud->qp, &attr, IBV_QP_STATE | masks[attr.qp_state])))
			return fail_errno("cannot start a queue pair for datagrams on %s",
					  ud->adapter->device.name);
	return 0;
}

/* Each slot's WR leads to the next, so a chain needs only to be ended. */
static int ud_qp_open_slots(struct ud_qp *ud)
{
	const int error = buffer_open(&ud->sends, ud->adapter, (size_t)ud->depth * UD_MTU_MAX, 0);

	for (size_t i = 0; i < ud->depth && !error; i++) {
		struct ud_slot *slot = &ud->slots[i];

		slot->sge = (struct ibv_sge){ .addr = (uintptr_t)ud->sends.bytes + i * UD_MTU_MAX,
					      .lkey = ud->sends.mr->lkey };
		slot->wr = (struct ibv_send_wr){ .next = &ud->slots[(i + 1) % ud->depth].wr,
						 .sg_list = &slot->sge,
						 .num_sge = 1,
						 .opcode = IBV_WR_SEND };
	}
	return error;
}

/* There are more buffers than lanes, up to a point. Only the first block is a must. */
static int ud_qp_stock(struct ud_qp *ud)
{
	const uint32_t blocks = load_relaxed(&ud->block_count);

	if (blocks && (blocks == ud->blocks_most || blocks * ud->block_size > 2 * ud->lane_count ||
		       memlock_is_half_used()))
		return 0;
	const int error = buffer_open(&ud->blocks[blocks], ud->adapter,
				      (size_t)ud->block_size * UD_RECEIVE_SIZE, 0);

	if (!error)
		store_release(&ud->block_count, blocks + 1);
	return blocks ? 0 : error;
}

static int ud_qp_open(struct ud_qp *ud)
{
	int error;

	mux_init(&ud->mux);
	list_init(&ud->in_worker);
	list_init(&ud->lanes);
	list_append(&ud->adapter->ud_qps, &ud->in_adapter);
	mail_init(&ud->broke, ud_qp_on_broke);
	ud->adapter->lanes++;
	ud_qp_choose_sizes(ud);
	if ((error = ud_qp_create(ud)) || (error = ud_qp_bring_up(ud)) ||
	    (error = ud_qp_open_slots(ud)) || (error = ud_qp_stock(ud)))
		ud_qp_close(ud);
	return error;
}

/* A partition belongs to the QP, and the site's may become known after the first was made. */
static struct ud_qp *ud_qp_find(struct adapter *adapter, const struct adapter_port *port,
				unsigned worker, uint16_t pkey_index)
{
	list_for_each (ud, &adapter->ud_qps, struct ud_qp, in_adapter)
		if (ud->port == port && ud->worker == worker && ud->pkey_index == pkey_index)
			return ud;
	return NULL;
}

int ud_qp_join(struct ud_lane *lane, struct adapter *adapter, struct adapter_port *port)
{
	const unsigned worker = lane->datagrams.lane.spec.worker;
	const uint16_t pkey_index = qp_pkey_index(adapter, port, &port->bringup.site);
	struct ud_qp *ud = ud_qp_find(adapter, port, worker, pkey_index);

	if (!ud) {
		if (!(ud = calloc_lines(sizeof(*ud))))
			return fail(-ENOMEM, "no memory for a queue pair");
		ud->adapter = adapter;
		ud->port = port;
		ud->worker = worker;
		ud->pkey_index = pkey_index;
		const int error = ud_qp_open(ud);

		if (error)
			return error;
	}
	lane->ud = ud;
	list_append(&ud->lanes, &lane->in_qp);
	ud->lane_count++;
	return ud_qp_stock(ud);
}
