/*
 * The steps that copy a large file. Runs on the main thread.
 *
 *	OPEN -> CREATE -> (READ -> WRITE)...  then CLOSE -> COMMIT
 *
 * What READ puts in a job's buffer is passed to the destination unchanged, with the checksum that
 * the source computed. CLOSE tells whether the source changed meanwhile.
 */
#include <errno.h>
#include <sys/param.h>

#include "cli/copy.h"

#define RESTARTS_MAX 8

/* A server that has restarted does not know the handles. The file then starts again. */
static void fail(struct job *job, enum side side, int error)
{
	struct item *item = job->item;

	if (error == -EBADF && !item->failed && item->file.restarts < RESTARTS_MAX)
		item->failed = item->file.again = true;
	item_fail(job, side);
}

static void abandon(struct job *job, enum side side, int error)
{
	fail(job, side, error);
	item_release(job);
}

static void advance(struct item *item, uint64_t bytes)
{
	item->file.done += bytes;
	item->copy->progress.done += bytes;
}

static size_t chunk_length(const struct job *job)
{
	return MIN(FILE_CHUNK, job->item->attr.size - job->offset);
}

static void chunk_written(struct job *job, int error)
{
	if (error)
		fail(job, AT_TARGET, error);
	else
		advance(job->item, chunk_length(job));
	item_release(job);
}

static void chunk_read(struct job *job, int error)
{
	const struct file_reply reply = job->client->call.reply;
	struct item *item = job->item;

	if (!error && reply.length != chunk_length(job) &&
	    (reply.length || reply.next < job->offset + chunk_length(job)))
		error = file_client_fail(job->client, -EPROTO);
	if (error) {
		abandon(job, AT_SOURCE, error);
	} else if (!reply.length) {
		/* A hole. It may extend far beyond the chunks that have been requested. */
		const uint64_t end = MIN(reply.next - reply.next % FILE_CHUNK, item->attr.size);

		advance(item, end > item->cursor ? end - item->cursor : 0);
		item->cursor = MAX(item->cursor, end);
		chunk_written(job, 0);
	} else {
		*file_client_prepare(job->client, FILE_WRITE, NULL) = (struct file_request){
			.handle = item->file.target_handle,
			.offset = job->offset,
			.length = reply.length,
			.hash = reply.hash,
		};
		job_call(job, item->copy->to, chunk_written);
	}
}

static void start_chunk(struct job *job)
{
	struct item *item = job->item;

	if (item->cursor == item->attr.size) {
		item_release(job);
		return;
	}
	job->offset = item->cursor;
	item->cursor += chunk_length(job);
	if (item->cursor < item->attr.size)
		item_push(item);
	*file_client_prepare(job->client, FILE_READ, NULL) = (struct file_request){
		.flags = FILE_SKIP_HOLES,
		.handle = item->file.source_handle,
		.offset = job->offset,
		.length = chunk_length(job),
	};
	job_call(job, item->from, chunk_read);
}

static void target_created(struct job *job, int error)
{
	if (error) {
		abandon(job, AT_TARGET, error);
		return;
	}
	job->item->file.target_open = true;
	job->item->file.target_handle = job->client->call.reply.handle;
	start_chunk(job);
}

static void source_opened(struct job *job, int error)
{
	struct item *item = job->item;

	if (error) {
		abandon(job, AT_SOURCE, error);
		return;
	}
	item->file.source_open = true;
	item->file.source_handle = job->client->call.reply.handle;
	item->attr = job->client->call.reply.attr;
	*file_client_prepare(job->client, FILE_CREATE, item->target) = (struct file_request){
		.flags = FILE_ALIGNED,
		.attr = item->attr,
	};
	job_call(job, item->copy->to, target_created);
}

void chunks_start(struct job *job)
{
	struct item *item = job->item;

	if (item->file.target_open) {
		start_chunk(job);
	} else {
		file_client_prepare(job->client, FILE_OPEN, item->source)->flags = FILE_ALIGNED;
		job_call(job, item->from, source_opened);
	}
}

/* ---- Finishing ---- */

static void target_finished(struct job *job, int error)
{
	struct item *item = job->item;
	struct copy *copy = item->copy;

	if (error)
		fail(job, AT_TARGET, error);
	if (item->file.again) {
		copy->progress.done -= item->file.done;
		item->file = (typeof(item->file)){ .restarts = item->file.restarts + 1 };
		item->failed = false;
		item->cursor = 0;
		item_push(item);
		job->item = NULL;
		return;
	}
	if (!item->failed) {
		copy->counts.files++;
		copy->counts.bytes += item->attr.size;
	}
	item_free(job);
}

static void source_finished(struct job *job, int error)
{
	struct item *item = job->item;

	if (error)
		fail(job, AT_SOURCE, error);
	if (!item->file.target_open) {
		target_finished(job, 0);
		return;
	}
	*file_client_prepare(job->client, item->failed ? FILE_CLOSE : FILE_COMMIT, NULL) =
		(struct file_request){ .handle = item->file.target_handle, .attr = item->attr };
	job_call(job, item->copy->to, target_finished);
}

/* If the name now has another file or none, that says nothing about the file that was read. */
static void source_examined(struct job *job, int error)
{
	const struct file_attr *before = &job->item->attr;
	struct file_entry entry;
	const struct file_attr *after = &entry.head.attr;
	const bool changed = !error && !file_client_stat_entry(job->client, &entry) &&
			     after->id == before->id &&
			     (after->size != before->size || after->mtime_s != before->mtime_s ||
			      after->mtime_ns != before->mtime_ns);

	source_finished(job, file_client_fail(job->client, changed ? -ESTALE : 0));
}

/* A server of the first release cannot check a file as it closes it. */
static void source_closed_unchecked(struct job *job, int error)
{
	if (error || job->item->failed) {
		source_finished(job, error);
		return;
	}
	file_client_prepare(job->client, FILE_STAT, job->item->source)->flags = FILE_FOLLOW;
	job_call(job, job->item->from, source_examined);
}

void chunks_finish(struct job *job)
{
	const struct item *item = job->item;
	const bool checks = item->from->features & FILE_HAS_UNCHANGED;

	if (!item->file.source_open) {
		source_finished(job, 0);
		return;
	}
	*file_client_prepare(job->client, FILE_CLOSE, NULL) = (struct file_request){
		.flags = checks && !item->failed ? FILE_UNCHANGED : 0,
		.handle = item->file.source_handle,
	};
	job_call(job, item->from, checks ? source_finished : source_closed_unchecked);
}
