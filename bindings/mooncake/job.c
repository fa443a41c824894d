/*
 * Runs a job. It goes over its tasks, asks for the ranges that it lacks, and joins neighbours in
 * one range into one op. Tasks that met a stale ticket or a lost session get another pass. Then it
 * fences any writes that it gave up, or else makes its call.
 */
#include <endian.h>
#include <inttypes.h>
#include <stdio.h>

#include "layer.h"

#define PASSES_MAX 3
#define RUN_MAX 1024 /* tasks in one op */
#define FENCE_MS 1000
#define BYTES_PER_MS 1000000 /* a job gets time for its bytes at this rate too */

struct job *job_new(size_t count)
{
	struct job *job = count < SIZE_MAX / 2 / sizeof(struct task)
				  ? calloc(1, sizeof(*job) + count * sizeof(struct task))
				  : NULL;

	if (!job) {
		complain(0, "out of memory for %zu requests", count);
		return NULL;
	}
	job->count = count;
	job->call = (struct task){ .job = job, .kind = HAUL_OP_CALL };
	return job;
}

void job_free(struct job *job)
{
	if (!job)
		return;
	free(job->call.local);
	free(job->ranges_told);
	free(job);
}

bool job_add_notification(struct job *job, struct segment *segment, notify_msg_t notification)
{
	char *text;

	if (!notification.name || !notification.msg)
		return complain(false, "a notification's name and text may not be NULL");
	const int length = asprintf(&text, "%s%c%s", notification.name, '\0', notification.msg);

	if (length < 0)
		return complain(false, "out of memory for a notification");
	job->call.segment = segment;
	job->call.local = text;
	job->call.length = (uint64_t)length;
	job->method = METHOD_NOTIFY;
	return true;
}

bool job_task_succeeded(const struct job *job, size_t index)
{
	return job->tasks[index].state == TASK_DONE &&
	       (!job->call.segment || job->call.state == TASK_DONE);
}

/* Only a job's first failure is printed. */
static void task_fail(struct task *task, const char *why)
{
	struct job *job = task->job;

	task->state = TASK_FAILED;
	if (job->complained || job->cancelled)
		return;
	job->complained = true;
	if (task == &job->call)
		complain(0, "%s %s: %s",
			 job->method == METHOD_NOTIFY ? "cannot notify" : "cannot reach",
			 task->segment->name, why);
	else
		complain(0, "cannot %s %" PRIu64 " bytes at %#" PRIx64 " of %s: %s",
			 task->kind == HAUL_OP_READ ? "read" : "write", task->length, task->address,
			 task->segment->name, why);
}

/* ---- Submitting ---- */

/* Returns false if the job must wait for room. After an error, the task has failed. */
static bool job_submit(struct engine *engine, struct task *task, struct haul_op op)
{
	struct job *job = task->job;
	const uint64_t now = now_ms();
	int error;

	if (!op.timeout_ms && (job->cancelled || now >= job->deadline_ms)) {
		task_fail(task, "it timed out");
		return true;
	}
	if (!(error = segment_dial(engine, task->segment))) {
		op.peer = task->segment->peer;
		op.user = task;
		op.flags |= HAUL_FAIL_FAST;
		if (!op.timeout_ms)
			op.timeout_ms = (uint32_t)MIN(job->deadline_ms - now, HAUL_FOREVER - 1);
		error = haul_submit(job->queue, &op, 1);
	}
	job->ops += !error;
	if (error == -EAGAIN) {
		job->is_stalled = true;
		TAILQ_INSERT_TAIL(&engine->stalled, job, stalled);
	} else if (error) {
		task_fail(task, haul_last_error());
	}
	return error != -EAGAIN;
}

static const struct range *task_range(const struct task *task)
{
	return ranges_holding(&task->segment->ranges, task->address, task->length);
}

/* Asks about the task at the cursor, and about those that follow it for the same peer. */
static void job_ask(struct engine *engine, struct job *job)
{
	struct task *first = &job->tasks[job->cursor];
	size_t count = 0;

	if (!job->ranges_told && !(job->ranges_told = calloc(FIND_MAX, sizeof(struct range)))) {
		task_fail(first, "out of memory");
		return;
	}
	for (; count < MIN(FIND_MAX, job->count - job->cursor) &&
	       first[count].segment == first->segment;
	     count++)
		job->question[count] = htole64(first[count].address);
	if (!job_submit(engine, first,
			(struct haul_op){ .kind = HAUL_OP_CALL,
					  .method = METHOD_FIND,
					  .buf = job->question,
					  .len = count * sizeof(*job->question),
					  .reply_buf = job->ranges_told,
					  .reply_len = FIND_MAX * sizeof(struct range) }) ||
	    first->state == TASK_FAILED)
		return;
	first->state = TASK_ASKED;
	job->asking = true;
}

/* Moves the task at the cursor, and as many after it as lie in the same range. */
static void job_move(struct engine *engine, struct job *job, const struct range *range)
{
	struct haul_segment segments[RUN_MAX];
	struct task *first = &job->tasks[job->cursor];
	uint32_t run = 0;

	first->state = TASK_NEW;
	for (const struct task *task = first; run < MIN(RUN_MAX, job->count - job->cursor);
	     task++) {
		if (task->state != TASK_NEW || task->segment != first->segment ||
		    task->kind != first->kind || !range_holds(range, task->address, task->length))
			break;
		segments[run++] = (struct haul_segment){ task->address - range->base, task->local,
							 task->length };
	}
	if (!job_submit(engine, first,
			(struct haul_op){ .kind = first->kind,
					  .flags = first->kind == HAUL_OP_WRITE ? HAUL_VISIBLE : 0,
					  .ticket = &range->ticket,
					  .segments = segments,
					  .count = run }))
		return;
	const enum task_state state = first->state == TASK_FAILED ? TASK_FAILED : TASK_MOVING;

	first->run = run;
	for (uint32_t i = 0; i < run; i++)
		first[i].state = state;
}

static void job_pass(struct engine *engine, struct job *job)
{
	while (job->cursor < job->count && !job->asking && !job->is_stalled) {
		struct task *task = &job->tasks[job->cursor];
		const struct range *range = task->state <= TASK_ASKED ? task_range(task) : NULL;

		if (range)
			job_move(engine, job, range);
		else if (task->state == TASK_NEW)
			job_ask(engine, job);
		else if (task->state == TASK_ASKED)
			task_fail(task, "no buffer that the peer has registered holds that range");
		else
			job->cursor++;
	}
}

/* ---- Ending ---- */

/* Returns whether there is another pass. */
static bool job_rewind(struct job *job)
{
	for (size_t i = job->count; i--;) {
		if (job->tasks[i].state != TASK_AGAIN)
			continue;
		job->tasks[i].state = TASK_NEW;
		job->cursor = i;
	}
	job->passes += job->cursor < job->count;
	return job->cursor < job->count;
}

/* One peer at a time. A write that succeeded later has been fenced by haul itself. */
static bool job_fence(struct engine *engine, struct job *job)
{
	for (struct task *task = job->tasks; task < job->tasks + job->count; task++) {
		if (!task->in_doubt || task->state == TASK_DONE)
			continue;
		if (!job_submit(engine, task,
				(struct haul_op){ .kind = HAUL_OP_FENCE, .timeout_ms = FENCE_MS }))
			return true;
		for (struct task *other = task; other < job->tasks + job->count; other++)
			other->in_doubt &= other->segment != task->segment;
		return true;
	}
	return false;
}

static bool job_call(struct engine *engine, struct job *job)
{
	struct task *call = &job->call;

	if (!call->segment || call->state >= TASK_DONE)
		return false;
	for (size_t i = 0; i < job->count; i++)
		if (job->tasks[i].state != TASK_DONE)
			return false;
	job->passes += call->state == TASK_AGAIN;
	call->state = TASK_NEW;
	job_submit(engine, call,
		   (struct haul_op){ .kind = HAUL_OP_CALL,
				     .method = job->method,
				     .buf = call->local,
				     .len = call->length,
				     .reply_buf = &job->answer,
				     .reply_len = sizeof(job->answer) });
	return true;
}

static void job_advance(struct engine *engine, struct job *job)
{
	for (job_pass(engine, job); !job->ops && !job->is_stalled; job_pass(engine, job)) {
		if (job_rewind(job) || job_fence(engine, job) || job_call(engine, job))
			continue;
		for (size_t i = 0; i < job->count; i++)
			if (job->tasks[i].buffer)
				job->tasks[i].buffer->users--;
		job->ended = true;
		pthread_cond_broadcast(&engine->job_ended);
		return;
	}
}

/* ---- Results ---- */

static bool session_is_lost(int status)
{
	return status == -EHOSTUNREACH || status == -ECONNRESET || status == -ECANCELED ||
	       status == -ENOTCONN;
}

/* A session that was dialled for this very job has had its chance. */
static bool task_deserves_another_try(const struct task *task, const struct haul_result *result)
{
	const struct job *job = task->job;

	if (job->cancelled || job->passes + 1 >= PASSES_MAX ||
	    (task == &job->call && job->method == METHOD_NOTIFY &&
	     result->outcome != HAUL_NOT_APPLIED))
		return false;
	return result->status == -ESTALE ||
	       (session_is_lost(result->status) &&
		(task->segment->dialled_ms < job->started_ms || task->segment->peer));
}

static const char *explain(const struct segment *segment, const struct haul_result *result)
{
	if (result->status == -ECANCELED || result->status == -ENOTCONN)
		return segment->trouble;
	if (result->status == -ENOSYS)
		return "the peer runs haul, but not its Mooncake layer";
	if (result->status == -ENOMSG)
		return "the peer is out of memory, or does not take its notifications";
	return result->reason;
}

/* What a failed question means for the first of its tasks holds for all that go to that peer. */
static void job_hear_failure(struct engine *engine, struct task *first,
			     const struct haul_result *result)
{
	struct job *job = first->job;
	struct segment *segment = first->segment;
	const bool asked = first->state == TASK_ASKED;
	const size_t count = asked                 ? job->count - job->cursor
			     : first == &job->call ? 1
						   : first->run;
	struct range *stale = ranges_overlapping(&segment->ranges, first->address, 1);

	if (result->status == -ESTALE && stale)
		ranges_remove(&segment->ranges, stale);
	if (session_is_lost(result->status) && !job->cancelled)
		segment_hang_up(engine, segment, result);
	const bool again = task_deserves_another_try(first, result);

	for (struct task *task = first; task < first + count; task++) {
		if (asked && (task->segment != segment || task->state > TASK_ASKED))
			continue;
		task->in_doubt |= result->kind == HAUL_OP_WRITE && result->outcome == HAUL_UNKNOWN;
		if (again)
			task->state = TASK_AGAIN;
		else
			task_fail(task, explain(segment, result));
	}
}

void job_hear(struct engine *engine, const struct haul_result *result)
{
	struct task *first = result->user;
	struct job *job = first->job;
	const bool asked = first->state == TASK_ASKED;

	if (engine->closing)
		return;
	job->ops--;
	job->asking &= !asked;
	if (result->kind == HAUL_OP_FENCE) {
		if (result->status)
			complain(0,
				 "%s does not answer, so a failed write may still reach it, though "
				 "not after a later transfer or notification",
				 first->segment->name);
	} else if (result->status) {
		job_hear_failure(engine, first, result);
	} else if (asked) {
		for (size_t i = 0; i < result->value / sizeof(struct range); i++)
			segment_learn(first->segment, &job->ranges_told[i]);
	} else {
		for (uint32_t i = 0; i < MAX(first->run, 1); i++)
			first[i].state = TASK_DONE;
	}
	job_advance(engine, job);
}

void jobs_resume(struct engine *engine)
{
	TAILQ_HEAD(, job) waiting = TAILQ_HEAD_INITIALIZER(waiting);

	TAILQ_CONCAT(&waiting, &engine->stalled, stalled);
	for (struct job *job; (job = TAILQ_FIRST(&waiting));) {
		TAILQ_REMOVE(&waiting, job, stalled);
		job->is_stalled = false;
		job_advance(engine, job);
	}
}

/* ---- Starting and stopping ---- */

void job_start(struct engine *engine, struct job *job)
{
	uint64_t bytes = 0;

	for (struct task *task = job->tasks; task < job->tasks + job->count; task++) {
		bytes += task->length;
		if (task->buffer)
			task->buffer->users++;
	}
	job->queue = engine->queues[engine->next_queue++ % engine->queue_count];
	job->started_ms = now_ms();
	job->deadline_ms = job->started_ms + engine->timeout_ms + bytes / BYTES_PER_MS;
	job_advance(engine, job);
}

bool job_run(struct engine *engine, struct job *job)
{
	for (job_start(engine, job); !job->ended;)
		pthread_cond_wait(&engine->job_ended, &engine->lock);
	return job->call.state == TASK_DONE;
}

/* The thread is woken for the sake of a job that is stalled. */
void job_cancel(struct engine *engine, struct job *job)
{
	job->cancelled = true;
	for (struct task *task = job->tasks; task < job->tasks + job->count; task++)
		if (task->state == TASK_ASKED || (task->state == TASK_MOVING && task->run))
			(void)haul_cancel(job->queue, task);
	(void)haul_cancel(job->queue, &job->call);
	(void)haul_queue_wake(engine->queues[0]);
}
