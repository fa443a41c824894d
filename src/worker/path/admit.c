/* Gives an op the peer and channel that its kind needs. On the worker. */
#include "worker/path/admit.h"

static void op_fail_for_no_peer(struct op *op, int error)
{
	if (atomic_load(&op->worker->shared->closing))
		op_fail(op, -ECANCELED, "the engine was closed");
	else if (error == -ENOTCONN)
		op_fail(op, error,
			"the peer's handle is stale: it was closed, or never was a peer");
	else
		op_fail(op, error, "out of memory for a link to the peer");
}

void op_admit(struct op *op)
{
	struct haul_worker *worker = op->worker;
	const enum op_route route = op_kind(op)->route;
	struct channel *channel = op_known_channel(op);

	if (channel) {
		channel_add_op(channel, op);
		return;
	}
	int error = route == ROUTE_NONE ? 0 : worker_peer_find(worker, op->peer_id, &op->peer);

	if (error == -ENOTCONN && route == ROUTE_SESSION && !worker->closing &&
	    session_was_issued(worker->shared, op->peer_id))
		error = 0;
	if (error) {
		op_fail_for_no_peer(op, error);
	} else if (route == ROUTE_NONE || route == ROUTE_SESSION) {
		op_start_timer(op);
		op_admitted(op);
	} else {
		worker_peer_route(op);
	}
}

void op_readmit(struct op *op)
{
	struct channel *channel = op->channel;

	ASSERT(channel->closed);
	list_unlink(&op->member);
	op->channel = NULL;
	op->peer = worker_peer_get(channel->peer);
	channel_put(channel);
	worker_peer_route(op);
}

void op_attribute(struct op *op)
{
	struct worker_peer *peer = worker_peer_if_known(op->worker, op->peer_id);

	if (peer)
		op->peer = worker_peer_get(peer);
}

void op_spawn(struct op *op, struct channel *channel, unsigned kind, uint64_t deadline)
{
	ASSERT(op->state == OP_DONE && !op->queue);
	op_reset(op, kind);
	op->has_sequel = true; /* its kind's finish() */
	op->timer.when = deadline;
	op_begin(op);
	channel_add_op(channel, op);
	if (channel->closed)
		op_fail(op, -ECONNRESET, "the session has ended");
}
