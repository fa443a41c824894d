/* The life of an op, whatever its kind. On its worker. */
#include "worker/core/op.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/error.h"
#include "queue/queue.h"
#include "worker/grant/grant.h"
#include "worker/message/message.h"
#include "worker/message/service.h"
#include "worker/rma/transfer.h"

/* Sweeps are at least this far apart, so that their cost is spread over many ops. */
#define SWEEP_GAP MILLISECOND

static const char *const waiting_for[] = {
	[STEP_NEW] = "before it began",
	[STEP_PEER] = "while waiting for the peer",
	[STEP_BARRIER] = "while waiting for the ops before its barrier",
	[STEP_PIN] = "while its memory was being registered",
	[STEP_TRANSFER] = "during the transfer",
	[STEP_GRANT] = "while its buffers were being granted",
	[STEP_CREDIT] = "while waiting for the peer to have room for a message",
	[STEP_SENT] = "before the peer acknowledged the message",
	[STEP_ANSWER] = "while waiting for the peer's answer",
	[STEP_PULL] = "while reading the reply",
	[STEP_FENCE] = "before the peer confirmed the fence",
	[STEP_EVICT] = "before the peer had let go",
};

const char *refusal_reason(int error)
{
	switch (error) {
	case -ESTALE:
		return "the ticket is stale: its share was revoked or has expired, its owner has "
		       "restarted, or it was granted to another session";
	case -EACCES:
		return "the share does not give the right that the op needs";
	case -ERANGE:
		return "the range is not within the share";
	case -EOPNOTSUPP:
		return "the share is device memory, which this transport cannot reach";
	case -ENOENT:
		return "the peer has exposed nothing under that name";
	case -ENOSYS:
		return "no queue of the peer has subscribed to that method, or to notices";
	case -ENOMSG:
		return "the peer released the call without a reply";
	case -EMSGSIZE:
		return "the message is longer than the peer's max_message or reply buffer";
	case -ENOMEM:
		return "the peer has no memory for the message";
	case -ETIMEDOUT:
	case -ECANCELED:
		return "the peer no longer waits for the message";
	case -EPERM:
		return "the buffer is not registered, and op_registration is off; use haul_alloc() "
		       "or haul_register()";
	case -EFAULT:
		return "the local buffer is not accessible";
	default:
		return "the peer could not carry out the op";
	}
}

struct detail *detail_new(const char *text)
{
	const size_t size = strlen(text) + 1;
	struct detail *detail = malloc(sizeof(*detail) + size);

	if (detail)
		memcpy(detail->text, text, size);
	return detail;
}

void op_init(struct op *op, struct haul_worker *worker)
{
	op->handoff.kind = HANDOFF_OP;
	op->worker = worker;
	list_init(&op->wait);
	list_init(&op->outgoing.call.node);
	list_init(&op->job.node);
}

/* Resumes an op from the top of the worker's loop: not within a transport, and not recursively. */
static void defer(struct op *op)
{
	op->progress.pending++;
	handoff_list_append(&op->worker->deferred, &op->handoff, &op->handoff);
}

/* ---- Finishing ---- */

static COLD void leave_batch(struct op *op)
{
	struct op *barrier = op->progress.barrier;

	if (op->progress.awaited)
		list_for_each (earlier, &op->worker->ops, struct op, active)
			if (earlier->progress.barrier == op)
				earlier->progress.barrier = NULL;
	if (!barrier)
		return;
	barrier->progress.awaited--;
	barrier->progress.barrier_failed |= op->progress.status != 0;
	if (barrier->progress.step == STEP_BARRIER && !barrier->progress.pending &&
	    (!barrier->progress.awaited || barrier->progress.barrier_failed))
		defer(barrier);
}

static COLD void count_failure(struct op_counters *counters, int status)
{
	count(&counters->errors, 1);
	count(&counters->timeouts, status == -ETIMEDOUT);
}

static COLD void finish_own(struct op *op)
{
	struct channel *channel = op->progress.channel;
	struct detail *detail = op->detail;

	op->detail = NULL;
	op->done(op); /* may reuse or free the op */
	free(detail);
	channel_put(channel);
}

static void finish(struct op *op)
{
	struct haul_worker *worker = op->worker;
	struct worker_peer *peer = op->progress.peer;

	ASSERT(!op->progress.pending && list_empty(&op->wait));
	ASSERT(list_empty(&op->outgoing.call.node));
	list_unlink(&op->active);
	if (unlikely(!op->queue)) {
		finish_own(op);
		return;
	}
	if (unlikely(op->progress.barrier || op->progress.awaited))
		leave_batch(op);
	struct op_counters *counters = peer ? &peer->counters->ops : &worker->counters;

	count_latency(counters, op->submitted, worker->now, 1);
	if (unlikely(op->progress.status))
		count_failure(counters, op->progress.status);
	if (likely(op->progress.channel))
		channel_put(op->progress.channel);
	else if (peer)
		worker_peer_put(peer);
	queue_stage(op->queue, &op->handoff);
}

static COLD void untie(struct op *op)
{
	op->progress.pending++;
	grants_end_for(op);
	transfer_untie(op);
	op_drop_pending(op);
}

void op_wind_up(struct op *op)
{
	op->progress.step = STEP_WIND_UP;
	if (unlikely(op->progress.has_ties))
		untie(op);
	else
		finish(op);
}

static void wound_up(struct op *op)
{
	if (op->kind == HAUL_OP_REPLY && op->queue && op->request)
		message_replied(op);
	finish(op);
}

/* ---- Failing ---- */

void job_error_note(struct job_error *job_error, int error)
{
	if (error)
		*job_error = (struct job_error){ error, detail_new(error_text()) };
}

void job_error_blame(struct job_error *job_error, struct op *op)
{
	const struct job_error was = *job_error;

	*job_error = (struct job_error){ 0 };
	if (was.error)
		op_failf(op, was.error, "%s", was.detail ? was.detail->text : "out of memory");
	free(was.detail);
}

static void job_done(struct mail *mail, uint32_t bits)
{
	struct op *op = container_of(mail, struct op, job.done);

	(void)bits;
	job_error_blame(&op->job_error, op);
	op_drop_pending(op);
}

void op_start_job(struct op *op, struct job_thread *job_thread, void (*run)(struct job *job))
{
	mail_init(&op->job.done, job_done);
	op->job.reply_to = &op->worker->mailbox;
	op->job.run = run;
	op->progress.pending++;
	(void)job_thread_add(job_thread,
			     &op->job); /* cannot fail: the engine has started its job threads */
}

/* Takes back whatever need not be waited for. */
static void hurry(struct op *op)
{
	list_remove(&op->wait);
	if (op->progress.channel)
		outbox_withdraw(op);
	if (op->progress.step == STEP_PIN &&
	    job_thread_withdraw(&op->worker->shared->registrar, &op->job))
		op->progress.pending--;
	if (op->progress.step == STEP_GRANT)
		grants_hurry(op);
	if (op->child)
		op_fail(op->child, -ECANCELED, "the call has ended");
}

void op_fail(struct op *op, int error, const char *reason)
{
	if (op->progress.status || op->progress.step == STEP_WIND_UP)
		return;
	op->handoff.kind = HANDOFF_OP;
	op->progress.status = error;
	op->reason = reason;
	op->deadline = op->worker->now + op->worker->shared->config.stop_time;
	op->progress.pending++;
	hurry(op);
	if (op->progress.pending > 1)
		worker_sweep_by(op->worker, op->deadline);
	op_drop_pending(op);
}

void op_failf(struct op *op, int error, const char *format, ...)
{
	char text[2 * HAUL_TEXT_MAX];
	va_list args;

	if (op->progress.status || op->progress.step == STEP_WIND_UP)
		return;
	va_start(args, format);
	(void)vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	op->detail = detail_new(text);
	op_fail(op, error,
		op->detail ? op->detail->text : "it failed, and memory is too short to say why");
}

static void give_up(struct op *op, int error, const char *what)
{
	const struct channel *channel = op->progress.channel;
	const struct worker_peer *peer = channel ? channel->peer : op->progress.peer;
	const char *cause = peer ? peer->snapshot.reason : "";

	if (!*cause && channel && !remote_engine_gate_is_open(channel->remote))
		cause = "the peer has not yet confirmed the fence of a lost lane";
	if (!*cause && channel)
		cause = channel->trouble;
	op_failf(op, error, "%s %s%s%s", what, waiting_for[op->progress.step], *cause ? ": " : "",
		 cause);
}

static void sweep(struct op *op)
{
	struct haul_worker *worker = op->worker;
	const bool cancelled = load_relaxed(&op->progress.cancelled);
	const bool atomic = !op->progress.status && outbox_is_sending_atomic(op);

	if (op->progress.step == STEP_WIND_UP)
		return;
	if (atomic && !op->outgoing.in_stop_time && (cancelled || op->deadline <= worker->now)) {
		op->outgoing.in_stop_time = true;
		op->deadline = worker->now + worker->shared->config.stop_time;
	}
	if (op->deadline > worker->now && (!cancelled || op->progress.status || atomic))
		worker_sweep_by(worker, MAX(op->deadline, worker->now + SWEEP_GAP));
	else if (!op->progress.status)
		give_up(op, cancelled ? -ECANCELED : -ETIMEDOUT,
			cancelled ? "cancelled" : "the deadline passed");
	else if (op->progress.step == STEP_TRANSFER)
		transfer_overstayed(op);
}

void ops_for_each(struct haul_worker *worker, void (*visit)(struct op *op, void *arg), void *arg)
{
	struct list rest; /* a visit may finish any op, or start new ones */

	list_take(&rest, &worker->ops);
	while (!list_empty(&rest)) {
		struct op *op = list_first(&rest, struct op, active);

		list_remove(&op->active);
		list_append(&worker->ops, &op->active);
		visit(op, arg);
	}
}

static void visit_to_sweep(struct op *op, void *arg)
{
	(void)arg;
	sweep(op);
}

void ops_sweep(struct haul_worker *worker)
{
	ops_for_each(worker, visit_to_sweep, NULL);
}

/* ---- Starting ---- */

static void run(struct op *op)
{
	switch (op->kind) {
	case HAUL_OP_READ:
	case HAUL_OP_WRITE:
		transfer_start(op);
		break;
	case HAUL_OP_CAS:
	case HAUL_OP_FAA:
		if (op->ticket.rights & HAUL_ATOMIC_NIC)
			transfer_start(op);
		else
			service_call(op, SERVICE_ATOMIC);
		break;
	case HAUL_OP_LOOKUP:
		service_call(op, SERVICE_LOOKUP);
		break;
	case OP_TELL_REVOKED:
		service_call(op, SERVICE_REVOKED);
		break;
	case HAUL_OP_REVOKE:
	case OP_REVOKE_ALL:
		grants_revoke(op);
		break;
	case HAUL_OP_FENCE:
		worker_peer_fence(op);
		break;
	case HAUL_OP_EVICT:
		worker_peer_evict(op);
		break;
	default: /* a grant, or a message, which may lend */
		grants_open_for(op);
	}
}

static void pass_barrier(struct op *op)
{
	op->progress.step = STEP_BARRIER;
	if (op->progress.barrier_failed)
		op_fail(op, -ECANCELED, "an op before its barrier did not succeed");
	else if (!op->progress.awaited)
		run(op);
}

void op_resume(struct op *op)
{
	if (op->progress.step == STEP_TRANSFER)
		transfer_resume(op);
	else if (op->progress.step == STEP_WIND_UP)
		wound_up(op);
	else if (op->progress.status || op->progress.step == STEP_PULL)
		op_wind_up(op);
	else if (op->progress.step == STEP_BARRIER)
		pass_barrier(op);
	else if (op->progress.step == STEP_PIN)
		transfer_requeue(op);
	else if (op->progress.step == STEP_GRANT)
		grants_opened(op);
}

void op_admitted(struct op *op)
{
	/* A message takes its place in line now, so that a barrier or a loan cannot reorder it. */
	if (op->kind == HAUL_OP_SEND || op->kind == HAUL_OP_CALL)
		outbox_reserve(op);
	pass_barrier(op);
}

/* It counts against its peer, if the worker knows one by that handle. */
static void finish_rejected(struct op *op)
{
	struct worker_peer *peer = op->worker->peers[op->peer_id & op->worker->peer_mask];

	if (peer && peer->id == op->peer_id) {
		op->progress.peer = peer;
		peer->refs++;
	}
	op_wind_up(op);
}

static void start_slowly(struct op *op)
{
	if (op->progress.status)
		finish_rejected(op);
	else if (op->kind == HAUL_OP_REVOKE || op->kind == OP_REVOKE_ALL)
		pass_barrier(op);
	else if (load_relaxed(&op->progress.cancelled))
		give_up(op, -ECANCELED, "cancelled");
	else
		worker_peer_admit(op);
}

void op_start(struct op *op)
{
	struct haul_worker *worker = op->worker;
	struct worker_peer *peer = worker_peer_if_ready(worker, op->peer_id);

	op->handoff.kind = HANDOFF_OP;
	list_append(&worker->ops, &op->active);
	worker_sweep_by(worker, op->deadline);
	if (unlikely(!peer || op->progress.status || load_relaxed(&op->progress.cancelled) ||
		     op->kind > HAUL_OP_CALL)) {
		start_slowly(op);
		return;
	}
	op->progress.peer = peer;
	op->progress.channel = channel_get(peer->home);
	op_admitted(op);
}

void op_spawn(struct op *op, struct channel *channel, unsigned kind, uint64_t deadline,
	      void (*done)(struct op *op))
{
	op->kind = (uint16_t)kind;
	op->flags = 0;
	op->deadline = deadline;
	op->done = done;
	op->progress = (struct op_progress){ .step = STEP_BARRIER,
					     .peer = channel->peer,
					     .channel = channel_get(channel) };
	list_append(&op->worker->ops, &op->active);
	worker_sweep_by(op->worker, deadline);
	defer(op);
	if (channel->dead)
		op_fail(op, -ECONNRESET, "the session has ended");
}
