/* What each port is like now. On the device thread, but for the last two functions. */
#include "transport/verbs/port.h"

#include <libgen.h>
#include <rdma/rdma_cma.h>
#include <strings.h>

#include "transport/verbs/adapter.h"
#include "transport/verbs/gid.h"

/* Whether an item of devices=, which ends at a comma, names a port. */
static bool port_item_matches(const char *item, const char *device, unsigned number)
{
	const size_t length = strcspn(item, ":,");

	if (length != strlen(device) || strncmp(item, device, length) != 0)
		return false;
	return item[length] != ':' || strtoul(item + length + 1, NULL, 10) == number;
}

static const char *port_next_item(const char *item)
{
	item += strcspn(item, ",");
	return item + strspn(item, ", ");
}

static bool port_is_allowed(const struct adapter *adapter, unsigned number)
{
	const char *devices = adapter->verbs->config->devices;

	for (const char *item = devices; *item; item = port_next_item(item))
		if (port_item_matches(item, adapter->device.name, number))
			return true;
	return !*devices;
}

static int port_check_item(struct verbs *verbs, const char *item)
{
	char all[HAUL_TEXT_MAX] = "";

	list_for_each (adapter, &verbs->adapters, struct adapter, node) {
		for (unsigned number = 1; number <= MAX(adapter->port_count, 1U); number++) {
			const size_t used = strlen(all);

			if (port_item_matches(item, adapter->device.name, number))
				return 0;
			text_format(all + used, sizeof(all) - used, "%s%s:%u", used ? ", " : "",
				    adapter->device.name, number);
		}
	}
	return fail(-ENODEV, "devices: there is no RDMA port \"%.*s\"; this host has %s",
		    (int)strcspn(item, ","), item, *all ? all : "none");
}

int ports_check_names(struct verbs *verbs)
{
	int error = 0;

	for (const char *item = verbs->config->devices; *item && !error;
	     item = port_next_item(item))
		error = port_check_item(verbs, item);
	return error;
}

static int port_check_settings(const struct adapter *adapter, const struct adapter_port *port)
{
	const struct config *config = adapter->verbs->config;
	struct ibv_port_attr attr;

	if (verb_failed(ibv_query_port(adapter->context, port->port.number, &attr)))
		return fail_errno("cannot query %s", adapter->device.name);
	const bool active = attr.state == IBV_PORT_ACTIVE;
	int error = limits_check(adapter, "mtu", config->mtu,
				 mtu_bytes(active ? attr.active_mtu : attr.max_mtu));

	if (!error)
		error = limits_check(adapter, "pkey_index", config->pkey_index,
				     MAX(attr.pkey_tbl_len, 1U) - 1);
	if (!error)
		error = limits_check(adapter, "gid_index", config->gid_index,
				     (uint64_t)MAX(attr.gid_tbl_len, 1) - 1);
	if (!error && active && config->gid_index != CONFIG_AUTO && port->info.gid_index < 0)
		error = fail(-ERANGE, "%s", port->info.reason);
	return error;
}

int ports_check_settings(const struct adapter *adapter)
{
	int error = 0;

	for (unsigned i = 0; i < adapter->port_count && !error; i++)
		if (adapter->ports[i].allowed)
			error = port_check_settings(adapter, &adapter->ports[i]);
	return error;
}

static const char *port_link_layer(const struct adapter *adapter, bool infiniband)
{
	switch (adapter->context->device->transport_type) {
	case IBV_TRANSPORT_IB:
		return infiniband ? "InfiniBand" : "RoCE";
	case IBV_TRANSPORT_IWARP:
		return "iWARP";
	case IBV_TRANSPORT_UNSPECIFIED:
		return "EFA";
	default:
		return "unknown";
	}
}

/* In Mb/s. Each attribute is a bit, whose place picks from a table. */
static uint32_t port_speed(const struct ibv_port_attr *attr)
{
	static const uint32_t widths[] = { 0, 1, 4, 8, 12, 2, 0, 0, 0 };
	static const uint32_t speeds[] = {
		0, 2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000
	};

	return widths[ffs(attr->active_width)] * speeds[ffs(attr->active_speed)];
}

/* If the GID's network interface is a bond, how many links that has. Otherwise 0. */
static uint8_t port_count_links(const struct adapter *adapter, const struct adapter_port *port)
{
	char class[IBV_SYSFS_PATH_MAX];
	char interface[SYSFS_LINE_MAX];
	char links[SYSFS_LINE_MAX];
	uint8_t count = 0;

	text_format(class, sizeof(class), "%s", adapter->sysfs);
	if (port->port.infiniband ||
	    !sysfs_read(interface, "%s/ports/%u/gid_attrs/ndevs/%d", class, port->port.number,
			port->info.gid_index) ||
	    !sysfs_read(links, "%s/../net/%s/bonding/slaves", dirname(class), interface))
		return 0;
	for (char *rest, *link = strtok_r(links, " ", &rest); link;
	     link = strtok_r(NULL, " ", &rest))
		count++;
	return count;
}

static void port_fill_info(const struct adapter *adapter, const struct ibv_port_attr *attr,
			   struct adapter_port *port)
{
	static const char *const states[] = { "unknown", "down", "init", "armed", "active" };
	const struct ibv_device_attr *device = &adapter->attr.orig_attr;
	struct haul_port_info *info = &port->info;

	text_format(info->link_layer, sizeof(info->link_layer), "%s",
		    port_link_layer(adapter, port->port.infiniband));
	text_format(info->state, sizeof(info->state), "%s",
		    states[(size_t)attr->state < COUNT_OF(states) ? attr->state : 0]);
	info->features =
		(adapter->has_windows ? HAUL_PORT_WINDOWS : 0) |
		(device->max_srq > 0 ? HAUL_PORT_SRQ : 0) |
		(adapter->device.atomics ? HAUL_PORT_ATOMICS : 0) |
		(adapter->attr.odp_caps.general_caps & IBV_ODP_SUPPORT ? HAUL_PORT_ODP : 0);
	info->speed_mbps = port_speed(attr);
	info->links = MAX(port->port.links, 1U);
	info->lid = attr->lid;
	info->mtu = mtu_bytes(attr->active_mtu);
	info->max_qp_wr = (uint32_t)device->max_qp_wr;
	info->max_cqe = (uint32_t)device->max_cqe;
	info->max_sge = (uint32_t)device->max_sge;
	info->max_reads = (uint32_t)device->max_qp_init_rd_atom;
	info->max_message = attr->max_msg_sz;
	info->max_mr_size = device->max_mr_size;
}

/* Says what keeps a port from use, or "". */
static void port_check_usable(const struct adapter *adapter, struct adapter_port *port, bool active)
{
	const struct config *config = adapter->verbs->config;
	char name[sizeof(adapter->device.name) + sizeof(":255")];
	char *reason = port->info.reason;

	text_format(name, sizeof(name), "%s:%u", adapter->device.name, port->port.number);
	if (!port->allowed)
		text_format(reason, HAUL_TEXT_MAX, "%s is not among devices=%s", name,
			    config->devices);
	else if (!active)
		text_format(reason, HAUL_TEXT_MAX, "%s is not active: check its cable and its %s",
			    name, port->port.infiniband ? "subnet manager" : "network interface");
	else if (port->info.gid_index < 0 && config->gid_index != CONFIG_AUTO)
		text_format(reason, HAUL_TEXT_MAX,
			    "gid_index=%u is an empty entry on %s; `ibv_devinfo -v` lists its GIDs",
			    (unsigned)config->gid_index, name);
	else if (port->info.gid_index < 0)
		text_format(reason, HAUL_TEXT_MAX, "%s has no GID: give it an IP address", name);
	else
		port->port.up = true;
}

static void port_query(const struct adapter *adapter, uint8_t number, struct adapter_port *port)
{
	struct ibv_port_attr attr = { 0 };

	if (verb_failed(ibv_query_port(adapter->context, number, &attr)))
		attr = (struct ibv_port_attr){ .state = IBV_PORT_DOWN, .active_mtu = IBV_MTU_256 };
	port->port.number = number;
	port->port.infiniband = attr.link_layer != IBV_LINK_LAYER_ETHERNET;
	port->allowed = port_is_allowed(adapter, number);
	port->needs_grh = !port->port.infiniband || (attr.flags & IBV_QPF_GRH_REQUIRED);
	port->mtu = attr.active_mtu;
	gids_choose(adapter, port, attr.gid_tbl_len);
	port->port.links = port_count_links(adapter, port);
	port_fill_info(adapter, &attr, port);
	port_check_usable(adapter, port, attr.state == IBV_PORT_ACTIVE);
}

void port_drop_id(struct rdma_cm_id **id)
{
	if (*id)
		(void)rdma_destroy_id(*id);
	*id = NULL;
}

static void port_stop_listening(struct adapter_port *port)
{
	for (size_t i = 0; i < PORT_ADDRESSES_MAX; i++)
		port_drop_id(&port->bringup.listeners[i]);
	port_drop_id(&port->bringup.survey);
}

static void port_destroy_deferred_ids(struct adapter_port *port)
{
	while (port->bringup.deferred) {
		struct deferred_id *deferred = port->bringup.deferred;

		port->bringup.deferred = deferred->next;
		(void)rdma_destroy_id(deferred->id);
		free(deferred);
	}
}

void ports_destroy_ids(struct adapter *adapter)
{
	for (unsigned i = 0; i < adapter->port_count; i++) {
		port_stop_listening(&adapter->ports[i]);
		port_destroy_deferred_ids(&adapter->ports[i]);
	}
}

/* Returns whether ports() would now answer differently. */
static bool port_refresh(struct adapter *adapter, uint8_t number)
{
	struct adapter_port *port = &adapter->ports[number - 1];
	struct adapter_port now = { .bringup = port->bringup };

	port_query(adapter, number, &now);
	const bool changed =
		now.port.up != port->port.up || now.port.prefix != port->port.prefix ||
		!ip_equal(&now.port.ip, &port->port.ip) ||
		memcmp(now.port.others, port->port.others, sizeof(now.port.others)) != 0;

	/* Any process may have sent an rdma_cm message on the dead link, so stop using rdma_cm. */
	if (port->port.up && !now.port.up && (adapter->quirks & QUIRK_CM_DIES_WITH_LINK))
		now.bringup.cm_is_dead = true;
	pthread_mutex_lock(&adapter->verbs->lock);
	*port = now;
	pthread_mutex_unlock(&adapter->verbs->lock);
	if (changed)
		port_stop_listening(port);
	if (port->port.up)
		port_destroy_deferred_ids(port);
	return changed && port->allowed;
}

bool ports_refresh(struct adapter *adapter)
{
	bool changed = false;

	for (uint8_t i = 0; i < adapter->port_count; i++)
		changed |= port_refresh(adapter, i + 1);
	return changed;
}

void verbs_ports_changed(struct verbs *verbs)
{
	mailbox_post(&verbs->news, &verbs->ports_changed, 0);
}

int port_find_address(const struct adapter_port *port, const struct ip *ip)
{
	if (ip_equal(ip, &port->port.ip))
		return 0;
	for (int i = 0; i < port->port.other_count; i++)
		if (ip_equal(ip, &port->port.others[i].ip))
			return i + 1;
	return fail(-EADDRNOTAVAIL, "the port no longer has the rail's address");
}

uint64_t ports_merit(const struct adapter *adapter)
{
	uint64_t best = 0;

	for (unsigned i = 0; i < adapter->port_count; i++) {
		const struct adapter_port *port = &adapter->ports[i];

		if (port->port.up)
			best = MAX(best,
				   (port->foreign ? 1 : 2) * MERIT_STEP + port->info.speed_mbps);
	}
	return best;
}

/*
 * Under the lock. A container that has a port of its own is not meant to use the others that it
 * can see. One that has none, or names its choice, may have been given the host's.
 */
static bool port_is_shunned(struct verbs *verbs, const struct adapter_port *port)
{
	if (!port->foreign || *verbs->config->devices || verbs->config->gid_index != CONFIG_AUTO)
		return false;
	list_for_each (adapter, &verbs->adapters, struct adapter, node)
		for (unsigned i = 0; adapter->state == ADAPTER_LIVE && i < adapter->port_count; i++)
			if (adapter->ports[i].port.prefix && !adapter->ports[i].port.infiniband)
				return true;
	return false;
}

static int port_compare(const void *a, const void *b)
{
	const struct port *first = a;
	const struct port *second = b;
	const int order = strverscmp(first->device, second->device);

	return order ? order : first->number - second->number;
}

/* Ports are paired by their position in this order, so a device that comes back keeps its place. */
size_t verbs_ports(struct transport *transport, struct port ports[PORTS_MAX])
{
	const char *reason = "this host has no RDMA device";
	struct verbs *verbs = verbs_of(transport);
	size_t count = 0;

	pthread_mutex_lock(&verbs->lock);
	list_for_each (adapter, &verbs->adapters, struct adapter, node) {
		if (adapter->state == ADAPTER_DECLINED)
			reason = adapter->reason;
		if (adapter->state != ADAPTER_LIVE)
			continue;
		for (unsigned i = 0; i < adapter->port_count && count < PORTS_MAX; i++) {
			struct port *port = &ports[count];

			*port = adapter->ports[i].port;
			memcpy(port->device, adapter->device.name, sizeof(port->device));
			port->slot = adapter->device.slot;
			port->epoch = adapter->device.epoch;
			port->numa_node = adapter->device.numa_node;
			count += adapter->ports[i].allowed &&
				 !port_is_shunned(verbs, &adapter->ports[i]);
		}
	}
	if (count == 0)
		fail(-ENODEV, "%s", reason);
	pthread_mutex_unlock(&verbs->lock);
	qsort(ports, count, sizeof(*ports), port_compare);
	return count;
}

/* A device that could not be opened shows as one port, with only a name and a reason. */
static void port_describe(const struct adapter *adapter, unsigned index,
			  struct haul_port_info *info)
{
	*info = (struct haul_port_info){ .gid_index = -1 };
	if (index < adapter->port_count)
		*info = adapter->ports[index].info;
	memcpy(info->device, adapter->device.name, sizeof(info->device));
	info->port = index + 1;
	info->numa_node = adapter->device.numa_node;
	if (adapter->state != ADAPTER_LIVE && !(adapter->state == ADAPTER_SPARE && *info->reason))
		memcpy(info->reason, adapter->reason, sizeof(info->reason));
	else if (port_is_shunned(adapter->verbs, &adapter->ports[index]))
		text_format(
			info->reason, sizeof(info->reason),
			"its addresses belong to another network namespace; name it in devices= to "
			"use it anyway");
	info->usable = adapter->state == ADAPTER_LIVE && !*info->reason;
}

const struct adapter *ports_find_listed(struct verbs *verbs, unsigned *index)
{
	const unsigned wanted = *index;

	list_for_each (adapter, &verbs->adapters, struct adapter, node) {
		const unsigned count = MAX(adapter->port_count, 1U);

		if (adapter->state > ADAPTER_LIVE)
			continue;
		if (*index < count)
			return adapter;
		*index -= count;
	}
	fail(-ENOENT, "there is no RDMA port %u", wanted);
	return NULL;
}

int verbs_describe(struct transport *transport, unsigned index, struct haul_port_info *info)
{
	struct verbs *verbs = verbs_of(transport);

	pthread_mutex_lock(&verbs->lock);
	const struct adapter *adapter = ports_find_listed(verbs, &index);

	if (adapter)
		port_describe(adapter, index, info);
	pthread_mutex_unlock(&verbs->lock);
	return adapter ? 0 : -ENOENT;
}
