/* The thread that gives the devices their commands. These are as in struct transport_ops. */
#pragma once

#include "transport/verbs/transport.h"

int verbs_start(struct transport *transport);
void verbs_halt(struct transport *transport);
