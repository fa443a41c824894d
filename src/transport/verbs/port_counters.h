/* The counters that a port's hardware keeps. Any thread. */
#pragma once

#include "lane/transport.h"

/* As in struct transport_ops. */
int verbs_counter(struct transport *transport, unsigned port, unsigned index,
		  struct haul_port_counter *reading);
