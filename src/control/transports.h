/* Which transports a session can use, and why not the others. On the control thread. */
#pragma once

#include "control/control.h"

struct control_peer;

/* Says why this engine and the peer cannot use a transport, or returns NULL if they can. */
const char *transport_obstacle(const struct control *control, const struct intro *theirs,
			       enum haul_transport transport);

/* Fails with -EPROTONOSUPPORT, and names every obstacle, if they can use no transport at all. */
int transports_check(const struct control *control, const struct intro *theirs);

/* Implements haul_peer_explain(). */
void transport_explain(const struct control_peer *peer, enum haul_transport transport,
		       char text[HAUL_TEXT_MAX]);

/* Says why no rail of a transport is up, or returns NULL if one is. */
const char *transport_trouble(const struct control_peer *peer, enum haul_transport transport);
