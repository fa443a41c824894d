/* Batches: the application's handles on its jobs. */
#include <inttypes.h>
#include <search.h>
#include <time.h>

#include "layer.h"

/* A task's place. */
struct place {
	struct job *job;
	size_t index;
};

struct batch {
	batch_id_t id;
	size_t size, count;
	size_t settled; /* the jobs of so many entries are known to have ended */
	struct place *entries;
};

static int compare_batches(const void *left, const void *right)
{
	const struct batch *a = left, *b = right;

	return (a->id > b->id) - (a->id < b->id);
}

static struct batch *batch_find(const struct engine *engine, batch_id_t id)
{
	struct batch *const *node =
		engine ? tfind(&(struct batch){ .id = id }, &engine->batches, compare_batches)
		       : NULL;

	if (engine && !node)
		complain(0, "there is no batch %" PRIu64, id);
	return node ? *node : NULL;
}

static bool batch_has_ended(struct batch *batch)
{
	while (batch->settled < batch->count && batch->entries[batch->settled].job->ended)
		batch->settled += batch->entries[batch->settled].job->count;
	return batch->settled == batch->count;
}

static void batch_free(void *node)
{
	struct batch *batch = node;

	for (size_t i = 0; i < batch->count; i++)
		if (!batch->entries[i].index)
			job_free(batch->entries[i].job);
	free(batch->entries);
	free(batch);
}

void batches_free(struct engine *engine)
{
	tdestroy(engine->batches, batch_free);
}

/* Pages of a large array cost nothing until they are used. */
batch_id_t allocateBatchID(transfer_engine_t handle, size_t size)
{
	LOCKED(engine, handle);
	struct batch *batch = engine ? malloc(sizeof(*batch)) : NULL;

	if (batch) {
		*batch = (struct batch){ .id = ++engine->last_batch,
					 .size = size,
					 .entries = reallocarray(NULL, MAX(size, 1),
								 sizeof(struct place)) };
		if (batch->entries && tsearch(batch, &engine->batches, compare_batches))
			return batch->id;
		batch_free(batch);
	}
	if (engine)
		complain(0, "out of memory for a batch of %zu", size);
	return INVALID_BATCH;
}

int freeBatchID(transfer_engine_t handle, batch_id_t id)
{
	LOCKED(engine, handle);
	struct batch *batch = batch_find(engine, id);

	if (!batch)
		return CODE_INVALID;
	if (!batch_has_ended(batch))
		return complain(CODE_BUSY, "batch %" PRIu64 " still has tasks that are waiting",
				id);
	tdelete(batch, &engine->batches, compare_batches);
	batch_free(batch);
	return 0;
}

/* A pointer that is not registered might be a GPU's, and the CPU would crash on that. */
static int task_load(const struct engine *engine, struct task *task,
		     const transfer_request_t *request)
{
	if (request->opcode != OPCODE_READ && request->opcode != OPCODE_WRITE)
		return complain(CODE_INVALID, "%d is not OPCODE_READ or OPCODE_WRITE",
				request->opcode);
	task->buffer = (struct buffer *)ranges_holding(&engine->buffers, (uintptr_t)request->source,
						       request->length);
	if (task->buffer && task->buffer->closing)
		task->buffer = NULL;
	if (request->length && !task->buffer)
		return complain(CODE_NOT_REGISTERED,
				"no registered buffer holds the %" PRIu64
				" bytes at %p: register it first",
				request->length, request->source);
	task->segment = segment_at(engine, request->target_id);
	task->local = request->source;
	task->address = request->target_offset;
	task->length = request->length;
	task->kind = request->opcode == OPCODE_READ ? HAUL_OP_READ : HAUL_OP_WRITE;
	task->state = request->length ? TASK_NEW : TASK_DONE;
	return task->segment ? 0 : CODE_INVALID;
}

static int batch_submit(transfer_engine_t handle, batch_id_t id, const transfer_request_t *requests,
			size_t count, const notify_msg_t *notification)
{
	LOCKED(engine, handle);
	struct batch *batch = batch_find(engine, id);
	int error = 0;

	if (!batch)
		return CODE_INVALID;
	if (count > batch->size - batch->count)
		return complain(CODE_TOO_MANY,
				"batch %" PRIu64 " was allocated for only %zu requests", id,
				batch->size);
	if (!count || !requests)
		return count || notification ? complain(CODE_INVALID, "there are no requests") : 0;
	struct job *job = job_new(count);

	if (!job)
		return CODE_MEMORY;
	for (size_t i = 0; i < count && !error; i++) {
		job->tasks[i].job = job;
		error = task_load(engine, &job->tasks[i], &requests[i]);
		batch->entries[batch->count + i] = (struct place){ job, i };
	}
	if (!error && notification &&
	    !job_add_notification(job, job->tasks->segment, *notification))
		error = CODE_INVALID;
	if (error) {
		job_free(job);
		return error;
	}
	batch->count += count;
	job_start(engine, job);
	return 0;
}

int submitTransfer(transfer_engine_t engine, batch_id_t batch, transfer_request_t *requests,
		   size_t count)
{
	return batch_submit(engine, batch, requests, count, NULL);
}

int submitTransferWithNotify(transfer_engine_t engine, batch_id_t batch,
			     transfer_request_t *requests, size_t count, notify_msg_t notification)
{
	return batch_submit(engine, batch, requests, count, &notification);
}

int getTransferStatus(transfer_engine_t handle, batch_id_t id, size_t task,
		      transfer_status_t *status)
{
	LOCKED(engine, handle);
	const struct batch *batch = batch_find(engine, id);

	if (!batch)
		return CODE_INVALID;
	if (task >= batch->count || !status)
		return complain(CODE_INVALID,
				"batch %" PRIu64 " has no task %zu, or status is NULL", id, task);
	const struct place entry = batch->entries[task];

	if (!entry.job->ended)
		*status = (transfer_status_t){ STATUS_WAITING, 0 };
	else if (job_task_succeeded(entry.job, entry.index))
		*status = (transfer_status_t){ STATUS_COMPLETED,
					       entry.job->tasks[entry.index].length };
	else
		*status = (transfer_status_t){ STATUS_FAILED, 0 };
	return 0;
}

/* The batch is looked up after each wait, since another thread may have freed it. */
int haul_mooncake_wait(transfer_engine_t handle, batch_id_t id, uint32_t timeout_ms)
{
	LOCKED(engine, handle);
	const uint64_t until_ms = now_ms() + timeout_ms;
	const struct timespec until = { (time_t)(until_ms / 1000),
					(long)(until_ms % 1000) * 1000000 };
	struct batch *batch;

	while ((batch = batch_find(engine, id)) && !batch_has_ended(batch))
		if (pthread_cond_clockwait(&engine->job_ended, &engine->lock, CLOCK_MONOTONIC,
					   &until))
			return STATUS_WAITING;
	for (size_t i = 0; batch && i < batch->count; i++)
		if (!job_task_succeeded(batch->entries[i].job, batch->entries[i].index))
			return STATUS_FAILED;
	return batch ? STATUS_COMPLETED : STATUS_INVALID;
}

int haul_mooncake_cancel(transfer_engine_t handle, batch_id_t id)
{
	LOCKED(engine, handle);
	const struct batch *batch = batch_find(engine, id);

	for (size_t i = 0; batch && i < batch->count; i += batch->entries[i].job->count)
		if (!batch->entries[i].job->ended)
			job_cancel(engine, batch->entries[i].job);
	return batch ? 0 : CODE_INVALID;
}
