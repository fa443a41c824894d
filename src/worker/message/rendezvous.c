/* Reads the payload of a long message or reply. On the worker, except for the job. */
#include "worker/message/rendezvous.h"

#include "base/error.h"
#include "worker/core/op_job.h"
#include "worker/message/push.h"
#include "worker/path/admit.h"
#include "worker/rma/transfer.h"

#define PAYLOAD_ALIGNMENT 4096 /* so that it can go to a disk with O_DIRECT */

static void rendezvous_use_buffer(struct op *op, void *buf, struct haul_region *region)
{
	op->single.buf = buf;
	op->single.region = region;
	op->single.flags = region_slice_flags(region);
}

static void rendezvous_fetch(struct message *message, unsigned kind)
{
	struct op *op = message->op;

	message_move(message, MESSAGE_FETCHING);
	/* The payload's ticket comes after those of the loans. */
	ticket_decode(&op->rma.ticket, &message->public.tickets[message->public.count]);
	op->single.kind = SLICE_READ;
	op->single.length = message->public.len;
	op_spawn(op, message->origin.channel, kind, message->deadline);
}

/* ---- Messages ---- */

static void rendezvous_use_block(struct message *message, void *block, bool in_arena)
{
	struct haul_region *chunk = NULL; /* it needs no region_put() */

	message->public.data = message->block = block;
	message->block_in_arena = in_arena;
	if (in_arena)
		region_get(message->origin.worker->shared->memory, block, message->public.len, 0,
			   &chunk);
	rendezvous_use_buffer(message->op, block, chunk);
}

void rendezvous_fetch_message(struct message *message)
{
	const uint64_t length = message->public.len;
	const void *pushed = push_find(message->origin.channel, message->call, length);
	void *block = arena_take(message->origin.worker->shared->memory, PAYLOAD_ALIGNMENT, length);

	if (block)
		rendezvous_use_block(message, block, true);
	if (block && pushed) {
		memcpy(block, pushed, length);
		message_move(message, MESSAGE_READY);
		return;
	}
	if (!block)
		rendezvous_use_buffer(message->op, NULL, NULL);
	rendezvous_fetch(message, OP_KIND_FETCH_MESSAGE);
}

/* It falls back on the heap, so that an application that fills the arena still gets messages. */
static int rendezvous_allocate_job(struct op *op)
{
	void *block;

	if (!arena_alloc(op->worker->shared->memory, PAYLOAD_ALIGNMENT, op->single.length, &block))
		rendezvous_use_block(op->message, block, true);
	else if (!posix_memalign(&block, PAYLOAD_ALIGNMENT, op->single.length))
		rendezvous_use_block(op->message, block, false);
	else
		return fail(-ENOMEM, "out of memory for %ju bytes", (uintmax_t)op->single.length);
	return 0;
}

void rendezvous_allocate(struct op *op)
{
	if (op->message->block) {
		transfer_start(op);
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
	const void *pushed = push_find(message->origin.channel, message->call, message->public.len);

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
	rendezvous_use_buffer(message->op, buffer->buf, buffer->region);
	rendezvous_fetch(message, OP_KIND_FETCH_REPLY);
}

void rendezvous_reply_fetched(struct op *op)
{
	struct message *message = op->message;
	struct op *call = message->caller;

	call->call.child = NULL;
	if (op->status)
		op_failf(call, op->status, "cannot read the reply: %s", op->reason);
	op_drop_pending(call);
	message_answer(message, op->status, 0);
	message_release(message);
}
