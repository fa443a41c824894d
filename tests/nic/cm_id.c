/* rdma_cm channels, ids, addresses and events. Any thread. No socket is ever opened. */
#include "cm.h"

enum {
	FIRST_PORT = 32768,
	PORTS = 28000,
	DEFAULT_ACK_TIMEOUT = 19, /* about 2 s a try */
	IPV4_IN_IPV6 = 12,
};

struct cm_channel {
	struct rdma_event_channel rdma;
	struct events events;
	unsigned int ids;
};

struct cm_ids cm_ids;

static struct cm_channel *to_channel(struct rdma_event_channel *rdma)
{
	return (struct cm_channel *)rdma;
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
	struct cm_channel *channel = zalloc(sizeof(*channel));
	EXCLUSIVE();

	channel->rdma.fd = events_open(&channel->events);
	if (channel->rdma.fd < 0) {
		free(channel);
		return NULL;
	}
	model.cm_channels++;
	return &channel->rdma;
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	EXCLUSIVE();

	if (to_channel(channel)->ids) {
		violation(0, "rdma_destroy_event_channel before its ids");
		return;
	}
	model.cm_channels--;
	events_close(&to_channel(channel)->events);
	free(channel);
}

struct event *cm_event(struct cm_id *id, enum rdma_cm_event_type type, int status)
{
	struct event *event = zalloc(sizeof(*event) + ACCEPT_DATA);

	event->cm.id = &id->rdma;
	event->cm.event = type;
	event->cm.status = status;
	event->unacked = &id->unacked;
	return event;
}

void cm_deliver(struct event *event)
{
	events_push(&to_channel(event->cm.id->channel)->events, event);
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **out)
{
	struct event *event = events_pop(&to_channel(channel)->events);

	if (!event)
		return -1;
	*out = &event->cm;
	return 0;
}

int rdma_ack_cm_event(struct rdma_cm_event *cm)
{
	struct event *event = container_of(cm, struct event, cm);

	atomic_fetch_sub(event->unacked, 1);
	free(event);
	return 0;
}

struct cm_id *cm_new(struct rdma_event_channel *channel, void *context)
{
	static uint32_t serial;
	struct cm_id *id = zalloc(sizeof(*id));

	id->rdma.channel = channel;
	id->rdma.context = context;
	id->rdma.ps = RDMA_PS_TCP;
	id->rdma.qp_type = IBV_QPT_RC;
	id->serial = ++serial;
	id->tos = model.site_tos;
	id->ack_timeout = DEFAULT_ACK_TIMEOUT;
	to_channel(channel)->ids++;
	model.cm_ids++;
	LIST_INSERT_HEAD(&cm_ids, id, entry);
	return id;
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
		   enum rdma_port_space ps)
{
	EXCLUSIVE();

	if (!channel || ps != RDMA_PS_TCP)
		return fail_int(
			violation(EOPNOTSUPP, "only asynchronous RDMA_PS_TCP ids are modelled"));
	*id = &cm_new(channel, context)->rdma;
	return 0;
}

/* A listener takes with it the requests that nobody has read. */
static int destroy(struct cm_id *id)
{
	struct cm_channel *channel = to_channel(id->rdma.channel);
	struct event *event;

	if (id->state == CM_LISTENING)
		id->state = CM_CLOSED;
	while ((event = events_take(&channel->events, &id->unacked))) {
		if (event->cm.listen_id)
			destroy((struct cm_id *)event->cm.id);
		free(event);
	}
	if (events_settle(&channel->events, NULL, &id->unacked, "rdma_destroy_id"))
		return fail_int(EBUSY);
	LIST_REMOVE(id, entry);
	cm_hang_up(id);
	channel->ids--;
	model.cm_ids--;
	free(id);
	return 0;
}

int rdma_destroy_id(struct rdma_cm_id *id)
{
	EXCLUSIVE();

	return destroy((struct cm_id *)id);
}

/* A connection can end before its owner hears of it, so only a call that comes early is misuse. */
int cm_expect(const struct cm_id *id, enum cm_state state, const char *call)
{
	if (id->removed)
		return fail_int(ENODEV);
	if (id->state == state)
		return 0;
	return fail_int(id->state >= CM_DREQ_SENT
				? EINVAL
				: violation(EINVAL, "%s on an id in the wrong state", call));
}

/* All ids of a device share one context, which is not the caller's to close. */
struct context *cm_context(struct device *device)
{
	if (!device->cm_context && (device->cm_context = context_open(device)))
		device->cm_context->of_cm = true;
	return device->cm_context;
}

struct ibv_context **rdma_get_devices(int *num_devices)
{
	struct ibv_context **list = zalloc(sizeof(struct ibv_context * [DEVICES + 1]));
	int count = 0;
	EXCLUSIVE();

	for (size_t i = 0; i < model.device_count; i++)
		if (!model.devices[i].removed && cm_context(&model.devices[i]))
			list[count++] = &model.devices[i].cm_context->verbs.context;
	if (num_devices)
		*num_devices = count;
	return list;
}

void rdma_free_devices(struct ibv_context **list)
{
	free(list);
}

int cm_attach(struct cm_id *id, struct device *device)
{
	if (!cm_context(device))
		return -1;
	id->device = device;
	id->rdma.verbs = &device->cm_context->verbs.context;
	id->rdma.port_num = PORT;
	id->rdma.route.addr.src_sin.sin_family = AF_INET;
	id->rdma.route.addr.src_sin.sin_addr.s_addr = device_ip(device);
	return 0;
}

static bool to_ipv4(const struct sockaddr *addr, struct sockaddr_in *out)
{
	struct sockaddr_in6 six;

	if (addr->sa_family == AF_INET) {
		memcpy(out, addr, sizeof(*out));
		return true;
	}
	if (addr->sa_family != AF_INET6)
		return false;
	memcpy(&six, addr, sizeof(six));
	*out = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = six.sin6_port };
	memcpy(&out->sin_addr, &six.sin6_addr.s6_addr[IPV4_IN_IPV6], sizeof(out->sin_addr));
	return IN6_IS_ADDR_V4MAPPED(&six.sin6_addr) || IN6_IS_ADDR_UNSPECIFIED(&six.sin6_addr);
}

static struct device *owner_of(struct in_addr ip)
{
	for (size_t i = 0; i < model.device_count; i++)
		if (ip.s_addr && ip.s_addr == device_ip(&model.devices[i]) &&
		    !model.devices[i].removed)
			return &model.devices[i];
	return NULL;
}

static bool port_taken(const struct device *device, __be16 port)
{
	const struct cm_id *id;

	LIST_FOREACH (id, &cm_ids, entry)
		if (id->owns_port && id->rdma.route.addr.src_sin.sin_port == port &&
		    (!device || !id->device || id->device == device))
			return true;
	return false;
}

static int bind_id(struct cm_id *id, struct sockaddr_in addr)
{
	static unsigned int ephemeral;
	struct device *device = owner_of(addr.sin_addr);

	if (addr.sin_addr.s_addr && !device)
		return fail_int(EADDRNOTAVAIL);
	for (unsigned int i = 0; !addr.sin_port && i < PORTS; i++) {
		const __be16 port = htons(FIRST_PORT + ephemeral++ % PORTS);

		addr.sin_port = port_taken(device, port) ? 0 : port;
	}
	if (!addr.sin_port || port_taken(device, addr.sin_port))
		return fail_int(EADDRINUSE);
	if (device && cm_attach(id, device))
		return -1;
	id->rdma.route.addr.src_sin = addr;
	id->owns_port = true;
	id->state = CM_BOUND;
	return 0;
}

static int bind_if_idle(struct cm_id *id, const struct sockaddr *addr, const char *call)
{
	struct sockaddr_in four = { .sin_family = AF_INET };

	if (id->state != CM_IDLE)
		return cm_expect(id, CM_BOUND, call);
	if (addr && addr->sa_family && !to_ipv4(addr, &four))
		return fail_int(EADDRNOTAVAIL);
	return bind_id(id, four);
}

int rdma_bind_addr(struct rdma_cm_id *rdma, struct sockaddr *addr)
{
	struct cm_id *id = (struct cm_id *)rdma;
	EXCLUSIVE();

	return cm_expect(id, CM_IDLE, __func__) ?: bind_if_idle(id, addr, __func__);
}

int rdma_listen(struct rdma_cm_id *rdma, int backlog)
{
	struct cm_id *id = (struct cm_id *)rdma;
	EXCLUSIVE();

	(void)backlog;
	if (bind_if_idle(id, NULL, __func__))
		return -1;
	id->state = CM_LISTENING;
	return 0;
}

__be16 rdma_get_src_port(struct rdma_cm_id *id)
{
	return id->route.addr.src_sin.sin_port;
}

__be16 rdma_get_dst_port(struct rdma_cm_id *id)
{
	return id->route.addr.dst_sin.sin_port;
}

int rdma_set_option(struct rdma_cm_id *rdma, int level, int name, void *value, size_t length)
{
	struct cm_id *id = (struct cm_id *)rdma;
	EXCLUSIVE();

	if (level != RDMA_OPTION_ID)
		return fail_int(ENOSYS);
	if (name == RDMA_OPTION_ID_REUSEADDR || name == RDMA_OPTION_ID_AFONLY)
		return length == sizeof(int) ? 0
					     : fail_int(violation(EINVAL, "this option is an int"));
	if (length != sizeof(uint8_t))
		return fail_int(violation(EINVAL, "the TOS and the ACK timeout are one byte"));
	if (id->state == CM_ROUTE_RESOLVED || id->state == CM_REQ_SENT)
		return violation(0, "the TOS or ACK timeout set after the route was resolved");
	*(name == RDMA_OPTION_ID_TOS ? &id->tos : &id->ack_timeout) = *(const uint8_t *)value;
	return 0;
}

/* Without a source, the kernel picks the destination itself, since it is a local address. */
int rdma_resolve_addr(struct rdma_cm_id *rdma, struct sockaddr *src, struct sockaddr *dst,
		      int timeout_ms)
{
	struct sockaddr_in *to = &rdma->route.addr.dst_sin;
	struct cm_id *id = (struct cm_id *)rdma;
	EXCLUSIVE();

	(void)timeout_ms;
	if (bind_if_idle(id, src, __func__))
		return -1;
	struct device *remote = to_ipv4(dst, to) ? owner_of(to->sin_addr) : NULL;
	struct device *device = id->device ?: remote;

	if (!remote || remote->rail != device->rail || device->rail->down ||
	    (remote != device && fault_hits(device, NIC_FAULT_LOST_ARP))) {
		cm_deliver(cm_event(id, RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH));
		return 0;
	}
	if (cm_attach(id, device))
		return -1;
	id->remote = remote;
	id->state = CM_ADDR_RESOLVED;
	cm_deliver(cm_event(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0));
	return 0;
}

void cm_set_path(struct cm_id *id)
{
	id->path = (struct ibv_sa_path_rec){ .traffic_class = id->tos,
					     .sl = model.site_sl,
					     .pkey = htons(pkey_at(model.site_pkey_index)) };
	id->rdma.route.path_rec = &id->path;
	id->rdma.route.num_paths = 1;
}

int rdma_resolve_route(struct rdma_cm_id *rdma, int timeout_ms)
{
	struct cm_id *id = (struct cm_id *)rdma;
	EXCLUSIVE();

	(void)timeout_ms;
	if (cm_expect(id, CM_ADDR_RESOLVED, __func__))
		return -1;
	id->state = CM_ROUTE_RESOLVED;
	cm_set_path(id);
	cm_deliver(cm_event(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0));
	return 0;
}

void cm_remove_device(const struct device *device)
{
	struct cm_id *id;

	LIST_FOREACH (id, &cm_ids, entry) {
		if (id->device != device || id->removed)
			continue;
		id->removed = true;
		id->owns_port = false;
		id->state = CM_CLOSED;
		cm_deliver(cm_event(id, RDMA_CM_EVENT_DEVICE_REMOVAL, 0));
	}
}
