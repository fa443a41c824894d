/* What all ops have in common: their legal moves, failure, barriers and memory. On the worker. */
#include "worker/core/op.h"

#include <stdarg.h>
#include <stdio.h>

#include "session/follower.h"

bool op_may_move(enum op_state from, enum op_state to)
{
	enum {
		ADMITTED = STATE(OP_AWAIT_BARRIER) | STATE(OP_READY),
		ENDING = STATE(OP_ENDING),
		RESTARTING = STATE(OP_RESTARTING)
	};
	static const uint32_t moves[OP_DONE + 1] = {
		[OP_NEW] = STATE(OP_AWAIT_PEER) | ADMITTED | STATE(OP_IN_FLIGHT) |
			   STATE(OP_AWAIT_ACK) | ENDING,
		[OP_AWAIT_PEER] = ADMITTED | ENDING,
		[OP_RESTARTING] = STATE(OP_AWAIT_PEER) | ADMITTED | ENDING,
		[OP_AWAIT_BARRIER] = STATE(OP_READY) | RESTARTING | ENDING,
		[OP_READY] = STATE(OP_ALLOCATING) | STATE(OP_SUMMING) | STATE(OP_POSTING) |
			     STATE(OP_IN_FLIGHT) | STATE(OP_GRANTING) | STATE(OP_AWAIT_CREDIT) |
			     STATE(OP_AWAIT_FENCE) | STATE(OP_AWAIT_EVICTION) |
			     STATE(OP_AWAIT_DRAIN) | STATE(OP_REVOKING) | RESTARTING | ENDING,
		[OP_ALLOCATING] = STATE(OP_POSTING) | ENDING,
		[OP_POSTING] =
			STATE(OP_IN_FLIGHT) | STATE(OP_REGISTERING) | STATE(OP_NEEDS_KEYS) | ENDING,
		[OP_REGISTERING] = STATE(OP_POSTING) | ENDING,
		[OP_NEEDS_KEYS] = STATE(OP_AWAIT_CREDIT) | ENDING,
		[OP_IN_FLIGHT] = STATE(OP_POSTING) | STATE(OP_SUMMING) | STATE(OP_AWAIT_CREDIT) |
				 ENDING | STATE(OP_DONE),
		[OP_SUMMING] = STATE(OP_READY) | STATE(OP_AWAIT_CREDIT) | ENDING,
		[OP_GRANTING] = STATE(OP_AWAIT_CREDIT) | ENDING,
		[OP_AWAIT_CREDIT] = STATE(OP_AWAIT_ACK) | RESTARTING | ENDING,
		[OP_AWAIT_ACK] =
			STATE(OP_AWAIT_REPLY) | STATE(OP_AWAIT_CREDIT) | RESTARTING | ENDING,
		[OP_AWAIT_REPLY] = STATE(OP_POSTING) | STATE(OP_SUMMING) | STATE(OP_AWAIT_CREDIT) |
				   STATE(OP_FETCHING_REPLY) | RESTARTING | ENDING | STATE(OP_DONE),
		[OP_FETCHING_REPLY] = ENDING,
		[OP_AWAIT_FENCE] = RESTARTING | ENDING,
		[OP_AWAIT_EVICTION] = ENDING,
		[OP_AWAIT_DRAIN] = ENDING,
		[OP_REVOKING] = ENDING,
		[OP_ENDING] = STATE(OP_RELEASING),
		[OP_RELEASING] = STATE(OP_DONE),
	};

	return moves[from] & STATE(to);
}

/* ---- Events ---- */

static void op_signal(struct op *op, enum op_event event)
{
	op->events |= event;
	op_wake(op);
}

static void op_timer_expired(struct timer *timer)
{
	op_signal(container_of(timer, struct op, timer), OP_EVENT_TIMER);
}

void op_start_timer(struct op *op)
{
	if (op->timed)
		return;
	op->timed = true;
	timer_start(&op->worker->timers, &op->timer);
}

void op_expire_if_due(struct op *op)
{
	if (op->timer.when > op->worker->now)
		return;
	timer_stop(&op->timer);
	op_signal(op, OP_EVENT_TIMER);
}

void op_close_gate(struct op *op, struct remote_engine *remote)
{
	if (op->gate || !op_changes_share(op))
		return;
	op->gate = remote_engine_get(remote);
	op->has_sequel = true;
	remote_engine_close_gate(remote);
}

void op_release_gate(const struct op *op, struct remote_engine **gate)
{
	if (!*gate)
		return;
	gate_release(op->worker->shared, *gate);
	remote_engine_put(*gate);
	*gate = NULL;
}

/*
 * The queue takes an op off this list, under the lock, before it reuses the slot. An op that is
 * still in OP_NEW has not reached the worker, which looks at `cancelled` before it lets the op
 * wait.
 */
void ops_take_cancels(struct haul_worker *worker)
{
	worker->has_cancels = false;
	pthread_mutex_lock(&worker->lock);
	list_for_each (op, &worker->cancelled, struct op, cancel_node) {
		list_remove(&op->cancel_node);
		if (op->state == OP_NEW)
			op->shape = SHAPE_OTHER;
		else if (!op_is_final(op))
			op_signal(op, OP_EVENT_CANCEL);
		if (op->cancel_gate && (op_is_transferring(op) || op->state == OP_AWAIT_ACK))
			op_close_gate(op, op->cancel_gate);
		op_release_gate(op, &op->cancel_gate);
	}
	pthread_mutex_unlock(&worker->lock);
}

void op_fail(struct op *op, int error, const char *reason)
{
	ASSERT(error < 0 && op->state != OP_DONE);
	if (op->status || op_is_final(op))
		return;
	op->status = error;
	op->has_sequel = true;
	store_relaxed(&op->needs_cleanup, true);
	op->reason = reason;
	list_remove(&op->wait);
	op_signal(op, OP_EVENT_FAILURE);
}

void op_failf(struct op *op, int error, const char *format, ...)
{
	char text[2 * HAUL_TEXT_MAX];
	va_list args;

	if (op->status || op_is_final(op))
		return;
	va_start(args, format);
	(void)vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	op->detail = detail_new(text);
	op_fail(op, error,
		op->detail ? op->detail->text : "it failed, and memory is too short to say why");
}

/* ---- Barriers, and the end ---- */

void op_admitted(struct op *op)
{
	const bool held = op->barrier_failed || !list_empty(&op->awaited);

	op_move(op, held ? OP_AWAIT_BARRIER : OP_READY);
	op_wake(op);
	if (unlikely(held) && load_relaxed(&op->cancelled))
		op_signal(op, OP_EVENT_CANCEL);
}

/* A barrier that ends early, as on a time-out, leaves its earlier ops to run on. */
static COLD void op_leave_batch(struct op *op)
{
	struct op *barrier = op->barrier;

	list_for_each (earlier, &op->awaited, struct op, in_barrier) {
		list_remove(&earlier->in_barrier);
		earlier->barrier = NULL;
	}
	if (!barrier)
		return;
	list_remove(&op->in_barrier);
	barrier->barrier_failed |= op->status != 0;
	if (barrier->state == OP_AWAIT_BARRIER)
		op_wake(barrier);
}

void op_retire(struct op *op)
{
	ASSERT(!op->pending && list_empty(&op->wait) && list_empty(&op->outgoing.call.node));
	op_move(op, OP_DONE);
	if (unlikely(op->timed))
		timer_stop(&op->timer);
	op->worker->op_count--;
	if (unlikely(op->has_barrier))
		op_leave_batch(op);
}

/* ---- Memory ---- */

void op_init(struct op *op, struct haul_worker *worker)
{
	op->handoff.kind = HANDOFF_OP;
	op->state = OP_DONE;
	op->worker = worker;
	op->single.op = op;
	op->single.ticket = &op->rma.ticket;
	timer_init(&op->timer, op_timer_expired);
	list_init(&op->wait);
	list_init(&op->outgoing.call.node);
	list_init(&op->in_pacer);
	list_init(&op->awaited);
	list_init(&op->cancel_node);
}

void op_fini(struct op *op)
{
	free(op->job);
	free(op->copy);
}

struct op *op_alloc(struct haul_worker *worker)
{
	struct handoff *spare = pool_take(&worker->op_pool);

	if (likely(spare))
		return op_of(spare);
	struct op *op = calloc_lines(sizeof(*op));

	if (op)
		op_init(op, worker);
	return op;
}

static void op_destroy(struct op *op)
{
	op_fini(op);
	free(op);
}

void op_free(struct op *op)
{
	ASSERT(op->state == OP_DONE && !op->queue);
	if (!pool_keep(&op->worker->op_pool, &op->handoff))
		op_destroy(op);
}

void op_pool_empty(struct haul_worker *worker)
{
	for (struct handoff *spare; (spare = pool_take(&worker->op_pool));)
		op_destroy(op_of(spare));
}
