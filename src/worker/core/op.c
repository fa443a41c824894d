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
	[STEP_LINK] = "while waiting for the peer",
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
	op->parcel.kind = PARCEL_OP;
	op->worker = worker;
	list_init(&op->wait);
	list_init(&op->letter.call.node);
	list_init(&op->errand.node);
}

/* Resumes an op from the top of the worker's loop: not within a transport, and not recursively. */
static void defer(struct op *op)
{
	op->now.busy++;
	chain_append(&op->worker->deferred, &op->parcel, &op->parcel);
}

/* ---- Finishing ---- */

static COLD void leave_batch(struct op *op)
{
	struct op *barrier = op->now.barrier;

	if (op->now.awaited)
		list_for_each (earlier, &op->worker->ops, struct op, active)
			if (earlier->now.barrier == op)
				earlier->now.barrier = NULL;
	if (!barrier)
		return;
	barrier->now.awaited--;
	barrier->now.doomed |= op->now.status != 0;
	if (barrier->now.step == STEP_BARRIER && !barrier->now.busy &&
	    (!barrier->now.awaited || barrier->now.doomed))
		defer(barrier);
}

static COLD void count_failure(struct op_counters *counters, int status)
{
	count(&counters->errors, 1);
	count(&counters->timeouts, status == -ETIMEDOUT);
}

static COLD void finish_own(struct op *op)
{
	struct channel *channel = op->now.channel;
	struct detail *detail = op->detail;

	op->detail = NULL;
	op->done(op); /* may reuse or free the op */
	free(detail);
	channel_put(channel);
}

static void finish(struct op *op)
{
	struct haul_worker *worker = op->worker;
	struct link *link = op->now.link;

	list_unlink(&op->active);
	if (unlikely(!op->queue)) {
		finish_own(op);
		return;
	}
	if (unlikely(op->now.barrier || op->now.awaited))
		leave_batch(op);
	struct op_counters *counters = link ? &link->tally->ops : &worker->counters;

	count_latency(counters, op->submitted, worker->now, 1);
	if (unlikely(op->now.status))
		count_failure(counters, op->now.status);
	if (likely(op->now.channel))
		channel_put(op->now.channel);
	else if (link)
		link_put(link);
	queue_stage(op->queue, &op->parcel);
}

static COLD void untie(struct op *op)
{
	op->now.busy++;
	grants_end_for(op);
	transfer_untie(op);
	op_unbusy(op);
}

void op_wind_up(struct op *op)
{
	op->now.step = STEP_WIND_UP;
	if (unlikely(op->now.has_ties))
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

void mishap_note(struct mishap *mishap, int error)
{
	if (error)
		*mishap = (struct mishap){ error, detail_new(error_text()) };
}

void mishap_blame(struct mishap *mishap, struct op *op)
{
	const struct mishap was = *mishap;

	*mishap = (struct mishap){ 0 };
	if (was.error)
		op_failf(op, was.error, "%s", was.detail ? was.detail->text : "out of memory");
	free(was.detail);
}

static void errand_done(struct mail *mail, uint32_t bits)
{
	struct op *op = container_of(mail, struct op, errand.done);

	(void)bits;
	mishap_blame(&op->mishap, op);
	op_unbusy(op);
}

void op_errand(struct op *op, struct runner *runner, void (*run)(struct errand *errand))
{
	mail_init(&op->errand.done, errand_done);
	op->errand.reply_to = &op->worker->mailbox;
	op->errand.run = run;
	op->now.busy++;
	(void)runner_add(runner, &op->errand); /* cannot fail: the engine has started its runners */
}

/* Takes back whatever need not be waited for. */
static void hurry(struct op *op)
{
	list_remove(&op->wait);
	if (op->now.channel)
		outbox_withdraw(op);
	if (op->now.step == STEP_PIN && runner_withdraw(&op->worker->hub->registrar, &op->errand))
		op->now.busy--;
	if (op->now.step == STEP_GRANT)
		grants_hurry(op);
	if (op->child)
		op_fail(op->child, -ECANCELED, "the call has ended");
}

void op_fail(struct op *op, int error, const char *reason)
{
	if (op->now.status || op->now.step == STEP_WIND_UP)
		return;
	op->parcel.kind = PARCEL_OP;
	op->now.status = error;
	op->reason = reason;
	op->deadline = op->worker->now + op->worker->hub->config.stop_time;
	op->now.busy++;
	hurry(op);
	if (op->now.busy > 1)
		worker_sweep_by(op->worker, op->deadline);
	op_unbusy(op);
}

void op_failf(struct op *op, int error, const char *format, ...)
{
	char text[2 * HAUL_TEXT_MAX];
	va_list args;

	if (op->now.status || op->now.step == STEP_WIND_UP)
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
	const struct channel *channel = op->now.channel;
	const struct link *link = channel ? channel->link : op->now.link;
	const char *cause = link ? link->view.reason : "";

	if (!*cause && channel && !remote_gate_is_open(channel->remote))
		cause = "the peer has not yet confirmed the fence of a lost lane";
	if (!*cause && channel)
		cause = channel->trouble;
	op_failf(op, error, "%s %s%s%s", what, waiting_for[op->now.step], *cause ? ": " : "",
		 cause);
}

static void sweep(struct op *op)
{
	struct haul_worker *worker = op->worker;
	const bool cancelled = load_relaxed(&op->now.cancelled);
	const bool atomic = !op->now.status && outbox_is_sending_atomic(op);

	if (op->now.step == STEP_WIND_UP)
		return;
	if (atomic && !op->letter.graced && (cancelled || op->deadline <= worker->now)) {
		op->letter.graced = true;
		op->deadline = worker->now + worker->hub->config.stop_time;
	}
	if (op->deadline > worker->now && (!cancelled || op->now.status || atomic))
		worker_sweep_by(worker, MAX(op->deadline, worker->now + SWEEP_GAP));
	else if (!op->now.status)
		give_up(op, cancelled ? -ECANCELED : -ETIMEDOUT,
			cancelled ? "cancelled" : "the deadline passed");
	else if (op->now.step == STEP_TRANSFER)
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
		link_fence(op);
		break;
	case HAUL_OP_EVICT:
		link_evict(op);
		break;
	default: /* a grant, or a message, which may lend */
		grants_open_for(op);
	}
}

static void pass_barrier(struct op *op)
{
	op->now.step = STEP_BARRIER;
	if (op->now.doomed)
		op_fail(op, -ECANCELED, "an op before its barrier did not succeed");
	else if (!op->now.awaited)
		run(op);
}

void op_resume(struct op *op)
{
	if (op->now.step == STEP_TRANSFER)
		transfer_resume(op);
	else if (op->now.step == STEP_WIND_UP)
		wound_up(op);
	else if (op->now.status || op->now.step == STEP_PULL)
		op_wind_up(op);
	else if (op->now.step == STEP_BARRIER)
		pass_barrier(op);
	else if (op->now.step == STEP_PIN)
		transfer_requeue(op);
	else if (op->now.step == STEP_GRANT)
		grants_opened(op);
}

void op_linked(struct op *op)
{
	/* A message takes its place in line now, so that a barrier or a loan cannot reorder it. */
	if (op->kind == HAUL_OP_SEND || op->kind == HAUL_OP_CALL)
		outbox_reserve(op);
	pass_barrier(op);
}

/* It counts against its peer, if the worker knows one by that handle. */
static void finish_rejected(struct op *op)
{
	struct link *link = op->worker->links[op->peer & op->worker->link_mask];

	if (link && link->id == op->peer) {
		op->now.link = link;
		link->refs++;
	}
	op_wind_up(op);
}

static void start_slowly(struct op *op)
{
	if (op->now.status)
		finish_rejected(op);
	else if (op->kind == HAUL_OP_REVOKE || op->kind == OP_REVOKE_ALL)
		pass_barrier(op);
	else if (load_relaxed(&op->now.cancelled))
		give_up(op, -ECANCELED, "cancelled");
	else
		link_admit(op);
}

void op_start(struct op *op)
{
	struct haul_worker *worker = op->worker;
	struct link *link = link_if_ready(worker, op->peer);

	op->parcel.kind = PARCEL_OP;
	list_append(&worker->ops, &op->active);
	worker_sweep_by(worker, op->deadline);
	if (unlikely(!link || op->now.status || load_relaxed(&op->now.cancelled) ||
		     op->kind > HAUL_OP_CALL)) {
		start_slowly(op);
		return;
	}
	op->now.link = link;
	op->now.channel = channel_get(link->home);
	op_linked(op);
}

void op_spawn(struct op *op, struct channel *channel, unsigned kind, uint64_t deadline,
	      void (*done)(struct op *op))
{
	op->kind = (uint16_t)kind;
	op->flags = 0;
	op->deadline = deadline;
	op->done = done;
	op->now = (struct op_state){ .step = STEP_BARRIER,
				     .link = channel->link,
				     .channel = channel_get(channel) };
	list_append(&op->worker->ops, &op->active);
	worker_sweep_by(op->worker, deadline);
	defer(op);
	if (channel->dead)
		op_fail(op, -ECONNRESET, "the session has ended");
}
