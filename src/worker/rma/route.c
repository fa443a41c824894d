/* Judges lanes and rails by the devices at their two ends. On the worker. */
#include "worker/rma/route.h"

#include "worker/path/scheduler.h"
#include "worker/rma/atomic.h"

/* Whether the op's buffer has a key on a device of this side, or can be given one. */
static bool route_has_local_key(const struct op *op, unsigned slot)
{
	const struct slice *segment = op->segment;
	const struct haul_region *region = op_is_atomic(op) ? NULL : segment->region;

	if (!region)
		return true;
	const uint64_t offset =
		(uint64_t)(segment->buf - region->base) + op->cursor - segment->position;

	return load_acquire(&registration_set_at(&region->registered, offset)->on[slot]);
}

static bool route_has_remote_key(const struct op *op, unsigned slot, uint32_t epoch)
{
	const struct ticket *ticket = &op->rma.ticket;

	return ticket->key_mask >> slot & 1 && ticket->epoch >= epoch &&
	       (!op_is_atomic(op) || slot == ticket->atomic_slot);
}

static bool route_suits_stream(const struct op *op)
{
	return !op_is_atomic(op) && !op->rma.ticket.in_dmabuf &&
	       !(op->segment->flags & SLICE_DEVICE_MEMORY);
}

/* 0 if the lane cannot carry the op. Rank counts most, and then how many ends are near. */
static unsigned route_score(const struct op *op, const struct worker_lane *lane)
{
	const unsigned score = 4U * (UINT8_MAX - lane->rank);

	if (lane->datagram)
		return 0;
	if (!lane->io->device)
		return route_suits_stream(op) ? score : 0;
	const struct port *remote = &lane->io->spec.remote;
	const struct haul_region *region = op_is_atomic(op) ? NULL : op->segment->region;
	const unsigned slot = lane->io->device->slot;

	if (!route_has_local_key(op, slot) ||
	    !route_has_remote_key(op, remote->slot, remote->epoch))
		return 0;
	return score + (region && load_relaxed(&region->near_mask) >> slot & 1) +
	       (op->rma.ticket.near_mask >> remote->slot & 1);
}

struct worker_lane *route_choose(const struct op *op)
{
	struct worker_lane *best = NULL;
	uint64_t least = 0;
	unsigned most = 0;

	list_for_each (lane, &op->channel->lanes, struct worker_lane, in_channel) {
		const unsigned score = lane->state == WORKER_LANE_LIVE ? route_score(op, lane) : 0;
		const uint64_t load =
			score && !scheduler_lane_is_full(lane) ? lane->backlog : UINT64_MAX;

		if (score > most || (score == most && load < least)) {
			best = lane;
			most = score;
			least = load;
		}
	}
	return best;
}

static bool route_suits_rail(const struct op *op, const struct rail_snapshot *rail)
{
	if (rail->transport != HAUL_TRANSPORT_VERBS)
		return route_suits_stream(op) &&
		       (rail->transport == HAUL_TRANSPORT_TCP || rail->state == RAIL_UP);
	return route_has_local_key(op, rail->local_slot) &&
	       route_has_remote_key(op, rail->remote_slot, rail->remote_epoch);
}

void route_await(struct op *op)
{
	struct channel *channel = op->channel;
	const struct session_snapshot *snapshot = &channel->peer->snapshot;
	bool suited = false;

	for (const struct rail_snapshot *rail = snapshot->rails;
	     rail < snapshot->rails + snapshot->rail_count; rail++) {
		if (!route_suits_rail(op, rail))
			continue;
		/* A channel that has shared memory opens no verbs lane for an atomic. */
		suited |= snapshot_transport(snapshot) != HAUL_TRANSPORT_SHM || !op_is_atomic(op);
		if (rail->transport == HAUL_TRANSPORT_TCP)
			channel_want_tcp(channel);
	}
	if (suited)
		scheduler_strand(op);
	else if (op_is_atomic(op))
		op_fail(op, -EOPNOTSUPP,
			"the share's atomics live in one NIC, and no lane to that NIC is up");
	else if (op->single.flags & SLICE_CHOOSY)
		op_fail(op, -EOPNOTSUPP,
			"no rail has devices that take both the buffer and the share");
	else
		op_fail(op, -ESTALE, "the ticket has no key for any rail that is up");
}
