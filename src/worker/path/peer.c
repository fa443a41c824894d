/* What happens to a worker's channels and ops as a peer comes and goes. On the worker. */
#include "worker/path/peer.h"

#include "worker/path/scheduler.h"

#define LEAVING_POLL MILLISECOND

void worker_peer_put(struct worker_peer *peer)
{
	ASSERT(peer->refs);
	if (--peer->refs)
		return;
	ASSERT(list_empty(&peer->channels) && list_empty(&peer->waiting));
	list_remove(&peer->node);
	follower_stop(&peer->follower);
	remote_engine_put(peer->snapshot.remote);
	session_put(peer->session);
	free(peer->fresh);
	free(peer);
}

struct channel *worker_peer_channel(struct worker_peer *peer, unsigned remote_worker,
				    enum priority priority)
{
	list_for_each (channel, &peer->channels, struct channel, node)
		if (channel->remote_worker == remote_worker && channel->priority == priority)
			return channel;
	return channel_new(peer, remote_worker, priority);
}

/* ---- Routing ops ---- */

/* The listener's formula undoes the dialler's, so that the ops of both ends share their lanes. */
static unsigned worker_peer_partner(const struct worker_peer *peer)
{
	const struct session_snapshot *snapshot = &peer->snapshot;
	const unsigned index = peer->worker->index;
	const unsigned own = (unsigned)peer->worker->shared->config.workers;

	if (snapshot->dialled)
		return (index + snapshot->spread) % snapshot->workers;
	return (index + own - snapshot->spread % own) % own % snapshot->workers;
}

static void op_fail_unless_it_may_wait(struct op *op, const struct session_snapshot *snapshot)
{
	if (snapshot->state == HAUL_PEER_CLOSED || snapshot->refused)
		op_failf(op, snapshot->error, "%s", snapshot->reason);
	else if (snapshot->state == HAUL_PEER_DOWN && op->flags & HAUL_FAIL_FAST)
		op_failf(op, -EHOSTUNREACH, "the peer is down: %s", snapshot->reason);
}

static void worker_peer_give_channel(struct worker_peer *peer, struct op *op)
{
	const bool home = op_kind(op)->route == ROUTE_HOME;
	const enum priority priority = home ? op_priority(op) : op->origin->priority;

	if (!home && op->origin->wire_id != peer->snapshot.wire_id) {
		op_fail(op, -ECONNRESET, "the session that the call came by has ended");
		return;
	}
	if (peer->draining && op_kind(op)->ordered) {
		op_fail(op, -ESHUTDOWN, refusal_reason(-ESHUTDOWN));
		return;
	}
	if (priority != PRIORITY_NORMAL && !(peer->snapshot.features & FEATURE_PRIORITIES)) {
		op_fail(op, -EOPNOTSUPP,
			"the peer's version of haul has no priorities; upgrade it");
		return;
	}
	struct channel *channel = worker_peer_channel(
		peer, home ? worker_peer_partner(peer) : op->origin->remote_worker, priority);

	if (!channel) {
		op_fail(op, -ENOMEM, "out of memory for a channel to the peer");
		return;
	}
	if (home && !peer->draining)
		peer->homes[priority] = channel;
	timer_stop(&op->timer);
	op->timed = false;
	op->peer = NULL;
	worker_peer_put(peer); /* the channel holds another reference */
	channel_add_op(channel, op);
}

void worker_peer_route(struct op *op)
{
	struct worker_peer *peer = op->peer;

	ASSERT(!op->channel && list_empty(&op->wait));
	if (peer->up) {
		worker_peer_give_channel(peer, op);
		return;
	}
	if (op->state != OP_AWAIT_PEER)
		op_move(op, OP_AWAIT_PEER);
	op_start_timer(op);
	list_append(&peer->waiting, &op->wait);
	op_fail_unless_it_may_wait(op, &peer->snapshot);
}

/* Ops get their channels here and now, so that a later message cannot overtake one that waited. */
static void worker_peer_retry_waiting(struct worker_peer *peer)
{
	struct list ops;

	list_take(&ops, &peer->waiting);
	list_for_each (op, &ops, struct op, wait) {
		list_remove(&op->wait);
		if (op->state == OP_AWAIT_PEER)
			worker_peer_route(op);
		else
			op_wake(op);
	}
}

/* ---- Following the session ---- */

static void worker_peer_close_channels(struct worker_peer *peer, int error, const char *why)
{
	while (!list_empty(&peer->channels))
		channel_close(list_first(&peer->channels, struct channel, node), error, why);
}

static void op_restart_if_safe(struct op *op)
{
	if (!op_kind(op)->restartable || op->status || op_is_final(op))
		return;
	list_remove(&op->wait);
	op_move(op, OP_RESTARTING);
	op_wake(op);
}

static bool snapshot_may_use_verbs(const struct session_snapshot *snapshot)
{
	if (snapshot_transport(snapshot) == HAUL_TRANSPORT_SHM)
		return false;
	for (uint32_t i = 0; i < snapshot->rail_count; i++)
		if (snapshot->rails[i].transport == HAUL_TRANSPORT_VERBS)
			return true;
	return false;
}

/* Takes a new snapshot, and acts on what has changed. The caller holds a reference. */
static void worker_peer_renew(struct worker_peer *peer)
{
	struct haul_worker *worker = peer->worker;
	struct worker_peer **place = &worker->peers[peer->id & worker->peer_mask];
	const struct session_snapshot *snapshot = &peer->snapshot;
	const uint64_t wire_id = snapshot->wire_id;

	peer->version = session_read(peer->session, &peer->snapshot);
	peer->up = snapshot->state == HAUL_PEER_UP && !snapshot->refused;
	peer->needs_keys = snapshot_may_use_verbs(snapshot);
	memset(peer->homes, 0, sizeof(peer->homes));
	if (snapshot->state == HAUL_PEER_CLOSED) {
		worker_peer_close_channels(peer, snapshot->error, snapshot->reason);
		if (*place == peer) {
			*place = NULL; /* the timer takes over this reference */
			timer_set(&worker->timers, &peer->leaving, worker->now);
		}
	} else if (snapshot->wire_id != wire_id) {
		peer->draining = false;
		list_for_each (channel, &peer->channels, struct channel, node)
			list_for_each (op, &channel->ops, struct op, member)
				op_restart_if_safe(op);
		worker_peer_close_channels(peer, -ECONNRESET,
					   "the peer has restarted, or has lost the session");
	} else if (snapshot->state == HAUL_PEER_DOWN || snapshot->refused) {
		list_for_each (channel, &peer->channels, struct channel, node)
			list_for_each (op, &channel->ops, struct op, member)
				if (op->queue)
					op_fail_unless_it_may_wait(op, snapshot);
	}
	list_for_each (channel, &peer->channels, struct channel, node) {
		channel_lanes_changed(channel);
		worker->events->peer_changed(channel);
	}
}

static void worker_peer_refresh(struct worker_peer *peer)
{
	worker_peer_get(peer);
	if (peer->at_gate)
		follower_leave_gate(&peer->follower);
	peer->at_gate = false;
	if (!worker_peer_is_current(peer))
		worker_peer_renew(peer);
	worker_peer_retry_waiting(peer);
	list_for_each (channel, &peer->channels, struct channel, node)
		scheduler_unblock(channel);
	worker_peer_put(peer);
}

void worker_peers_refresh(struct haul_worker *worker)
{
	list_for_each (peer, &worker->all_peers, struct worker_peer, node)
		worker_peer_refresh(peer);
}

static void worker_peer_on_news(struct mail *mail, uint32_t bits)
{
	(void)bits;
	worker_peer_refresh(container_of(mail, struct worker_peer, follower.news));
}

void worker_peer_await_gate(struct worker_peer *peer)
{
	if (!peer->at_gate)
		follower_await_gate(&peer->follower, peer->snapshot.remote);
	peer->at_gate = true;
}

/* ---- Leaving a closed session ---- */

/* A loan ends before its op does. Messages that the application holds do not count. */
static bool worker_peer_has_finished(struct worker_peer *peer)
{
	list_for_each (channel, &peer->closed_channels, struct channel, node)
		if (!list_empty(&channel->ops))
			return false;
	return !peer->kept_grants;
}

/* This polls, so that the end of an op need not check whether it was a closed session's last. */
static void worker_peer_try_to_leave(struct timer *timer)
{
	struct worker_peer *peer = container_of(timer, struct worker_peer, leaving);
	struct haul_worker *worker = peer->worker;

	if (!worker_peer_has_finished(peer)) {
		timer_set(&worker->timers, timer, worker->now + LEAVING_POLL);
		return;
	}
	worker_publish(worker); /* ahead of HAUL_GOT_PEER_CLOSED */
	follower_disengage(&peer->follower);
	worker->peer_count--;
	worker_peer_put(peer);
}

/* ---- Finding one ---- */

/* Takes over the caller's reference to the session, even if it fails. */
static int worker_peer_new(struct haul_worker *worker, struct session *session,
			   struct worker_peer **out)
{
	struct peer_counters *counters = session_peer_counters(session, worker->index);
	struct worker_peer *peer = counters ? calloc_lines(sizeof(*peer)) : NULL;

	if (!peer) {
		session_put(session);
		return -ENOMEM;
	}
	peer->id = session->id;
	peer->session = session;
	peer->refs = 1;
	peer->counters = counters;
	peer->worker = worker;
	list_init(&peer->channels);
	list_init(&peer->closed_channels);
	list_init(&peer->waiting);
	timer_init(&peer->leaving, worker_peer_try_to_leave);
	follower_start(&peer->follower, session, &worker->mail.box, worker_peer_on_news);
	list_append(&worker->all_peers, &peer->node);
	*out = peer;
	return 0;
}

int worker_peer_find(struct haul_worker *worker, haul_peer id, struct worker_peer **peer)
{
	struct worker_peer **place = &worker->peers[id & worker->peer_mask];

	if (*place && !worker_peer_is_current(*place))
		worker_peer_refresh(*place);
	if (*place && (*place)->id == id) {
		*peer = worker_peer_get(*place);
		return 0;
	}
	struct session *session = session_find(worker->shared, id);
	const int error = session ? worker_peer_new(worker, session, peer) : -ENOTCONN;

	if (error)
		return error;
	if (*place) /* an older session with this index, which has closed since the test above */
		worker_peer_refresh(*place);
	ASSERT(!*place);
	*place = worker_peer_get(*peer);
	worker->peer_count++;
	worker_peer_renew(*peer);
	return 0;
}

int worker_peer_of_closed(struct haul_worker *worker, struct session *session,
			  struct worker_peer **peer)
{
	const int error = worker_peer_new(worker, session, peer);

	if (!error)
		worker_peer_renew(*peer);
	return error;
}
