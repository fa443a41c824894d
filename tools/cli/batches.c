/*
 * The steps that copy many entries at a time. Runs on the main thread.
 *
 *	directory:  (LIST -> PUT)...    then, after its children, SEAL
 *	group:      (GATHER -> PUT)...  then, if it has no parent, SEAL
 *
 * A batch includes small files and links, and is passed to the destination unchanged, with the
 * checksum that the source computed. Its subdirectories and large files become new items.
 *
 * For an update, a directory is listed without its files' bytes, and PUT says which files are up to
 * date. The other small ones then make a group.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli/copy.h"

bool batch_matches(struct file_batch batch, const char *paths, size_t size, size_t *matched)
{
	char name[FILE_NAME_MAX];
	struct file_entry entry;
	int more;

	for (*matched = 0; (more = file_batch_next(&batch, &entry)) > 0 && *matched < size;
	     *matched += strlen(paths + *matched) + 1) {
		file_last_name(paths + *matched, name);
		if (strcmp(name, entry.name) != 0)
			return false;
	}
	return !more && *matched;
}

static bool is_update(const struct item *item)
{
	return item->kind == ITEM_DIRECTORY && item->copy->update &&
	       item->copy->to->features & FILE_HAS_UPDATE;
}

static void adopt(struct item *parent, struct item *child)
{
	if (!child)
		return;
	child->parent = parent;
	child->avoid = parent->avoid;
	parent->refs++;
}

static void queue_group(struct item *parent, struct paths *paths)
{
	adopt(parent, copy_add_group(parent->copy, parent->from, paths, parent->target));
}

static bool joins_group(struct item *parent, struct paths *paths, const char *source,
			const struct file_attr *attr)
{
	if (!is_update(parent) || !S_ISREG(attr->mode) || attr->size > FILE_SMALL ||
	    !(parent->from->features & FILE_HAS_GATHER) || strlen(source) >= FILE_PATH_MAX)
		return false;
	while (!paths_add(paths, source))
		queue_group(parent, paths);
	return true;
}

/* Handles an entry that PUT did not complete: reports its error, or queues the rest of its work. */
static void pursue(struct item *parent, const struct file_entry *entry, const char *gathered,
		   int put_error, struct paths *group)
{
	const struct file_attr *attr = &entry->head.attr;
	struct copy *copy = parent->copy;
	char *source = gathered ? strdup(gathered) : path_join(parent->source, entry->name);
	char *target = path_join(parent->target, entry->name);

	if (!source || !target)
		copy_fail(copy, "read", parent->from, parent->source, strerror(ENOMEM));
	else if (entry->head.status)
		copy_fail(copy, "read", parent->from, source,
			  file_strerror(file_error(entry->head.status)));
	else if (!copy_takes_type(attr->mode))
		copy_fail(copy, "copy", parent->from, source, file_strerror(-ENODEV));
	else if (put_error)
		copy_fail(copy, "write", copy->to, target, file_strerror(put_error));
	else if (attr->id == parent->avoid)
		copy_fail(copy, "copy", parent->from, source, "A directory cannot go into itself");
	else if (!joins_group(parent, group, source, attr))
		adopt(parent, copy_add(copy, parent->from, source, target, attr));
	free(source);
	free(target);
}

/* Counts an entry that needs no more work. Returns false for any other. */
static bool count_entry(struct copy *copy, const struct file_entry *entry, int put_error)
{
	const struct file_attr *attr = &entry->head.attr;
	const uint64_t bytes = S_ISREG(attr->mode) ? attr->size : 0;

	if (S_ISDIR(attr->mode))
		return false;
	if (copy->measuring) {
		copy->progress.total += bytes;
	} else if (put_error == -EALREADY) {
		copy->counts.unchanged++;
		copy->progress.total -= bytes < copy->progress.total ? bytes : 0;
	} else if (entry->head.whole && !entry->head.status && !put_error) {
		copy->counts.files += S_ISREG(attr->mode);
		copy->counts.links += S_ISLNK(attr->mode);
		copy->counts.bytes += bytes;
		copy->progress.done += bytes;
	} else {
		return false;
	}
	return true;
}

/*
 * Handles each entry of the batch in the job's buffer. `put` is the PUT call, which has a status
 * for each entry, or NULL if there was no PUT.
 */
static void take_batch(struct job *job, size_t length, const struct file_call *put)
{
	struct file_batch batch = { .wire = job->client->call.buf, .left = length };
	struct item *item = job->item;
	const char *gathered = item->kind == ITEM_GROUP ? item->source + job->offset : NULL;
	struct paths group = { 0 };
	struct file_entry entry;
	int more;

	while ((more = file_batch_next(&batch, &entry)) > 0 &&
	       (!put || batch.taken <= put->count)) {
		const int put_error = put ? file_error(put->statuses[batch.taken - 1]) : 0;

		if (!count_entry(item->copy, &entry, put_error))
			pursue(item, &entry, gathered, put_error, &group);
		if (gathered)
			gathered += strlen(gathered) + 1;
	}
	queue_group(item, &group);
	if (more) {
		file_client_fail(job->client, -EPROTO);
		item_fail(job, more < 0 ? AT_SOURCE : AT_TARGET);
	}
	item_release(job);
}

static void abandon(struct job *job, enum side side)
{
	item_fail(job, side);
	item_release(job);
}

static void batch_stored(struct job *job, int error)
{
	if (error)
		abandon(job, AT_TARGET);
	else
		take_batch(job, job->client->call.request.length, &job->client->call);
}

static void store_batch(struct job *job)
{
	const struct file_reply reply = job->client->call.reply;
	struct item *item = job->item;

	if (!reply.length || item->copy->measuring) {
		take_batch(job, reply.length, NULL);
		return;
	}
	*file_client_prepare(job->client, FILE_PUT, item->target) = (struct file_request){
		.flags = is_update(item) ? FILE_UPDATE : 0,
		.length = reply.length,
		.hash = reply.hash,
	};
	job_call(job, item->copy->to, batch_stored);
}

static void batch_listed(struct job *job, int error)
{
	const struct file_reply *reply = &job->client->call.reply;
	struct item *item = job->item;

	if (error) {
		abandon(job, AT_SOURCE);
		return;
	}
	/* This mode allows for an ACL. A server of the first release sends none. */
	item->attr.mode = reply->attr.mode ?: item->attr.mode;
	item->cursor = reply->next;
	if (item->cursor != FILE_END)
		item_push(item);
	store_batch(job);
}

/* A server must not choose the names that are written in the destination. */
static void batch_gathered(struct job *job, int error)
{
	const struct file_call *call = &job->client->call;
	const struct file_batch batch = { .wire = call->buf, .left = call->reply.length };
	struct item *item = job->item;
	size_t matched = 0;

	if (!error && !batch_matches(batch, call->path, call->paths_size, &matched))
		error = file_client_fail(job->client, -EPROTO);
	if (error) {
		abandon(job, AT_SOURCE);
		return;
	}
	job->offset = item->cursor;
	item->cursor += matched;
	if (item->cursor < item->source_size)
		item_push(item);
	store_batch(job);
}

void batches_start(struct job *job)
{
	struct item *item = job->item;
	const uint64_t content = item->copy->measuring ? 0
				 : is_update(item)     ? copy_update_flag(item->copy, item->from)
						       : FILE_CONTENT;
	struct file_request *request;

	if (item->kind == ITEM_DIRECTORY) {
		request = file_client_prepare(job->client, FILE_LIST, item->source);
		request->flags = content;
		request->offset = item->cursor;
		job_call(job, item->from, batch_listed);
	} else {
		request =
			file_client_prepare(job->client, FILE_GATHER, item->source + item->cursor);
		request->flags = content | (item->copy->follow ? FILE_FOLLOW : 0);
		job->client->call.paths_size = item->source_size - item->cursor;
		job_call(job, item->from, batch_gathered);
	}
}

static void sealed(struct job *job, int error)
{
	struct item *item = job->item;

	if (error)
		item_fail(job, AT_TARGET);
	item->copy->counts.directories += !item->failed && item->kind == ITEM_DIRECTORY;
	item_free(job);
}

void batches_finish(struct job *job)
{
	const struct item *item = job->item;

	if (item->copy->measuring || item->copy->stopping ||
	    (item->kind == ITEM_GROUP && item->parent)) {
		item_free(job);
		return;
	}
	*file_client_prepare(job->client, FILE_SEAL, item->target) = (struct file_request){
		.flags = item->kind == ITEM_DIRECTORY ? FILE_ATTRS : 0,
		.attr = item->attr,
	};
	job_call(job, item->copy->to, sealed);
}
