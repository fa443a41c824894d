/* Remembers refused tickets for as long as an op may be waiting with one. On the worker. */
#include "worker/rma/stale.h"

#include "worker/path/scheduler.h"

#define STALE_TICKETS_MAX 16384 /* on a worker */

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

static struct stale_ticket *stale_ticket_of(const struct op *op)
{
	list_for_each (stale, index_bucket(&op->worker->stale_tickets, op->rma.ticket.share),
		       struct stale_ticket, by_share.node)
		if (stale->channel == op->channel && op_has_ticket(op, &stale->ticket))
			return stale;
	return NULL;
}

static void stale_ticket_free(struct stale_ticket *stale)
{
	index_remove(&stale->channel->worker->stale_tickets, &stale->by_share);
	list_remove(&stale->in_channel);
	free(stale);
}

void stale_tickets_forget(struct channel *channel, uint64_t before)
{
	list_for_each (stale, &channel->stale_tickets, struct stale_ticket, in_channel) {
		if (stale->refused >= before)
			return;
		stale_ticket_free(stale);
	}
}

static void ledger_fail_ticket(const struct ledger *ledger, const struct ticket *ticket)
{
	for (uint32_t number = ledger->done; number != ledger->tail; number++) {
		struct op *op = ledger_at(ledger, number)->op;

		if (op_has_ticket(op, ticket))
			op_fail_stale(op);
	}
}

/* If the ticket cannot be remembered, the next op with it costs another lane. */
void stale_ticket_refused(const struct op *op)
{
	struct channel *channel = op->channel;
	struct index *all = &op->worker->stale_tickets;
	struct stale_ticket *stale = stale_ticket_of(op);

	list_for_each (lane, &channel->lanes, struct worker_lane, in_channel)
		if (lane->io)
			ledger_fail_ticket(&lane->io->ledger, &op->rma.ticket);
	if (stale)
		stale_ticket_free(stale);
	if (channel->closed || all->count == STALE_TICKETS_MAX || !(stale = malloc(sizeof(*stale))))
		return;
	stale->channel = channel;
	stale->ticket = op->rma.ticket;
	stale->refused = clock_now();
	index_add(all, &stale->by_share, stale->ticket.share);
	list_append(&channel->stale_tickets, &stale->in_channel);
}

bool stale_ticket_fails(struct op *op)
{
	struct channel *channel = op->channel;
	const struct op *oldest =
		scheduler_is_clear(channel) ? op : list_first(&channel->ops, struct op, member);

	stale_tickets_forget(channel, oldest->submitted);
	const struct stale_ticket *stale = stale_ticket_of(op);

	if (!stale || op->submitted > stale->refused)
		return false;
	op_fail_stale(op);
	return true;
}
