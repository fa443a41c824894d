/* Lets a queue's ops move bytes no faster than its limit. On the worker. */
#include "worker/path/pacer.h"

#include "worker/path/scheduler.h"

#define BURST_TIME (20 * MILLISECOND) /* the credit that builds up, for a worker that is late */
#define QUANTA_PER_SECOND 200
#define QUANTUM_MIN KIB

static double pacer_bytes(uint64_t rate, uint64_t time)
{
	return (double)rate * (double)time / (double)SECOND;
}

/* Brings the credit up to date, and returns the rate. */
static uint64_t pacer_refill(struct pacer *pacer, uint64_t now)
{
	const uint64_t rate = load_relaxed(&pacer->rate);
	const double earned = pacer_bytes(rate, MAX(now, pacer->credited) - pacer->credited);

	pacer->credit = rate ? MIN(pacer->credit + earned, pacer_bytes(rate, BURST_TIME)) : 0;
	pacer->credited = MAX(now, pacer->credited);
	return rate;
}

/* What a message moves, apart from any reply. */
static uint64_t pacer_message_bytes(const struct op *op)
{
	uint64_t bytes = op->single.length;

	for (uint32_t i = 0; i < op_loan_count(op); i++)
		bytes += op_loans(op)[i].length;
	return bytes;
}

static void pacer_charge(struct pacer *pacer, struct op *op, uint64_t rate)
{
	const uint64_t quantum = rate ? MAX(rate / QUANTA_PER_SECOND, QUANTUM_MIN) : UINT64_MAX;
	const uint64_t reply = op->kind == HAUL_OP_CALL ? MIN(op->call.reply.length, quantum) : 0;
	const uint64_t price = op_is_message(op) ? MAX(pacer_message_bytes(op) + reply, 1)
						 : MIN(op->single.length - op->paid, quantum);

	op->paid += price;
	if (rate)
		pacer->credit -= (double)price;
}

static bool pacer_has_waiting(const struct pacer *pacer)
{
	for (size_t i = 0; i < PRIORITIES; i++)
		if (!list_empty(&pacer->waiting[i]))
			return true;
	return false;
}

/* The timer never waits long, so that a new rate needs no mail. */
static void pacer_set_timer(struct pacer *pacer, struct haul_worker *worker, uint64_t rate)
{
	const double wait = rate ? -pacer->credit / pacer_bytes(rate, 1) + 1 : 0;

	timer_set(&worker->timers, &pacer->timer,
		  pacer_has_waiting(pacer)
			  ? worker->now + (uint64_t)MAX(MIN(wait, (double)BURST_TIME), 0)
			  : NEVER);
}

static void pacer_let_go(struct pacer *pacer, struct op *op, uint64_t rate)
{
	list_remove(&op->in_pacer);
	if (op->status)
		return;
	pacer_charge(pacer, op, rate);
	if (op->state == OP_POSTING)
		scheduler_add_transfer(op);
	else
		op_wake(op);
}

/* Each round lets one op of each priority go, so none waits in another's line. */
static void pacer_release(struct timer *timer)
{
	struct pacer *pacer = container_of(timer, struct pacer, timer);
	struct haul_worker *worker = container_of(pacer, struct queue_shared, pacer)->worker;
	const uint64_t rate = pacer_refill(pacer, worker->now);

	while (pacer->credit >= 0 && pacer_has_waiting(pacer))
		for (struct list *line = pacer->waiting; line < pacer->waiting + PRIORITIES; line++)
			if (!list_empty(line))
				pacer_let_go(pacer, list_first(line, struct op, in_pacer), rate);
	pacer_set_timer(pacer, worker, rate);
}

void pacer_init(struct pacer *pacer)
{
	for (size_t i = 0; i < PRIORITIES; i++)
		list_init(&pacer->waiting[i]);
	timer_init(&pacer->timer, pacer_release);
}

void pacer_mark(struct op *op)
{
	if (op->status || !(op_is_read_or_write(op) || op_is_message(op)))
		return;
	op->flags |= OP_PACED;
	op->single.flags |= SLICE_PACED;
	op->shape = SHAPE_OTHER;
	op->has_sequel = true;
	op->paid = 0;
}

/* A transfer that has begun goes first, so that an overload makes some ops late and not all. */
bool pacer_allows(struct op *op, uint64_t position)
{
	struct pacer *pacer = &op->queue->pacer;

	if (op->paid > position || pacer_holds(op))
		return op->paid > position;
	const uint64_t rate = pacer_refill(pacer, op->worker->now);

	if (pacer->credit >= 0 && !pacer_has_waiting(pacer)) {
		pacer_charge(pacer, op, rate);
		return true;
	}
	(op->paid ? list_prepend : list_append)(&pacer->waiting[op->channel->priority],
						&op->in_pacer);
	if (!timer_is_running(&pacer->timer))
		pacer_set_timer(pacer, op->worker, rate);
	return false;
}

void pacer_settle(struct op *op)
{
	struct pacer *pacer = &op->queue->pacer;

	list_remove(&op->in_pacer);
	if (op_is_message(op) && op->paid) {
		const uint64_t reply =
			op->kind == HAUL_OP_CALL ? MIN(op->value, op->call.reply.length) : 0;
		const uint64_t moved = op->maybe_applied ? pacer_message_bytes(op) + reply : 0;

		pacer->credit += (double)op->paid - (double)moved;
	}
	pacer_set_timer(pacer, op->worker, pacer_refill(pacer, op->worker->now));
}
