/* Where an engine can be reached, besides the address that was dialled. On the control thread. */
#pragma once

#include "control/conn.h"
#include "control/control.h"

/* Lists where a dialler that came by `conn` could find this engine. Returns how many it stored. */
uint8_t places_list(struct control *control, const struct conn *conn,
		    struct place places[ADDRESSES_MAX]);

/* The Unix socket at which an engine on this host accepts shared-memory lanes. */
struct address place_for_shm(uint64_t instance);
