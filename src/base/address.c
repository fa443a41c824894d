/* Addresses as people write them, and as sockets want them. Any thread. */
#include "base/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include "base/error.h"
#include "base/units.h"

#define V4_AT 12 /* where an IPv4 address lies in a mapped one */

static const struct ip v4_wildcard = { .bytes = { [10] = 0xff, [11] = 0xff } };

static int address_refuse(const char *text, const char *why)
{
	return fail(-EINVAL, "\"%.100s\" is not HOST:PORT or [IPv6]:PORT: %s", text, why);
}

static bool address_is_host(struct span host)
{
	for (size_t i = 0; i < host.length; i++)
		if ((uint8_t)host.at[i] <= ' ' || strchr("[]/\x7f", host.at[i]))
			return false;
	return true;
}

int address_parse(const char *text, struct host_port *where)
{
	if (!text)
		return fail(-EINVAL, "the address is NULL");
	const struct span all = span_trim(text, strlen(text));
	const char *colon = memrchr(all.at, ':', all.length);
	uint64_t port;

	if (!colon || all.at[all.length - 1] == ']')
		return address_refuse(text, "it has no port");
	struct span host = { all.at, (size_t)(colon - all.at) };

	if (host.length > 2 && host.at[0] == '[' && colon[-1] == ']')
		host = (struct span){ host.at + 1, host.length - 2 };
	else if (memchr(host.at, ':', host.length) && address_is_host(host))
		return address_refuse(text, "an IPv6 address needs its brackets");
	else if (span_choice(host, "*") == 0)
		host.length = 0;
	if (!address_is_host(host))
		return address_refuse(text, "the host has a character that no host has");
	if (host.length >= sizeof(where->host))
		return address_refuse(text, "the host is longer than 255 bytes");
	if (colon + 1 + strspn(colon + 1, DIGITS) != all.at + all.length ||
	    parse_count(colon + 1, &port) || port > UINT16_MAX)
		return address_refuse(text, "the port must be a number from 0 to 65535");
	*where = (struct host_port){ .port = (uint16_t)port };
	memcpy(where->host, host.at, host.length);
	return 0;
}

/* FNV-1a */
uint64_t host_port_hash(const struct host_port *where)
{
	uint64_t hash = where->port;

	for (const char *at = where->host; *at; at++)
		hash = (hash ^ (uint8_t)*at) * 0x100000001b3;
	return hash;
}

static struct address address_from_sockaddr(const struct sockaddr *from)
{
	struct address address = { .length = from->sa_family == AF_INET ? sizeof(address.v4)
									: sizeof(address.v6) };

	memcpy(&address.v6, from, address.length);
	return address;
}

static bool address_is_ip(const struct sockaddr *address)
{
	return address && (address->sa_family == AF_INET || address->sa_family == AF_INET6);
}

/* /etc/hosts may give an address twice, and it can be listened at only once. */
static size_t address_add_once(struct address *found, size_t count, const struct address *address)
{
	for (size_t i = 0; i < count; i++)
		if (address_equal(&found[i], address))
			return count;
	found[count] = *address;
	return count + 1;
}

static int address_resolve_failed(const char *host, int code)
{
	if (code == EAI_SYSTEM)
		return fail_errno("cannot resolve %s", host);
	return fail(code == EAI_MEMORY ? -ENOMEM : -EHOSTUNREACH, "cannot resolve %s: %s", host,
		    gai_strerror(code));
}

int address_resolve(const struct host_port *where, bool may_block, struct address *found,
		    size_t max)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM,
					.ai_flags =
						AI_NUMERICSERV | (may_block ? 0 : AI_NUMERICHOST) };
	char port[sizeof("65535")];
	struct addrinfo *list;
	size_t count = 0;

	if (!where->host[0]) {
		const struct ip wildcards[] = { { { 0 } }, v4_wildcard };

		for (; count < MIN(max, COUNT_OF(wildcards)); count++)
			found[count] = address_from_ip(&wildcards[count], where->port);
		return (int)count;
	}
	text_format(port, sizeof(port), "%u", where->port);
	const int code = getaddrinfo(where->host, port, &hints, &list);

	if (code == EAI_NONAME && !may_block)
		return fail(-EWOULDBLOCK, "%s is a name, and has to be resolved", where->host);
	if (code)
		return address_resolve_failed(where->host, code);
	for (const struct addrinfo *entry = list; entry && count < max; entry = entry->ai_next) {
		if (!address_is_ip(entry->ai_addr))
			continue;
		const struct address address = address_from_sockaddr(entry->ai_addr);

		count = address_add_once(found, count, &address);
	}
	freeaddrinfo(list);
	return count ? (int)count : address_resolve_failed(where->host, EAI_NONAME);
}

void address_format(const struct address *address, char text[HAUL_ADDRESS_MAX])
{
	const struct ip ip = address_ip(address);
	const unsigned port = address_port(address);
	char host[INET6_ADDRSTRLEN];

	if (!address_is_ip(&address->any))
		text_format(text, HAUL_ADDRESS_MAX, "%s",
			    address->any.sa_family == AF_UNIX ? "local" : "none");
	else if (ip_is_v4(&ip))
		text_format(text, HAUL_ADDRESS_MAX, "%s:%u",
			    inet_ntop(AF_INET, ip.bytes + V4_AT, host, sizeof(host)), port);
	else if (address->v6.sin6_scope_id)
		text_format(text, HAUL_ADDRESS_MAX, "[%s%%%u]:%u",
			    inet_ntop(AF_INET6, ip.bytes, host, sizeof(host)),
			    address->v6.sin6_scope_id, port);
	else
		text_format(text, HAUL_ADDRESS_MAX, "[%s]:%u",
			    inet_ntop(AF_INET6, ip.bytes, host, sizeof(host)), port);
}

bool address_equal(const struct address *a, const struct address *b)
{
	return a->length == b->length && !memcmp(&a->local, &b->local, a->length);
}

bool address_is_loopback(const struct address *address)
{
	const struct ip ip = address_ip(address);

	if (ip_is_v4(&ip))
		return ip.bytes[V4_AT] == IN_LOOPBACKNET;
	return address->any.sa_family == AF_UNIX || !memcmp(&ip, &in6addr_loopback, sizeof(ip));
}

bool address_is_wildcard(const struct address *address)
{
	const struct ip ip = address_ip(address);

	return address_is_ip(&address->any) &&
	       (ip_is_none(&ip) || !memcmp(&ip, &v4_wildcard, sizeof(ip)));
}

uint16_t address_port(const struct address *address)
{
	if (address->any.sa_family == AF_INET)
		return ntohs(address->v4.sin_port);
	return address->any.sa_family == AF_INET6 ? ntohs(address->v6.sin6_port) : 0;
}

struct ip address_ip(const struct address *address)
{
	struct ip ip = { { 0 } };

	if (address->any.sa_family == AF_INET6) {
		memcpy(ip.bytes, &address->v6.sin6_addr, sizeof(ip));
	} else if (address->any.sa_family == AF_INET) {
		ip = v4_wildcard;
		memcpy(ip.bytes + V4_AT, &address->v4.sin_addr, sizeof(address->v4.sin_addr));
	}
	return ip;
}

struct address address_from_ip(const struct ip *ip, uint16_t port)
{
	struct address address;

	memset(&address, 0, sizeof(address));
	if (ip_is_v4(ip)) {
		address.length = sizeof(address.v4);
		address.v4.sin_family = AF_INET;
		address.v4.sin_port = htons(port);
		memcpy(&address.v4.sin_addr, ip->bytes + V4_AT, sizeof(address.v4.sin_addr));
	} else {
		address.length = sizeof(address.v6);
		address.v6.sin6_family = AF_INET6;
		address.v6.sin6_port = htons(port);
		memcpy(&address.v6.sin6_addr, ip->bytes, sizeof(*ip));
	}
	return address;
}

bool ip_equal(const struct ip *a, const struct ip *b)
{
	return !memcmp(a, b, sizeof(*a));
}

bool ip_is_none(const struct ip *ip)
{
	return !memcmp(ip, &in6addr_any, sizeof(*ip));
}

bool ip_is_v4(const struct ip *ip)
{
	return !memcmp(ip, &v4_wildcard, V4_AT);
}

unsigned ip_common_bits(const struct ip *a, const struct ip *b)
{
	unsigned bits = 0;

	while (bits < 8 * sizeof(*a) &&
	       !((a->bytes[bits / 8] ^ b->bytes[bits / 8]) & (0x80 >> bits % 8)))
		bits++;
	return bits;
}

static bool ip_is_link_local(const struct ip *ip)
{
	if (ip_is_v4(ip))
		return ip->bytes[V4_AT] == 169 && ip->bytes[V4_AT + 1] == 254;
	return ip->bytes[0] == 0xfe && (ip->bytes[1] & 0xc0) == 0x80;
}

static uint8_t ip_prefix_of(const struct sockaddr *netmask)
{
	struct ip ones;

	memset(&ones, 0xff, sizeof(ones));
	if (!address_is_ip(netmask))
		return 8 * sizeof(ones);
	const struct address address = address_from_sockaddr(netmask);
	struct ip mask = address_ip(&address);

	if (netmask->sa_family == AF_INET)
		memset(mask.bytes, 0xff, V4_AT);
	return (uint8_t)ip_common_bits(&mask, &ones);
}

size_t ip_list_host(struct host_ip *found, size_t max)
{
	struct ifaddrs *list;
	size_t count = 0;

	if (getifaddrs(&list))
		return 0;
	for (const struct ifaddrs *entry = list; entry && count < max; entry = entry->ifa_next) {
		if (!address_is_ip(entry->ifa_addr))
			continue;
		const struct address address = address_from_sockaddr(entry->ifa_addr);
		const struct ip ip = address_ip(&address);

		if (!address_is_loopback(&address) && !ip_is_link_local(&ip))
			found[count++] = (struct host_ip){ ip, ip_prefix_of(entry->ifa_netmask) };
	}
	freeifaddrs(list);
	return count;
}

int interface_read(const char *name, struct interface *interface)
{
	struct ifaddrs *list;

	if (getifaddrs(&list))
		return fail_errno("cannot list the network interfaces");
	*interface = (struct interface){ 0 };
	for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
		const struct ip *best = &interface->address.ip;

		if (!address_is_ip(entry->ifa_addr) || strcmp(entry->ifa_name, name) != 0)
			continue;
		const struct address address = address_from_sockaddr(entry->ifa_addr);
		const struct ip ip = address_ip(&address);

		if (!ip_is_link_local(&ip) && (ip_is_none(best) || ip_is_v4(&ip) > ip_is_v4(best)))
			*interface = (struct interface){ { ip, ip_prefix_of(entry->ifa_netmask) },
							 entry->ifa_flags & IFF_RUNNING };
	}
	freeifaddrs(list);
	return 0;
}
