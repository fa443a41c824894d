/* The life of a channel, and which lanes it should have. On the worker. */
#include "worker/path/channel.h"

#include "worker/path/scheduler.h"

#define UNREPORTED_FRACTION 4 /* a quarter of the credits, or of the window, may be unreported */
#define PROBES_PER_TIMEOUT 4
#define DATAGRAM_PAUSE SECOND /* after a failure. It doubles with each, */
#define DATAGRAM_DOUBLINGS 6U /* this many times */

void channel_start_op_timers(struct channel *channel)
{
	struct list *node = &channel->ops;

	timer_set(&channel->worker->timers, &channel->timer, NEVER);
	while (node->prev != &channel->ops && !container_of(node->prev, struct op, member)->timed)
		node = node->prev;
	for (; node != &channel->ops; node = node->next) {
		struct op *op = container_of(node, struct op, member);

		op_start_timer(op);
		op_expire_if_due(op);
	}
}

static void channel_timer_expired(struct timer *timer)
{
	channel_start_op_timers(container_of(timer, struct channel, timer));
}

/*
 * Credits may come back in a bare acknowledgement, and nothing notices if that is lost. So a sender
 * that lacks credit sends an empty frame now and then. Either its acknowledgement brings the
 * credits, or its lane is found to have stalled.
 */
static void channel_probe(struct timer *timer)
{
	struct channel *channel = container_of(timer, struct channel, out.probe);
	struct outbox *out = &channel->out;

	if (out->acked != out->numbered || !scheduler_has_frames(channel))
		return;
	out->classes[++out->numbered % FRAME_WINDOW] =
		CLASS_NONE; /* with no op, it is a FRAME_VOID */
	scheduler_wake(channel);
}

void channel_probe_later(struct channel *channel)
{
	struct haul_worker *worker = channel->worker;

	if (!timer_is_running(&channel->out.probe))
		timer_set(&worker->timers, &channel->out.probe,
			  worker->now + worker->shared->config.lane_timeout / PROBES_PER_TIMEOUT);
}

/* A try that fails holds up frames. So if the last did, wait for the lanes to change. */
static void channel_resume_datagrams(struct timer *timer)
{
	struct channel *channel = container_of(timer, struct channel, datagram_pause);

	if (channel->datagram_failures)
		return;
	channel->replan = true;
	scheduler_wake(channel);
}

static void inbox_init(struct inbox *in, struct haul_worker *worker)
{
	in->ack_by = NEVER;
	list_init(&in->delayed_ack);
	mail_init(&in->granted, worker->events->memory_granted);
	timer_init(&in->retry, worker->events->retry_deferred);
	for (unsigned class = 0; class < HAUL_CLASSES; class ++) {
		list_init(&in->undelivered[class]);
		inbound_account_init(&in->accounts[class], class, &worker->mail.box, &in->granted);
	}
}

struct channel *channel_new(struct worker_peer *peer, unsigned remote_worker,
			    enum priority priority)
{
	struct channel *channel = calloc_lines(sizeof(*channel));

	if (!channel)
		return NULL;
	channel->refs = 1;
	channel->replan = true;
	channel->remote = remote_engine_get(peer->snapshot.remote);
	channel->instance = channel->remote->instance;
	channel->wire_id = peer->snapshot.wire_id;
	channel->peer = worker_peer_get(peer);
	channel->worker = peer->worker;
	channel->remote_worker = (uint16_t)remote_worker;
	channel->priority = priority;
	channel->priority_flags = priority_to_flags(priority);
	channel->credits = peer->snapshot.credits;
	channel->features = peer->snapshot.features;
	channel->origin =
		(struct origin){ channel,          peer->worker,           peer->session,
				 channel->wire_id, channel->remote_worker, (uint8_t)priority };
	memcpy(channel->key_id, peer->snapshot.key_id, sizeof(channel->key_id));
	worker_note_priority(peer->worker, priority);
	schedule_init(&channel->schedule);
	timer_init(&channel->timer, channel_timer_expired);
	timer_init(&channel->out.probe, channel_probe);
	timer_init(&channel->datagram_pause, channel_resume_datagrams);
	list_init(&channel->ops);
	list_init(&channel->lanes);
	list_init(&channel->grants);
	list_init(&channel->stale_tickets);
	inbox_init(&channel->in, peer->worker);
	list_append(&peer->channels, &channel->node);
	return channel;
}

void channel_free(struct channel *channel)
{
	ASSERT(channel->closed && list_empty(&channel->ops));
	ASSERT(list_empty(&channel->lanes) && list_empty(&channel->grants));
	ASSERT(list_empty(&channel->stale_tickets));
	timer_stop(&channel->timer);
	list_remove(&channel->node);
	timer_stop(&channel->out.probe);
	timer_stop(&channel->in.retry);
	timer_stop(&channel->datagram_pause);
	schedule_fini(&channel->schedule);
	list_remove(&channel->in.delayed_ack);
	remote_engine_put(channel->remote);
	worker_peer_put(channel->peer);
	free(channel->in.pushed);
	free(channel);
}

static NOINLINE void channel_check_features(const struct channel *channel, struct op *op)
{
	if (op->flags & HAUL_CHECKSUM && !(channel->features & FEATURE_CHECKSUMS))
		op_fail(op, -EOPNOTSUPP, "the peer's version of haul has no checksums; upgrade it");
	if (op_is_message(op) && op->outgoing.fetched && !(channel->features & FEATURE_GATHER))
		op_fail(op, -EOPNOTSUPP,
			"the peer's version of haul cannot take a long message in segments; "
			"upgrade it");
}

void channel_add_op(struct channel *channel, struct op *op)
{
	channel_link_op(channel_get(channel), op);
	/* A message takes its place now, so that no wait for a barrier or loan can reorder it. */
	if (op_kind(op)->ordered)
		scheduler_reserve_frame(op);
	op_admitted(op);
	if (unlikely(op->has_sequel))
		channel_check_features(channel, op);
}

void channel_close(struct channel *channel, int error, const char *why)
{
	const struct channel_events *events = channel->worker->events;
	const bool restarted = channel->peer->snapshot.remote != channel->remote;

	ASSERT(!channel->closed);
	events->closing(channel);
	channel->closed = true;
	list_remove(&channel->node);
	list_append(&channel->peer->closed_channels, &channel->node);
	list_for_each (lane, &channel->lanes, struct worker_lane, in_channel)
		worker_lane_fail(lane, 0, false, why);
	list_for_each (op, &channel->ops, struct op, member)
		if (op->state != OP_RESTARTING)
			op_failf(op, restarted && op_kind(op)->has_ticket ? -ESTALE : error, "%s",
				 why);
	events->closed(channel);
	channel_put(channel);
}

void channel_set_message_lane(struct channel *channel, struct worker_lane *lane)
{
	const uint32_t window = lane ? lane->io->max_frames : 0;

	channel->message_lane = lane;
	channel->in.patience =
		MIN(channel->credits / UNREPORTED_FRACTION + 2, window / UNREPORTED_FRACTION);
}

void channel_lanes_changed(struct channel *channel)
{
	bool has_datagrams = false;

	channel->rank = 0;
	list_for_each (lane, &channel->lanes, struct worker_lane, in_channel) {
		if (lane->state != WORKER_LANE_LIVE)
			continue;
		has_datagrams |= lane->datagram;
		if (!lane->datagram && (!channel->rank || lane->rank < channel->rank))
			channel->rank = lane->rank;
	}
	channel->slice_lane = NULL;
	channel->replan = true;
	if (channel->message_lane && !channel_may_send_by(channel, channel->message_lane)) {
		/* Send the unacknowledged frames again, and an acknowledgement that may be lost. */
		channel->in.ack_now |= channel->out.posted != channel->out.acked ||
				       channel->message_lane->state != WORKER_LANE_CLOSING;
		channel_set_message_lane(channel, NULL);
		channel->out.posted = channel->out.acked;
	}
	if (has_datagrams && channel->out.posted == channel->out.acked)
		scheduler_choose_message_lane(channel);
	scheduler_lanes_changed(channel);
}

void channel_datagrams_failed(struct channel *channel, const struct worker_lane *lane)
{
	const struct worker_peer *peer = channel->peer;

	if (!worker_peer_is_up(peer) || peer->snapshot.rails[lane->rail].state != RAIL_UP)
		return;
	channel->datagram_failures =
		lane->report.fruitful ? 0 : (uint8_t)(channel->datagram_failures % UINT8_MAX + 1);
	timer_set(&channel->worker->timers, &channel->datagram_pause,
		  channel->worker->now +
			  (DATAGRAM_PAUSE << MIN(channel->datagram_failures, DATAGRAM_DOUBLINGS)));
}

/* A rail that has carried something comes first, and then one that is near. Workers take turns. */
static uint8_t channel_rail_for_datagrams(struct channel *channel)
{
	const struct session_snapshot *snapshot = &channel->peer->snapshot;
	const struct haul_worker *worker = channel->worker;
	uint8_t rails[RAILS_MAX];
	uint32_t proved = 0;
	unsigned count = 0;
	unsigned most = 0;

	list_for_each (lane, &channel->lanes, struct worker_lane, in_channel)
		proved |= (uint32_t)(worker_lane_works(lane) && lane->report.fruitful)
			  << lane->rail;
	for (uint8_t i = 0; i < snapshot->rail_count; i++) {
		const struct rail_snapshot *rail = &snapshot->rails[i];
		const unsigned merit =
			2 * (proved >> i & 1) + (rail->numa_node == worker->numa_node);

		if (rail->transport != HAUL_TRANSPORT_VERBS || rail->state != RAIL_UP ||
		    merit < most)
			continue;
		count = merit > most ? 0 : count;
		most = merit;
		rails[count++] = i;
	}
	return count ? rails[(worker->index + channel->datagram_failures) % count] : RAILS_MAX;
}

/* Returns whether the channel has a datagram lane, or has asked for one. One is enough. */
static bool channel_plan_datagrams(struct channel *channel)
{
	const struct session_snapshot *snapshot = &channel->peer->snapshot;
	const struct haul_worker *worker = channel->worker;

	list_for_each (lane, &channel->lanes, struct worker_lane, in_channel)
		if (lane->datagram && lane->state <= WORKER_LANE_LIVE)
			return true;
	if (!(snapshot->features & FEATURE_DATAGRAMS) ||
	    timer_is_running(&channel->datagram_pause) ||
	    snapshot_transport(snapshot) != HAUL_TRANSPORT_VERBS ||
	    !(snapshot->crowded || channel->crowded ||
	      config_wants_datagrams(&worker->shared->config, worker->peer_count)))
		return false;
	return worker_lane_request(channel,
				   (struct lane_kind){ channel_rail_for_datagrams(channel), true });
}

/*
 * It wants lanes on the best rails that are up, and on any as good that are worth another try. With
 * a datagram lane, it wants connected ones only for slices.
 */
void channel_plan(struct channel *channel)
{
	const struct session_snapshot *snapshot = &channel->peer->snapshot;
	const uint8_t best = snapshot_rank(snapshot);
	uint32_t lanes[RAILS_MAX] = { 0 };

	channel->replan = false;
	if (snapshot->state != HAUL_PEER_UP)
		return;
	const bool sparing = channel_plan_datagrams(channel) && !channel->wants_connection;

	list_for_each (lane, &channel->lanes, struct worker_lane, in_channel)
		lanes[lane->rail] += !lane->datagram;
	for (uint8_t i = 0; i < snapshot->rail_count; i++) {
		const struct rail_snapshot *rail = &snapshot->rails[i];
		const uint32_t wanted = rail->state == RAIL_UP ? MAX(rail->lanes, 1U) : 1;
		const bool passed_over =
			best && rail_rank(rail) > best &&
			!(channel->wants_tcp && rail->transport == HAUL_TRANSPORT_TCP);

		if (rail->state == RAIL_DOWN || passed_over ||
		    (sparing && rail->transport == HAUL_TRANSPORT_VERBS))
			continue;
		for (; lanes[i] < wanted; lanes[i]++)
			if (!worker_lane_request(channel, (struct lane_kind){ i, false }))
				channel->replan = true;
	}
	/* Memory was short. With no live lane, no event would make the channel try again. */
	if (channel->replan && !channel->rank)
		scheduler_wake(channel);
}

void channel_want_tcp(struct channel *channel)
{
	if (channel->wants_tcp)
		return;
	channel->wants_tcp = channel->replan = true;
	scheduler_wake(channel);
}

int channel_stop_messages(struct channel *channel)
{
	const uint32_t gone =
		STATE(OP_AWAIT_ACK) | STATE(OP_AWAIT_REPLY) | STATE(OP_FETCHING_REPLY);
	int result = 0;

	channel->peer->draining = true;
	memset(channel->peer->homes, 0, sizeof(channel->peer->homes));
	list_for_each (op, &channel->ops, struct op, member) {
		if (!op_kind(op)->ordered)
			continue;
		if (op_is_in(op, gone))
			result = -EBUSY;
		else
			op_fail(op, -ESHUTDOWN, refusal_reason(-ESHUTDOWN));
	}
	return result;
}
