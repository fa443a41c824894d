/* Fence ops and evictions. Their peer wakes them whenever a session or a gate changes. */
#include "worker/path/fence.h"

#include "worker/path/channel.h"

void fence_op_start(struct op *op)
{
	op_move(op, OP_AWAIT_FENCE);
}

void fence_op_check(struct op *op)
{
	if (remote_engine_gate_is_open(op->channel->remote))
		op_end(op);
	else
		list_enlist(&op->channel->peer->waiting, &op->wait);
}

void evict_op_start(struct op *op)
{
	if (!op->peer) { /* the session's lanes are gone already */
		op_end(op);
		return;
	}
	session_close(op->peer->session, "the peer was evicted");
	op->maybe_applied = 1;
	op_move(op, OP_AWAIT_EVICTION);
}

void evict_op_check(struct op *op)
{
	if (op->peer->snapshot.settled)
		op_end(op);
	else if (op->worker->closing)
		op_fail(op, -ECANCELED, "the engine was closed");
	else
		list_enlist(&op->peer->waiting, &op->wait);
}
