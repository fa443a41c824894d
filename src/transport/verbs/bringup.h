/* Creates, connects and destroys lanes. On the device thread. */
#pragma once

#include "transport/verbs/lane.h"

/* The handler of a lane's `request`. */
void bringup_on_request(struct mail *mail, uint32_t requests);

/* Creates the lane that has waited longest. Returns false if there is none. */
bool bringup_make_next(struct verbs *verbs);
