/* Remembers refused tickets for as long as an op may be waiting with one. On the worker. */
#include "worker/rma/stale.h"

struct stale_ticket {
	struct index_entry by_share;
	struct list in_channel; /* oldest first */
	const struct channel *channel;
	struct ticket ticket;
	uint64_t refused;
};

static bool op_has_ticket(const struct op *op, const struct ticket *ticket)
{
	return !memcmp(&op->rma.ticket, ticket, sizeof(*ticket));
}

static void op_fail_stale(struct op *op)
{
	op_fail(op, -ESTALE, refusal_reason(-ESTALE));
}

static void stale_tickets_forget_before(struct channel *channel, uint64_t time)
{
	list_for_each (stale, &channel->stale_tickets, struct stale_ticket, in_channel) {
		if (stale->refused >= time)
			return;
		index_remove(&channel->worker->stale_tickets, &stale->by_share);
		list_remove(&stale->in_channel);
		free(stale);
	}
}

void stale_tickets_forget(struct channel *channel)
{
	stale_tickets_forget_before(channel, NEVER);
}

/* The channel must have an op. */
static void stale_tickets_expire(struct channel *channel)
{
	stale_tickets_forget_before(channel,
				    list_first(&channel->ops, struct op, member)->submitted);
}

static void ledger_fail_ticket(const struct ledger *ledger, const struct ticket *ticket)
{
	for (uint32_t number = ledger->done; number != ledger->tail; number++) {
		struct op *op = ledger_at(ledger, number)->op;

		if (op_has_ticket(op, ticket))
			op_fail_stale(op);
	}
}

/* If memory is short, the next op with the ticket costs another lane. */
void stale_ticket_refused(const struct op *op)
{
	struct channel *channel = op->channel;

	list_for_each (lane, &channel->lanes, struct worker_lane, in_channel)
		if (lane->io)
			ledger_fail_ticket(&lane->io->ledger, &op->rma.ticket);
	stale_tickets_expire(channel);
	struct stale_ticket *stale = channel->closed ? NULL : malloc(sizeof(*stale));

	if (!stale)
		return;
	stale->channel = channel;
	stale->ticket = op->rma.ticket;
	stale->refused = clock_now();
	index_add(&op->worker->stale_tickets, &stale->by_share, stale->ticket.share);
	list_append(&channel->stale_tickets, &stale->in_channel);
}

bool stale_ticket_fails(struct op *op)
{
	stale_tickets_expire(op->channel);
	list_for_each (stale, index_bucket(&op->worker->stale_tickets, op->rma.ticket.share),
		       struct stale_ticket, by_share.node) {
		if (stale->channel == op->channel && op->submitted <= stale->refused &&
		    op_has_ticket(op, &stale->ticket)) {
			op_fail_stale(op);
			return true;
		}
	}
	return false;
}
