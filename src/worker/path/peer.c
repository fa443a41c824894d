/* A worker's side of a session: what its ops do as the peer comes and goes. On the worker. */
#include "worker/path/peer.h"

#include "worker/message/message.h"

void link_put(struct link *link)
{
	if (--link->refs)
		return;
	list_remove(&link->node);
	remote_put(link->view.remote);
	session_put(link->session);
	free(link->fresh);
	free(link);
}

static struct channel *channel_to(struct link *link, unsigned remote_worker)
{
	list_for_each (channel, &link->channels, struct channel, node)
		if (channel->remote_worker == remote_worker)
			return channel;
	return channel_new(link, remote_worker);
}

/* The acceptor's choice undoes the dialler's, so that both ends' ops share the same lanes. */
static unsigned home_worker(const struct link *link)
{
	const struct view *view = &link->view;
	const unsigned index = link->worker->index;
	const unsigned own = (unsigned)link->worker->hub->config.workers;

	if (view->dialled)
		return (index + view->spread) % view->workers;
	return (index + own - view->spread % own) % own % view->workers;
}

static void fail_for_view(struct op *op, const struct view *view)
{
	if (view->state == HAUL_PEER_CLOSED || view->refused)
		op_failf(op, view->error, "%s", view->reason);
	else if (view->state == HAUL_PEER_DOWN && op->flags & HAUL_FAIL_FAST)
		op_failf(op, -EHOSTUNREACH, "the peer is down: %s", view->reason);
}

/* The op holds a reference to its link, which one to its channel now replaces. */
static void give_channel(struct op *op, struct link *link)
{
	const struct message *request = op->kind == HAUL_OP_REPLY ? op->request : NULL;

	if (request && request->token != link->view.token) {
		op_fail(op, -ECONNRESET, "the session that the call came by has ended");
		return;
	}
	struct channel *channel =
		channel_to(link, request ? request->remote_worker : home_worker(link));

	if (!channel) {
		op_fail(op, -ENOMEM, "out of memory for a channel to the peer");
		return;
	}
	if (!request)
		link->home = channel;
	op->now.channel = channel_get(channel);
	link->refs--;
	op_linked(op);
}

static void route(struct op *op, struct link *link)
{
	if (op->kind == HAUL_OP_EVICT) {
		op_linked(op);
	} else if (link->view.state == HAUL_PEER_UP && !link->view.refused) {
		give_channel(op, link);
	} else {
		op->now.step = STEP_LINK;
		list_append(&link->waiting, &op->wait);
		fail_for_view(op, &link->view);
	}
}

static void wait_or_finish(struct op *op, enum step step, bool done)
{
	op->now.step = step;
	if (done)
		op_wind_up(op);
	else
		list_append(&op->now.link->waiting, &op->wait);
}

void link_fence(struct op *op)
{
	wait_or_finish(op, STEP_FENCE, remote_gate_is_open(op->now.channel->remote));
}

static void await_eviction(struct op *op)
{
	const bool settled = op->now.link->view.settled;

	if (!settled && op->worker->closing)
		op_fail(op, -ECANCELED, "the engine was closed");
	else
		wait_or_finish(op, STEP_EVICT, settled);
}

void link_evict(struct op *op)
{
	if (!op->now.link) {
		op_wind_up(op);
		return;
	}
	session_close(op->now.link->session, "the peer was evicted");
	op->now.landed = 1;
	await_eviction(op);
}

static void retry_waiting(struct link *link)
{
	struct list ops;

	list_take(&ops, &link->waiting);
	while (!list_empty(&ops)) {
		struct op *op = list_first(&ops, struct op, wait);

		list_remove(&op->wait);
		if (op->now.step == STEP_FENCE)
			link_fence(op);
		else if (op->now.step == STEP_EVICT)
			await_eviction(op);
		else
			route(op, link);
	}
}

/* Lookups and fences mean the same to a peer that has lost its state, so they start again. */
static void restart_if_harmless(struct op *op, void *arg)
{
	struct link *link = arg;
	struct channel *channel = op->now.channel;

	if (op->now.link != link || !channel || op->now.status || op->now.busy ||
	    (op->kind != HAUL_OP_LOOKUP && op->kind != HAUL_OP_FENCE))
		return;
	outbox_withdraw(op);
	list_remove(&op->wait);
	list_append(&link->waiting, &op->wait);
	op->now.step = STEP_LINK;
	op->now.channel = NULL;
	link->refs++;
	channel_put(channel);
}

static void fail_if_impatient(struct op *op, void *arg)
{
	const struct link *link = arg;

	if (op->now.link == link && op->now.channel && op->queue)
		fail_for_view(op, &link->view);
}

static void kill_channels(struct link *link, int error, const char *why)
{
	while (!list_empty(&link->channels))
		channel_kill(list_first(&link->channels, struct channel, node), error, why);
}

static void renew(struct link *link)
{
	struct haul_worker *worker = link->worker;
	struct link **place = &worker->links[link->id & worker->link_mask];
	const uint64_t token = link->view.token;

	link->version = session_read(link->session, &link->view);
	link->home = NULL;
	if (link->view.state == HAUL_PEER_CLOSED) {
		kill_channels(link, link->view.error, link->view.reason);
		if (*place == link) {
			*place = NULL;
			link->refs--; /* the caller has another */
		}
	} else if (link->view.token != token && !list_empty(&link->channels)) {
		ops_for_each(worker, restart_if_harmless, link);
		kill_channels(link, -ECONNRESET, "the peer has restarted, or has lost the session");
	} else if (link->view.state == HAUL_PEER_DOWN || link->view.refused) {
		ops_for_each(worker, fail_if_impatient, link);
	}
	list_for_each (channel, &link->channels, struct channel, node)
		channel_lanes_changed(channel);
}

static void refresh(struct link *link)
{
	link->refs++;
	if (!link_is_current(link))
		renew(link);
	retry_waiting(link);
	list_for_each (channel, &link->channels, struct channel, node)
		if (channel->blocked)
			channel_schedule(channel);
	link_put(link);
}

void links_refresh(struct haul_worker *worker)
{
	list_for_each (link, &worker->all_links, struct link, node)
		refresh(link);
}

/* Takes over the reference to the session, and gives one to the link. */
static int link_new(struct haul_worker *worker, struct session *session, struct link **out)
{
	struct tally *tally = session_tally(session, worker->index);
	struct link *link = tally ? calloc_lines(sizeof(*link)) : NULL;

	if (!link) {
		session_put(session);
		return -ENOMEM;
	}
	link->id = session->id;
	link->session = session;
	link->refs = 1;
	link->tally = tally;
	link->worker = worker;
	list_init(&link->channels);
	list_init(&link->waiting);
	list_append(&worker->all_links, &link->node);
	*out = link;
	return 0;
}

/* Gives a link that is up to date, with a reference. */
static int link_find(struct haul_worker *worker, haul_peer id, struct link **link)
{
	struct link **place = &worker->links[id & worker->link_mask];

	if (*place && !link_is_current(*place))
		refresh(*place);
	if (*place && (*place)->id == id) {
		*link = *place;
		(*link)->refs++;
		return 0;
	}
	struct session *session = session_find(worker->hub, id);
	const int error = session ? link_new(worker, session, link) : -ENOTCONN;

	if (error)
		return error;
	if (*place) /* its session was closed after the look above */
		refresh(*place);
	*place = *link;
	(*link)->refs++;
	renew(*link);
	return 0;
}

/* An eviction asks that the session be over, whoever ended it. One that is needs no link. */
static int link_find_closed(struct haul_worker *worker, haul_peer id, struct link **link)
{
	struct session *session;
	int error = session_find_closed(worker->hub, id, &session);

	if (session && !(error = link_new(worker, session, link)))
		renew(*link);
	return error;
}

void link_admit(struct op *op)
{
	int error = link_find(op->worker, op->peer, &op->now.link);

	if (error == -ENOTCONN && op->kind == HAUL_OP_EVICT && !op->worker->closing)
		error = link_find_closed(op->worker, op->peer, &op->now.link);
	if (error && atomic_load(&op->worker->hub->closing))
		op_fail(op, -ECANCELED, "the engine was closed");
	else if (error == -ENOTCONN)
		op_fail(op, error,
			"the peer's handle is stale: it was closed, or never was a peer");
	else if (error)
		op_fail(op, error, "out of memory for a link to the peer");
	else
		route(op, op->now.link);
}

struct channel *link_channel_for(const struct tether *tether)
{
	struct channel *channel = NULL;
	struct link *link;

	if (link_find(tether->worker, tether->session->id, &link))
		return NULL;
	if (link->view.state != HAUL_PEER_CLOSED && link->view.token == tether->token)
		channel = channel_to(link, tether->remote_worker);
	link_put(link);
	return channel;
}
