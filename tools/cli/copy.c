/*
 * The steps of a copy. Each step starts a call, and names the function that handles its reply. Runs
 * on the main thread.
 *
 *	directory:   (LIST -> PUT)...                  then, after its children, SEAL
 *	large file:  OPEN -> CREATE -> (READ -> WRITE)...  then CLOSE -> COMMIT
 *
 * The data that LIST or READ puts in a job's buffer is passed to the destination unchanged, with
 * the checksum that the source computed. Small files and links are included in the listing.
 */
#include "cli/copy.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "cli/cli.h"

#define WATCH_NS (NS_PER_S / 20)

static void release(struct job *job);

char *path_join(const char *directory, const char *name)
{
	const size_t length = strlen(directory);
	const char *slash = length && directory[length - 1] != '/' ? "/" : "";
	char *path;

	return asprintf(&path, "%s%s%s", directory, slash, name) < 0 ? NULL : path;
}

void copy_fail(struct copy *copy, const char *action, const struct end *end, const char *path,
	       const char *reason)
{
	if (copy->measuring)
		return;
	copy->errors++;
	if (copy->stopping)
		return;
	progress_clear(&copy->progress);
	cli_fail("cannot %s '%s%s%s%s': %s", action, end->peer ? FILE_URL_SCHEME : "", end->address,
		 end->peer ? "/" : "", path, reason);
}

/* Reports the job's failed call. Only the first failure of each item is reported. */
static void fail_item(struct job *job, bool at_source)
{
	struct item *item = job->item;
	struct copy *copy = item->copy;

	if (!item->failed)
		copy_fail(copy, at_source ? "read" : "write", at_source ? item->from : copy->to,
			  at_source ? item->source : item->target, job->client->reason);
	item->failed = true;
}

static void push(struct item *item)
{
	item->refs++;
	SLIST_INSERT_HEAD(item->target_open ? &item->copy->open : &item->copy->pending, item, link);
}

struct item *copy_add(struct copy *copy, struct end *from, const char *source, const char *target,
		      const struct file_attr *attr)
{
	const size_t source_size = strlen(source) + 1, target_size = strlen(target) + 1;
	struct item *item = malloc(sizeof(*item) + source_size + target_size);

	if (!item) {
		copy_fail(copy, "read", from, source, strerror(ENOMEM));
		return NULL;
	}
	*item = (struct item){ .copy = copy, .from = from, .attr = *attr };
	memcpy(item->source, source, source_size);
	item->target = memcpy(item->source + source_size, target, target_size);
	push(item);
	return item;
}

/* ---- Finishing an item ---- */

static void finished(struct job *job, int error)
{
	struct item *item = job->item;
	struct copy *copy = item->copy;

	if (error)
		fail_item(job, false);
	if (!item->failed && !copy->measuring) {
		copy->directories += S_ISDIR(item->attr.mode);
		copy->files += S_ISREG(item->attr.mode);
		copy->bytes += S_ISREG(item->attr.mode) ? item->attr.size : 0;
	}
	job->item = item->parent;
	free(item);
	if (job->item)
		release(job);
}

/* Commits or closes the destination file. An error from closing the source does not matter. */
static void finish_target(struct job *job, int error)
{
	struct item *item = job->item;
	const enum file_method method = item->failed ? FILE_CLOSE : FILE_COMMIT;
	struct file_request *request = file_client_prepare(job->client, method, NULL);

	(void)error;
	request->handle = item->target_handle;
	request->attr = item->attr;
	if (item->target_open)
		job_call(job, item->copy->to, finished);
	else
		finished(job, 0);
}

/*
 * Drops the job's reference to its item. If that was the last reference, the job goes on to finish
 * the item. Otherwise the job becomes idle.
 */
static void release(struct job *job)
{
	struct item *item = job->item;

	if (--item->refs) {
		job->item = NULL;
	} else if (item->source_open) {
		file_client_prepare(job->client, FILE_CLOSE, NULL)->handle = item->source_handle;
		job_call(job, item->from, finish_target);
	} else if (S_ISDIR(item->attr.mode) && !item->copy->measuring && !item->copy->stopping) {
		struct file_request *request =
			file_client_prepare(job->client, FILE_SEAL, item->target);

		request->flags = FILE_ATTRS;
		request->attr = item->attr;
		job_call(job, item->copy->to, finished);
	} else {
		item->failed = true;
		finished(job, 0);
	}
}

static void abandon(struct job *job, bool at_source)
{
	fail_item(job, at_source);
	release(job);
}

/* ---- Large files ---- */

static size_t chunk_length(const struct job *job)
{
	return MIN(FILE_CHUNK, job->item->attr.size - job->offset);
}

static void chunk_written(struct job *job, int error)
{
	if (error)
		fail_item(job, false);
	else
		job->item->copy->progress.done += chunk_length(job);
	release(job);
}

static void chunk_read(struct job *job, int error)
{
	const struct file_reply reply = job->client->call.reply;
	struct item *item = job->item;

	if (!error && reply.length != chunk_length(job) &&
	    (reply.length || reply.next < job->offset + chunk_length(job)))
		error = file_client_fail(job->client, -EPROTO);
	if (error) {
		abandon(job, true);
	} else if (!reply.length) {
		/* A hole. It may extend far beyond the chunks that have been requested. */
		const uint64_t end = MIN(reply.next - reply.next % FILE_CHUNK, item->attr.size);

		item->copy->progress.done += end > item->cursor ? end - item->cursor : 0;
		item->cursor = MAX(item->cursor, end);
		chunk_written(job, 0);
	} else {
		*file_client_prepare(job->client, FILE_WRITE, NULL) = (struct file_request){
			.handle = item->target_handle,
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
		release(job);
		return;
	}
	job->offset = item->cursor;
	item->cursor += chunk_length(job);
	if (item->cursor < item->attr.size)
		push(item);
	*file_client_prepare(job->client, FILE_READ, NULL) = (struct file_request){
		.flags = FILE_SKIP_HOLES,
		.handle = item->source_handle,
		.offset = job->offset,
		.length = chunk_length(job),
	};
	job_call(job, item->from, chunk_read);
}

static void target_created(struct job *job, int error)
{
	if (error) {
		abandon(job, false);
		return;
	}
	job->item->target_open = true;
	job->item->target_handle = job->client->call.reply.handle;
	start_chunk(job);
}

static void source_opened(struct job *job, int error)
{
	struct item *item = job->item;

	if (error) {
		abandon(job, true);
		return;
	}
	item->source_open = true;
	item->source_handle = job->client->call.reply.handle;
	item->attr = job->client->call.reply.attr;
	*file_client_prepare(job->client, FILE_CREATE, item->target) = (struct file_request){
		.flags = FILE_ALIGNED,
		.attr = item->attr,
	};
	job_call(job, item->copy->to, target_created);
}

/* ---- Directories ---- */

static void add_child(struct item *parent, const char *source, const char *target,
		      const struct file_attr *attr)
{
	struct item *child = copy_add(parent->copy, parent->from, source, target, attr);

	if (!child)
		return;
	child->parent = parent;
	child->avoid = parent->avoid;
	parent->refs++;
}

/*
 * Handles an entry that PUT did not complete: reports its error, or queues it as a directory or a
 * large file.
 */
static void pursue(struct item *parent, const struct file_entry *entry, int put_error)
{
	const struct file_attr *attr = &entry->head.attr;
	struct copy *copy = parent->copy;
	char *source = path_join(parent->source, entry->name);
	char *target = path_join(parent->target, entry->name);

	if (!source || !target)
		copy_fail(copy, "read", parent->from, parent->source, strerror(ENOMEM));
	else if (entry->head.status)
		copy_fail(copy, "read", parent->from, source,
			  file_strerror(file_error(entry->head.status)));
	else if (!S_ISREG(attr->mode) && !S_ISDIR(attr->mode) && !S_ISLNK(attr->mode))
		copy_fail(copy, "copy", parent->from, source, file_strerror(-ENODEV));
	else if (put_error)
		copy_fail(copy, "write", copy->to, target, file_strerror(put_error));
	else if (attr->id == parent->avoid)
		copy_fail(copy, "copy", parent->from, source, "A directory cannot go into itself");
	else
		add_child(parent, source, target, attr);
	free(source);
	free(target);
}

static void take_entry(struct item *parent, const struct file_entry *entry, int put_error)
{
	const struct file_attr *attr = &entry->head.attr;
	const uint64_t bytes = S_ISREG(attr->mode) ? attr->size : 0;
	struct copy *copy = parent->copy;

	if (copy->measuring && !S_ISDIR(attr->mode)) {
		copy->progress.total += bytes;
	} else if (entry->head.whole && !entry->head.status && !put_error && !S_ISDIR(attr->mode)) {
		copy->files += S_ISREG(attr->mode);
		copy->links += S_ISLNK(attr->mode);
		copy->bytes += bytes;
		copy->progress.done += bytes;
	} else {
		pursue(parent, entry, put_error);
	}
}

/*
 * Handles each entry of the batch in the job's buffer. `put` is the PUT call, which has a status
 * for each entry, or NULL if there was no PUT.
 */
static void take_batch(struct job *job, size_t length, const struct file_call *put)
{
	struct file_batch batch = { .wire = job->client->call.buf, .left = length };
	struct file_entry entry;
	int more;

	while ((more = file_batch_next(&batch, &entry)) > 0 && (!put || batch.taken <= put->count))
		take_entry(job->item, &entry, put ? file_error(put->statuses[batch.taken - 1]) : 0);
	if (more) {
		file_client_fail(job->client, -EPROTO);
		fail_item(job, more < 0);
	}
	release(job);
}

static void batch_stored(struct job *job, int error)
{
	if (error)
		abandon(job, false);
	else
		take_batch(job, job->client->call.request.length, &job->client->call);
}

static void batch_listed(struct job *job, int error)
{
	const struct file_reply reply = job->client->call.reply;
	struct item *item = job->item;

	if (error) {
		abandon(job, true);
		return;
	}
	item->cursor = reply.next;
	if (item->cursor != FILE_END)
		push(item);
	if (!reply.length || item->copy->measuring) {
		take_batch(job, reply.length, NULL);
		return;
	}
	*file_client_prepare(job->client, FILE_PUT, item->target) = (struct file_request){
		.length = reply.length,
		.hash = reply.hash,
	};
	job_call(job, item->copy->to, batch_stored);
}

/* ---- The loop ---- */

/* The job takes over the list's reference. */
static void start(struct job *job, struct items *items)
{
	struct item *item = job->item = SLIST_FIRST(items);

	SLIST_REMOVE_HEAD(items, link);
	item->failed |= item->copy->stopping;
	if (item->failed) {
		release(job);
	} else if (S_ISDIR(item->attr.mode)) {
		struct file_request *request =
			file_client_prepare(job->client, FILE_LIST, item->source);

		request->flags = item->copy->measuring ? 0 : FILE_CONTENT;
		request->offset = item->cursor;
		job_call(job, item->from, batch_listed);
	} else if (item->target_open) {
		start_chunk(job);
	} else {
		file_client_prepare(job->client, FILE_OPEN, item->source)->flags = FILE_ALIGNED;
		job_call(job, item->from, source_opened);
	}
}

static struct items *next_list(struct copy *copy)
{
	if (!SLIST_EMPTY(&copy->open))
		return &copy->open;
	return SLIST_EMPTY(&copy->pending) ? NULL : &copy->pending;
}

/* Gives work to the idle jobs. Returns false once no work is running or queued. */
static bool employ(struct copy *copy)
{
	bool busy = false;

	for (struct job *job = copy->jobs->job; job < copy->jobs->job + JOBS; job++) {
		for (struct items *items; !job->item && (items = next_list(copy));)
			start(job, items);
		busy |= job->item != NULL;
	}
	return busy;
}

static void watch(struct copy *copy, uint64_t now)
{
	struct haul_peer_info info;
	const struct end *lost = jobs_give_up(copy->jobs, now, copy->patience, &info);

	if (lost) {
		progress_clear(&copy->progress);
		cli_fail("lost the server at %s: %s", lost->address, info.reason);
		copy->errors++;
	}
	copy->stopping |= lost || *copy->interrupted;
	if (!copy->measuring && !copy->stopping)
		progress_update(&copy->progress, now);
}

void copy_run(struct copy *copy)
{
	for (uint64_t watched = 0; employ(copy); jobs_turn(copy->jobs)) {
		const uint64_t now = cli_now();

		if (now - watched >= WATCH_NS || (*copy->interrupted && !copy->stopping)) {
			watched = now;
			watch(copy, now);
		}
	}
	progress_clear(&copy->progress);
}
