/* Makes QPs and takes them to RTS: a lane's off its worker, and a loopback on it. */
#include "transport/verbs/qp.h"

#define RETRY_COUNT 7
#define RNR_RETRY 7  /* for ever: the worker's deadlines bound it */
#define RNR_TIMER 10 /* 0.32 ms, where rdma_cm would take 655 ms */
#define HOP_LIMIT 64
#define PKEY_FULL_MEMBER 0x8000

#define INIT_ATTRS (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
#define RTR_ATTRS                                                                                  \
	(IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |                           \
	 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define RTS_ATTRS                                                                                  \
	(IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |                    \
	 IBV_QP_MAX_QP_RD_ATOMIC)

struct ibv_qp *qp_create(const struct adapter *adapter, struct ibv_pd *pd,
			 struct ibv_qp_init_attr *init, bool wr_api)
{
	struct ibv_qp_init_attr_ex extended = {
		.qp_context = init->qp_context,
		.send_cq = init->send_cq,
		.recv_cq = init->recv_cq,
		.srq = init->srq,
		.cap = init->cap,
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ |
				  IBV_QP_EX_WITH_SEND_WITH_IMM,
	};

	init->qp_type = IBV_QPT_RC;
	if (adapter->device.atomics)
		extended.send_ops_flags |=
			IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
	if (!wr_api)
		return ibv_create_qp(pd, init);
	struct ibv_qp *qp = ibv_create_qp_ex(adapter->context, &extended);

	init->cap = extended.cap;
	return qp;
}

void qp_stop(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	(void)ibv_modify_qp(qp, &attr, IBV_QP_STATE);
}

bool qp_has_failed(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;

	return !ibv_query_qp(qp, &attr, IBV_QP_STATE, &init) && attr.qp_state == IBV_QPS_ERR;
}

/*
 * `attr` has the path. This adds the timers, which are the same however the path was found. `ece`,
 * unless it is NULL, has the other end's options, of which the device takes those that it has too.
 */
static int qp_bring_up(const struct adapter *adapter, struct ibv_qp *qp, struct ibv_qp_attr *attr,
		       struct ibv_ece *ece)
{
	static const struct {
		enum ibv_qp_state state;
		int mask;
		const char *name;
	} steps[] = {
		{ IBV_QPS_INIT, INIT_ATTRS, "INIT" },
		{ IBV_QPS_RTR, RTR_ATTRS, "RTR" },
		{ IBV_QPS_RTS, RTS_ATTRS, "RTS" },
	};
	const struct config *config = adapter->verbs->config;

	attr->timeout = adapter->limits.ack_timeout;
	attr->retry_cnt = (uint8_t)auto_or(config->retry_count, RETRY_COUNT);
	attr->rnr_retry = (uint8_t)auto_or(config->rnr_retry, RNR_RETRY);
	attr->min_rnr_timer = (uint8_t)auto_or(config->rnr_timer, RNR_TIMER);
	for (size_t i = 0; i < COUNT_OF(steps); i++) {
		attr->qp_state = steps[i].state;
		if (ece && attr->qp_state == IBV_QPS_RTR)
			(void)ibv_set_ece(qp, ece);
		if (verb_failed(ibv_modify_qp(qp, attr, IBV_QP_STATE | steps[i].mask)))
			return fail_errno("cannot take a queue pair on %s to %s",
					  adapter->device.name, steps[i].name);
	}
	return 0;
}

int qp_connect(struct verbs_lane *lane, const struct ibv_qp_attr *route)
{
	const struct adapter *adapter = lane->worker_device->adapter;
	const struct lane_end *local = &lane->local;
	const struct lane_end *remote = &lane->remote;
	const bool has_ece = local->ece.vendor_id && local->ece.vendor_id == remote->ece.vendor_id;
	struct ibv_ece ece = remote->ece;
	struct ibv_qp_attr attr = *route;
	struct ibv_qp_init_attr init;
	const int mask = IBV_QP_CAP | INIT_ATTRS | RTR_ATTRS | RTS_ATTRS;

	attr.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
			       (adapter->device.atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0);
	attr.dest_qp_num = remote->qp_num;
	attr.path_mtu = MIN(attr.path_mtu, (enum ibv_mtu)MIN(local->mtu, remote->mtu));
	attr.max_rd_atomic = MIN(local->reads_out, remote->reads_in);
	attr.max_dest_rd_atomic = MIN(local->reads_in, remote->reads_out);
	const int error = qp_bring_up(adapter, lane->qp, &attr, has_ece ? &ece : NULL);

	if (error)
		return error;
	/* Now, because later the QP is its worker's to destroy. Nothing here changes after RTS. */
	if (verb_failed(ibv_query_qp(lane->qp, &lane->attr, mask, &init)))
		return fail_errno("cannot query a queue pair on %s", adapter->device.name);
	lane->attr.cap = init.cap;
	return 0;
}

static struct ibv_qp_attr qp_route_to(const struct config *config, const struct adapter_port *port,
				      enum priority priority, uint16_t lid,
				      const union ibv_gid *gid, bool global)
{
	struct ibv_qp_attr route = {
		.port_num = port->port.number,
		.pkey_index = (uint16_t)auto_or(config->pkey_index, 0),
		.path_mtu = port->mtu,
		.ah_attr = { .dlid = lid,
			     .sl = (uint8_t)auto_or(config_service_level(config, priority), 0),
			     .static_rate = (uint8_t)auto_or(config->static_rate, IBV_RATE_MAX),
			     .is_global = global,
			     .port_num = port->port.number },
	};

	if (global)
		route.ah_attr.grh = (struct ibv_global_route){
			.dgid = *gid,
			.flow_label = (uint32_t)auto_or(config->flow_label, 0),
			.sgid_index = (uint8_t)port->info.gid_index,
			.hop_limit = (uint8_t)auto_or(config->hop_limit, HOP_LIMIT),
			.traffic_class =
				(uint8_t)auto_or(config_traffic_class(config, priority), 0),
		};
	return route;
}

uint16_t qp_pkey_index(const struct adapter *adapter, const struct adapter_port *port,
		       const struct site *site)
{
	const uint64_t chosen = adapter->verbs->config->pkey_index;
	__be16 pkey;

	if (chosen != CONFIG_AUTO || !site->known)
		return (uint16_t)auto_or(chosen, 0);
	for (uint16_t index = 0; index < UINT16_MAX &&
				 !ibv_query_pkey(adapter->context, port->port.number, index, &pkey);
	     index++)
		if ((be16toh(pkey) | PKEY_FULL_MEMBER) == (site->pkey | PKEY_FULL_MEMBER))
			return index;
	return 0;
}

static const struct site *qp_site(const struct lane_end *local, const struct lane_end *remote)
{
	return local->site.known ? &local->site : &remote->site;
}

/* Where the configuration is silent, a lane goes as rdma_cm would have sent it. */
struct ibv_qp_attr qp_route(const struct proxy *proxy, const struct adapter_port *port,
			    uint8_t gid_index, const struct lane_end *local,
			    const struct lane_end *remote)
{
	const struct config *config = proxy->verbs->config;
	const enum priority priority = proxy->lane->spec.priority;
	const struct site *site = qp_site(local, remote);
	const bool global = local->needs_grh || remote->needs_grh ||
			    local->gid.global.subnet_prefix != remote->gid.global.subnet_prefix;
	struct ibv_qp_attr route =
		qp_route_to(config, port, priority, remote->lid, &remote->gid, global);

	route.ah_attr.grh.sgid_index = gid_index;
	if (!site->known)
		return route;
	route.ah_attr.sl =
		(uint8_t)auto_or(config_service_level(config, priority), site->service_level);
	route.ah_attr.grh.traffic_class =
		(uint8_t)auto_or(config_traffic_class(config, priority), site->traffic_class);
	return route;
}

struct ibv_qp_attr qp_direct_route(const struct verbs_lane *lane)
{
	const struct lane_end *local = &lane->local;
	const struct lane_end *remote = &lane->remote;
	struct ibv_qp_attr route =
		qp_route(&lane->proxy, lane->port, lane->gid_index, local, remote);

	/* The two ends must agree on it, and an older one knows of no site. */
	if (lane->lane.spec.long_endpoint)
		route.pkey_index = qp_pkey_index(lane->worker_device->adapter, lane->port,
						 qp_site(local, remote));
	route.sq_psn = local->psn;
	route.rq_psn = remote->psn;
	return route;
}

/* A bind sends no packet, so any port with a GID will do. */
int qp_connect_loopback(struct adapter *adapter, struct ibv_qp *qp)
{
	struct verbs *verbs = adapter->verbs;
	struct ibv_qp_attr attr = { 0 };

	pthread_mutex_lock(&verbs->lock);
	for (unsigned i = 0; i < adapter->port_count; i++) {
		const struct adapter_port *port = &adapter->ports[i];

		if (port->allowed && port->info.gid_index >= 0 && (port->port.up || !attr.port_num))
			attr = qp_route_to(verbs->config, port, PRIORITY_NORMAL,
					   (uint16_t)port->info.lid, &port->gids[0].gid,
					   port->needs_grh);
	}
	pthread_mutex_unlock(&verbs->lock);
	if (!attr.port_num)
		return fail(-ENETDOWN, "%s has no port with a GID", adapter->device.name);
	attr.dest_qp_num = qp->qp_num;
	attr.max_rd_atomic = 1;
	attr.max_dest_rd_atomic = 1;
	return qp_bring_up(adapter, qp, &attr, NULL);
}

void verbs_settings(struct lane *generic, struct config *settings)
{
	const struct verbs_lane *lane = verbs_lane_of(generic);
	const struct limits *limits = &lane->worker_device->adapter->limits;
	const struct ibv_qp_attr *attr = &lane->attr;
	const struct ibv_ah_attr *path = &attr->ah_attr;

	settings->bringup = lane->direct ? BRINGUP_DIRECT : BRINGUP_CM;
	settings->gid_index = path->grh.sgid_index;
	settings->pkey_index = attr->pkey_index;
	settings->mtu = mtu_bytes(attr->path_mtu);
	settings->service_level = path->sl;
	settings->traffic_class = path->grh.traffic_class;
	settings->flow_label = path->grh.flow_label;
	settings->hop_limit = path->grh.hop_limit;
	settings->static_rate = path->static_rate;
	settings->ack_timeout = attr->timeout;
	settings->retry_count = attr->retry_cnt;
	settings->rnr_retry = attr->rnr_retry;
	settings->rnr_timer = attr->min_rnr_timer;
	settings->reads_out = attr->max_rd_atomic;
	settings->reads_in = attr->max_dest_rd_atomic;

	/* Devices round capacities up, and the lane uses no more than it asked for. */
	settings->lane_depth = MIN(attr->cap.max_send_wr, limits->send_depth);
	settings->max_sge = MIN(attr->cap.max_send_sge, limits->sges[SLICE_WRITE]);
	settings->inline_size = MIN(attr->cap.max_inline_data, limits->inline_size);
	settings->cq_depth = limits->cq_depth;
	settings->receive_depth = limits->receive_depth;
	settings->signal_interval = limits->signal_interval;
	settings->chain_length = limits->chain_length;
	settings->slice_size = generic->max_slice;
}
