/* Chooses a port's GIDs, and finds their IP addresses. On the device thread. */
#pragma once

#include "transport/verbs/port.h"

/* Fills in the port's GIDs and addresses. Without any, `info.gid_index` is -1. */
void gids_choose(const struct adapter *adapter, struct adapter_port *port, int table_length);
