/* Profiles, devices, and contexts with their async events. Any thread. */
#include "model.h"

#include <stdio.h>

#undef ibv_query_port

#define MIB (UINT32_C(1) << 20)
#define GIB (UINT32_C(1) << 30)

enum {
	PAGE = 4096,
	COMP_VECTORS = 4,
	WIDTH_4X = 2,
	SPEED_EDR = 32,
	PHYS_DISABLED = 3,
	PHYS_LINK_UP = 5,
	MLX5 = HAS_SRQ | HAS_LAST_WQE | HAS_MW | HAS_WR_API | HAS_CQ_EX | HAS_TD | HAS_ODP |
	       HAS_DMABUF | HAS_ROCE_V1 | HAS_ECE | LIMITS_WINDOWS,
};

#define LIMITS(wrs, cqes, message, reads, mr, path_mtu)                                            \
	{                                                                                          \
		.max_qp_wr = (wrs), .max_cqe = (cqes), .max_msg_sz = (message),                    \
		.max_rd_atom = (reads), .max_mr_size = (mr), .mtu = (path_mtu),                    \
		.gid_table = GID_TABLE, .ece = UINT32_MAX, .speed = SPEED_EDR                      \
	}

/* clang-format off */
static const struct profile profiles[] = {
	/* name, fabric, vendor, SGEs, SGEs per READ, inline bytes, atomics, features,
	 * LIMITS(WRs, CQEs, message, READs in flight, MR, MTU) */
	{ "rxe", FABRIC_ROCE, 0xffffff, 32, 32, 512, IBV_ATOMIC_HCA,
	  HAS_SRQ | HAS_MW | HAS_WR_API | HAS_CQ_EX | KEEPS_DEAD_CQES | FALSIFIES_READS |
	  LOSES_RESULTS | REFUSES_SILENTLY,
	  LIMITS(1048576, 32767, 8 * MIB, 128, UINT64_MAX, IBV_MTU_1024) },
	{ "mlx5", FABRIC_ROCE, 0x02c9, 30, 30, 828, IBV_ATOMIC_HCA, MLX5,
	  LIMITS(32768, 4194303, GIB, 16, UINT64_MAX, IBV_MTU_4096) },
	{ "ib", FABRIC_IB, 0x02c9, 30, 30, 828, IBV_ATOMIC_HCA, MLX5,
	  LIMITS(32768, 4194303, GIB, 16, UINT64_MAX, IBV_MTU_4096) },
	{ "irdma", FABRIC_ROCE, 0x8086, 13, 1, 48, IBV_ATOMIC_NONE,
	  HAS_MW | HAS_CQ_EX | BLAMES_OLDEST | MISNAMES_RECEIVES,
	  LIMITS(4063, 1048575, 2 * GIB - 1, 127, UINT64_C(1) << 45, IBV_MTU_1024) },
	{ "bnxt_re", FABRIC_ROCE, 0x14e4, 6, 6, 96, IBV_ATOMIC_GLOB,
	  HAS_SRQ | HAS_LAST_WQE | HAS_ROCE_V1 | REFUSES_POST_IN_ERR | BLAMES_OLDEST | CLAIMS_MW |
	  HAS_WR_API | BREAKS_CHAINS,
	  LIMITS(65407, 1048575, GIB, 126, UINT64_C(1) << 39, IBV_MTU_4096) },
	{ "iwarp", FABRIC_IWARP, 0x8086, 13, 1, 48, IBV_ATOMIC_NONE, HAS_MW | HAS_CQ_EX,
	  LIMITS(4063, 1048575, 2 * GIB - 1, 127, UINT64_C(1) << 45, IBV_MTU_1024) },
	{ "efa", FABRIC_EFA, 0x1d0f, 2, 1, 32, IBV_ATOMIC_NONE, HAS_CQ_EX,
	  LIMITS(4096, 32768, 8928, 0, UINT64_C(1) << 36, IBV_MTU_4096) },
};
/* clang-format on */

const struct profile *profile_find(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(profiles); i++)
		if (!strcmp(name, profiles[i].name))
			return &profiles[i];
	return NULL;
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
	struct ibv_device **list = zalloc(sizeof(struct ibv_device * [DEVICES + 1]));
	int count = 0;
	EXCLUSIVE();

	for (size_t i = 0; i < model.device_count; i++)
		if (!model.devices[i].removed)
			list[count++] = &model.devices[i].ibv;
	if (num_devices)
		*num_devices = count;
	return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

__be64 ibv_get_device_guid(struct ibv_device *device)
{
	return device_guid((struct device *)device);
}

int ibv_get_device_index(struct ibv_device *device)
{
	return (int)((struct device *)device)->index;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

int ibv_fork_init(void)
{
	return violation(0, "ibv_fork_init is not needed here, and slows every registration");
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	const struct device *device = device_of(context);
	const struct profile *profile = model.profile;
	const bool claims_mw = has(HAS_MW) || has(CLAIMS_MW);
	EXCLUSIVE();

	if (to_context(context)->dead)
		return EIO;
	*attr = (struct ibv_device_attr){
		.fw_ver = "model",
		.node_guid = device_guid(device),
		.sys_image_guid = device_guid(device),
		.max_mr_size = device->limits.max_mr_size,
		.page_size_cap = ~(uint64_t)(PAGE - 1),
		.vendor_id = profile->vendor,
		.vendor_part_id = device->limits.part_id,
		.max_qp = QPS_PER_DEVICE,
		.max_qp_wr = (int)device->limits.max_qp_wr,
		.device_cap_flags =
			IBV_DEVICE_RC_RNR_NAK_GEN | (claims_mw ? IBV_DEVICE_MEM_WINDOW : 0),
		.max_sge = (int)profile->max_sge,
		.max_sge_rd = (int)profile->max_sge_rd,
		.max_cq = MAX_QPS,
		.max_cqe = (int)device->limits.max_cqe,
		.max_mr = MAX_KEYS,
		.max_pd = MAX_KEYS,
		.max_qp_rd_atom = (int)device->limits.max_rd_atom,
		.max_res_rd_atom = (int)device->limits.max_rd_atom * MAX_QPS,
		.max_qp_init_rd_atom = (int)device->limits.max_rd_atom,
		.atomic_cap = profile->atomics,
		.max_mw = claims_mw ? MAX_KEYS : 0,
		.max_srq = has(HAS_SRQ) ? MAX_QPS : 0,
		.max_srq_wr = has(HAS_SRQ) ? (int)device->limits.max_qp_wr : 0,
		.max_srq_sge = has(HAS_SRQ) ? (int)profile->max_sge : 0,
		.max_pkeys = PKEYS,
		.phys_port_cnt = 1,
	};
	return 0;
}

static int query_device_ex(struct ibv_context *context,
			   const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *attr, size_t size)
{
	(void)input;
	memset(attr, 0, size);
	if (has(HAS_ODP)) {
		attr->odp_caps.general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT;
		attr->odp_caps.per_transport_caps.rc_odp_caps =
			IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_WRITE |
			IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC | IBV_ODP_SUPPORT_SRQ_RECV;
	}
	attr->phys_port_cnt_ex = 1;
	return ibv_query_device(context, &attr->orig_attr);
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
		      size_t size)
{
	static const uint8_t link_layers[] = {
		[FABRIC_ROCE] = IBV_LINK_LAYER_ETHERNET,
		[FABRIC_IB] = IBV_LINK_LAYER_INFINIBAND,
		[FABRIC_IWARP] = IBV_LINK_LAYER_ETHERNET,
		[FABRIC_EFA] = IBV_LINK_LAYER_UNSPECIFIED,
	};
	const struct device *device = device_of(context);
	const enum fabric fabric = model.profile->fabric;
	COMMAND();
	const struct ibv_port_attr full = {
		.state = device->rail->down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = device->limits.mtu,
		.gid_tbl_len = fabric == FABRIC_ROCE ? (int)device->limits.gid_table : 1,
		.max_msg_sz = device->limits.max_msg_sz,
		.pkey_tbl_len = PKEYS,
		.lid = device_lid(device),
		.active_width = WIDTH_4X,
		.active_speed = device->limits.speed,
		.phys_state = device->rail->down ? PHYS_DISABLED : PHYS_LINK_UP,
		.link_layer = link_layers[fabric],
		.flags = fabric == FABRIC_ROCE ? IBV_QPF_GRH_REQUIRED : 0,
	};

	if (to_context(context)->dead)
		return EIO;
	if (port != PORT)
		return EINVAL;
	memcpy(attr, &full, MIN(size, sizeof(full)));
	return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
	return query_port(context, port, (struct ibv_port_attr *)attr,
			  offsetof(struct ibv_port_attr, port_cap_flags2));
}

struct context *context_open(struct device *device)
{
	struct context *context = zalloc(sizeof(*context));
	struct verbs_context *verbs = &context->verbs;

	if (events_open(&context->events) < 0) {
		free(context);
		return NULL;
	}
	context->device = device;
	verbs->sz = sizeof(*verbs);
	verbs->query_port = query_port;
	verbs->query_device_ex = query_device_ex;
	verbs->context.device = &device->ibv;
	verbs->context.cmd_fd = -1;
	verbs->context.async_fd = context->events.fd;
	verbs->context.num_comp_vectors = COMP_VECTORS;
	verbs->context.abi_compat = __VERBS_ABI_IS_EXTENDED;
	memory_install(verbs);
	cq_install(verbs);
	qp_install(verbs);
	recv_install(verbs);
	post_install(verbs);
	LIST_INSERT_HEAD(&model.contexts, context, entry);
	return context;
}

void context_close(struct context *context)
{
	LIST_REMOVE(context, entry);
	events_close(&context->events);
	free(context);
}

/* Counts a new object in, unless the device is gone or the fault hits. */
int context_admit(struct ibv_context *ibv, enum nic_fault fault)
{
	struct context *context = to_context(ibv);

	if (context->dead)
		return EIO;
	if (fault_hits(context->device, fault))
		return ENOMEM;
	context->users++;
	return 0;
}

/* Counts an object out. The result is that of its destroy, which frees it either way. */
int context_release(struct ibv_context *ibv)
{
	struct context *context = to_context(ibv);

	context->users--;
	return context->dead ? EIO : 0;
}

struct ibv_context *ibv_open_device(struct ibv_device *ibv)
{
	struct device *device = (struct device *)ibv;
	COMMAND();
	struct context *context = device->removed ? fail_null(ENODEV) : context_open(device);

	if (!context)
		return NULL;
	device->counts.contexts++;
	return &context->verbs.context;
}

int ibv_close_device(struct ibv_context *ibv)
{
	struct context *context = to_context(ibv);
	EXCLUSIVE();

	if (context->of_cm)
		return fail_int(violation(EINVAL, "ibv_close_device on librdmacm's context"));
	if (context->users)
		return fail_int(
			violation(EBUSY, "ibv_close_device with %u objects left", context->users));
	context->device->counts.contexts--;
	context_close(context);
	return 0;
}

/* Does not need the lock. */
void context_raise(struct context *context, struct ibv_async_event async, atomic_uint *unacked)
{
	struct event *event = zalloc(sizeof(*event));

	event->async = async;
	event->unacked = unacked;
	events_push(&context->events, event);
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *async)
{
	struct event *event = events_pop(&to_context(context)->events);

	if (!event)
		return -1;
	*async = event->async;
	free(event);
	return 0;
}

void ibv_ack_async_event(struct ibv_async_event *async)
{
	switch (async->event_type) {
	case IBV_EVENT_CQ_ERR:
		ibv_ack_cq_events(async->element.cq, 1);
		break;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		atomic_fetch_sub(&((struct qp *)async->element.qp)->unacked, 1);
		break;
	default:
		break;
	}
}
