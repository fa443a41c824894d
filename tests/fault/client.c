/*
 * A client's random ops. Each begin_*() prepares a task's first op, or says that it cannot now.
 * On the actor's thread.
 */
#include "sim.h"

#define WINDOW 32 /* tasks at a time */
#define SMALL_WORDS 32
#define EAGER_WORDS 512
#define DAWDLE_ODDS 200
#define DAWDLE_MS 30
#define GRANT_MS 4
#define TEND_MS 10

/* Mostly small, and sometimes enough for several slices, a registration or a pull. */
static uint32_t some_words(struct dice *dice, uint32_t least)
{
	const uint32_t most = one_in(dice, 32)  ? SLOT_WORDS
			      : one_in(dice, 8) ? EAGER_WORDS
						: SMALL_WORDS;

	return least + roll(dice, most - least + 1);
}

static void aim(struct actor *actor, struct task *task, enum haul_kind kind, result_fn *on_result)
{
	task->op = (struct haul_op){ .kind = kind,
				     .peer = actor->node->peers[task->contact->server->index] };
	task->on_result = on_result;
}

static void record(const struct task *task, const struct haul_result *result)
{
	struct fate *fate = fate_of(task->stamp);

	fate->kind = (uint8_t)result->kind;
	fate->outcome = (uint8_t)result->outcome;
	/* A write that fails after it was applied says nothing of its notice. */
	fate->posted = task->op.kind != HAUL_OP_WRITE ||
		       (task->op.flags & HAUL_NOTICE &&
			(!result->status || result->outcome != HAUL_APPLIED));
}

/* ---- Tickets ---- */

static void looked_up(struct actor *actor, struct task *task, const struct haul_result *result)
{
	task->contact->looking[task->area] = false;
	task->contact->has_ticket[task->area] = !result->status;
	task->contact->tickets[task->area] = task->ticket;
	task_end(actor, task);
}

static bool begin_lookup(struct actor *actor, struct task *task)
{
	if (task->contact->looking[task->area])
		return false;
	task->contact->looking[task->area] = true;
	aim(actor, task, HAUL_OP_LOOKUP, looked_up);
	task->op.name = area_names[task->area];
	task->op.ticket_out = &task->ticket;
	return true;
}

static void end_use_of_ticket(struct actor *actor, struct task *task, int status)
{
	if (status == -ESTALE)
		task->contact->has_ticket[task->area] = false;
	if (task->slot)
		task->slot->busy = false;
	task_end(actor, task);
}

/* ---- Reads, writes and fences ---- */

static void written(struct actor *actor, struct task *task, const struct haul_result *result)
{
	record(task, result);
	pattern_check(task->buffers[0]->words, task->stamp, task->span, "the source of write");
	slot_written(task->slot, task->span, task->stamp, result->outcome);
	if (!result->status && task->op.flags & (HAUL_VISIBLE | HAUL_NOTICE))
		slot_inspect(task->slot, task->span);
	end_use_of_ticket(actor, task, result->status);
}

static void was_read(struct actor *actor, struct task *task, const struct haul_result *result)
{
	if (!result->status) {
		slot_observed(task->slot, task->span, task->buffers[0]->words);
		task->slot->audited |= world.calm && task->span.count == SLOT_WORDS;
	}
	end_use_of_ticket(actor, task, result->status);
}

static void fenced(struct actor *actor, struct task *task, const struct haul_result *result)
{
	if (!result->status)
		slot_inspect(task->slot, task->span);
	end_use_of_ticket(actor, task, 0);
}

/* The same bytes in the same places, as segments in either order. */
static void cut_up(struct dice *dice, struct task *task)
{
	struct haul_op *op = &task->op;
	const uint32_t count = 1 + roll(dice, COUNT_OF(task->segments));
	const bool backwards = one_in(dice, 2);
	uint64_t done = 0;

	for (uint32_t i = 0; i < count; i++) {
		const uint64_t left = op->len - done;
		const uint64_t length = i == count - 1 ? left : roll(dice, (uint32_t)left + 1);

		task->segments[backwards ? count - 1 - i : i] =
			(struct haul_segment){ op->offset + done, (char *)op->buf + done, length };
		done += length;
	}
	op->segments = task->segments;
	op->count = count;
	op->buf = NULL;
	op->len = op->offset = 0;
}

static void transfer(struct actor *actor, struct task *task, bool writes)
{
	struct dice *dice = &actor->dice;
	struct haul_op *op = &task->op;

	aim(actor, task, writes ? HAUL_OP_WRITE : HAUL_OP_READ, writes ? written : was_read);
	op->ticket = &task->contact->tickets[AREA_POOL];
	op->offset = task->slot->offset + task->span.first * WORD;
	op->buf = task_buffer(actor, task, task->span.count);
	op->len = task->span.count * WORD;
	if (writes) {
		pattern_fill(op->buf, task->stamp, task->span);
		op->flags = world.hidden ? HAUL_VISIBLE : 0;
	}
	if (task->plain)
		return;
	if (writes) {
		op->flags |= one_in(dice, 4) ? HAUL_VISIBLE : 0;
		op->flags |= one_in(dice, 4) ? HAUL_ONCE : 0;
		op->flags |= one_in(dice, 16) ? HAUL_NOTICE : 0;
		op->notice = stamp_to_notice(task->stamp);
	}
	if (one_in(dice, 8))
		cut_up(dice, task);
}

static bool claim_slot(struct actor *actor, struct task *task)
{
	const uint32_t first = roll(&actor->dice, SLOTS);

	for (uint32_t i = 0; i < SLOTS && !task->slot; i++) {
		struct slot *slot = &task->contact->slots[(first + i) % SLOTS];

		if (!slot->busy && !slot->retired && !slot->audited)
			task->slot = slot;
	}
	if (task->slot)
		task->slot->busy = true;
	return task->slot;
}

/* A range that is in doubt is read, fenced or written again, so that a late write will show. */
static bool begin_transfer(struct actor *actor, struct task *task)
{
	struct dice *dice = &actor->dice;

	if (!task->contact->has_ticket[AREA_POOL])
		return begin_lookup(actor, task);
	if (!claim_slot(actor, task))
		return false;
	const struct slot *slot = task->slot;
	const bool audits = world.calm;

	task->span.count = some_words(dice, 1);
	task->span.first = one_in(dice, 4) ? roll(dice, SLOT_WORDS - task->span.count + 1) : 0;
	if (audits)
		task->span = (struct span){ 0, SLOT_WORDS };
	else if (slot->doubt_count)
		task->span = slot->doubted;
	if (slot->doubt_count && one_in(dice, 3))
		aim(actor, task, HAUL_OP_FENCE, fenced);
	else
		transfer(actor, task, !audits && slot->doubt_count < DOUBTS_MAX && task->writes);
	return true;
}

static void trespassed(struct actor *actor, struct task *task, const struct haul_result *result)
{
	if (result->outcome != HAUL_NOT_APPLIED)
		breach(5, "a write beyond a share's range or rights was not refused");
	task_end(actor, task);
}

static bool begin_trespass(struct actor *actor, struct task *task)
{
	task->area = one_in(&actor->dice, 2) ? AREA_POOL : AREA_CPU_COUNTER;
	if (!task->contact->has_ticket[task->area])
		return false;
	aim(actor, task, HAUL_OP_WRITE, trespassed);
	task->op.ticket = &task->contact->tickets[task->area];
	task->op.offset = task->area == AREA_POOL ? POOL_WORDS * WORD - 1 : 0;
	task->op.buf = task_buffer(actor, task, 1);
	task->op.len = WORD;
	return true;
}

/* ---- Atomics: each adds 1, or does nothing ---- */

static void stepped(struct actor *actor, struct task *task, const struct haul_result *result)
{
	struct counter *counter = &task->contact->server->counters[task->area];

	if (!result->status && (task->op.kind == HAUL_OP_FAA || result->value == task->op.compare))
		counter_stepped(counter, result->value);
	else if (result->status && result->outcome != HAUL_NOT_APPLIED)
		counter->unknown++;
	if (!result->status)
		task->contact->guesses[task->area] = result->value + 1;
	end_use_of_ticket(actor, task, result->status);
}

static bool begin_atomic(struct actor *actor, struct task *task)
{
	struct dice *dice = &actor->dice;
	struct haul_op *op = &task->op;
	const bool swaps = one_in(dice, 3);

	task->area = on_model() && one_in(dice, 2) ? AREA_NIC_COUNTER : AREA_CPU_COUNTER;
	if (!task->contact->has_ticket[task->area])
		return begin_lookup(actor, task);
	aim(actor, task, swaps ? HAUL_OP_CAS : HAUL_OP_FAA, stepped);
	op->ticket = &task->contact->tickets[task->area];
	op->compare = task->contact->guesses[task->area];
	op->operand = swaps ? op->compare + 1 : 1;
	if (one_in(dice, 8)) {
		op->flags = HAUL_MASKED;
		op->compare_mask = UINT32_MAX;
		op->operand_mask = swaps ? UINT32_MAX : UINT64_C(1) << 31;
	}
	return true;
}

/* ---- Messages ---- */

static struct letter *compose(struct actor *actor, struct task *task, uint64_t *words,
			      uint32_t count)
{
	struct letter *letter = (struct letter *)words;

	*letter = (struct letter){ .stamp = task->stamp };
	if (!world.calm && one_in(&actor->dice, DAWDLE_ODDS))
		letter->dawdle_ms = 1 + roll(&actor->dice, DAWDLE_MS);
	pattern_fill(words + LETTER_WORDS, task->stamp,
		     (struct span){ LETTER_WORDS, count - LETTER_WORDS });
	task->op.buf = words;
	task->op.len = count * WORD;
	task->op.method = METHOD;
	task->op.credit_class = roll(&actor->dice, HAUL_CLASSES);
	return letter;
}

static void sent(struct actor *actor, struct task *task, const struct haul_result *result)
{
	record(task, result);
	task_end(actor, task);
}

static bool begin_send(struct actor *actor, struct task *task)
{
	const uint32_t count = some_words(&actor->dice, LETTER_WORDS);
	uint64_t *block =
		one_in(&actor->dice, 8) ? haul_alloc(actor->node->engine, count * WORD) : NULL;

	aim(actor, task, HAUL_OP_SEND, sent);
	task->op.flags = block ? HAUL_FREE : 0;
	compose(actor, task, block ? block : task_buffer(actor, task, count), count);
	return true;
}

/* A server replies only once it has used the loan. */
static void called(struct actor *actor, struct task *task, const struct haul_result *result)
{
	const struct haul_op *op = &task->op;

	record(task, result);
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

static bool begin_call(struct actor *actor, struct task *task)
{
	struct dice *dice = &actor->dice;
	struct haul_op *op = &task->op;
	const uint32_t count = some_words(dice, LETTER_WORDS);

	aim(actor, task, HAUL_OP_CALL, called);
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
	record(task, result);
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

static bool begin_grant(struct actor *actor, struct task *task)
{
	aim(actor, task, HAUL_OP_GRANT, granted);
	task->op.buf = shared_buffer(actor, task);
	task->op.len = task->span.count * WORD;
	task->op.rights = HAUL_WRITE;
	task->op.ticket_out = &task->ticket;
	task->op.expiry_ms = one_in(&actor->dice, 4) ? 1 + roll(&actor->dice, GRANT_MS) : 0;
	return true;
}

/* ---- Choosing ---- */

static bool begin_any(struct actor *actor, struct task *task)
{
	static const struct {
		uint32_t per_mille;
		bool (*begin)(struct actor *actor, struct task *task);
	} mix[] = { { 690, begin_transfer }, { 120, begin_send }, { 100, begin_atomic },
		    { 80, begin_call },      { 5, begin_lookup }, { 3, begin_trespass },
		    { 2, begin_grant } };
	uint32_t draw = roll(&actor->dice, 1000);
	size_t choice = 0;

	while (draw >= mix[choice].per_mille)
		draw -= mix[choice++].per_mille;
	return mix[choice].begin(actor, task);
}

/* Once the faults are over, every slot must be read, and every server answer a call. */
static bool begin_audit(struct actor *actor, struct task *task)
{
	return begin_transfer(actor, task) || (!task->contact->answered && begin_call(actor, task));
}

static bool has_recovered(const struct actor *actor)
{
	for (const struct contact *at = actor->contacts; at < actor->contacts + SERVERS; at++) {
		for (const struct slot *slot = at->slots; slot < at->slots + SLOTS; slot++)
			if (!slot->audited && !slot->retired)
				return false;
		if (!at->answered)
			return false;
	}
	return true;
}

static void add_barrier(struct task *const *batch, unsigned count)
{
	struct task *last = batch[count - 1];

	last->op.flags |= HAUL_BARRIER;
	last->unproved = count - 1;
	for (unsigned i = 0; i < count - 1; i++) {
		batch[i]->barrier = last;
		batch[i]->barrier_stamp = last->stamp;
	}
}

static bool submit_batch(struct actor *actor)
{
	struct task *batch[BATCH_MAX];
	const bool plain = one_in(&actor->dice, 3);
	uint32_t server = 0;
	bool writes = false;
	unsigned count = 0;

	for (uint32_t left = 1 + roll(&actor->dice, BATCH_MAX); left; left--) {
		struct task *task = task_new(actor);

		if (!task)
			break;
		if (!plain || !count) {
			server = roll(&actor->dice, SERVERS);
			writes = one_in(&actor->dice, 2);
		}
		task->contact = &actor->contacts[server];
		task->plain = plain;
		task->writes = writes;
		if ((world.calm ? begin_audit : plain ? begin_transfer : begin_any)(actor, task))
			batch[count++] = task;
		else
			task_end(actor, task);
	}
	if (count > 1 && one_in(&actor->dice, 8))
		add_barrier(batch, count);
	if (count)
		tasks_submit(actor, batch, count);
	return count;
}

void client_work(struct actor *actor)
{
	while (actor->task_count < WINDOW && submit_batch(actor))
		;
	if (world.calm)
		actor->recovered = has_recovered(actor);
}

/* Dials each server, and again whenever its session is closed. */
void client_tend(struct actor *actor)
{
	static _Thread_local int64_t last;
	struct node *node = actor->node;

	if (actor->now - last < TEND_MS)
		return;
	last = actor->now;
	if (atomic_exchange(&node->parting, false))
		haul_peer_close(node->engine, node->peers[roll(&actor->dice, SERVERS)]);
	for (unsigned server = 0; server < SERVERS; server++) {
		struct haul_peer_info info;
		haul_peer peer = node->peers[server];

		if (!haul_peer_describe(node->engine, peer, &info, sizeof(info)) &&
		    info.state != HAUL_PEER_CLOSED)
			continue;
		haul_peer_close(node->engine, peer);
		if (!haul_connect(node->engine, relay_address(server), &peer))
			node->peers[server] = peer;
	}
}
