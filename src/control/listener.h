/* An engine's listening sockets. On the control thread. */
#pragma once

#include "control/control.h"

struct listener {
	struct list node;
	struct watch watch;
	struct control *control;
	struct address address;
	bool implied;       /* by `tcp_interfaces`, so the application may still ask for it */
	struct timer timer; /* ends a pause in accepting */
};

/* Whether this is the Unix socket that accepts shared-memory lanes. */
static inline bool listener_is_local(const struct listener *listener)
{
	return listener->address.any.sa_family == AF_UNIX;
}

/*
 * Listens at each of the addresses that this host has, all on one port. After an error, it listens
 * at none of them.
 */
int listeners_add(struct control *control, struct address *addresses, size_t count);

/* Implements haul_engine_address(). */
int listener_address(struct control *control, unsigned index, char text[HAUL_ADDRESS_MAX]);

/* The Unix socket stays open for the sessions that go on, unless `local_too` is set. */
void listeners_close(struct control *control, bool local_too);
