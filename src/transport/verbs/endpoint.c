/* What the ends of a lane tell each other, and what they make of it. On the device thread. */
#include "transport/verbs/endpoint.h"

#include "base/thread.h"
#include "transport/verbs/cm.h"

#define SERVICE_LEVEL_MAX 15
#define NUMBER_MASK 0xffffffU /* QP numbers and PSNs have 24 bits */
#define QP_NUM_LEAST 2        /* those below are for managing the fabric */
#define QP_NUM_MULTICAST NUMBER_MASK

static void endpoint_wire_port(struct wire *wire, struct lane_end *end)
{
	wire_u16(wire, &end->lid);
	wire_bytes(wire, end->gid.raw, sizeof(end->gid.raw));
	wire_bool(wire, &end->infiniband);
	wire_bool(wire, &end->needs_grh);
	wire_u8(wire, &end->mtu);
}

static void endpoint_wire_site(struct wire *wire, struct site *site)
{
	wire_bool(wire, &site->known);
	wire_u8(wire, &site->traffic_class);
	wire_u8(wire, &site->service_level);
	wire_u16(wire, &site->pkey);
}

static void endpoint_wire_datagram(struct wire *wire, struct lane_end *end)
{
	wire_u32(wire, &end->qp_num);
	wire_u32(wire, &end->qkey);
	wire_u64(wire, &end->key);
	endpoint_wire_port(wire, end);
	endpoint_wire_site(wire, &end->site);
}

/* New fields go at the end, where an older decoder ignores them. */
static void endpoint_wire(struct wire *wire, struct lane_end *end, bool is_long)
{
	wire_u8(wire, &end->bringup);
	wire_u16(wire, &end->cm_port);
	wire_u32(wire, &end->qp_num);
	wire_u32(wire, &end->psn);
	endpoint_wire_port(wire, end);
	wire_u8(wire, &end->reads_out);
	wire_u8(wire, &end->reads_in);
	wire_u32(wire, &end->max_message);
	wire_u32(wire, &end->max_frames);
	wire_u32(wire, &end->tag);
	wire_u64(wire, &end->dummy_address);
	wire_u32(wire, &end->dummy_rkey);
	if (!is_long)
		return;
	wire_u32(wire, &end->dummy_length);
	wire_u32(wire, &end->ece.vendor_id);
	wire_u32(wire, &end->ece.options);
	endpoint_wire_site(wire, &end->site);
}

/* rdma_cm takes these attributes from the route that it resolves. */
const char *endpoint_direct_key(const struct config *config)
{
	static const char *const keys[] = {
		"gid_index",     "pkey_index",         "mtu",
		"service_level", "flow_label",         "hop_limit",
		"static_rate",   "high_service_level", "low_service_level"
	};

	for (size_t i = 0; i < COUNT_OF(keys); i++) {
		uint64_t value;

		if (config_number(config, keys[i], &value) == 0 && value != CONFIG_AUTO)
			return keys[i];
	}
	return NULL;
}

static int endpoint_offer_bringup(struct verbs_lane *lane)
{
	const struct config *config = lane->verbs->config;
	uint8_t *bringup = &lane->local.bringup;

	if (config->bringup != BRINGUP_CM)
		*bringup = CAN_DIRECT |
			   (lane->proxy.lore.prefers_direct || lane->port->bringup.cm_is_dead
				    ? PREFERS_DIRECT
				    : 0);
	if (config->bringup == BRINGUP_DIRECT || endpoint_direct_key(config))
		return 0;
	const int error = cm_prepare(lane);

	if (!error)
		*bringup |= CAN_CM;
	return *bringup ? 0 : error;
}

static enum ibv_mtu endpoint_choose_mtu(const struct proxy *proxy, const struct adapter_port *port)
{
	enum ibv_mtu mtu = proxy->lore.drops_jumbo ? MIN(port->mtu, ETHERNET_MTU) : port->mtu;

	while (mtu > IBV_MTU_256 && mtu_bytes(mtu) > proxy->verbs->config->mtu)
		mtu--;
	return mtu;
}

int endpoint_describe_port(const struct proxy *proxy, const struct adapter_port *port,
			   struct lane_end *end)
{
	const struct config *config = proxy->verbs->config;
	const struct lane_spec *spec = &proxy->lane->spec;
	const int address = port_find_address(port, &spec->local.ip);

	if (address < 0)
		return address;
	end->lid = (uint16_t)port->info.lid;
	end->gid = port->gids[address].gid;
	end->infiniband = port->port.infiniband;
	end->needs_grh = port->needs_grh || config->gid_index != CONFIG_AUTO ||
			 config_traffic_class(config, spec->priority) != CONFIG_AUTO ||
			 config->flow_label != CONFIG_AUTO || config->hop_limit != CONFIG_AUTO;
	end->mtu = (uint8_t)endpoint_choose_mtu(proxy, port);
	end->site = port->bringup.site;
	return address;
}

int endpoint_make(struct verbs_lane *lane, struct endpoint *endpoint)
{
	const struct adapter *adapter = lane->worker_device->adapter;
	const struct config *config = adapter->verbs->config;
	const struct adapter_port *port = lane->port;
	const uint32_t receives = adapter->limits.receive_depth;
	struct wire wire = wire_encoder(endpoint->bytes, sizeof(endpoint->bytes));

	lane->local = (struct lane_end){
		.qp_num = lane->qp->qp_num,
		.reads_out = adapter->limits.reads_out,
		.reads_in = adapter->limits.reads_in,
		.max_message = (uint32_t)port->info.max_message,
		/* The rest is for bare acknowledgements, and in an SRQ for other lanes. */
		.max_frames = receives - receives / (adapter->srq ? 2 : 4),
		.tag = lane->tag,
		.dummy_address = (uintptr_t)adapter->dummy_source.bytes,
		.dummy_rkey = adapter->dummy_source.mr->rkey,
		.dummy_length = DUMMY_SOURCE_SIZE,
	};
	const int address = endpoint_describe_port(&lane->proxy, port, &lane->local);

	if (address < 0)
		return address;
	lane->address = (uint8_t)address;
	lane->gid_index = (uint8_t)port->gids[address].gid_index;
	if (config->fast_paths && ibv_query_ece(lane->qp, &lane->local.ece))
		lane->local.ece = (struct ibv_ece){ 0 };
	int error = random_fill(&lane->local.psn, sizeof(lane->local.psn));

	if (error || (error = endpoint_offer_bringup(lane)))
		return error;
	lane->local.psn &= NUMBER_MASK;
	endpoint_wire(&wire, &lane->local, lane->lane.spec.long_endpoint);
	endpoint->length = (uint16_t)(wire.at - endpoint->bytes);
	return 0;
}

/* Checks what both kinds of lane have. `valid` speaks for the rest. */
static int endpoint_check(const struct lane_end *local, const struct lane_end *remote, bool valid)
{
	if (!valid || remote->qp_num > NUMBER_MASK || remote->mtu < IBV_MTU_256 ||
	    remote->mtu > IBV_MTU_4096 || remote->site.service_level > SERVICE_LEVEL_MAX)
		return fail(-EPROTO, "the peer's verbs endpoint is malformed");
	if (remote->infiniband != local->infiniband)
		return fail(-EHOSTUNREACH, "one port is InfiniBand and the other RoCE");
	return 0;
}

void endpoint_encode_datagram(struct lane_end *local, struct endpoint *endpoint)
{
	struct wire wire = wire_encoder(endpoint->bytes, sizeof(endpoint->bytes));

	endpoint_wire_datagram(&wire, local);
	endpoint->length = (uint16_t)(wire.at - endpoint->bytes);
}

int endpoint_decode_datagram(const struct lane_end *local, struct lane_end *remote,
			     const struct endpoint *endpoint)
{
	struct wire wire = wire_decoder(endpoint->bytes, MIN(endpoint->length, ENDPOINT_MAX));

	endpoint_wire_datagram(&wire, remote);
	return endpoint_check(local, remote,
			      !wire.bad && remote->qp_num >= QP_NUM_LEAST &&
				      remote->qp_num != QP_NUM_MULTICAST &&
				      remote->qkey <= QKEY_MAX);
}

/* Symmetric, so that both ends choose alike. */
static int endpoint_choose_bringup(struct verbs_lane *lane)
{
	const unsigned both = lane->local.bringup & lane->remote.bringup;
	const unsigned either = lane->local.bringup | lane->remote.bringup;

	if (!(both & (CAN_CM | CAN_DIRECT)))
		return fail(-EPROTO, "one end has bringup=cm, and the other cannot use rdma_cm");
	lane->direct = (both & CAN_DIRECT) && (!(both & CAN_CM) || (either & PREFERS_DIRECT));
	return 0;
}

int endpoint_agree(struct verbs_lane *lane, const struct endpoint *endpoint)
{
	const struct config *config = lane->verbs->config;
	struct wire wire = wire_decoder(endpoint->bytes, MIN(endpoint->length, ENDPOINT_MAX));
	struct lane_end *remote = &lane->remote;

	endpoint_wire(&wire, remote, lane->lane.spec.long_endpoint);
	const int error = endpoint_check(
		&lane->local, remote,
		!wire.bad && remote->psn <= NUMBER_MASK && remote->reads_out && remote->reads_in &&
			remote->max_frames && remote->max_message >= DUMMY_READ_SIZE);

	if (error)
		return error;
	lane->lane.max_slice = (uint32_t)MIN(config->slice_size,
					     MIN(lane->local.max_message, remote->max_message));
	lane->lane.max_frames = remote->max_frames;
	return endpoint_choose_bringup(lane);
}
