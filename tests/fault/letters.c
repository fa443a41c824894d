/* A client's messages, calls and grants. On the actor's thread. */
#include "sim.h"

#define DAWDLE_ODDS 200
#define DAWDLE_MS 30
#define GRANT_MS 4
#define LOANS_MAX 32

/* ---- Messages ---- */

static struct letter *compose(struct actor *actor, struct task *task, uint64_t *words,
			      uint32_t count)
{
	struct letter *letter = (struct letter *)words;

	*letter = (struct letter){ .stamp = task->stamp };
	if (!world.calm && one_in(&actor->dice, DAWDLE_ODDS))
		letter->dawdle_ms = (uint16_t)(1 + roll(&actor->dice, DAWDLE_MS));
	pattern_fill(words + LETTER_WORDS, task->stamp,
		     (struct span){ LETTER_WORDS, count - LETTER_WORDS });
	task->op.buf = words;
	task->op.len = count * WORD;
	task->op.method = METHOD;
	task->op.credit_class = roll(&actor->dice, HAUL_CLASSES);
	if (!task->op.flags && one_in(&actor->dice, 8))
		task_cut_up(&actor->dice, task);
	/* Order holds only within a priority, so each class keeps to one. */
	if (task->op.credit_class >= 2)
		task->op.flags |=
			task->op.credit_class == 2 ? HAUL_PRIORITY_HIGH : HAUL_PRIORITY_LOW;
	return letter;
}

static void sent(struct actor *actor, struct task *task, const struct haul_result *result)
{
	task_record(task, result);
	task_end(actor, task);
}

bool begin_send(struct actor *actor, struct task *task)
{
	const uint32_t count = some_words(&actor->dice, LETTER_WORDS);
	uint64_t *block =
		one_in(&actor->dice, 8) ? haul_alloc(actor->node->engine, count * WORD) : NULL;

	task_aim(actor, task, HAUL_OP_SEND, sent);
	task->op.flags = block ? HAUL_FREE : 0;
	compose(actor, task, block ? block : task_buffer(actor, task, count), count);
	return true;
}

/* A server replies only once it has used the loan. */
static void called(struct actor *actor, struct task *task, const struct haul_result *result)
{
	const struct haul_op *op = &task->op;

	task_record(task, result);
	fate_of(task->stamp)->revoked = true;
	if (!result->status && result->value != op->reply_len)
		breach(3, "a reply has %ju bytes, not %ju", (uintmax_t)result->value,
		       (uintmax_t)op->reply_len);
	if (!result->status) {
		pattern_check(op->reply_buf, task->stamp,
			      (struct span){ 0, (uint32_t)(op->reply_len / WORD) }, "the reply to");
		pattern_check(task->loan.buf, task->stamp, task->span, "the loan of");
		task->contact->answered |= world.calm;
	}
	task_end(actor, task);
}

static uint64_t *shared_buffer(struct actor *actor, struct task *task)
{
	task->span.count = some_words(&actor->dice, 1);
	uint64_t *words = task_buffer(actor, task, task->span.count);

	task->buffers[task->buffer_count - 1]->shared = true;
	return words;
}

bool begin_call(struct actor *actor, struct task *task)
{
	struct dice *dice = &actor->dice;
	struct haul_op *op = &task->op;
	const uint32_t count = some_words(dice, LETTER_WORDS);

	task_aim(actor, task, HAUL_OP_CALL, called);
	struct letter *letter = compose(actor, task, task_buffer(actor, task, count), count);

	letter->reply_words = some_words(dice, 1);
	op->reply_buf = task_buffer(actor, task, letter->reply_words);
	op->reply_len = letter->reply_words * WORD;
	if (one_in(dice, 2))
		return true;
	task->loan.buf = shared_buffer(actor, task);
	task->loan.len = task->span.count * WORD;
	task->loan.rights = one_in(dice, 2) ? HAUL_READ : HAUL_WRITE;
	if (task->loan.rights == HAUL_READ)
		pattern_fill(task->loan.buf, task->stamp, task->span);
	op->loans = &task->loan;
	op->count = 1;
	return true;
}

/* ---- Hasty calls: the server replies while it is still writing to the loan ---- */

/* The call's own write changes nothing, so any change comes from the write of an earlier one. */
static void called_hastily(struct actor *actor, struct task *task, const struct haul_result *result)
{
	task_record(task, result);
	fate_of(task->stamp)->revoked = true;
	for (uint32_t i = 0; i < DESK_WORDS; i++)
		if (actor->desk[i] != (task->stamp | i))
			breach(5, "word %u of loan %#jx is %#jx, from an earlier loan", i,
			       (uintmax_t)task->stamp, (uintmax_t)actor->desk[i]);
	actor->desk_is_lent = false;
	task_end(actor, task);
}

/* Each lends the same buffer many times, so that a window soon comes back to the same address. */
bool begin_hasty_call(struct actor *actor, struct task *task)
{
	static _Thread_local struct haul_loan loans[LOANS_MAX];

	if (actor->desk_is_lent)
		return false;
	actor->desk_is_lent = true;
	pattern_fill(actor->desk, task->stamp, (struct span){ 0, DESK_WORDS });
	for (size_t i = 0; i < LOANS_MAX; i++)
		loans[i] = (struct haul_loan){ .buf = actor->desk,
					       .len = DESK_WORDS * WORD,
					       .rights = HAUL_WRITE };
	task_aim(actor, task, HAUL_OP_CALL, called_hastily);
	compose(actor, task, task_buffer(actor, task, LETTER_WORDS), LETTER_WORDS)->hasty = true;
	task->op.loans = loans;
	task->op.count = LOANS_MAX - task->op.segment_count;
	return true;
}

/* ---- Grants: made, sent to the server, and revoked while that may still be using them ---- */

static void revoke_grant(struct actor *actor, struct task *task);

static void revoked(struct actor *actor, struct task *task, const struct haul_result *result)
{
	if (result->status) {
		task_sleep(actor, task, 1, revoke_grant);
		return;
	}
	fate_of(task->stamp)->revoked = true;
	task->suspect = true;
	task_end(actor, task);
}

static void revoke_grant(struct actor *actor, struct task *task)
{
	task->op = (struct haul_op){ .kind = HAUL_OP_REVOKE, .ticket = &task->ticket };
	task_submit(actor, task, revoked);
}

static void offered(struct actor *actor, struct task *task, const struct haul_result *result)
{
	task_record(task, result);
	task_sleep(actor, task, roll(&actor->dice, GRANT_MS), revoke_grant);
}

static void granted(struct actor *actor, struct task *task, const struct haul_result *result)
{
	if (result->status) {
		task_end(actor, task);
		return;
	}
	task->op = (struct haul_op){ .kind = HAUL_OP_SEND, .peer = task->op.peer };
	compose(actor, task, task_buffer(actor, task, LETTER_WORDS), LETTER_WORDS)->grant =
		task->ticket;
	task_submit(actor, task, offered);
}

bool begin_grant(struct actor *actor, struct task *task)
{
	task_aim(actor, task, HAUL_OP_GRANT, granted);
	task->op.buf = shared_buffer(actor, task);
	task->op.len = task->span.count * WORD;
	task->op.rights = HAUL_WRITE;
	task->op.ticket_out = &task->ticket;
	task->op.expiry_ms = one_in(&actor->dice, 4) ? 1 + roll(&actor->dice, GRANT_MS) : 0;
	return true;
}
