/* Finds devices, and notices when they change or go away. On the control thread. */
#pragma once

#include "transport/verbs/transport.h"

/* Adds the devices that are there when the transport opens. It may block. */
int hotplug_open(struct verbs *verbs);

/* As in struct transport_ops. */
uint64_t verbs_tick(struct transport *transport, uint64_t now);
