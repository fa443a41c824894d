/* Reads the payload of a long message or reply. On the worker, except for the job. */
#include "worker/message/rendezvous.h"

#include "base/error.h"
#include "worker/core/op_job.h"
#include "worker/message/push.h"
#include "worker/message/sum.h"
#include "worker/path/admit.h"
#include "worker/rma/transfer.h"

#define PAYLOAD_ALIGNMENT 4096 /* so that it can go to a disk with O_DIRECT */

uint64_t rendezvous_length(const struct frame *frame)
{
	uint64_t length = frame->length;
	struct ticket ticket;

	for (size_t i = 1; i <= frame_fetched(frame); i++)
		if (!ticket_decode(&ticket, frame->payload - i * sizeof(ticket)) ||
		    !ticket.length || __builtin_add_overflow(length, ticket.length, &length))
			return 0;
	return length;
}

void rendezvous_prepare(struct message *message, const struct frame *frame, uint64_t length)
{
	message->public.len = length;
	message->public.count -= frame_fetched(frame);
	message->fetch.inlined = (uint32_t)frame->length;
	message->fetch.count = (uint8_t)frame_fetched(frame);
}

static void rendezvous_use_buffer(struct message *message, void *buf, struct haul_region *region)
{
	message->public.data = buf;
	message->fetch.region = region;
}

static void rendezvous_fetch(struct message *message, unsigned kind)
{
	message_move(message, MESSAGE_FETCHING);
	message->fetch.next = 0;
	message->fetch.filled = message->fetch.inlined;
	op_spawn(message->op, message->origin.channel, kind, message->deadline);
}

/* Only a payload that is one plain range is ever pushed. */
static const void *rendezvous_pushed(const struct message *message)
{
	return message->flags & FRAME_TRAILED
		       ? NULL
		       : push_find(message->origin.channel, message->call, message->public.len);
}

static void rendezvous_step(struct op *op)
{
	struct message *message = op->message;
	/* The payload's tickets come after those of the loans, and its first bytes after them. */
	const struct haul_ticket *tickets = &message->public.tickets[message->public.count];

	op->single.buf = message->public.data;
	op->single.length = message->public.len;
	op->single.region = message->fetch.region;
	op->single.flags = region_slice_flags(op->single.region);
	op->single.kind = SLICE_READ;
	if (message->fetch.next == message->fetch.count) {
		sum_start(op);
		return;
	}
	if (!message->fetch.next)
		memcpy(op->single.buf, tickets + message->fetch.count, message->fetch.inlined);
	ticket_decode(&op->rma.ticket, &tickets[message->fetch.next]);
	/* On shared memory, the sender may have changed the ticket since its length was counted. */
	if (!range_fits(message->fetch.filled, op->rma.ticket.length, message->public.len)) {
		op_fail(op, -EINVAL, "the message's tickets are longer than the message");
		return;
	}
	op->single.buf += message->fetch.filled;
	op->single.length = op->rma.ticket.length;
	message->fetch.filled += op->single.length;
	transfer_start(op);
}

bool rendezvous_goes_on(struct op *op)
{
	struct message *message = op->message;
	const unsigned steps = message->fetch.count + !!(message->flags & FRAME_SUMMED);

	if (op->status || message->recalled || ++message->fetch.next == steps)
		return false;
	op_spawn(op, message->origin.channel, op->kind, message->deadline);
	return true;
}

/* ---- Messages ---- */

static void rendezvous_use_block(struct message *message, void *block, bool in_arena)
{
	struct haul_region *chunk = NULL; /* it needs no region_put() */

	message->block = block;
	message->block_in_arena = in_arena;
	if (in_arena)
		region_get(message->origin.worker->shared->memory, block, message->public.len, 0,
			   &chunk);
	rendezvous_use_buffer(message, block, chunk);
}

void rendezvous_fetch_message(struct message *message)
{
	const uint64_t length = message->public.len;
	const void *pushed = rendezvous_pushed(message);
	void *block = arena_take(message->origin.worker->shared->memory, PAYLOAD_ALIGNMENT, length);

	if (block)
		rendezvous_use_block(message, block, true);
	if (block && pushed) {
		memcpy(block, pushed, length);
		message_move(message, MESSAGE_READY);
		return;
	}
	rendezvous_fetch(message, OP_KIND_FETCH_MESSAGE);
}

/* It falls back on the heap, so that an application that fills the arena still gets messages. */
static int rendezvous_allocate_job(struct op *op)
{
	const uint64_t length = op->message->public.len;
	void *block;

	if (!arena_alloc(op->worker->shared->memory, PAYLOAD_ALIGNMENT, length, &block))
		rendezvous_use_block(op->message, block, true);
	else if (!posix_memalign(&block, PAYLOAD_ALIGNMENT, length))
		rendezvous_use_block(op->message, block, false);
	else
		return fail(-ENOMEM, "out of memory for %ju bytes", (uintmax_t)length);
	return 0;
}

void rendezvous_start(struct op *op)
{
	if (op->message->block || op->kind == OP_KIND_FETCH_REPLY) {
		rendezvous_step(op);
	} else {
		op_move(op, OP_ALLOCATING);
		op_job_start(op, &op->worker->shared->registrar, rendezvous_allocate_job);
	}
}

void rendezvous_free_block(struct message *message)
{
	if (message->block_in_arena)
		arena_free(message->origin.worker->shared->memory, message->block);
	else
		free(message->block);
	message->block = NULL;
	message->block_in_arena = false;
}

/* ---- Replies ---- */

void rendezvous_fetch_reply(struct message *message, struct op *call)
{
	const struct loan *buffer = &call->call.reply;
	const void *pushed = rendezvous_pushed(message);

	if (pushed) {
		memcpy(buffer->buf, pushed, message->public.len);
		op_end(call);
		message_answer(message, 0, 0);
		message->op->outgoing.may_linger =
			true; /* the call's result should not wait for it */
		message_release(message);
		return;
	}
	message->caller = call;
	op_move(call, OP_FETCHING_REPLY);
	call->pending++;
	call->call.child = message->op;
	rendezvous_use_buffer(message, buffer->buf, buffer->region);
	rendezvous_fetch(message, OP_KIND_FETCH_REPLY);
}

void rendezvous_reply_fetched(struct op *op)
{
	struct message *message = op->message;
	struct op *call = message->caller;

	if (rendezvous_goes_on(op)) {
		if (call->status)
			op_fail(op, -ECANCELED, "the call has ended");
		return;
	}
	call->call.child = NULL;
	call->checksum = message->sum;
	if (op->status)
		op_failf(call, op->status, "cannot read the reply: %s", op->reason);
	op_drop_pending(call);
	message_answer(message, op->status, 0);
	message_release(message);
}
