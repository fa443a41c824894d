/*
 * Shares the last entries of a worker's CQ among its lanes. On that worker.
 *
 * A lane to a peer that has stalled keeps its entries, and there may be any number of such lanes.
 * Three rules keep them from holding up the others:
 *
 *  - Half of the entries are a reserve, of which each lane gets only a small share.
 *  - If that runs out too, lanes that have no entry queue up, and get the next ones in turn.
 *  - If no entry then comes back for stop_time, every lane that has one is stalled, and is failed.
 */
#include "transport/verbs/reserve.h"

#include "base/clock.h"
#include "transport/verbs/post.h"
#include "transport/verbs/qp.h"

#define RESERVE_SHARES 256
#define SHARE_LEAST 2U /* a slice, and a READ behind it */

uint32_t reserve_share(struct verbs_lane *lane, uint32_t least)
{
	struct worker_device *worker_device = lane->worker_device;
	const uint32_t left = reserve_left(worker_device);
	const uint32_t share = MAX(left / RESERVE_SHARES, SHARE_LEAST);
	const bool nobody_waits = list_empty(&worker_device->starved);

	ASSERT(least <= SHARE_LEAST);
	if (lane->held < share && left >= least && (nobody_waits || lane->has_turn))
		return MAX(MIN(share - lane->held, left), least);
	if (nobody_waits)
		worker_device->starved_since = clock_now();
	if (!lane->held)
		list_enlist(&worker_device->starved, &lane->starved);
	return 0;
}

static void reserve_reclaim(const struct worker_device *worker_device)
{
	for (uint32_t slot = 0; slot < TAG_SLOTS; slot++) {
		struct verbs_lane *lane = worker_device->lanes[slot];

		if (lane && lane->probing)
			qp_stop(lane->qp);
		else if (lane && lane->held)
			verbs_lane_fail(
				lane, -ENOBUFS, false,
				"it was stalled, and other lanes needed its part of cq_depth");
	}
}

/* A lane stays first in the queue during its turn, so that no other takes the entries. */
void reserve_serve(struct worker_device *worker_device)
{
	struct verbs_lane *lane = list_first(&worker_device->starved, struct verbs_lane, starved);
	const uint64_t now = clock_now();

	if (lane->has_turn) {
		lane->has_turn = false;
		list_remove(&lane->starved);
	} else if (reserve_left(worker_device) >= SHARE_LEAST) {
		worker_device->starved_since = now;
		lane->has_turn = true;
		if (lane->attached)
			lane->lane.user->writable(&lane->lane);
		else
			verbs_post_probe(lane);
	} else if (now - worker_device->starved_since >
		   worker_device->adapter->verbs->config->stop_time) {
		worker_device->starved_since = now;
		reserve_reclaim(worker_device);
	}
}
