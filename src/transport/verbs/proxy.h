/* Stands in for the device thread. On the control thread, and as in struct transport_ops. */
#pragma once

#include "transport/verbs/transport.h"

int verbs_create(struct transport *transport, const struct lane_spec *spec, struct lane **created,
		 struct endpoint *local);
int verbs_connect(struct lane *generic, const struct endpoint *remote, int socket);
void verbs_destroy(struct lane *generic);
