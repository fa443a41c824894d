/* Opens and closes the grants of an op, and runs grant ops and revokes. On the worker. */
#include "worker/grant/lend.h"

#include "base/error.h"
#include "memory/share.h"
#include "worker/grant/grant.h"

void lend_start(struct op *op, uint32_t rights)
{
	int error = 0;

	op_move(op, OP_GRANTING);
	op->has_resources = true;
	op->grant = NULL;
	for (uint32_t i = 0; i < op->count && !error; i++)
		error = grant_open(op, &op_loans(op)[i]);
	if (rights && !error) {
		struct loan own = { op->single.buf, op->single.length, .rights = rights };

		error = grant_open(op, &own);
		op->grant = own.grant;
	}
	if (error)
		op_failf(op, error, "%s", error_text());
}

void lend_withdraw(struct op *op)
{
	for (uint32_t i = 0; i < op->count; i++)
		if (op_loans(op)[i].grant)
			grant_withdraw(op_loans(op)[i].grant);
	if (op->grant)
		grant_withdraw(op->grant);
}

/* The peer's engine reads a payload before it answers. Its application uses the loans. */
static inline void lend_close(struct op *op, struct grant *grant, bool is_payload)
{
	if (!grant)
		return;
	const bool ended = op->applied && (is_payload || op->call.loans_ended);

	grant_await(grant, op);
	grant_close(grant, !ended && op->maybe_applied);
}

void lend_release(struct op *op)
{
	for (uint32_t i = 0; i < op->count; i++)
		lend_close(op, op_loans(op)[i].grant, i >= op_loan_count(op));
	lend_close(op, op->grant, true);
}

void grant_op_succeed(struct op *op)
{
	struct grant *grant = op->grant;

	op->grant = NULL;
	grant_keep(grant, op->queue, op->out.expires);
	ticket_encode(op->out.ticket, &grant->ticket);
	op_end(op);
}

static bool ticket_is_open(struct memory *memory, const struct ticket *ticket)
{
	struct haul_share *share;

	if (share_enter(memory, ticket->share, ticket->holder, 0, 0, 0, &share))
		return false;
	share_leave(share);
	return true;
}

void revoke_op_start(struct op *op)
{
	struct grant *grant = grant_find(op->worker, op->rma.ticket.share);
	const bool reachable = grant && grant->ticket.share == op->rma.ticket.share &&
			       (grant->state == GRANT_OPEN || grant->state == GRANT_CLOSING);

	if (reachable ? grant->queue != op->queue
		      : ticket_is_open(op->worker->shared->memory, &op->rma.ticket)) {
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
