/* Fence ops and evictions. Their peer wakes them whenever a session or a gate changes. */
#include "worker/path/fence.h"

#include "worker/path/channel.h"

void fence_op_start(struct op *op)
{
	op_move(op, OP_AWAIT_FENCE);
}

void fence_op_check(struct op *op)
{
	if (remote_engine_gate_is_open(op->channel->remote)) {
		op_end(op);
		return;
	}
	worker_peer_await_gate(op->channel->peer);
	list_enlist(&op->channel->peer->waiting, &op->wait);
}

void evict_op_start(struct op *op)
{
	op_move(op, OP_AWAIT_EVICTION);
}

/* Makes a closed session the op's peer. It takes over the reference to that. */
static int evict_op_follow(struct op *op, struct session *session)
{
	struct worker_peer *peer;

	if (op->peer && op->peer->session == session) {
		session_put(session);
		return 0;
	}
	const int error = worker_peer_of_closed(op->worker, session, &peer);

	if (error)
		return error;
	if (op->peer)
		worker_peer_put(op->peer);
	op->peer = peer;
	return 0;
}

/* The dialler may have had several sessions. The op waits for each in turn to settle. */
void evict_op_check(struct op *op)
{
	op->maybe_applied = 1;
	list_remove(&op->wait);
	for (struct session *session; (session = session_evict(op->worker->shared, op->peer_id));) {
		if (evict_op_follow(op, session))
			op_fail(op, -ENOMEM, "out of memory for a link to the peer");
		else if (op->peer->snapshot.settled)
			continue;
		else if (op->worker->closing)
			op_fail(op, -ECANCELED, "the engine was closed");
		else
			list_append(&op->peer->waiting, &op->wait);
		return;
	}
	op_end(op);
}
