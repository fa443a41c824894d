/*
 * A payload that is too long for a frame is granted by its sender and read by its receiver, when
 * that has room for it. The read is the message's own op, which has the use of the message that
 * message_new() gave. On the worker, but for the errand.
 */
#include "base/error.h"
#include "worker/message/message.h"

#define PAYLOAD_ALIGNMENT 4096 /* so that it can go to a disk with O_DIRECT */

static void prepare(struct message *message, const struct segment *into)
{
	struct op *op = &message->op;

	ticket_decode(&op->ticket, pull_ticket(message));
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
		region_get(op->worker->hub->memory, block, op->length, 0, &op->single.region);
}

/* An application that has filled the arena must not thereby stop its own messages. */
static void allocate_slowly(struct errand *errand)
{
	struct op *op = container_of(errand, struct op, errand);
	void *block;

	if (!arena_alloc(op->worker->hub->memory, PAYLOAD_ALIGNMENT, op->length, &block))
		use_block(op, block, true);
	else if (!posix_memalign(&block, PAYLOAD_ALIGNMENT, op->length))
		use_block(op, block, false);
	else
		mishap_note(&op->mishap,
			    fail(-ENOMEM, "out of memory for %ju bytes", (uintmax_t)op->length));
}

static void pulled(struct op *op)
{
	struct message *message = op->request;
	struct channel *channel = message->channel;
	const unsigned class = message->public.credit_class;

	message->public.data = message->block;
	message->ready = !op->now.status && !channel->dead;
	if (!message->ready) {
		if (op->now.status == -ENOMEM)
			log_line(&op->worker->hub->log, HAUL_LOG_WARNING,
				 "a message is refused: %s", op->reason);
		list_remove(&message->line);
		message_answer(message, op->now.status, 0);
		message_put(message);
	}
	inbox_advance(channel, class);
}

void pull_start(struct message *message)
{
	struct op *op = &message->op;

	prepare(message, &(struct segment){ 0 });
	op_spawn(op, message->channel, HAUL_OP_READ, message->deadline, pulled);
	void *block = arena_take(op->worker->hub->memory, PAYLOAD_ALIGNMENT, op->length);

	if (block)
		use_block(op, block, true);
	else
		op_errand(op, &op->worker->hub->registrar, allocate_slowly);
}

void pull_release(struct message *message)
{
	struct channel *channel = message->channel;
	const unsigned class = message->public.credit_class;

	if (message->in_arena)
		arena_free(message->worker->hub->memory, message->block);
	else
		free(message->block);
	message->block = NULL;
	channel->in.pulled[class] -= message->public.len;
	inbox_advance(channel, class);
}

static void reply_pulled(struct op *op)
{
	struct message *message = op->request;
	struct op *call = message->parent;
	const int error = op->now.status;

	call->child = NULL;
	if (error)
		op_failf(call, error, "cannot read the reply: %s", op->reason);
	op_unbusy(call);
	message_answer(message, error, 0);
	message_put(message);
}

void pull_reply(struct message *message, struct op *call)
{
	message->parent = call;
	call->now.step = STEP_PULL;
	call->now.busy++;
	call->child = &message->op;
	prepare(message, &call->reply);
	op_spawn(&message->op, message->channel, HAUL_OP_READ, NEVER, reply_pulled);
}
