/*
 * Chooses a port's GIDs, and finds their IP addresses. On the device thread.
 *
 * The table lists the entries of every network namespace. Those whose addresses this namespace has
 * come first.
 */
#include "transport/verbs/gid.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>

#include "transport/verbs/adapter.h"

#define GIDS_MAX 2047         /* a longer request overflows in libibverbs */
#define HOST_IPS_MAX 8192     /* a node of a cluster may have one for each service */
#define IPOIB_ADDRESS_SIZE 20 /* a QP number, then the port's GID */

/* From the worst to the best. RoCE v2 can be routed, and a link-local address cannot. */
enum gid_rank {
	GID_UNWANTED,
	GID_NOT_V2,
	GID_LINK_LOCAL,
	GID_FOREIGN_V6,
	GID_FOREIGN_V4,
	GID_OWN_V6,
	GID_OWN_V4
};

struct gid_survey {
	struct ibv_gid_entry table[GIDS_MAX];
	struct host_ip host[HOST_IPS_MAX];
	size_t host_count;
};

static struct ip gid_ip(const union ibv_gid *gid)
{
	struct in6_addr address;
	struct ip ip = { 0 };

	memcpy(&address, gid->raw, sizeof(address));
	if (!IN6_IS_ADDR_LINKLOCAL(&address))
		memcpy(ip.bytes, gid->raw, sizeof(ip.bytes));
	return ip;
}

/* An address with its prefix, which is 0 if this namespace does not have it. */
static struct host_ip gid_look_up(const struct gid_survey *survey, struct ip ip)
{
	for (size_t i = 0; i < survey->host_count; i++)
		if (ip_equal(&survey->host[i].ip, &ip))
			return survey->host[i];
	return (struct host_ip){ ip, 0 };
}

static enum gid_rank gid_rank(const struct gid_survey *survey, const struct ibv_gid_entry *entry)
{
	const struct ip ip = gid_ip(&entry->gid);

	if (entry->gid_type != IBV_GID_TYPE_ROCE_V2)
		return GID_NOT_V2;
	if (ip_is_none(&ip))
		return GID_LINK_LOCAL;
	if (gid_look_up(survey, ip).prefix)
		return ip_is_v4(&ip) ? GID_OWN_V4 : GID_OWN_V6;
	return ip_is_v4(&ip) ? GID_FOREIGN_V4 : GID_FOREIGN_V6;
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

static void gid_take_first(const struct gid_survey *survey, struct adapter_port *port,
			   const struct ibv_gid_entry *entry)
{
	const struct host_ip address = gid_look_up(
		survey, port->port.infiniband ? ipoib_ip(&entry->gid) : gid_ip(&entry->gid));
	const bool v4 = ip_is_v4(&address.ip);

	port->gids[0] = *entry;
	port->port.ip = address.ip;
	port->port.prefix = address.prefix;
	port->info.gid_index = (int32_t)entry->gid_index;
	inet_ntop(AF_INET6, entry->gid.raw, port->info.gid, sizeof(port->info.gid));
	if (!ip_is_none(&address.ip))
		inet_ntop(v4 ? AF_INET : AF_INET6,
			  address.ip.bytes + (v4 ? sizeof(address.ip) - sizeof(in_addr_t) : 0),
			  port->info.address, sizeof(port->info.address));
}

/* It takes the best entry, and as many more of this namespace's as there is room for. */
static void gid_consider(const struct gid_survey *survey, struct adapter_port *port,
			 const struct ibv_gid_entry *entry, enum gid_rank rank)
{
	struct port *named = &port->port;

	if (port->info.gid_index < 0) {
		gid_take_first(survey, port, entry);
		port->foreign = rank == GID_FOREIGN_V4 || rank == GID_FOREIGN_V6;
	} else if (rank >= GID_OWN_V6 && named->other_count < PORT_OTHERS_MAX) {
		named->others[named->other_count++] = gid_look_up(survey, gid_ip(&entry->gid));
		port->gids[named->other_count] = *entry;
	}
}

void gids_choose(const struct adapter *adapter, struct adapter_port *port, int table_length)
{
	const uint64_t wanted = adapter->verbs->config->gid_index;
	const size_t most =
		MIN((size_t)MAX(table_length, 1) * adapter->port_count, (size_t)GIDS_MAX);
	struct gid_survey *survey = malloc(sizeof(*survey));

	port->info.gid_index = -1;
	if (!survey)
		return;
	/* One call gives the entries of every port, without the gaps. */
	const ssize_t count = ibv_query_gid_table(adapter->context, survey->table, most, 0);

	survey->host_count = ip_list_host(survey->host, HOST_IPS_MAX);
	for (enum gid_rank rank = GID_OWN_V4; rank != GID_UNWANTED; rank--) {
		for (ssize_t i = 0; i < count; i++) {
			const struct ibv_gid_entry *entry = &survey->table[i];

			if (entry->port_num == port->port.number &&
			    auto_or(wanted, entry->gid_index) == entry->gid_index &&
			    gid_rank(survey, entry) == rank)
				gid_consider(survey, port, entry, rank);
		}
	}
	free(survey);
}
