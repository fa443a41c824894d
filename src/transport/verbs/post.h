/* Posts a lane's work requests. On the lane's worker, except for chain_init(). */
#pragma once

#include "transport/verbs/lane.h"

/* Allocates a new lane's `chain` and `sges`. The caller frees them, even after an error. */
int chain_init(struct verbs_lane *lane);

/* As in struct transport_ops. */
int verbs_post(struct lane *generic, const struct work *work);
unsigned verbs_post_burst(struct lane *generic, struct burst *burst);
int verbs_send(struct lane *generic, const void *header, uint32_t header_length,
	       const void *payload, uint32_t payload_length);
void verbs_flush(struct lane *generic);

/* Posts a dummy READ on a lane that is not attached yet. Returns 0 if it will complete. */
int verbs_post_probe(struct verbs_lane *lane);
