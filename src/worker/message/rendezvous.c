/* Reads the payload of a long message or reply. On the worker, except for the job. */
#include "worker/message/rendezvous.h"

#include "base/error.h"
#include "worker/core/op_job.h"
#include "worker/path/admit.h"
#include "worker/rma/transfer.h"

#define PAYLOAD_ALIGNMENT 4096 /* so that it can go to a disk with O_DIRECT */

static void rendezvous_fetch(struct message *message, unsigned kind, const struct segment *into)
{
	struct op *op = message->op;

	message_move(message, MESSAGE_FETCHING);
	/* The payload's ticket comes after those of the loans. */
	ticket_decode(&op->rma.ticket, &message->public.tickets[message->public.count]);
	op->single = (struct segment){ .buf = into->buf,
				       .length = message->public.len,
				       .region = into->region };
	op->segments = &op->single;
	op->count = 1;
	op->length = message->public.len;
	op_spawn(op, message->channel, kind, message->deadline);
}

/* ---- Messages ---- */

void rendezvous_fetch_message(struct message *message)
{
	rendezvous_fetch(message, OP_KIND_FETCH_MESSAGE, &(struct segment){ 0 });
}

static void rendezvous_use_block(struct op *op, void *block, bool in_arena)
{
	op->message->block = block;
	op->message->block_in_arena = in_arena;
	op->single.buf = block;
	if (in_arena) /* the region is a chunk, which needs no region_put() */
		region_get(op->worker->shared->memory, block, op->length, 0, &op->single.region);
}

/* It falls back on the heap, so that an application that fills the arena still gets messages. */
static int rendezvous_allocate_job(struct op *op)
{
	void *block;

	if (!arena_alloc(op->worker->shared->memory, PAYLOAD_ALIGNMENT, op->length, &block))
		rendezvous_use_block(op, block, true);
	else if (!posix_memalign(&block, PAYLOAD_ALIGNMENT, op->length))
		rendezvous_use_block(op, block, false);
	else
		return fail(-ENOMEM, "out of memory for %ju bytes", (uintmax_t)op->length);
	return 0;
}

void rendezvous_allocate(struct op *op)
{
	struct engine_shared *shared = op->worker->shared;
	void *block = arena_take(shared->memory, PAYLOAD_ALIGNMENT, op->length);

	if (block) {
		rendezvous_use_block(op, block, true);
		transfer_start(op);
	} else {
		op_move(op, OP_ALLOCATING);
		op_job_start(op, &shared->registrar, rendezvous_allocate_job);
	}
}

void rendezvous_free_block(struct message *message)
{
	if (message->block_in_arena)
		arena_free(message->worker->shared->memory, message->block);
	else
		free(message->block);
	message->block = NULL;
	message->block_in_arena = false;
}

/* ---- Replies ---- */

void rendezvous_fetch_reply(struct message *message, struct op *call)
{
	message->caller = call;
	op_move(call, OP_FETCHING_REPLY);
	call->pending++;
	call->call.child = message->op;
	rendezvous_fetch(message, OP_KIND_FETCH_REPLY, &call->call.reply);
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
