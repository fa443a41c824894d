/*
 * What an op may need before a device can carry it: registration of its own memory, or a key for a
 * device that the peer did not have when it made the ticket. On the worker, but for the jobs.
 */
#include "worker/message/service.h"
#include "worker/rma/transfer.h"

static struct op *job_op(struct job *job)
{
	return container_of(job, struct op, job);
}

static void pin_segments(struct job *job)
{
	struct op *op = job_op(job);

	for (struct segment *at = op->segments; at < op->segments + op->count; at++) {
		if (at->region || at->length <= BOUNCE_MAX)
			continue;
		const int error =
			region_register_temporary(op->worker->shared->memory, at->buf, at->length,
						  op->kind == HAUL_OP_WRITE, &at->region);

		if (error) {
			job_error_note(&op->job_error, error);
			return;
		}
	}
}

static bool is_pinned(const struct segment *segment)
{
	return segment->region && segment->region->kind == REGION_TEMPORARY;
}

static void unpin_segments(struct job *job)
{
	struct op *op = job_op(job);

	for (struct segment *at = op->segments; at < op->segments + op->count; at++) {
		if (is_pinned(at)) {
			region_deregister_temporary(at->region);
			at->region = NULL;
		}
	}
}

/* A detour waits for the op's slices, the last of which brings it back here. */
void transfer_pin(struct op *op)
{
	if (!op->worker->shared->config.op_registration) {
		op_fail(op, -EPERM, refusal_reason(-EPERM));
	} else if (!op->progress.pending) {
		op->progress.step = STEP_PIN;
		op->progress.has_ties = true;
		op_start_job(op, &op->worker->shared->registrar, pin_segments);
	}
}

void transfer_untie(struct op *op)
{
	uint32_t pinned = 0;

	if (op->hold)
		hold_drop(op->hold);
	op->hold = NULL;
	for (uint32_t i = 0; i < op->count; i++)
		pinned += is_pinned(&op->segments[i]);
	if (!pinned)
		return;
	count(&op->progress.peer->counters->ops.op_registrations, pinned);
	op_start_job(op, &op->worker->shared->revoker, unpin_segments);
}

static void take_keys(struct op *op, const struct ticket *fresh)
{
	if (fresh->instance != op->ticket.instance || fresh->share != op->ticket.share)
		return;
	op->ticket.epoch = fresh->epoch;
	op->ticket.key_mask = fresh->key_mask;
	memcpy(op->ticket.keys, fresh->keys, sizeof(fresh->keys));
}

bool transfer_rekey(struct op *op, const struct lane *io)
{
	const struct ticket *known = op->progress.peer->fresh;

	if (op->ticket.holder || op->progress.rekeyed)
		return false;
	if (known)
		take_keys(op, &known[op->ticket.share % FRESH_TICKETS]);
	if (ticket_opens(&op->ticket, io))
		transfer_requeue(op);
	else if (!op->progress.pending)
		service_call(op, SERVICE_REKEY);
	return true;
}

void transfer_rekeyed(struct op *op, const struct ticket *fresh)
{
	struct worker_peer *peer = op->progress.peer;

	if (!peer->fresh)
		peer->fresh = calloc(FRESH_TICKETS, sizeof(*fresh));
	if (peer->fresh)
		peer->fresh[fresh->share % FRESH_TICKETS] = *fresh;
	take_keys(op, fresh);
	op->progress.rekeyed = true;
	transfer_requeue(op);
}
