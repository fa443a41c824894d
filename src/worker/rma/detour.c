/*
 * What an op may need before a device can carry it: registration of its own memory, or a key for a
 * device that the peer did not have when it made the ticket. On the worker, but for the errands.
 */
#include "worker/message/service.h"
#include "worker/rma/transfer.h"

static struct op *errand_op(struct errand *errand)
{
	return container_of(errand, struct op, errand);
}

static void pin_segments(struct errand *errand)
{
	struct op *op = errand_op(errand);

	for (struct segment *at = op->segments; at < op->segments + op->count; at++) {
		if (at->region || at->length <= BOUNCE_MAX)
			continue;
		const int error = region_pin(op->worker->hub->memory, at->buf, at->length,
					     op->kind == HAUL_OP_WRITE, &at->region);

		if (error) {
			mishap_note(&op->mishap, error);
			return;
		}
	}
}

static bool is_pinned(const struct segment *segment)
{
	return segment->region && segment->region->kind == REGION_TEMPORARY;
}

static void unpin_segments(struct errand *errand)
{
	struct op *op = errand_op(errand);

	for (struct segment *at = op->segments; at < op->segments + op->count; at++) {
		if (is_pinned(at)) {
			region_unpin(at->region);
			at->region = NULL;
		}
	}
}

/* A detour waits for the op's slices, the last of which brings it back here. */
void transfer_pin(struct op *op)
{
	if (!op->worker->hub->config.op_registration) {
		op_fail(op, -EPERM, refusal_reason(-EPERM));
	} else if (!op->now.busy) {
		op->now.step = STEP_PIN;
		op->now.has_ties = true;
		op_errand(op, &op->worker->hub->registrar, pin_segments);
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
	count(&op->now.link->tally->ops.op_registrations, pinned);
	op_errand(op, &op->worker->hub->revoker, unpin_segments);
}

static void take_keys(struct op *op, const struct ticket *fresh)
{
	if (fresh->instance != op->ticket.instance || fresh->share != op->ticket.share)
		return;
	op->ticket.epoch = fresh->epoch;
	op->ticket.key_mask = fresh->key_mask;
	memcpy(op->ticket.keys, fresh->keys, sizeof(fresh->keys));
}

bool transfer_rekey(struct op *op, const struct lane *lane)
{
	const struct ticket *known = op->now.link->fresh;

	if (op->ticket.holder || op->now.rekeyed)
		return false;
	if (known)
		take_keys(op, &known[op->ticket.share % FRESH_TICKETS]);
	if (ticket_opens(&op->ticket, lane))
		transfer_requeue(op);
	else if (!op->now.busy)
		service_call(op, SERVICE_REKEY);
	return true;
}

void transfer_rekeyed(struct op *op, const struct ticket *fresh)
{
	struct link *link = op->now.link;

	if (!link->fresh)
		link->fresh = calloc(FRESH_TICKETS, sizeof(*fresh));
	if (link->fresh)
		link->fresh[fresh->share % FRESH_TICKETS] = *fresh;
	take_keys(op, fresh);
	op->now.rekeyed = true;
	transfer_requeue(op);
}
