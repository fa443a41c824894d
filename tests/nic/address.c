/* GIDs, P_Keys, the IP addresses of the network namespace, and who answers to them. Any thread. */
#include "model.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <endian.h>
#include <ifaddrs.h>

#define FIRST_IP UINT32_C(0xc0000201) /* 192.0.2.1 */
#define FIRST_GUID UINT64_C(0x0200000000000001)
#define LINK_LOCAL_PREFIX UINT64_C(0xfe80000000000000)
#define RAIL_NETMASK UINT32_C(0xfffffffc)

enum {
	DECOY_INDEX = 3,
	GID_REQUEST_MAX = 2047, /* libibverbs overflows a 16-bit length */
};

uint16_t pkey_at(unsigned int index)
{
	return index ? 0x8012 : 0xffff;
}

/* In network order, or 0 for none. Each rail is a /30. */
uint32_t device_ip(const struct device *device)
{
	if (model.profile->fabric == FABRIC_IB || model.profile->fabric == FABRIC_EFA)
		return 0;
	return htonl(FIRST_IP + device->index / 2 * 4 + device->index % 2);
}

/* The RoCE v2 entry. It differs between devices and follows a gap, as in a container. */
uint32_t device_ip_gid_index(const struct device *device)
{
	return 5 + 2 * (device->index % USUAL_DEVICES);
}

uint16_t device_lid(const struct device *device)
{
	return model.profile->fabric == FABRIC_IB ? (uint16_t)(device->index + 1) : 0;
}

__be64 device_guid(const struct device *device)
{
	return htobe64(FIRST_GUID + device->index);
}

/* RoCE lists each address twice: v1 at an even index, where there is v1, and v2 after it. */
bool device_gid(const struct device *device, uint32_t index, struct ibv_gid_entry *entry)
{
	*entry = (struct ibv_gid_entry){ .gid_index = index, .port_num = PORT };
	entry->gid.global.subnet_prefix = htobe64(LINK_LOCAL_PREFIX);
	entry->gid.global.interface_id = device_guid(device);
	if (model.profile->fabric != FABRIC_ROCE)
		return index == 0;
	entry->gid_type = index % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
	if (index % 2 == 0 && !has(HAS_ROCE_V1))
		return false;
	const bool is_decoy = (index | 1) == DECOY_INDEX && device->decoy;

	if ((index | 1) != device_ip_gid_index(device) && !is_decoy)
		return index < 2;
	entry->gid.global.subnet_prefix = 0;
	entry->gid.global.interface_id = htobe64(
		UINT64_C(0xffff) << 32 | (is_decoy ? device->decoy : ntohl(device_ip(device))));
	return true;
}

static bool answers(const struct device *device, const struct ibv_ah_attr *ah)
{
	struct ibv_gid_entry entry;

	if (ah->dlid != device_lid(device) && model.profile->fabric == FABRIC_IB)
		return false;
	for (uint32_t i = 0; ah->is_global && i < GID_TABLE; i++)
		if ((i | 1) != DECOY_INDEX && device_gid(device, i, &entry) &&
		    !memcmp(&entry.gid, &ah->grh.dgid, sizeof(entry.gid)))
			return true;
	return !ah->is_global;
}

struct device *device_route(struct device *from, const struct ibv_ah_attr *ah)
{
	struct device *other = &model.devices[from->index ^ 1];

	if (ah->is_global && (ah->grh.sgid_index | 1) == DECOY_INDEX)
		return NULL;
	if (answers(from, ah))
		return from;
	return answers(other, ah) ? other : NULL;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
		      struct ibv_gid_entry *entry, uint32_t flags, size_t size)
{
	if (port != PORT || index >= GID_TABLE || flags || size < sizeof(*entry))
		return EINVAL;
	return device_gid(device_of(context), index, entry) ? 0 : ENODATA;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
			     size_t max_entries, uint32_t flags, size_t size)
{
	struct ibv_gid_entry entry;
	size_t count = 0;

	if (flags || size != sizeof(entry) || max_entries > GID_REQUEST_MAX)
		return -EINVAL;
	for (uint32_t i = 0; i < GID_TABLE; i++) {
		if (!device_gid(device_of(context), i, &entry))
			continue;
		if (count == max_entries)
			return -EINVAL;
		entries[count++] = entry;
	}
	return (ssize_t)count;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	struct ibv_gid_entry entry;
	const int error = ibv_query_gid_ex(context, port, (uint32_t)index, &entry, 0);

	if (error && error != ENODATA)
		return fail_int(error);
	*gid = error ? (union ibv_gid){ 0 } : entry.gid;
	return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	(void)context;
	if (port != PORT || index < 0 || index >= PKEYS)
		return fail_int(EINVAL);
	*pkey = htobe16(pkey_at((unsigned int)index));
	return 0;
}

struct listed {
	struct ifaddrs entry;
	struct sockaddr_in address, netmask;
};

/* `ip` is in network order. */
static struct listed *list_address(struct listed *at, struct device *device, uint32_t ip)
{
	at->address = (struct sockaddr_in){ .sin_family = AF_INET, .sin_addr = { ip } };
	at->netmask =
		(struct sockaddr_in){ .sin_family = AF_INET, .sin_addr = { htonl(RAIL_NETMASK) } };
	at->entry = (struct ifaddrs){ .ifa_next = &at[1].entry,
				      .ifa_name = device->name,
				      .ifa_addr = (struct sockaddr *)&at->address,
				      .ifa_netmask = (struct sockaddr *)&at->netmask };
	return at + 1;
}

/* A host may happen to have one of the model's addresses, and no test should depend on that. */
static int list_real_addresses(struct ifaddrs **list)
{
	int (*real)(struct ifaddrs **) = dlsym(RTLD_NEXT, "getifaddrs");

	if (real(list))
		return -1;
	for (struct ifaddrs *entry = *list; entry; entry = entry->ifa_next) {
		const struct sockaddr_in *address = (const void *)entry->ifa_addr;

		if (address && address->sin_family == AF_INET &&
		    ntohl(address->sin_addr.s_addr) >> 8 == FIRST_IP >> 8)
			entry->ifa_addr = NULL;
	}
	return 0;
}

/* The list is one block, as that is what glibc's freeifaddrs() expects. */
int getifaddrs(struct ifaddrs **list)
{
	if (!model.has_namespace)
		return list_real_addresses(list);
	struct listed *first = calloc(2 * DEVICES, sizeof(*first)), *end = first;

	if (!first)
		return -1;
	for (struct device *device = model.devices; device < model.devices + DEVICES; device++) {
		if (device->adopted)
			end = list_address(end, device, device_ip(device));
		if (device->adopted && device->owns_decoy)
			end = list_address(end, device, htonl(device->decoy));
	}
	end[-1].entry.ifa_next = NULL;
	*list = &first->entry;
	return 0;
}
