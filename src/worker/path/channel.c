/* Which lanes a channel has, and which it uses. On the worker. */
#include "worker/grant/grant.h"
#include "worker/message/message.h"
#include "worker/path/peer.h"
#include "worker/rma/transfer.h"

struct channel *channel_new(struct worker_peer *peer, unsigned remote_worker)
{
	struct channel *channel = calloc_lines(sizeof(*channel));

	if (!channel)
		return NULL;
	channel->refs = 1;
	channel->replan = true;
	channel->remote = remote_engine_get(peer->snapshot.remote);
	channel->instance = channel->remote->instance;
	channel->wire_id = peer->snapshot.wire_id;
	channel->peer = peer;
	channel->worker = peer->worker;
	channel->remote_worker = (uint16_t)remote_worker;
	channel->credits = peer->snapshot.credits;
	list_init(&channel->ready);
	list_init(&channel->stranded);
	list_init(&channel->scheduled);
	list_init(&channel->lanes);
	list_init(&channel->in.owing);
	for (size_t i = 0; i < COUNT_OF(channel->out.lines); i++)
		list_init(&channel->out.lines[i]);
	for (size_t i = 0; i < COUNT_OF(channel->in.lines); i++)
		list_init(&channel->in.lines[i]);
	list_append(&peer->channels, &channel->node);
	peer->refs++;
	return channel;
}

void channel_free(struct channel *channel)
{
	list_remove(&channel->scheduled);
	list_remove(&channel->in.owing);
	remote_engine_put(channel->remote);
	worker_peer_put(channel->peer);
	free(channel);
}

struct death {
	struct channel *channel;
	int error;
	const char *why;
};

static void fail_if_on(struct op *op, void *arg)
{
	const struct death *death = arg;
	const struct channel *channel = death->channel;
	const bool has_ticket = op->kind >= HAUL_OP_READ && op->kind <= HAUL_OP_FAA;

	if (op->progress.channel == channel)
		op_failf(op,
			 has_ticket && channel->peer->snapshot.remote != channel->remote
				 ? -ESTALE
				 : death->error,
			 "%s", death->why);
}

void channel_kill(struct channel *channel, int error, const char *why)
{
	outbox_last_word(channel);
	channel->dead = true;
	list_remove(&channel->node);
	list_for_each (lane, &channel->lanes, struct worker_lane, in_channel)
		worker_lane_fail(lane, 0, false, why);
	inbox_close(channel);
	ops_for_each(channel->worker, fail_if_on, &(struct death){ channel, error, why });
	grants_end_with(channel);
	channel_put(channel);
}

void channel_lanes_changed(struct channel *channel)
{
	channel->transport = HAUL_TRANSPORT_NONE;
	list_for_each (lane, &channel->lanes, struct worker_lane, in_channel)
		if (lane->state == WORKER_LANE_LIVE &&
		    (!channel->transport || lane->transport < channel->transport))
			channel->transport = lane->transport;
	channel->current = NULL;
	channel->replan = true;
	if (channel->message_lane && !channel_uses(channel, channel->message_lane))
		outbox_lose_message_lane(channel);
	list_for_each (op, &channel->stranded, struct op, wait) {
		list_remove(&op->wait);
		transfer_requeue(op);
	}
	if (channel->blocked || channel->in.urgent)
		channel_schedule(channel);
}

/* Asks for lanes on the best rails that are up, and on any as good that are worth another try. */
static void plan(struct channel *channel)
{
	const struct session_snapshot *snapshot = &channel->peer->snapshot;
	const enum haul_transport best = snapshot_transport(snapshot);
	uint32_t lanes[RAILS_MAX] = { 0 };

	channel->replan = false;
	if (snapshot->state != HAUL_PEER_UP)
		return;
	list_for_each (lane, &channel->lanes, struct worker_lane, in_channel)
		lanes[lane->rail]++;
	for (uint32_t i = 0; i < snapshot->rail_count; i++) {
		const struct rail_snapshot *rail = &snapshot->rails[i];
		const bool bonded = rail->state == RAIL_UP && rail->transport != HAUL_TRANSPORT_SHM;
		const uint64_t wanted = bonded ? channel->worker->shared->config.lanes_per_rail : 1;

		if (rail->state == RAIL_DOWN || (best && rail->transport > best))
			continue;
		for (; lanes[i] < wanted; lanes[i]++)
			if (!worker_lane_request(channel, i))
				channel->replan = true;
	}
	/* Memory is short, and nothing else would bring it back. */
	if (channel->replan && !channel->transport)
		channel_schedule(channel);
}

struct worker_lane *channel_choose(struct channel *channel)
{
	const struct config *config = &channel->worker->shared->config;
	struct worker_lane *best = NULL;
	uint64_t least = UINT64_MAX;

	if (channel->replan)
		plan(channel);
	list_for_each (lane, &channel->lanes, struct worker_lane, in_channel) {
		/* A far rail is worth using once the near ones have a slice to get on with. */
		const uint64_t cost = lane->backlog + (lane->far ? config->slice_size : 0);

		if (channel_uses(channel, lane) && !lane->full &&
		    lane->backlog < config->lane_bytes && cost < least) {
			best = lane;
			least = cost;
		}
	}
	if (best)
		best->turn_ends = MIN(best->backlog + config->slice_size, config->lane_bytes);
	channel->current = best;
	return best;
}

unsigned channels_pump(struct haul_worker *worker)
{
	struct list channels; /* one that is scheduled again waits for the next turn */
	unsigned count = 0;

	list_take(&channels, &worker->scheduled);
	for (; !list_empty(&channels); count++) {
		struct channel *channel = list_first(&channels, struct channel, scheduled);

		list_remove(&channel->scheduled);
		if (channel->dead)
			continue;
		channel->blocked = false;
		if (channel->replan)
			plan(channel);
		outbox_pump(channel);
		transfer_pump(channel);
	}
	return count;
}
