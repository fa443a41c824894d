/*
 * A client's random ops. Each begin_*() prepares a task's first op, or says that it cannot now.
 * On the actor's thread.
 */
#include "sim.h"

#define WINDOW 32 /* tasks at a time */
#define SMALL_WORDS 32
#define EAGER_WORDS 512

/* Mostly small, and sometimes enough for several slices, a registration or a pull. */
uint32_t some_words(struct dice *dice, uint32_t least)
{
	const uint32_t most = one_in(dice, 32)  ? SLOT_WORDS
			      : one_in(dice, 8) ? EAGER_WORDS
						: SMALL_WORDS;

	return least + roll(dice, most - least + 1);
}

void task_aim(struct actor *actor, struct task *task, enum haul_kind kind, result_fn *on_result)
{
	const uint16_t dial = actor->node->dials[task->contact->server->index];

	fate_of(task->stamp)->dial = dial;
	task->evicted_in = world.dials[dial].evicted_in;
	task->op = (struct haul_op){ .kind = kind, .peer = world.dials[dial].peer };
	task->on_result = on_result;
}

void task_record(const struct task *task, const struct haul_result *result)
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
	task_aim(actor, task, HAUL_OP_LOOKUP, looked_up);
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
	task_record(task, result);
	pattern_check(task->buffers[0]->words, task->stamp, task->span, "the source of write");
	if (task->was_fenced)
		slot_check_fenced(task->slot, task->span, task->stamp, result->outcome);
	else
		slot_written(task->slot, task->span, task->stamp, result->outcome);
	if (!result->status && task->op.flags & (HAUL_VISIBLE | HAUL_NOTICE))
		slot_inspect(task->slot, task->span);
	end_use_of_ticket(actor, task, result->status);
}

/* What a cancelled write has done by now is all that it will ever do. */
static void write_fenced(struct task *task)
{
	slot_written(task->slot, task->span, task->stamp, HAUL_UNKNOWN);
	slot_inspect(task->slot, task->span);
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
void task_cut_up(struct dice *dice, struct task *task)
{
	struct haul_op *op = &task->op;
	const uint32_t count = 1 + roll(dice, COUNT_OF(task->segments));
	const bool is_message = op->kind == HAUL_OP_SEND || op->kind == HAUL_OP_CALL;
	const bool backwards = !is_message && one_in(dice, 2);
	uint64_t done = 0;

	for (uint32_t i = 0; i < count; i++) {
		const uint64_t left = op->len - done;
		const uint64_t length = i == count - 1 ? left : roll(dice, (uint32_t)left + 1);

		task->segments[backwards ? count - 1 - i : i] =
			(struct haul_segment){ op->offset + done, (char *)op->buf + done, length };
		done += length;
	}
	op->segments = task->segments;
	*(is_message ? &op->segment_count : &op->count) = count;
	op->buf = NULL;
	op->len = op->offset = 0;
}

static void transfer(struct actor *actor, struct task *task, bool writes)
{
	struct dice *dice = &actor->dice;
	struct haul_op *op = &task->op;

	task_aim(actor, task, writes ? HAUL_OP_WRITE : HAUL_OP_READ, writes ? written : was_read);
	op->ticket = &task->contact->tickets[AREA_POOL];
	op->offset = task->slot->offset + task->span.first * WORD;
	op->buf = task_buffer(actor, task, task->span.count);
	op->len = task->span.count * WORD;
	if (writes) {
		pattern_fill(op->buf, task->stamp, task->span);
		op->flags = world.hidden ? HAUL_VISIBLE : 0;
		task->on_fenced = write_fenced;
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
		task_cut_up(dice, task);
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
		task_aim(actor, task, HAUL_OP_FENCE, fenced);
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
	task_aim(actor, task, HAUL_OP_WRITE, trespassed);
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

static void tallied(struct actor *actor, struct task *task, const struct haul_result *result)
{
	struct tally *tally = &task->contact->tallies[task->area];

	if (!result->status) {
		tally_observed(tally, result->value + task->was_fenced);
		tally->least = tally->most = result->value + 1;
	} else if (result->outcome != HAUL_NOT_APPLIED && !task->was_fenced) {
		tally->most++;
	}
	tally->busy = false;
	end_use_of_ticket(actor, task, result->status);
}

static void atomic_fenced(struct task *task)
{
	task->contact->tallies[task->area].most++;
	tally_inspect(&task->contact->tallies[task->area]);
}

static void tally_fenced(struct actor *actor, struct task *task, const struct haul_result *result)
{
	if (!result->status)
		tally_inspect(&task->contact->tallies[task->area]);
	task->contact->tallies[task->area].busy = false;
	task_end(actor, task);
}

/* An atomic that is in doubt is followed by a fence or another atomic, so that a late one shows. */
static bool begin_tally(struct actor *actor, struct task *task)
{
	struct tally *tally = &task->contact->tallies[task->area];

	if (tally->busy || tally->retired)
		return false;
	tally->busy = true;
	if (tally->least != tally->most && one_in(&actor->dice, 3)) {
		task_aim(actor, task, HAUL_OP_FENCE, tally_fenced);
		return true;
	}
	task_aim(actor, task, HAUL_OP_FAA, tallied);
	task->op.ticket = &task->contact->tickets[task->area];
	task->op.offset = (1 + actor->id) * WORD;
	task->op.operand = 1;
	task->on_fenced = atomic_fenced;
	return true;
}

static bool begin_atomic(struct actor *actor, struct task *task)
{
	struct dice *dice = &actor->dice;
	struct haul_op *op = &task->op;
	const bool swaps = one_in(dice, 3);

	task->area = on_verbs() && one_in(dice, 2) ? AREA_NIC_COUNTER : AREA_CPU_COUNTER;
	if (!task->contact->has_ticket[task->area])
		return begin_lookup(actor, task);
	if (one_in(dice, 2) && begin_tally(actor, task))
		return true;
	task_aim(actor, task, swaps ? HAUL_OP_CAS : HAUL_OP_FAA, stepped);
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

/* ---- Choosing ---- */

static bool begin_any(struct actor *actor, struct task *task)
{
	static const struct {
		uint32_t per_mille;
		bool (*begin)(struct actor *actor, struct task *task);
	} mix[] = { { 689, begin_transfer }, { 120, begin_send },    { 100, begin_atomic },
		    { 80, begin_call },      { 5, begin_lookup },    { 3, begin_trespass },
		    { 2, begin_grant },      { 1, begin_hasty_call } };
	uint32_t draw = roll(&actor->dice, 1000);
	size_t choice = 0;

	if (world.hasty && begin_hasty_call(actor, task))
		return true;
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
