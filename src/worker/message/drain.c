/* Finds out when a draining engine is idle. On the worker. */
#include "worker/message/drain.h"

#include "worker/message/message.h"
#include "worker/path/admit.h"

#define DRAIN_POLL MILLISECOND

static void drain_poke_all(struct engine_shared *shared, enum poke poke)
{
	for (size_t i = 0; i < shared->config.workers; i++)
		worker_poke(shared->worker_mail[i], poke);
}

/* The engine does not wait to answer a sender that is down. */
static bool message_is_under_way(const struct message *message)
{
	if (message->state == MESSAGE_SPARE ||
	    (message->kind != HAUL_GOT_CALL && message->kind != HAUL_GOT_MESSAGE))
		return false;
	return message->state != MESSAGE_RELEASED || message->origin.channel->peer->up;
}

static bool drain_has_messages(struct haul_worker *worker)
{
	list_for_each (message, &worker->messages, struct message, node)
		if (message_is_under_way(message))
			return true;
	return false;
}

/* Peers may have to take turns at the lanes, so each answer starts the stop time again. */
void drain_told(struct op *op)
{
	op->worker->drained_by = NEVER;
	op->channel->drain = op->status == -EBUSY ? DRAIN_TOLD : DRAIN_CONFIRMED;
	op_free(op);
}

/* Returns whether its other end has nothing to confirm. If `idle`, a busy one is asked again. */
static bool drain_tell(struct channel *channel, bool idle)
{
	struct haul_worker *worker = channel->worker;
	struct op *op;

	if (channel->drain == DRAIN_CONFIRMED || (list_empty(&channel->lanes) && !channel->crowded))
		return true;
	if (channel->features & FEATURE_DRAIN &&
	    (channel->drain == DRAIN_UNTOLD || (channel->drain == DRAIN_TOLD && idle)) &&
	    (op = op_alloc(worker))) {
		channel->drain = DRAIN_TELLING;
		op_spawn(op, channel, OP_KIND_TELL_DRAINING, NEVER);
	}
	return false;
}

/*
 * This polls, so that an engine which is not draining need not count its messages. A peer that is
 * frozen, or too old to confirm, gets the stop time.
 */
static void drain_look(struct timer *timer)
{
	struct haul_worker *worker = container_of(timer, struct haul_worker, drain_look);
	struct engine_shared *shared = worker->shared;
	const bool idle = !drain_has_messages(worker);
	bool confirmed = true;

	list_for_each (peer, &worker->all_peers, struct worker_peer, node)
		list_for_each (channel, &peer->channels, struct channel, node)
			confirmed &= drain_tell(channel, idle);
	if (idle)
		worker->drained_by =
			MIN(worker->drained_by, worker->now + shared->config.stop_time);
	if (!idle || (!confirmed && worker->now < worker->drained_by))
		timer_set(&worker->timers, timer, worker->now + DRAIN_POLL);
	else if (atomic_fetch_add(&shared->drained_workers, 1) + 1 == shared->config.workers)
		drain_poke_all(shared, POKE_DRAINED);
}

void drain_init(struct haul_worker *worker)
{
	list_init(&worker->drain_ops);
	timer_init(&worker->drain_look, drain_look);
	worker->drained_by = NEVER;
}

void drain_op_start(struct op *op)
{
	struct engine_shared *shared = op->worker->shared;

	op_move(op, OP_AWAIT_DRAIN);
	if (subscriptions_drain(&shared->subscriptions))
		drain_poke_all(shared, POKE_DRAIN);
}

void drain_op_check(struct op *op)
{
	struct haul_worker *worker = op->worker;

	op->maybe_applied = 1;
	if (worker->shared->drained_workers == worker->shared->config.workers)
		op_end(op);
	else if (worker->closing || load_relaxed(&op->cancelled))
		op_fail(op, -ECANCELED, "cancelled, or the engine was closed, before it was idle");
	else
		list_enlist(&worker->drain_ops, &op->wait);
}

void drain_poked(struct haul_worker *worker, uint32_t pokes)
{
	if (pokes & POKE_DRAIN)
		drain_look(&worker->drain_look);
	list_for_each (op, &worker->drain_ops, struct op, wait)
		op_wake(op);
}
