/* Addresses as people write them, and as sockets want them. Any thread. */
#pragma once

#include <haul.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/util.h"

#define ADDRESSES_MAX 16 /* that are kept for one name or engine */

struct address {
	socklen_t length;
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
		struct sockaddr_un local;
	};
};

/* An IPv6 address, or an IPv4 one mapped into it. All zeros is none. */
struct ip {
	uint8_t bytes[16];
};

struct host_port {
	char host[256]; /* empty for ":PORT" and "*:PORT": every address */
	uint16_t port;
};

uint64_t host_port_hash(const struct host_port *where);

/* Parses "HOST:PORT" or "[IPv6]:PORT", without resolving. */
int address_parse(const char *text, struct host_port *where);

/*
 * Returns how many addresses it stored. With `may_block` false it resolves only numeric and empty
 * hosts, and gives -EWOULDBLOCK for names. An empty host is the IPv6 and IPv4 wildcards.
 */
int address_resolve(const struct host_port *where, bool may_block, struct address *found,
		    size_t max);

void address_format(const struct address *address, char text[HAUL_ADDRESS_MAX]);
bool address_equal(const struct address *a, const struct address *b);
bool address_is_loopback(const struct address *address);
bool address_is_wildcard(const struct address *address);
uint16_t address_port(const struct address *address);
struct ip address_ip(const struct address *address);
struct address address_from_ip(const struct ip *ip, uint16_t port);

bool ip_equal(const struct ip *a, const struct ip *b);
bool ip_is_none(const struct ip *ip);
bool ip_is_v4(const struct ip *ip);

/* How many leading bits two addresses share, of 128. */
unsigned ip_common_bits(const struct ip *a, const struct ip *b);

struct host_ip {
	struct ip ip;
	uint8_t prefix; /* of 128 bits */
};

/* This host's addresses, but for loopback and link-local ones. Returns how many it stored. */
size_t ip_list_host(struct host_ip *found, size_t max);

struct interface {
	struct host_ip address; /* its first of IPv4, or else of IPv6, that is not link-local */
	bool up;                /* it has an address and a link */
};

/* One that does not exist is not up. */
int interface_read(const char *name, struct interface *interface);
