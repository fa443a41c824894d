/* A worker's side of a session: what its ops do as the peer comes and goes. On the worker. */
#include "worker/path/peer.h"

#include "worker/message/message.h"

void worker_peer_put(struct worker_peer *peer)
{
	if (--peer->refs)
		return;
	list_remove(&peer->node);
	remote_engine_put(peer->snapshot.remote);
	session_put(peer->session);
	free(peer->fresh);
	free(peer);
}

static struct channel *channel_to(struct worker_peer *peer, unsigned remote_worker)
{
	list_for_each (channel, &peer->channels, struct channel, node)
		if (channel->remote_worker == remote_worker)
			return channel;
	return channel_new(peer, remote_worker);
}

/* The acceptor's choice undoes the dialler's, so that both ends' ops share the same lanes. */
static unsigned home_worker(const struct worker_peer *peer)
{
	const struct session_snapshot *snapshot = &peer->snapshot;
	const unsigned index = peer->worker->index;
	const unsigned own = (unsigned)peer->worker->shared->config.workers;

	if (snapshot->dialled)
		return (index + snapshot->spread) % snapshot->workers;
	return (index + own - snapshot->spread % own) % own % snapshot->workers;
}

static void fail_for_snapshot(struct op *op, const struct session_snapshot *snapshot)
{
	if (snapshot->state == HAUL_PEER_CLOSED || snapshot->refused)
		op_failf(op, snapshot->error, "%s", snapshot->reason);
	else if (snapshot->state == HAUL_PEER_DOWN && op->flags & HAUL_FAIL_FAST)
		op_failf(op, -EHOSTUNREACH, "the peer is down: %s", snapshot->reason);
}

/* The op holds a reference to its link, which one to its channel now replaces. */
static void give_channel(struct op *op, struct worker_peer *peer)
{
	const struct message *request = op->kind == HAUL_OP_REPLY ? op->request : NULL;

	if (request && request->wire_id != peer->snapshot.wire_id) {
		op_fail(op, -ECONNRESET, "the session that the call came by has ended");
		return;
	}
	struct channel *channel =
		channel_to(peer, request ? request->remote_worker : home_worker(peer));

	if (!channel) {
		op_fail(op, -ENOMEM, "out of memory for a channel to the peer");
		return;
	}
	if (!request)
		peer->home = channel;
	op->progress.channel = channel_get(channel);
	peer->refs--;
	op_admitted(op);
}

static void route(struct op *op, struct worker_peer *peer)
{
	if (op->kind == HAUL_OP_EVICT) {
		op_admitted(op);
	} else if (peer->snapshot.state == HAUL_PEER_UP && !peer->snapshot.refused) {
		give_channel(op, peer);
	} else {
		op->progress.step = STEP_PEER;
		list_append(&peer->waiting, &op->wait);
		fail_for_snapshot(op, &peer->snapshot);
	}
}

static void wait_or_finish(struct op *op, enum step step, bool done)
{
	op->progress.step = step;
	if (done)
		op_wind_up(op);
	else
		list_append(&op->progress.peer->waiting, &op->wait);
}

void worker_peer_fence(struct op *op)
{
	wait_or_finish(op, STEP_FENCE, remote_engine_gate_is_open(op->progress.channel->remote));
}

static void await_eviction(struct op *op)
{
	const bool settled = op->progress.peer->snapshot.settled;

	if (!settled && op->worker->closing)
		op_fail(op, -ECANCELED, "the engine was closed");
	else
		wait_or_finish(op, STEP_EVICT, settled);
}

void worker_peer_evict(struct op *op)
{
	if (!op->progress.peer) {
		op_wind_up(op);
		return;
	}
	session_close(op->progress.peer->session, "the peer was evicted");
	op->progress.maybe_applied = 1;
	await_eviction(op);
}

static void retry_waiting(struct worker_peer *peer)
{
	struct list ops;

	list_take(&ops, &peer->waiting);
	while (!list_empty(&ops)) {
		struct op *op = list_first(&ops, struct op, wait);

		list_remove(&op->wait);
		if (op->progress.step == STEP_FENCE)
			worker_peer_fence(op);
		else if (op->progress.step == STEP_EVICT)
			await_eviction(op);
		else
			route(op, peer);
	}
}

/* Lookups and fences mean the same to a peer that has lost its state, so they start again. */
static void restart_if_harmless(struct op *op, void *arg)
{
	struct worker_peer *peer = arg;
	struct channel *channel = op->progress.channel;

	if (op->progress.peer != peer || !channel || op->progress.status || op->progress.pending ||
	    (op->kind != HAUL_OP_LOOKUP && op->kind != HAUL_OP_FENCE))
		return;
	outbox_withdraw(op);
	list_remove(&op->wait);
	list_append(&peer->waiting, &op->wait);
	op->progress.step = STEP_PEER;
	op->progress.channel = NULL;
	peer->refs++;
	channel_put(channel);
}

static void fail_if_impatient(struct op *op, void *arg)
{
	const struct worker_peer *peer = arg;

	if (op->progress.peer == peer && op->progress.channel && op->queue)
		fail_for_snapshot(op, &peer->snapshot);
}

static void kill_channels(struct worker_peer *peer, int error, const char *why)
{
	while (!list_empty(&peer->channels))
		channel_kill(list_first(&peer->channels, struct channel, node), error, why);
}

static void renew(struct worker_peer *peer)
{
	struct haul_worker *worker = peer->worker;
	struct worker_peer **place = &worker->peers[peer->id & worker->peer_mask];
	const uint64_t wire_id = peer->snapshot.wire_id;

	peer->version = session_read(peer->session, &peer->snapshot);
	peer->home = NULL;
	if (peer->snapshot.state == HAUL_PEER_CLOSED) {
		kill_channels(peer, peer->snapshot.error, peer->snapshot.reason);
		if (*place == peer) {
			*place = NULL;
			ASSERT(peer->refs > 1); /* the caller has another */
			peer->refs--;
		}
	} else if (peer->snapshot.wire_id != wire_id && !list_empty(&peer->channels)) {
		ops_for_each(worker, restart_if_harmless, peer);
		kill_channels(peer, -ECONNRESET, "the peer has restarted, or has lost the session");
	} else if (peer->snapshot.state == HAUL_PEER_DOWN || peer->snapshot.refused) {
		ops_for_each(worker, fail_if_impatient, peer);
	}
	list_for_each (channel, &peer->channels, struct channel, node)
		channel_lanes_changed(channel);
}

static void refresh(struct worker_peer *peer)
{
	peer->refs++;
	if (!worker_peer_is_current(peer))
		renew(peer);
	retry_waiting(peer);
	list_for_each (channel, &peer->channels, struct channel, node)
		if (channel->blocked)
			channel_schedule(channel);
	worker_peer_put(peer);
}

void worker_peers_refresh(struct haul_worker *worker)
{
	list_for_each (peer, &worker->all_peers, struct worker_peer, node)
		refresh(peer);
}

/* Takes over the reference to the session, and gives one to the link. */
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
	list_init(&peer->waiting);
	list_append(&worker->all_peers, &peer->node);
	*out = peer;
	return 0;
}

/* Gives a link that is up to date, with a reference. */
static int worker_peer_find(struct haul_worker *worker, haul_peer id, struct worker_peer **peer)
{
	struct worker_peer **place = &worker->peers[id & worker->peer_mask];

	if (*place && !worker_peer_is_current(*place))
		refresh(*place);
	if (*place && (*place)->id == id) {
		*peer = *place;
		(*peer)->refs++;
		return 0;
	}
	struct session *session = session_find(worker->shared, id);
	const int error = session ? worker_peer_new(worker, session, peer) : -ENOTCONN;

	if (error)
		return error;
	if (*place) /* its session was closed after the look above */
		refresh(*place);
	*place = *peer;
	(*peer)->refs++;
	renew(*peer);
	return 0;
}

/* An eviction asks that the session be over, whoever ended it. One that is needs no link. */
static int worker_peer_find_closed(struct haul_worker *worker, haul_peer id,
				   struct worker_peer **peer)
{
	struct session *session;
	int error = session_find_closed(worker->shared, id, &session);

	if (session && !(error = worker_peer_new(worker, session, peer)))
		renew(*peer);
	return error;
}

void worker_peer_admit(struct op *op)
{
	int error = worker_peer_find(op->worker, op->peer_id, &op->progress.peer);

	if (error == -ENOTCONN && op->kind == HAUL_OP_EVICT && !op->worker->closing)
		error = worker_peer_find_closed(op->worker, op->peer_id, &op->progress.peer);
	if (error && atomic_load(&op->worker->shared->closing))
		op_fail(op, -ECANCELED, "the engine was closed");
	else if (error == -ENOTCONN)
		op_fail(op, error,
			"the peer's handle is stale: it was closed, or never was a peer");
	else if (error)
		op_fail(op, error, "out of memory for a link to the peer");
	else
		route(op, op->progress.peer);
}

struct channel *worker_peer_channel_for(const struct worker_lane *lane)
{
	struct channel *channel = NULL;
	struct worker_peer *peer;

	if (worker_peer_find(lane->worker, lane->session->id, &peer))
		return NULL;
	if (peer->snapshot.state != HAUL_PEER_CLOSED && peer->snapshot.wire_id == lane->wire_id)
		channel = channel_to(peer, lane->remote_worker);
	worker_peer_put(peer);
	return channel;
}
