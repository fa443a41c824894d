/* The state machine of an op: what it does in each state, and on each event. On the worker. */
#include "worker/advance.h"

#include "worker/core/op_job.h"
#include "worker/grant/lend.h"
#include "worker/message/checksum.h"
#include "worker/message/drain.h"
#include "worker/message/outbox.h"
#include "worker/message/rendezvous.h"
#include "worker/message/service.h"
#include "worker/message/sum.h"
#include "worker/path/admit.h"
#include "worker/path/fence.h"
#include "worker/path/pacer.h"
#include "worker/rma/keys.h"
#include "worker/rma/slices.h"
#include "worker/rma/transfer.h"

/* ---- Events: an op's timer, a cancel, and failure ---- */

/* For the reason of an op that is abandoned. */
static const char *const op_was[OP_DONE + 1] = {
	[OP_NEW] = "before it began",
	[OP_AWAIT_PEER] = "while waiting for the peer",
	[OP_RESTARTING] = "while waiting for the peer",
	[OP_AWAIT_BARRIER] = "while waiting for the ops before its barrier",
	[OP_READY] = "before it began",
	[OP_ALLOCATING] = "while its memory was being allocated",
	[OP_POSTING] = "during the transfer",
	[OP_REGISTERING] = "while its memory was being registered",
	[OP_NEEDS_KEYS] = "during the transfer",
	[OP_IN_FLIGHT] = "during the transfer",
	[OP_SUMMING] = "while its checksum was being computed",
	[OP_GRANTING] = "while its buffers were being granted",
	[OP_AWAIT_CREDIT] = "while waiting for the peer to have room for a message",
	[OP_AWAIT_ACK] = "before the peer acknowledged the message",
	[OP_AWAIT_REPLY] = "while waiting for the peer's answer",
	[OP_FETCHING_REPLY] = "while reading the reply",
	[OP_AWAIT_FENCE] = "before the peer confirmed the fence",
	[OP_AWAIT_EVICTION] = "before the peer had let go",
	[OP_AWAIT_DRAIN] = "while sends or calls were still under way",
};

/* Fails an op whose deadline has passed or that was cancelled, with the likeliest cause. */
static void op_abandon(struct op *op)
{
	const bool cancelled = load_relaxed(&op->cancelled);
	const struct channel *channel = op->channel;
	const struct worker_peer *peer = op_peer(op);
	const char *cause = peer ? peer->snapshot.reason : "";

	if (!*cause && channel && !cancelled && !op->pending &&
	    !remote_engine_gate_is_open(channel->remote))
		cause = "an abandoned write may still take effect, until it ends or the peer "
			"confirms a fence";
	if (!*cause && channel)
		cause = channel->trouble;
	if (!*cause && !cancelled && op->flags & OP_PACED &&
	    (pacer_holds(op) || op_is_transferring(op)))
		cause = "its queue's limit was slowing it";
	op_failf(op, cancelled ? -ECANCELED : -ETIMEDOUT, "%s %s%s%s",
		 cancelled ? "cancelled" : "the deadline passed", op_was[op->state],
		 *cause ? ": " : "", cause);
}

static void op_start_stop_time(struct op *op)
{
	struct haul_worker *worker = op->worker;

	channel_start_op_timers(op->channel);
	op_close_gate(op, op->channel->remote);
	op->in_stop_time = true;
	timer_set(&worker->timers, &op->timer, worker->now + worker->shared->config.stop_time);
}

/* Takes back whatever a failed op need not wait for. Its slices get the stop time to come back. */
static void op_abort(struct op *op)
{
	if (op->channel)
		outbox_withdraw(op);
	op_job_withdraw(op);
	if (op->state == OP_GRANTING)
		lend_withdraw(op);
	if (op->state == OP_FETCHING_REPLY && op->call.child)
		op_fail(op->call.child, -ECANCELED, "the call has ended");
	if (op_is_transferring(op) && op->pending)
		slices_withdraw(op);
	if (op_is_transferring(op) && op->pending)
		op_start_stop_time(op);
}

static COLD void op_handle_events(struct op *op)
{
	const bool expired = op->events & OP_EVENT_TIMER;

	if (op_is_final(op)) {
		/* It is too late for a deadline or a cancel. */
	} else if (op->status) {
		if (expired && op->in_stop_time && op_is_transferring(op))
			slices_overdue(op);
	} else if (!outbox_is_sending_atomic(op) || (op->in_stop_time && expired)) {
		op_abandon(op);
	} else if (!op->in_stop_time) {
		op_start_stop_time(op); /* the atomic may yet succeed, and so need no fence */
	}
	if (op->events & OP_EVENT_FAILURE)
		op_abort(op);
	op->events = 0;
}

/* ---- The result ---- */

static void op_count_result(const struct op *op)
{
	struct worker_peer *peer = op_peer(op);
	struct op_counters *part = peer ? &peer->counters->ops : &op->worker->peerless;
	struct op_counters *total = &op->worker->counters.ops;

	count_latency(part, total, op->submitted, op->worker->now, 1);
	if (unlikely(op->status)) {
		count_twice(&part->errors, &total->errors, 1);
		count_twice(&part->timeouts, &total->timeouts, op->status == -ETIMEDOUT);
	}
}

static inline void op_finish(struct op *op)
{
	const struct op_kind *kind = op_kind(op);
	struct channel *channel = op->channel;
	struct worker_peer *peer = op->peer;

	op_retire(op);
	if (likely(channel))
		list_unlink(&op->member);
	if (likely(op->queue)) {
		if (kind->finish)
			kind->finish(op);
		op_count_result(op);
		queue_stage(op->queue, &op->handoff, &op->handoff);
	} else {
		struct detail *detail = op->detail;

		op->detail = NULL;
		kind->finish(op); /* it may reuse or free the op */
		free(detail);
	}
	if (likely(channel))
		channel_put(channel);
	else if (peer)
		worker_peer_put(peer);
}

/* ---- States ---- */

static NOINLINE void op_end_sequel(struct op *op)
{
	op_release_gate(op, &op->gate);
	if (op->flags & OP_PACED)
		pacer_settle(op);
	if (op->summing)
		sum_release(op);
}

/* Takes one step for an op that has nothing pending. Returns false if the op is finished. */
static ALWAYS_INLINE bool op_step(struct op *op)
{
	/* A failed op goes straight to its end. One in flight may have succeeded after all. */
	if (unlikely(op->status) && op->state != OP_IN_FLIGHT && !op_is_final(op))
		op_end(op);

	switch ((enum op_state)op->state) {
	case OP_NEW:
		if (unlikely(load_relaxed(&op->cancelled)) && op_kind(op)->route != ROUTE_NONE)
			op_abandon(op);
		else
			op_admit(op);
		break;
	case OP_RESTARTING:
		outbox_withdraw(op);
		op_readmit(op);
		break;
	case OP_AWAIT_BARRIER:
		if (op->barrier_failed)
			op_fail(op, -ECANCELED, "an op before its barrier did not succeed");
		else if (list_empty(&op->awaited))
			op_move(op, OP_READY);
		break;
	case OP_READY:
		op_kind(op)->start(op);
		break;
	case OP_ALLOCATING:
		rendezvous_start(op);
		break;
	case OP_POSTING:
	case OP_REGISTERING:
		transfer_resume(op);
		break;
	case OP_NEEDS_KEYS:
		service_call(op, SERVICE_REKEY);
		break;
	case OP_IN_FLIGHT:
		if (!transfer_conclude(op))
			break;
		if (likely(!(op->flags & (HAUL_CHECKSUM | HAUL_NOTICE))) || op->status)
			op_end(op);
		else if (op->flags & HAUL_CHECKSUM)
			sum_start(op);
		else
			outbox_post_notice(op);
		break;
	case OP_SUMMING:
		checksum_step(op);
		break;
	case OP_GRANTING:
		if (op->kind == HAUL_OP_GRANT)
			grant_op_succeed(op);
		else
			outbox_post(op);
		break;
	case OP_AWAIT_PEER:   /* path/peer.c moves it on */
	case OP_AWAIT_CREDIT: /* message/outbox.c moves it on */
	case OP_AWAIT_ACK:    /* message/outbox.c moves it on */
	case OP_AWAIT_REPLY:  /* message/inbox.c moves it on */
		break;
	case OP_AWAIT_FENCE:
		fence_op_check(op);
		break;
	case OP_AWAIT_EVICTION:
		evict_op_check(op);
		break;
	case OP_AWAIT_DRAIN:
		drain_op_check(op);
		break;
	case OP_FETCHING_REPLY:
	case OP_REVOKING:
		op_end(op);
		break;
	case OP_ENDING:
		op_move(op, OP_RELEASING);
		keys_drop_hold(op);
		if (unlikely(op->has_sequel))
			op_end_sequel(op);
		if (unlikely(op->has_resources)) {
			op_kind(op)->release(op);
			break;
		}
		__attribute__((fallthrough));
	case OP_RELEASING:
		op_finish(op);
		return false;
	case OP_DONE:
		ASSERT(!"an op that is done is never woken");
		return false;
	}
	return true;
}

/* It may have to wait even if this is false, in a state that has nothing to do. */
static inline bool op_must_wait(const struct op *op)
{
	return op->pending || op->state == OP_AWAIT_CREDIT;
}

/* Steps an op until it finishes or has to wait. */
static ALWAYS_INLINE void op_run(struct op *op)
{
	uint8_t state;

	ASSERT(op->woken);
	do {
		if (unlikely(op->events))
			op_handle_events(op);
		state = op->state;
		if (!op->pending && !op_step(op))
			return;
	} while ((op->state != state && !op_must_wait(op)) || op->events);
	op->woken = false;
}

void op_start(struct op *op)
{
	const bool ready = !op->chores && !load_relaxed(&op->cancelled);
	struct channel *channel = likely(ready) ? op_known_channel(op) : NULL;

	op_begin(op);
	op->woken = true;
	if (likely(channel)) { /* the steps of OP_NEW and OP_READY, with nothing to wait for */
		channel_link_op(channel_get(channel), op);
		op_move(op, OP_READY);
		op_kind(op)->start(op);
	} else if (op->status) {
		op_attribute(op);
	}
	op->woken = false;
	if (likely(op_must_wait(op) && !op->events))
		return;
	op_wake(op);
	ops_run_woken(op->worker); /* now, so that the next op of its queue cannot overtake it */
}

unsigned ops_run_woken(struct haul_worker *worker)
{
	unsigned count = 0;

	while (worker->woken.first) {
		for (struct handoff *next = handoff_list_take(&worker->woken); next; count++) {
			struct op *op = op_of(next);

			next = next->next;
			op_run(op);
		}
	}
	return count;
}
