/* Works out where an engine can be reached. On the control thread. */
#include "control/places.h"

#include "base/error.h"
#include "control/listener.h"

uint8_t places_list(struct control *control, const struct conn *conn,
		    struct place places[ADDRESSES_MAX])
{
	const struct address reached = conn_local_address(conn);
	const bool loopback = address_is_loopback(&reached);
	struct host_ip own[ADDRESSES_MAX];
	const size_t own_count = loopback ? 0 : ip_list_host(own, COUNT_OF(own));
	uint8_t count = 0;

	list_for_each (listener, &control->listeners, struct listener, node) {
		const struct address *at = &listener->address;

		if (listener_is_local(listener))
			continue;
		if (!address_is_wildcard(at) && address_is_loopback(at) == loopback &&
		    count < ADDRESSES_MAX)
			places[count++] = (struct place){ address_ip(at), address_port(at) };
		for (size_t i = 0;
		     address_is_wildcard(at) && i < own_count && count < ADDRESSES_MAX; i++)
			if (ip_is_v4(&own[i].ip) == (at->any.sa_family == AF_INET))
				places[count++] = (struct place){ own[i].ip, address_port(at) };
	}
	return count;
}

struct address place_for_shm(uint64_t instance)
{
	struct address address = { .local.sun_family = AF_UNIX };
	char *name = address.local.sun_path + 1; /* an abstract name, which leaves no file */

	text_format(name, sizeof(address.local.sun_path) - 1, "haul-%016jx", (uintmax_t)instance);
	address.length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name));
	return address;
}
