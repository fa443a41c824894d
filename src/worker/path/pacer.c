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

static uint64_t pacer_price(const struct op *op, uint64_t rate)
{
	uint64_t bytes = op->single.length;

	if (op_is_read_or_write(op)) {
		const uint64_t quantum = MAX(rate / QUANTA_PER_SECOND, QUANTUM_MIN);

		return MIN(bytes - op->paid, rate ? quantum : bytes);
	}
	for (uint32_t i = 0; i < op->count - op->outgoing.fetched; i++)
		bytes += op_loans(op)[i].length;
	return MAX(bytes + (op->kind == HAUL_OP_CALL ? op->call.reply.length : 0), 1);
}

static void pacer_charge(struct pacer *pacer, struct op *op, uint64_t rate)
{
	const uint64_t price = pacer_price(op, rate);

	op->paid += price;
	if (rate)
		pacer->credit -= (double)price;
}

/* The timer never waits long, so that a new rate needs no mail. */
static void pacer_set_timer(struct pacer *pacer, struct haul_worker *worker, uint64_t rate)
{
	const double wait = rate ? -pacer->credit / pacer_bytes(rate, 1) + 1 : 0;

	timer_set(&worker->timers, &pacer->timer,
		  list_empty(&pacer->waiting)
			  ? NEVER
			  : worker->now + (uint64_t)MAX(MIN(wait, (double)BURST_TIME), 0));
}

static void pacer_release(struct timer *timer)
{
	struct pacer *pacer = container_of(timer, struct pacer, timer);
	struct haul_worker *worker = container_of(pacer, struct queue_shared, pacer)->worker;
	const uint64_t rate = pacer_refill(pacer, worker->now);

	list_for_each (op, &pacer->waiting, struct op, in_pacer) {
		if (pacer->credit < 0)
			break;
		list_remove(&op->in_pacer);
		if (op->status)
			continue;
		pacer_charge(pacer, op, rate);
		if (op->state == OP_POSTING)
			scheduler_add_transfer(op);
		else
			op_wake(op);
	}
	pacer_set_timer(pacer, worker, rate);
}

void pacer_init(struct pacer *pacer)
{
	list_init(&pacer->waiting);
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

	if (pacer->credit >= 0 && list_empty(&pacer->waiting)) {
		pacer_charge(pacer, op, rate);
		return true;
	}
	(op->paid ? list_prepend : list_append)(&pacer->waiting, &op->in_pacer);
	if (!timer_is_running(&pacer->timer))
		pacer_set_timer(pacer, op->worker, rate);
	return false;
}

void pacer_settle(struct op *op)
{
	struct pacer *pacer = &op->queue->pacer;

	list_remove(&op->in_pacer);
	if (op->kind == HAUL_OP_CALL && op->paid && op->value < op->call.reply.length)
		pacer->credit += (double)(op->call.reply.length - op->value);
	pacer_set_timer(pacer, op->worker, pacer_refill(pacer, op->worker->now));
}
