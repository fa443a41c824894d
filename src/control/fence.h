/* Fences that other engines have yet to confirm. On the control thread. */
#pragma once

#include "control/lane.h"

/* The one for an instance, kept while it has `peers` or `lines`. NULL if memory is short. */
struct remote_engine *remote_engine_find(struct control *control, uint64_t instance);
void remote_engine_tidy(struct remote_engine *remote);

/* Ends a line whose lane is destroyed: tells the other end, and frees it or awaits its fence. */
void fence_or_free(struct control *control, struct control_lane *lane, bool fence);
void fences_receive(struct control_peer *peer, const struct lane_record *gone);

/* Asks again for all that the peer's instance has not confirmed. */
void fences_resend(struct control_peer *peer);
void fences_free(struct control *control);
