/* Posts a lane's bundles and slices. On the lane's worker. */
#pragma once

#include "transport/verbs/lane.h"

/* As in struct transport_ops. */
struct room verbs_open_bundle(struct lane *generic, uint32_t least);
void verbs_close_bundle(struct lane *generic, uint32_t length);
void verbs_flush(struct lane *generic);

/* Posts a dummy READ on a lane that is not attached yet. verbs_lane_probed() follows. */
void verbs_post_probe(struct verbs_lane *lane);
