/* An actor's loop, and what holds for every op, whatever its kind. On the actor's thread. */
#include "sim.h"

#define SHORT_DEADLINE_ODDS 100
#define SHORT_DEADLINE_MS 8
#define CANCEL_ODDS 100
#define CANCEL_MS 4
#define FAIL_FAST_ODDS 16
#define PRIORITY_ODDS 8
#define CHECKSUM_ODDS 8
#define LIMIT_ODDS 4
#define LIMIT (50 << 20)
#define RESULTS_MAX 32

/* ---- Tasks ---- */

struct task *task_new(struct actor *actor)
{
	if (actor->task_count == TASKS || actor->serial == SERIALS - 1)
		return NULL;
	while (actor->tasks[actor->next_task].used)
		actor->next_task = (actor->next_task + 1) % TASKS;
	struct task *task = &actor->tasks[actor->next_task];

	/* In rotation, so that a second result finds its task idle. */
	actor->next_task = (actor->next_task + 1) % TASKS;
	actor->task_count++;
	*task = (struct task){ .used = true, .stamp = stamp_make(actor->id, ++actor->serial) };
	return task;
}

uint64_t *task_buffer(struct actor *actor, struct task *task, uint32_t count)
{
	const enum memory_kind kind = task->plain ? IN_ARENA : roll(&actor->dice, MEMORY_KINDS);
	struct buffer *buffer = buffer_take(&actor->buffers, kind, count);

	task->buffers[task->buffer_count++] = buffer;
	return buffer->words;
}

void task_sleep(struct actor *actor, struct task *task, uint32_t milliseconds, wake_fn *on_wake)
{
	task->wake_at = actor->now + milliseconds;
	task->on_wake = on_wake;
}

void task_end(struct actor *actor, struct task *task)
{
	for (uint32_t i = 0; i < task->buffer_count; i++)
		buffer_return(&actor->buffers, task->buffers[i], task->suspect);
	task->used = false;
	actor->task_count--;
}

static bool op_may_have_checksum(const struct haul_op *op)
{
	if (op->kind == HAUL_OP_READ || op->kind == HAUL_OP_WRITE)
		return haul_ticket_rights(op->ticket) & HAUL_READ;
	return op->kind == HAUL_OP_SEND || op->kind == HAUL_OP_CALL || op->kind == HAUL_OP_REPLY;
}

static void make_trouble(struct actor *actor, struct task *task)
{
	struct dice *dice = &actor->dice;

	if (one_in(dice, SHORT_DEADLINE_ODDS))
		task->op.timeout_ms = 1 + roll(dice, SHORT_DEADLINE_MS);
	if (one_in(dice, CANCEL_ODDS))
		task->cancel_at = actor->now + roll(dice, CANCEL_MS);
	if (!task->plain && one_in(dice, FAIL_FAST_ODDS))
		task->op.flags |= HAUL_FAIL_FAST;
	if (!task->plain && !task->op.method && one_in(dice, PRIORITY_ODDS))
		task->op.flags |= one_in(dice, 2) ? HAUL_PRIORITY_HIGH : HAUL_PRIORITY_LOW;
	if (!task->plain && one_in(dice, CHECKSUM_ODDS) && op_may_have_checksum(&task->op))
		task->op.flags |= HAUL_CHECKSUM;
}

static void fenced_cancel(struct actor *actor, struct task *fence, const struct haul_result *result)
{
	struct task *task = fence->cancelled;

	if (!result->status && task->stamp == fence->stamp && task->on_result && task->on_fenced &&
	    !task->was_fenced) {
		task->was_fenced = true;
		task->on_fenced(task);
	}
	task_end(actor, fence);
}

/* At once, without waiting for the result of the op that was cancelled. */
static void fence_cancel(struct actor *actor, struct task *task)
{
	struct task *fence = task_new(actor);

	if (!fence)
		return;
	fence->stamp = task->stamp;
	fence->cancelled = task;
	fence->op = (struct haul_op){ .kind = HAUL_OP_FENCE, .peer = task->op.peer };
	task_submit(actor, fence, fenced_cancel);
}

static void cancel_if_due(struct actor *actor, struct task *task)
{
	if (!task->cancel_at || task->cancel_at > actor->now)
		return;
	task->cancel_at = 0;
	if (haul_cancel(actor->queue, task) != 1)
		breach(1, "haul_cancel() does not know an op that has had no result");
	actor->cancels++;
	if (task->on_fenced)
		fence_cancel(actor, task);
}

static void give_up(struct actor *actor)
{
	for (struct task *task = actor->tasks; task < actor->tasks + TASKS; task++)
		if (task->on_result && task->on_fenced)
			task->cancel_at = actor->now;
}

void tasks_submit(struct actor *actor, struct task *const *tasks, unsigned count)
{
	struct haul_op ops[BATCH_MAX] = { 0 };

	for (unsigned i = 0; i < count; i++) {
		tasks[i]->op.user = tasks[i];
		tasks[i]->op.timeout_ms = TIMEOUT_MS;
		tasks[i]->cancel_at = 0;
		if (!world.calm)
			make_trouble(actor, tasks[i]);
		ops[i] = tasks[i]->op;
	}
	must(haul_submit(actor->queue, ops, count));
	actor->now = now_ms();
	for (unsigned i = 0; i < count; i++) {
		tasks[i]->due = actor->now + ops[i].timeout_ms + STOP_TIME_MS + SLACK_MS;
		cancel_if_due(actor, tasks[i]);
	}
}

void task_submit(struct actor *actor, struct task *task, result_fn *on_result)
{
	task->on_result = on_result;
	tasks_submit(actor, &task, 1);
}

/* ---- Results ---- */

static void check_barrier(struct task *task, const struct haul_result *result)
{
	if (task->unproved && result->outcome != HAUL_NOT_APPLIED)
		die("an op went ahead, though %u before its barrier had not succeeded",
		    task->unproved);
	if (task->barrier && task->barrier->stamp == task->barrier_stamp && !result->status)
		task->barrier->unproved--;
	task->barrier = NULL;
	task->unproved = 0;
}

static void note_failure(struct actor *actor, struct task *task, const struct haul_result *result)
{
	task->suspect = true;
	actor->failures++;
	actor->doubts += result->outcome == HAUL_UNKNOWN;
	snprintf(actor->last_failure, sizeof(actor->last_failure), "kind %u, status %d: %s",
		 result->kind, result->status, result->reason);
	if (world.verbose)
		fprintf(stderr, "%jd actor %u: op %#jx, outcome %u, %s\n", (intmax_t)actor->now,
			actor->id, (uintmax_t)task->stamp, result->outcome, actor->last_failure);
}

static void take_result(struct actor *actor, const struct haul_result *result)
{
	struct task *task = result->user;
	result_fn *on_result = task->on_result;

	if (!on_result || result->kind != task->op.kind)
		breach(1, "a result of kind %u came for no op", result->kind);
	if (result->status > 0 ||
	    (result->status ? !*result->reason : result->outcome != HAUL_APPLIED))
		breach(3, "a result has status %d, outcome %u and the reason \"%s\"",
		       result->status, result->outcome, result->reason);
	task->on_result = NULL;
	atomic_fetch_add_explicit(&actor->ops, 1, memory_order_relaxed);
	if (result->status)
		note_failure(actor, task, result);
	check_barrier(task, result);
	peer_check_result(actor, task, result);
	on_result(actor, task, result);
}

static void tend(struct actor *actor, struct task *task, bool drained)
{
	wake_fn *on_wake = task->on_wake;

	if (task->on_result && drained && actor->now > task->due)
		breach(1,
		       "op %#jx of kind %u has no result, %d ms after its deadline and stop time",
		       (uintmax_t)task->stamp, task->op.kind, SLACK_MS);
	if (task->on_result) {
		cancel_if_due(actor, task);
	} else if (on_wake && (task->wake_at <= actor->now || !actor->node->running)) {
		task->on_wake = NULL;
		on_wake(actor, task);
	}
}

/* In a reactor, the reap drives the worker too. Returns how many results there were. */
static int turn(struct actor *actor)
{
	struct haul_result results[RESULTS_MAX];
	int count = haul_reap(actor->queue, results, RESULTS_MAX, 2);

	if (count == -ESHUTDOWN && !actor->node->running)
		count = 0; /* tend() finds any op that is still without its result */
	must(count);
	actor->now = now_ms();
	for (int i = 0; i < count; i++) {
		if (results[i].kind < HAUL_GOT_MESSAGE)
			take_result(actor, &results[i]);
		else
			peer_heard(actor, &results[i]);
	}
	if (actor->now != actor->tended) {
		actor->tended = actor->now;
		for (struct task *task = actor->tasks; task < actor->tasks + TASKS; task++)
			tend(actor, task, count < RESULTS_MAX);
	}
	return count;
}

/* ---- Life ---- */

static int open_queue(struct actor *actor)
{
	const struct haul_queue_attr attr = { .depth = TASKS,
					      .peer_depth = TASKS,
					      .flags = HAUL_QUEUE_ON_WORKER,
					      .worker = actor->id % actor->node->workers };
	struct haul_queue *queue;
	int error = haul_queue_open(actor->node->engine, &attr, &queue);

	if (error)
		return error;
	if (one_in(&actor->dice, LIMIT_ODDS))
		must(haul_queue_set_limit(queue, LIMIT));
	error = haul_subscribe(queue, HAUL_TOPIC_PEERS);
	if (error)
		haul_queue_close(queue, NULL, NULL);
	else
		actor->queue = queue;
	return error;
}

static void take_last(void *actor, const struct haul_result *result)
{
	take_result(actor, result);
}

/* With ops in flight. Memory may be too short for the new queue, and then the old one stays. */
static void requeue(struct actor *actor)
{
	struct haul_queue *old = actor->queue;

	if (!open_queue(actor))
		haul_queue_close(old, take_last, actor);
}

void actor_open(struct actor *actor)
{
	must(open_queue(actor));
	buffers_open(&actor->buffers, actor->node->engine);
	memset(actor->heard, 0, sizeof(actor->heard));
	memset(actor->acquaintances, 0, sizeof(actor->acquaintances));
	if (!actor->node->serves) {
		actor->desk = haul_alloc(actor->node->engine, DESK_WORDS * WORD);
		if (!actor->desk)
			die("haul_alloc: %s", haul_last_error());
		return;
	}
	must(haul_subscribe(actor->queue, METHOD));
	must(haul_subscribe(actor->queue, HAUL_TOPIC_NOTICES));
}

void *actor_run(void *arg)
{
	struct actor *actor = arg;
	const struct node *node = actor->node;

	for (actor->now = now_ms(); node->running; turn(actor)) {
		if (actor == node->actors[0])
			(node->serves ? server_tend : client_tend)(actor);
		if (!node->serves)
			client_work(actor);
		if (actor->requeues && atomic_exchange(&actor->requeues, false))
			requeue(actor);
		if (actor->gives_up && atomic_exchange(&actor->gives_up, false))
			give_up(actor);
	}
	return NULL;
}

void actor_close(struct actor *actor)
{
	while (turn(actor) || actor->task_count)
		;
	buffers_inspect(&actor->buffers);
	haul_queue_close(actor->queue, take_last, actor);
	buffers_close(&actor->buffers);
}
