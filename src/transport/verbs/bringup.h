/* Creates, connects and destroys lanes, as in struct transport_ops. On the control thread. */
#pragma once

#include "lane/transport.h"

int verbs_create(struct transport *transport, const struct lane_spec *spec, struct lane **created,
		 struct endpoint *local);
int verbs_connect(struct lane *generic, const struct endpoint *remote, int socket);
void verbs_destroy(struct lane *generic);
