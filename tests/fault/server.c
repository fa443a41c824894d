/* A server's part: it checks what arrives, and uses loans and grants. On the actor's thread. */
#include "sim.h"

#define GRANT_USES 6
#define GRANT_PAUSE_MS 3
#define IGNORE_ODDS 200
#define OUTWAIT_ODDS 2000

static void end(struct actor *actor, struct task *task, const struct haul_result *result)
{
	(void)result;
	task_end(actor, task);
}

/* ---- A client's memory. The task has the stamp of the client's. ---- */

static void reach(struct actor *actor, struct task *task, haul_peer peer, result_fn *on_result)
{
	const bool writes = haul_ticket_rights(&task->ticket) & HAUL_WRITE;

	task->span.count = (uint32_t)(haul_ticket_length(&task->ticket) / WORD);
	if (!task->buffer_count)
		task_buffer(actor, task, task->span.count);
	task->op = (struct haul_op){ .kind = writes ? HAUL_OP_WRITE : HAUL_OP_READ,
				     .flags = world.hidden ? HAUL_VISIBLE : 0,
				     .peer = peer,
				     .ticket = &task->ticket,
				     .buf = task->buffers[0]->words,
				     .len = task->span.count * WORD };
	if (writes)
		pattern_fill(task->op.buf, task->stamp, task->span);
	task->was_revoked = fate_of(task->stamp)->revoked;
	task_submit(actor, task, on_result);
}

static void check_reach(const struct task *task, const struct haul_result *result)
{
	if (result->status)
		return;
	if (task->was_revoked)
		breach(5, "an op on the grant of %#jx began after its revoke, and succeeded",
		       (uintmax_t)task->stamp);
	pattern_check(task->op.buf, task->stamp, task->span, "what was lent with");
}

static void use_grant(struct actor *actor, struct task *task);

static void used_grant(struct actor *actor, struct task *task, const struct haul_result *result)
{
	check_reach(task, result);
	if (!result->status && --task->uses_left)
		task_sleep(actor, task, roll(&actor->dice, GRANT_PAUSE_MS), use_grant);
	else
		task_end(actor, task);
}

static void use_grant(struct actor *actor, struct task *task)
{
	reach(actor, task, task->op.peer, used_grant);
}

/* ---- Calls ---- */

static void reply(struct actor *actor, struct task *task)
{
	const struct letter *letter = task->request->data;

	task->op = (struct haul_op){ .kind = HAUL_OP_REPLY,
				     .request = task->request,
				     .buf = task_buffer(actor, task, letter->reply_words),
				     .len = letter->reply_words * WORD };
	pattern_fill(task->op.buf, task->stamp, (struct span){ 0, letter->reply_words });
	task_submit(actor, task, end);
}

static void used_loan(struct actor *actor, struct task *task, const struct haul_result *result)
{
	check_reach(task, result);
	if (!result->status) {
		reply(actor, task);
		return;
	}
	must(haul_release(task->request));
	task_end(actor, task);
}

static void wrote_hastily(struct actor *actor, struct task *task, const struct haul_result *result)
{
	check_reach(task, result);
	task_end(actor, task);
}

/* The write has to wait for its buffer to be registered, so the reply overtakes it. */
static void write_hastily(struct actor *actor, const struct task *call)
{
	struct task *task = task_new(actor);

	if (!task)
		return;
	task->stamp = call->stamp;
	task->ticket = call->request->tickets[0];
	task->buffers[task->buffer_count++] = buffer_take(&actor->buffers, IN_PLAIN, DESK_WORDS);
	reach(actor, task, call->request->peer, wrote_hastily);
}

static void serve(struct actor *actor, struct task *task)
{
	const struct letter *letter = task->request->data;

	if (letter->hasty)
		write_hastily(actor, task);
	if (letter->hasty || !task->request->count) {
		reply(actor, task);
		return;
	}
	task->ticket = task->request->tickets[0];
	reach(actor, task, task->request->peer, used_loan);
}

/* Holds a call until it has its result, which then only its deadline or a fault can bring. */
static void outwait(struct actor *actor, struct task *task)
{
	if (fate_of(task->stamp)->revoked)
		serve(actor, task);
	else
		task_sleep(actor, task, 1, outwait);
}

/* ---- Arrivals ---- */

/* A message that offers a grant goes out later than its stamp says. */
static void check_order(struct actor *actor, const struct haul_message *message)
{
	const struct letter *letter = message->data;
	const unsigned sender = (uint8_t)stamp_to_notice(letter->stamp);
	struct heard *last = &actor->heard[sender][message->credit_class];

	if (haul_ticket_length(&letter->grant))
		return;
	if (last->peer == message->peer && last->stamp > letter->stamp)
		die("message %#jx was delivered after %#jx", (uintmax_t)letter->stamp,
		    (uintmax_t)last->stamp);
	*last = (struct heard){ message->peer, letter->stamp };
}

static void check_message(struct actor *actor, const struct haul_message *message)
{
	const struct letter *letter = message->data;

	if (message->len < sizeof(*letter) || message->len % WORD)
		breach(3, "nobody sent a message of %ju bytes", (uintmax_t)message->len);
	message_delivered(letter->stamp);
	pattern_check((const uint64_t *)message->data + LETTER_WORDS, letter->stamp,
		      (struct span){ LETTER_WORDS, (uint32_t)(message->len / WORD) - LETTER_WORDS },
		      "message");
	check_order(actor, message);
}

void server_receive(struct actor *actor, const struct haul_result *result)
{
	struct haul_message *message = result->message;

	if (result->kind == HAUL_GOT_NOTICE) {
		message_delivered(stamp_from_notice((uint32_t)result->value));
		return;
	}
	check_message(actor, message);
	const struct letter *letter = message->data;
	const bool call = result->kind == HAUL_GOT_CALL;
	const bool wanted =
		call ? !one_in(&actor->dice, IGNORE_ODDS) : haul_ticket_length(&letter->grant) != 0;
	struct task *task = wanted ? task_new(actor) : NULL;

	if (task) {
		task->stamp = letter->stamp;
		task->request = call ? message : NULL;
		task->ticket = letter->grant;
		task->op.peer = message->peer;
		task->uses_left = 1 + roll(&actor->dice, GRANT_USES);
		if (call && !world.calm && one_in(&actor->dice, OUTWAIT_ODDS))
			outwait(actor, task);
		else if (letter->dawdle_ms)
			task_sleep(actor, task, letter->dawdle_ms, call ? serve : use_grant);
		else
			(call ? serve : use_grant)(actor, task);
	}
	if (!task || !call)
		must(haul_release(message));
}
