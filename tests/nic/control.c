/* The calls of nic.h: state, faults, violations and counts. Any thread. */
#include "model.h"

#include <stdarg.h>
#include <stdio.h>

enum {
	KEPT_VIOLATIONS = 64,
	VIOLATION_TEXT = 200,
};

struct model model;

static struct spin violation_lock, fault_lock;
static atomic_uint violations;
static char violation_texts[KEPT_VIOLATIONS][VIOLATION_TEXT];

/* The first device from `index` on that `name` selects. */
static struct device *select_device(const char *name, unsigned int index)
{
	for (unsigned int i = index; i < model.device_count; i++)
		if (!name || !strcmp(name, model.devices[i].name))
			return &model.devices[i];
	if (index == 0 && name) {
		fprintf(stderr, "nic: no device is named %s\n", name);
		abort();
	}
	return NULL;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `device` is a name that is declared */
#define for_each_device(device, name)                                                              \
	for (struct device *device = select_device(name, 0); device;                               \
	     device = select_device(name, device->index + 1))
/* NOLINTEND(bugprone-macro-parentheses) */

int violation(int error, const char *format, ...)
{
	char text[VIOLATION_TEXT];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	spin_lock(&violation_lock);
	if (violations < KEPT_VIOLATIONS) {
		strcpy(violation_texts[violations], text);
		fprintf(stderr, "nic: violation: %s\n", text);
	}
	violations++;
	spin_unlock(&violation_lock);
	return error;
}

unsigned int nic_violations(void)
{
	return violations;
}

const char *nic_violation(unsigned int index)
{
	return index < KEPT_VIOLATIONS && index < violations ? violation_texts[index] : "";
}

void nic_clear_violations(void)
{
	spin_lock(&violation_lock);
	violations = 0;
	spin_unlock(&violation_lock);
}

static uint64_t splitmix64(uint64_t *state)
{
	uint64_t z = *state += UINT64_C(0x9e3779b97f4a7c15);

	z = (z ^ (z >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
	z = (z ^ (z >> 27)) * UINT64_C(0x94d049bb133111eb);
	return z ^ (z >> 31);
}

/* Each fault of each device has its own stream, so that one does not disturb another's draws. */
void nic_seed(uint64_t seed)
{
	spin_lock(&fault_lock);
	for_each_device (device, NULL)
		for (size_t kind = 0; kind < NIC_FAULT_KINDS; kind++)
			device->faults[kind].random = splitmix64(&seed);
	spin_unlock(&fault_lock);
}

bool fault_hits(struct device *device, enum nic_fault kind)
{
	bool hit = false;

	if (!(atomic_load_explicit(&device->armed, memory_order_relaxed) & 1u << kind))
		return false;
	struct fault *fault = &device->faults[kind];

	spin_lock(&fault_lock);
	if (fault->one_in) {
		hit = splitmix64(&fault->random) % fault->one_in == 0;
	} else if (fault->skip) {
		fault->skip--;
	} else if (fault->count) {
		fault->count--;
		hit = true;
	}
	device->faults_taken += hit;
	spin_unlock(&fault_lock);
	return hit;
}

static void set_fault(const char *name, enum nic_fault kind, struct fault setting)
{
	spin_lock(&fault_lock);
	for_each_device (device, name) {
		setting.random = device->faults[kind].random;
		device->faults[kind] = setting;
		if (setting.count || setting.one_in)
			device->armed |= 1u << kind;
		else
			device->armed &= ~(1u << kind);
	}
	spin_unlock(&fault_lock);
}

void nic_fail(const char *name, enum nic_fault fault, uint32_t skip, uint32_t count)
{
	set_fault(name, fault, (struct fault){ .skip = skip, .count = count });
}

void nic_fail_randomly(const char *name, enum nic_fault fault, uint32_t one_in)
{
	set_fault(name, fault, (struct fault){ .one_in = one_in });
}

static void reset_device(unsigned int index)
{
	const enum fabric fabric = model.profile->fabric;
	struct device *device = &model.devices[index];

	memset(device, 0, offsetof(struct device, keys));
	device->index = index;
	device->rail = &model.rails[index / 2];
	device->limits = model.profile->limits;
	snprintf(device->name, sizeof(device->name), "nic_%c%u", index % 2 ? 'b' : 'a',
		 index / 2 % DEVICES);
	strcpy(device->ibv.name, device->name);
	snprintf(device->ibv.dev_name, sizeof(device->ibv.dev_name), "uverbs%u", index);
	device->ibv.node_type = IBV_NODE_CA;
	device->ibv.transport_type = IBV_TRANSPORT_IB;
	if (fabric == FABRIC_IWARP) {
		device->ibv.node_type = IBV_NODE_RNIC;
		device->ibv.transport_type = IBV_TRANSPORT_IWARP;
	} else if (fabric == FABRIC_EFA) {
		device->ibv.node_type = IBV_NODE_UNSPECIFIED;
		device->ibv.transport_type = IBV_TRANSPORT_UNSPECIFIED;
	}
}

static bool in_use(void)
{
	const struct context *context;
	EXCLUSIVE();

	LIST_FOREACH (context, &model.contexts, entry)
		if (!context->of_cm || context->users)
			return true;
	return model.cm_ids;
}

int nic_reset(const char *name)
{
	const char *chosen = name ? name : getenv("NIC_PROFILE");
	const struct profile *profile = profile_find(chosen && *chosen ? chosen : "mlx5");
	const char *seed = getenv("NIC_SEED");

	if (!profile)
		return -EINVAL;
	if (in_use())
		return -EBUSY;
	stop_thread();
	EXCLUSIVE();

	while (!LIST_EMPTY(&model.contexts))
		context_close(LIST_FIRST(&model.contexts));
	wire_reset();
	cm_reset();
	model.profile = profile;
	model.memlock = UINT64_MAX;
	model.spoilt = NULL;
	model.refused = model.refused_end = 0;
	model.device_count = USUAL_DEVICES;
	model.has_namespace = false;
	model.site_tos = model.site_sl = model.site_pkey_index = 0;
	model.on_command = NULL;
	model.on_datagram = NULL;
	model.fixed_keys = false;
	memset(model.rails, 0, sizeof(model.rails));
	for (unsigned int i = 0; i < DEVICES; i++)
		reset_device(i);
	nic_seed(seed ? strtoull(seed, NULL, 0) : 0);
	nic_clear_violations();
	return 0;
}

__attribute__((constructor)) static void start(void)
{
	if (nic_reset(NULL)) {
		fprintf(stderr, "nic: NIC_PROFILE is not one of rxe, mlx5, irdma, bnxt_re, ib, "
				"iwarp and efa\n");
		abort();
	}
}

const char *nic_profile(void)
{
	return model.profile->name;
}

void nic_set_limits(const char *name, const struct nic_limits *limits)
{
	EXCLUSIVE();

	model.memlock = limits->memlock ?: model.memlock;
	for_each_device (device, name) {
		struct nic_limits *own = &device->limits;

		own->max_qp_wr = limits->max_qp_wr ?: own->max_qp_wr;
		own->max_cqe = limits->max_cqe ?: own->max_cqe;
		own->max_msg_sz = limits->max_msg_sz ?: own->max_msg_sz;
		own->max_rd_atom = limits->max_rd_atom ?: own->max_rd_atom;
		own->max_mr_size = limits->max_mr_size ?: own->max_mr_size;
		own->mtu = limits->mtu ?: own->mtu;
		own->inline_cut = limits->inline_cut ?: own->inline_cut;
		own->part_id = limits->part_id ?: own->part_id;
		own->gid_table = limits->gid_table ?: own->gid_table;
		own->ece = limits->ece ?: own->ece;
		own->speed = limits->speed ?: own->speed;
		own->no_dmabuf |= limits->no_dmabuf;
	}
}

void nic_set_rails(unsigned int count)
{
	EXCLUSIVE();

	model.device_count = MIN(2 * count, DEVICES);
}

void nic_rename(const char *name, const char *new_name)
{
	for_each_device (device, name)
		snprintf(device->ibv.name, sizeof(device->ibv.name), "%s", new_name);
}

void nic_set_sysfs(const char *name, const char *path)
{
	for_each_device (device, name)
		snprintf(device->ibv.ibdev_path, sizeof(device->ibv.ibdev_path), "%s", path);
}

void nic_add_gid(const char *name, uint32_t ip, bool own)
{
	for_each_device (device, name) {
		device->decoy = ip;
		device->owns_decoy = own;
	}
}

void nic_adopt(const char *name)
{
	for_each_device (device, name)
		device->adopted = model.has_namespace = true;
}

void nic_set_site(uint8_t traffic_class, uint8_t service_level, uint16_t pkey_index)
{
	model.site_tos = traffic_class;
	model.site_sl = service_level;
	model.site_pkey_index = pkey_index;
}

void nic_refuse(const void *base, size_t length)
{
	EXCLUSIVE();

	model.refused = (uintptr_t)base;
	model.refused_end = model.refused + length;
}

void nic_on_command(void (*hook)(const char *verb))
{
	model.on_command = hook;
}

void command(const char *verb)
{
	void (*hook)(const char *) = model.on_command;

	if (hook)
		hook(verb);
}

void nic_set_link(const char *name, const struct nic_link *link)
{
	EXCLUSIVE();

	for_each_device (device, name) {
		device->rail->link = *link;
		device->busy_until = model.devices[device->index ^ 1].busy_until = 0;
	}
	wire_reschedule();
	cm_run();
}

static void set_down(const char *name, bool down)
{
	const struct ibv_async_event event = {
		.element.port_num = PORT,
		.event_type = down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE,
	};
	struct context *context;
	EXCLUSIVE();

	for_each_device (device, name) {
		if (device->rail->down == down)
			continue;
		device->rail->down = down;
		device->counts.faults += down;
		LIST_FOREACH (context, &model.contexts, entry)
			if (context->device->rail == device->rail && !context->dead)
				context_raise(context, event, NULL);
	}
	wire_run_all();
	cm_run();
}

void nic_link_down(const char *name)
{
	set_down(name, true);
}

void nic_link_up(const char *name)
{
	set_down(name, false);
}

static void remove_device(struct device *device, bool announce)
{
	const struct ibv_async_event event = { .event_type = IBV_EVENT_DEVICE_FATAL };
	struct context *context;
	struct qp *qp;

	device->removed = true;
	device->cm_context = NULL;
	device->counts.faults++;
	LIST_FOREACH (context, &model.contexts, entry) {
		if (context->device == device && !context->dead) {
			context->dead = true;
			if (announce)
				context_raise(context, event, NULL);
		}
	}
	LIST_FOREACH (qp, &model.qps, entry)
		if (qp->device == device)
			qp_fail(qp);
	if (announce)
		cm_remove_device(device);
}

static void remove_devices(const char *name, bool announce)
{
	EXCLUSIVE();

	for_each_device (device, name)
		if (!device->removed)
			remove_device(device, announce);
	wire_run_all();
}

void nic_remove_device(const char *name)
{
	remove_devices(name, true);
}

void nic_remove_device_silently(const char *name)
{
	remove_devices(name, false);
}

void nic_add_device(const char *name)
{
	EXCLUSIVE();

	for_each_device (device, name)
		device->removed = false;
}

void nic_spoil(const void *byte)
{
	EXCLUSIVE();

	model.spoilt = byte;
}

void nic_fix_window_keys(void)
{
	EXCLUSIVE();

	model.fixed_keys = true;
}

int nic_break_qp(uint32_t qp_num)
{
	EXCLUSIVE();
	struct qp *qp = qp_find(qp_num);

	if (!qp)
		return -ENOENT;
	qp->device->counts.faults++;
	qp_raise(qp, IBV_EVENT_QP_FATAL);
	wire_abandon(qp);
	qp_fail(qp);
	return 0;
}

static void add_counts(struct nic_counts *sum, const struct nic_counts *counts)
{
	uint64_t fields[2][sizeof(*sum) / sizeof(uint64_t)];

	memcpy(fields[0], sum, sizeof(*sum));
	memcpy(fields[1], counts, sizeof(*counts));
	for (size_t i = 0; i < ARRAY_SIZE(fields[0]); i++)
		fields[0][i] += fields[1][i];
	memcpy(sum, fields[0], sizeof(*sum));
}

struct nic_counts nic_counts(const char *name)
{
	struct nic_counts sum = { 0 };
	const struct qp *qp;
	EXCLUSIVE();

	for_each_device (device, name) {
		add_counts(&sum, &device->counts);
		sum.faults += device->faults_taken;
		wire_count(device, &sum);
		LIST_FOREACH (qp, &model.qps, entry)
			if (qp->device == device)
				qp_add_work(qp, &sum);
	}
	if (!name) {
		sum.cm_ids = model.cm_ids;
		sum.cm_channels = model.cm_channels;
	}
	return sum;
}

static struct nic_qp_info describe(const struct qp *qp)
{
	struct nic_qp_info info = {
		.device = qp->device->name,
		.qp_num = qp->ex.qp_base.qp_num,
		.attr = qp->attr,
		.extended = qp->send_ops,
		.srq = qp->ex.qp_base.srq,
		.ud = is_ud(qp),
		.thread_domain = qp->pd->td,
		.ece = qp->ece,
		.receives = qp->rq->count,
		.posts = qp->work.posts,
		.bytes = qp->work.bytes,
	};

	info.attr.qp_state = info.attr.cur_qp_state = qp->state;
	return info;
}

size_t nic_qps(const char *name, struct nic_qp_info *info, size_t max)
{
	const struct qp *qp;
	size_t count = 0;
	EXCLUSIVE();

	for_each_device (device, name)
		LIST_FOREACH (qp, &model.qps, entry)
			if (qp->device == device && count++ < max)
				info[count - 1] = describe(qp);
	return count;
}
