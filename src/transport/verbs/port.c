/*
 * What each port is like now: its state, GID and address. On the control thread, but
 * port_describe().
 */
#include "transport/verbs/port.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>
#include <rdma/rdma_cma.h>

#include "transport/verbs/adapter.h"

#define HOST_IPS_MAX 256
#define IPOIB_ADDRESS_SIZE 20 /* a QP number, then the port's GID */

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

static struct ip gid_ip(const union ibv_gid *gid)
{
	struct in6_addr address;
	struct ip ip = { 0 };

	memcpy(&address, gid->raw, sizeof(address));
	if (!IN6_IS_ADDR_LINKLOCAL(&address))
		memcpy(ip.bytes, gid->raw, sizeof(ip.bytes));
	return ip;
}

/* RoCE v2 can be routed, and a link-local address cannot. */
static unsigned gid_rank(const struct ibv_gid_entry *entry)
{
	const struct ip ip = gid_ip(&entry->gid);

	if (entry->gid_type != IBV_GID_TYPE_ROCE_V2)
		return 1;
	if (ip_is_none(&ip))
		return 2;
	return ip_is_v4(&ip) ? 4 : 3;
}

/* One call gives the entries of every port, without the gaps. */
static bool port_find_gid(const struct adapter *adapter, uint8_t number, int table_length,
			  struct ibv_gid_entry *found)
{
	const uint64_t wanted = adapter->verbs->config->gid_index;
	const size_t max = (size_t)MAX(table_length, 1) * adapter->port_count;
	struct ibv_gid_entry *table = calloc(max, sizeof(*table));
	const ssize_t count = table ? ibv_query_gid_table(adapter->context, table, max, 0) : 0;
	unsigned best = 0;

	for (ssize_t i = 0; i < count; i++) {
		const struct ibv_gid_entry *entry = &table[i];

		if (entry->port_num == number &&
		    auto_or(wanted, entry->gid_index) == entry->gid_index &&
		    gid_rank(entry) > best) {
			best = gid_rank(entry);
			*found = *entry;
		}
	}
	free(table);
	return best > 0;
}

static bool ipoib_has_gid(const struct sockaddr *any, const union ibv_gid *gid)
{
	const struct sockaddr_ll *link = (const void *)any;
	const size_t guid = sizeof(gid->global.interface_id);

	/* getifaddrs() allocates room for an address that is longer than sll_addr. */
	return any && any->sa_family == AF_PACKET && link->sll_hatype == ARPHRD_INFINIBAND &&
	       link->sll_halen == IPOIB_ADDRESS_SIZE &&
	       memcmp((const char *)any + offsetof(struct sockaddr_ll, sll_addr) +
			      IPOIB_ADDRESS_SIZE - guid,
		      &gid->global.interface_id, guid) == 0;
}

static struct ip ipoib_interface_ip(const struct ifaddrs *all, const char *name)
{
	struct ip ip = { 0 };

	for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
		struct address address = { 0 };

		if (!one->ifa_addr || strcmp(one->ifa_name, name) != 0)
			continue;
		if (one->ifa_addr->sa_family == AF_INET) {
			memcpy(&address.v4, one->ifa_addr, sizeof(address.v4));
			return address_ip(&address);
		}
		if (one->ifa_addr->sa_family != AF_INET6)
			continue;
		memcpy(&address.v6, one->ifa_addr, sizeof(address.v6));
		if (!IN6_IS_ADDR_LINKLOCAL(&address.v6.sin6_addr))
			ip = address_ip(&address);
	}
	return ip;
}

static struct ip ipoib_ip(const union ibv_gid *gid)
{
	struct ifaddrs *all;
	struct ip ip = { 0 };

	if (getifaddrs(&all))
		return ip;
	for (const struct ifaddrs *one = all; one && ip_is_none(&ip); one = one->ifa_next)
		if (ipoib_has_gid(one->ifa_addr, gid))
			ip = ipoib_interface_ip(all, one->ifa_name);
	freeifaddrs(all);
	return ip;
}

static void port_learn_address(struct adapter_port *port)
{
	struct ip *ip = &port->port.ip;
	struct host_ip host[HOST_IPS_MAX];

	inet_ntop(AF_INET6, port->gid.raw, port->info.gid, sizeof(port->info.gid));
	*ip = port->port.infiniband ? ipoib_ip(&port->gid) : gid_ip(&port->gid);
	if (ip_is_none(ip))
		return;
	const bool v4 = ip_is_v4(ip);
	const size_t count = ip_list_host(host, COUNT_OF(host));

	inet_ntop(v4 ? AF_INET : AF_INET6, ip->bytes + (v4 ? sizeof(*ip) - sizeof(in_addr_t) : 0),
		  port->info.address, sizeof(port->info.address));
	for (size_t i = 0; i < count; i++)
		if (memcmp(&host[i].ip, ip, sizeof(*ip)) == 0)
			port->port.prefix = host[i].prefix;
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
	struct ibv_gid_entry entry = { 0 };

	if (verb_failed(ibv_query_port(adapter->context, number, &attr)))
		attr = (struct ibv_port_attr){ .state = IBV_PORT_DOWN, .active_mtu = IBV_MTU_256 };
	port->port.number = number;
	port->port.infiniband = attr.link_layer != IBV_LINK_LAYER_ETHERNET;
	port->allowed = port_is_allowed(adapter, number);
	port->needs_grh = !port->port.infiniband || (attr.flags & IBV_QPF_GRH_REQUIRED);
	port->mtu = attr.active_mtu;
	port->info.gid_index = -1;
	if (port_find_gid(adapter, number, attr.gid_tbl_len, &entry)) {
		port->gid = entry.gid;
		port->info.gid_index = (int32_t)entry.gid_index;
		port_learn_address(port);
	}
	port_fill_info(adapter, &attr, port);
	port_check_usable(adapter, port, attr.state == IBV_PORT_ACTIVE);
}

void port_stop_listening(struct adapter_port *port)
{
	if (port->bringup.listener)
		(void)rdma_destroy_id(port->bringup.listener);
	port->bringup.listener = NULL;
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
	const bool changed = now.port.up != port->port.up || now.port.prefix != port->port.prefix ||
			     memcmp(&now.port.ip, &port->port.ip, sizeof(struct ip)) != 0;

	/* Any process may have sent an rdma_cm message on the dead link, so stop using rdma_cm. */
	if (port->port.up && !now.port.up && (adapter->quirks & QUIRK_CM_DIES_WITH_LINK))
		now.bringup.prefers_direct = now.bringup.direct_works = true;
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
	verbs->host->ports_changed(verbs->host);
}

static int port_compare(const void *a, const void *b)
{
	const struct port *first = a;
	const struct port *second = b;
	const int order = strverscmp(first->device, second->device);

	return order ? order : first->number - second->number;
}

/* Ports with no address are paired in this order, so a device that comes back keeps its place. */
size_t verbs_ports(struct transport *transport, struct port ports[PORTS_MAX])
{
	const char *reason = "this host has no RDMA device";
	size_t count = 0;

	list_for_each (adapter, &verbs_of(transport)->adapters, struct adapter, node) {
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
			count += adapter->ports[i].allowed;
		}
	}
	if (count == 0)
		fail(-ENODEV, "%s", reason);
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
	if (adapter->state != ADAPTER_LIVE)
		memcpy(info->reason, adapter->reason, sizeof(info->reason));
	info->usable = adapter->state == ADAPTER_LIVE && !*info->reason;
}

int verbs_describe(struct transport *transport, unsigned index, struct haul_port_info *info)
{
	struct verbs *verbs = verbs_of(transport);
	unsigned left = index;
	bool found = false;

	pthread_mutex_lock(&verbs->lock);
	list_for_each (adapter, &verbs->adapters, struct adapter, node) {
		const unsigned count = MAX(adapter->port_count, 1U);

		if (adapter->state > ADAPTER_LIVE)
			continue;
		found = left < count;
		if (found) {
			port_describe(adapter, left, info);
			break;
		}
		left -= count;
	}
	pthread_mutex_unlock(&verbs->lock);
	return found ? 0 : fail(-ENOENT, "there is no RDMA port %u", index);
}
