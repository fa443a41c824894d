/*
 * A "place" is an address at which an engine listens. A dialler learns the listener's places in the
 * handshake, and tries them when it has to reconnect. On the control thread.
 */
#pragma once

#include "control/conn.h"
#include "control/control.h"

/* Lists this engine's places for the dialler on `conn`. Returns how many it stored. */
uint8_t places_list(struct control *control, const struct conn *conn,
		    struct place places[ADDRESSES_MAX]);

/* The Unix socket at which an engine on this host accepts shared-memory lanes. */
struct address place_for_shm(uint64_t instance);
