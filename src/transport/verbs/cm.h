/* Connects lanes through rdma_cm. On the device thread. */
#pragma once

#include "transport/verbs/lane.h"

/* Makes a new lane ready for rdma_cm, or says why it cannot use it. An accepting end listens. */
int cm_prepare(struct verbs_lane *lane);

/* Unless it returns an error, verbs_lane_connected() or verbs_lane_lost() follows. */
int cm_connect(struct verbs_lane *lane);

/* Undoes those two. Destroying a connected id tells the other end that the lane is closed. */
void cm_forget(struct verbs_lane *lane);

/* Starts to learn the site's defaults for a port, if rdma_cm may be used. cm_prepare() does too. */
void cm_survey(struct verbs *verbs, struct adapter_port *port, const struct ip *ip);
