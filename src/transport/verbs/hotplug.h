/* Finds devices, and notices when they change or go away. On the device thread. */
#pragma once

#include "transport/verbs/transport.h"

/* Adds the devices that are there when the transport opens. It may block. */
int hotplug_open(struct verbs *verbs);

/* At intervals. Looks for devices and links that have come or gone. */
void hotplug_scan(struct verbs *verbs);
