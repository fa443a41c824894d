/* Polls and arms a worker's CQs, as in struct transport_ops. On that worker. */
#pragma once

#include "lane/transport.h"

unsigned verbs_poll(struct transport *transport, unsigned index);
bool verbs_arm(struct transport *transport, unsigned index);
