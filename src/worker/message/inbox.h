/* Receives a channel's frames. On the worker. */
#pragma once

#include "worker/path/lane.h"

/* Nothing in the bytes is trusted. A frame that breaks the protocol fails its lane. */
void inbox_receive(struct worker_lane *lane, const uint8_t *bytes, uint32_t length);
