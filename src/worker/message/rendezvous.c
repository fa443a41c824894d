/*
 * A payload that is too long for a frame is granted by its sender and read by its receiver, when
 * that has room for it. The read is the message's own op, which has the use of the message that
 * message_new() gave. On the worker, but for the job.
 */
#include "base/error.h"
#include "worker/message/message.h"

#define PAYLOAD_ALIGNMENT 4096 /* so that it can go to a disk with O_DIRECT */

static void prepare(struct message *message, const struct segment *into)
{
	struct op *op = &message->op;

	ticket_decode(&op->ticket, rendezvous_ticket(message));
	op->single = (struct segment){ .buf = into->buf,
				       .length = message->public.len,
				       .region = into->region };
	op->segments = &op->single;
	op->count = 1;
	op->length = message->public.len;
}

static void use_block(struct op *op, void *block, bool in_arena)
{
	op->request->block = block;
	op->request->in_arena = in_arena;
	op->single.buf = block;
	if (in_arena) /* a chunk needs no put */
		region_get(op->worker->shared->memory, block, op->length, 0, &op->single.region);
}

/* An application that has filled the arena must not thereby stop its own messages. */
static void allocate_slowly(struct job *job)
{
	struct op *op = container_of(job, struct op, job);
	void *block;

	if (!arena_alloc(op->worker->shared->memory, PAYLOAD_ALIGNMENT, op->length, &block))
		use_block(op, block, true);
	else if (!posix_memalign(&block, PAYLOAD_ALIGNMENT, op->length))
		use_block(op, block, false);
	else
		job_error_note(&op->job_error,
			       fail(-ENOMEM, "out of memory for %ju bytes", (uintmax_t)op->length));
}

static void message_fetched(struct op *op)
{
	struct message *message = op->request;
	struct channel *channel = message->channel;
	const unsigned class = message->public.credit_class;

	message->public.data = message->block;
	message->ready = !op->progress.status && !channel->dead;
	if (!message->ready) {
		if (op->progress.status == -ENOMEM)
			log_line(&op->worker->shared->log, HAUL_LOG_WARNING,
				 "a message is refused: %s", op->reason);
		list_remove(&message->line);
		message_answer(message, op->progress.status, 0);
		message_put(message);
	}
	inbox_advance(channel, class);
}

void rendezvous_start(struct message *message)
{
	struct op *op = &message->op;

	prepare(message, &(struct segment){ 0 });
	op_spawn(op, message->channel, HAUL_OP_READ, message->deadline, message_fetched);
	void *block = arena_take(op->worker->shared->memory, PAYLOAD_ALIGNMENT, op->length);

	if (block)
		use_block(op, block, true);
	else
		op_start_job(op, &op->worker->shared->registrar, allocate_slowly);
}

void rendezvous_release(struct message *message)
{
	struct channel *channel = message->channel;
	const unsigned class = message->public.credit_class;

	if (message->in_arena)
		arena_free(message->worker->shared->memory, message->block);
	else
		free(message->block);
	message->block = NULL;
	channel->in.fetched_bytes[class] -= message->public.len;
	inbox_advance(channel, class);
}

static void reply_pulled(struct op *op)
{
	struct message *message = op->request;
	struct op *call = message->parent;
	const int error = op->progress.status;

	call->child = NULL;
	if (error)
		op_failf(call, error, "cannot read the reply: %s", op->reason);
	op_drop_pending(call);
	message_answer(message, error, 0);
	message_put(message);
}

void rendezvous_reply(struct message *message, struct op *call)
{
	message->parent = call;
	call->progress.step = STEP_PULL;
	call->progress.pending++;
	call->child = &message->op;
	prepare(message, &call->reply);
	op_spawn(&message->op, message->channel, HAUL_OP_READ, NEVER, reply_pulled);
}
