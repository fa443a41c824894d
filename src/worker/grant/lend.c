/* Opens and closes the grants of an op, and runs grant ops and revokes. On the worker. */
#include "worker/grant/lend.h"

#include "base/error.h"
#include "worker/grant/grant.h"

/* Index `count` is the op's own buffer. Those before it are the loans of a call. */
static struct segment *lend_segment(struct op *op, uint32_t index)
{
	return index < op->count ? &op->segments[index] : &op->single;
}

void lend_start(struct op *op)
{
	const uint32_t count = op->count + (op->kind == HAUL_OP_GRANT || op->outgoing.rendezvous);
	int error = 0;

	op_move(op, OP_GRANTING);
	op->has_resources = true;
	for (uint32_t i = 0; i < count && !error; i++)
		error = grant_open(op, lend_segment(op, i));
	if (error)
		op_failf(op, error, "%s", error_text());
}

void lend_withdraw(struct op *op)
{
	for (uint32_t i = 0; i <= op->count; i++)
		if (lend_segment(op, i)->grant)
			grant_withdraw(lend_segment(op, i)->grant);
}

void lend_release(struct op *op)
{
	for (uint32_t i = 0; i <= op->count; i++) {
		struct grant *grant = lend_segment(op, i)->grant;

		if (!grant)
			continue;
		grant_await(grant, op);
		grant_close(grant, op->maybe_applied && !op->applied);
	}
}

void grant_op_succeed(struct op *op)
{
	struct grant *grant = op->single.grant;

	op->single.grant = NULL;
	grant_keep(grant, op->queue, op->out.expires);
	ticket_encode(op->out.ticket, &grant->ticket);
	op_end(op);
}

void revoke_op_start(struct op *op)
{
	struct grant *grant = grant_find(op->worker, op->rma.ticket.share);
	const bool reachable = grant && grant->ticket.share == op->rma.ticket.share &&
			       (grant->state == GRANT_OPEN || grant->state == GRANT_CLOSING);

	if (!grant || (reachable && grant->queue != op->queue)) {
		op_fail(op, -EINVAL,
			"only the queue that made a grant with a grant op can revoke it");
		return;
	}
	op_move(op, OP_REVOKING);
	if (!reachable)
		return;
	op->pending++;
	list_append(&grant->revokes, &op->wait);
	grant_close(grant, true);
}

void revoke_all_start(struct op *op)
{
	op_move(op, OP_REVOKING);
	list_for_each (grant, &op->queue->grants, struct grant, in_queue) {
		grant_await(grant, op);
		grant_close(grant, true);
	}
}
