/* Gets and releases the keys that a transfer needs. On the worker, except for the jobs. */
#include "worker/rma/keys.h"

#include "worker/core/op_job.h"
#include "worker/path/scheduler.h"
#include "worker/rma/atomic.h"

/* ---- Local keys ---- */

static bool segment_is_temporary(const struct slice *segment)
{
	return segment->region && segment->region->kind == REGION_TEMPORARY;
}

static int keys_register_job(struct op *op)
{
	for (struct slice *at = op_segments(op); at < op_segments_end(op); at++) {
		if (at->region || at->length <= BOUNCE_MAX)
			continue;
		const int error =
			region_register_temporary(op->worker->shared->memory, at->buf, at->length,
						  op->kind == HAUL_OP_WRITE, &at->region);
		if (error)
			return error;
		at->flags =
			(at->flags & (uint8_t)~SLICE_UNREGISTERED) | region_slice_flags(at->region);
		op->single.flags |= at->flags & SLICE_CHOOSY;
	}
	return 0;
}

static int keys_deregister_job(struct op *op)
{
	for (struct slice *at = op_segments(op); at < op_segments_end(op); at++) {
		if (segment_is_temporary(at)) {
			region_deregister_temporary(at->region);
			at->region = NULL;
		}
	}
	return 0;
}

void keys_register(struct op *op)
{
	struct engine_shared *shared = op->worker->shared;

	if (!shared->config.op_registration) {
		op_fail(op, -EPERM, refusal_reason(-EPERM));
	} else if (!op->pending) {
		op_move(op, OP_REGISTERING);
		op->has_resources = true;
		op_job_start(op, &shared->registrar, keys_register_job);
	}
}

inline int keys_hold(struct op *op, const struct channel *channel)
{
	const struct ticket *ticket = &op->rma.ticket;

	if (ticket->instance != channel->instance || ticket->holder != channel->wire_id)
		return -ESTALE;
	const int error = remote_engine_hold(channel->remote, ticket->share, &op->rma.hold);

	op->has_hold = !error;
	return error;
}

bool keys_hold_ordinary(struct op *op, const struct channel *channel)
{
	return !op->rma.ticket.peculiar && !keys_hold(op, channel);
}

void keys_release(struct op *op)
{
	uint32_t registered = 0;

	for (const struct slice *at = op_segments(op); at < op_segments_end(op); at++)
		registered += segment_is_temporary(at);
	if (!registered)
		return;
	ASSERT(op->job); /* so the next call cannot fail */
	worker_peer_count_registrations(op->channel->peer, registered);
	op_job_start(op, &op->worker->shared->revoker, keys_deregister_job);
}

/* ---- Remote keys ---- */

static struct ticket *keys_cached(const struct op *op, uint32_t part)
{
	struct ticket *cache = op->channel->peer->fresh;

	return cache ? &cache[(op->rma.ticket.share + part) % FRESH_TICKETS] : NULL;
}

static void ticket_take_keys(struct ticket *ticket, const struct ticket *fresh, uint32_t part)
{
	if (!fresh || fresh->instance != ticket->instance || fresh->share != ticket->share ||
	    fresh->part != part || fresh->epoch < ticket->epoch)
		return;
	ticket->epoch = fresh->epoch;
	ticket->key_mask = fresh->key_mask;
	ticket->part = part;
	memcpy(ticket->keys, fresh->keys, sizeof(fresh->keys));
}

uint32_t keys_part(const struct op *op)
{
	const struct slice *segment = op->segment;

	return ticket_part_at(&op->rma.ticket, segment->offset + op->cursor - segment->position);
}

/* A grant is too brief to be worth renewing for a new device. */
static bool keys_are_stale(const struct op *op, const struct worker_lane *lane)
{
	const struct ticket *ticket = &op->rma.ticket;

	return ticket->part != keys_part(op) ||
	       (ticket->epoch < lane->key_epoch && !ticket->holder && !op->rekeyed &&
		!op_is_atomic(op));
}

bool keys_renew(struct op *op, const struct worker_lane *lane)
{
	const uint32_t part = keys_part(op);

	if (!keys_are_stale(op, lane))
		return false;
	/* Slices that are out still need the keys of their own part. */
	if (!op->pending || !op->rma.ticket.part_bits)
		ticket_take_keys(&op->rma.ticket, keys_cached(op, part), part);
	if (!keys_are_stale(op, lane))
		return false;
	if (!op->pending) {
		op_move(op, OP_NEEDS_KEYS);
		op_wake(op);
	}
	return true;
}

void keys_renewed(struct op *op, const struct ticket *fresh)
{
	struct worker_peer *peer = op->channel->peer;
	const uint32_t part = keys_part(op);

	ticket_take_keys(&op->rma.ticket, fresh, part);
	if (op->rma.ticket.part != part) {
		op_fail(op, -EPROTO, "the peer's answer has the keys of another part of the share");
		return;
	}
	if (!peer->fresh)
		peer->fresh = calloc(FRESH_TICKETS, sizeof(*fresh));
	if (peer->fresh)
		*keys_cached(op, part) = *fresh;
	if (op_is_atomic(op)) /* the request has overwritten this */
		op->rma.operands.compare = op->rma.atomic.compare;
	op->rekeyed = true;
	op_move(op, OP_POSTING);
	scheduler_add_transfer(op);
}
