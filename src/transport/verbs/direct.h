/* Connects lanes without rdma_cm. On the device thread. */
#pragma once

#include "transport/verbs/lane.h"

/* Unless it returns an error, verbs_lane_connected() or verbs_lane_lost() follows. */
int direct_connect(struct verbs_lane *lane);

/*
 * Cancels direct_connect(), if it is under way. Returns false if the connector thread is using the
 * QP. The lane is then released when that thread has finished.
 */
bool direct_withdraw(struct verbs_lane *lane);
