/* The transports. Each fills in lane/transport.h's table. */
#pragma once

#include "lane/transport.h"

extern const struct transport_ops shm_transport, verbs_transport, tcp_transport;
