/* Keeps the items of a copy, gives them to idle jobs, and watches the servers. Main thread. */
#include "cli/copy.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"

#define WATCH_NS (NS_PER_S / 20)
#define CLEAN_UP_NS NS_PER_S /* how long servers get to remove partial files, after a signal */

bool paths_add(struct paths *paths, const char *path)
{
	const size_t size = strlen(path) + 1;

	if (paths->count == FILE_BATCH_ENTRIES || size > sizeof(paths->text) - paths->size)
		return false;
	memcpy(paths->text + paths->size, path, size);
	paths->size += size;
	paths->count++;
	return true;
}

char *path_join(const char *directory, const char *name)
{
	const size_t length = strcmp(directory, ".") != 0 ? strlen(directory) : 0;
	const char *slash = length && directory[length - 1] != '/' ? "/" : "";
	char *path;

	return asprintf(&path, "%.*s%s%s", (int)length, directory, slash, name) < 0 ? NULL : path;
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

/* ---- Items ---- */

void item_push(struct item *item)
{
	item->refs++;
	SLIST_INSERT_HEAD(item->file.target_open ? &item->copy->open : &item->copy->pending, item,
			  link);
}

static struct item *item_new(struct copy *copy, enum item_kind kind, struct end *from,
			     const char *source, size_t source_size, const char *target)
{
	const size_t target_size = strlen(target) + 1;
	struct item *item = malloc(sizeof(*item) + source_size + target_size);

	if (!item) {
		copy_fail(copy, "read", from, source, strerror(ENOMEM));
		return NULL;
	}
	*item = (struct item){
		.kind = kind, .copy = copy, .from = from, .source_size = source_size
	};
	memcpy(item->source, source, source_size);
	item->target = memcpy(item->source + source_size, target, target_size);
	item_push(item);
	return item;
}

struct item *copy_add(struct copy *copy, struct end *from, const char *source, const char *target,
		      const struct file_attr *attr)
{
	struct item *item = item_new(copy, S_ISDIR(attr->mode) ? ITEM_DIRECTORY : ITEM_FILE, from,
				     source, strlen(source) + 1, target);

	if (item)
		item->attr = *attr;
	return item;
}

struct item *copy_add_group(struct copy *copy, struct end *from, struct paths *paths,
			    const char *target)
{
	const size_t size = paths->size;

	paths->size = paths->count = 0;
	return size ? item_new(copy, ITEM_GROUP, from, paths->text, size, target) : NULL;
}

void item_fail(struct job *job, enum side side)
{
	struct item *item = job->item;
	struct copy *copy = item->copy;

	if (!item->failed && side == AT_SOURCE)
		copy_fail(copy, "read", item->from, item->source, job->client->reason);
	else if (!item->failed)
		copy_fail(copy, "write", copy->to, item->target, job->client->reason);
	item->failed = true;
}

void item_release(struct job *job)
{
	if (--job->item->refs)
		job->item = NULL;
	else if (job->item->kind == ITEM_FILE)
		chunks_finish(job);
	else
		batches_finish(job);
}

void item_free(struct job *job)
{
	struct item *item = job->item;

	job->item = item->parent;
	free(item);
	if (job->item)
		item_release(job);
}

/* ---- The loop ---- */

/* The job takes over the list's reference. */
static void start(struct job *job, struct items *items)
{
	struct item *item = job->item = SLIST_FIRST(items);

	SLIST_REMOVE_HEAD(items, link);
	item->failed |= item->copy->stopping;
	if (item->failed)
		item_release(job);
	else if (item->kind == ITEM_FILE)
		chunks_start(job);
	else
		batches_start(job);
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

static void watch_servers(struct copy *copy, uint64_t now)
{
	struct haul_peer_info info;
	const struct end *lost = jobs_give_up(copy->jobs, now, copy->patience, &info);

	if (lost && !copy->stopping) {
		progress_clear(&copy->progress);
		cli_fail("lost the server at %s: %s", lost->address, info.reason);
		copy->errors++;
		copy->stopping = true;
	}
	copy->progress.awaited = NULL;
	for (const struct end *end = copy->jobs->ends; end; end = end->next)
		if (end->reached && end->down_since)
			copy->progress.awaited = end->address;
}

static void turn(struct copy *copy)
{
	const uint64_t now = cli_now();

	if (*copy->interrupted && !copy->interrupted_at) {
		copy->interrupted_at = now;
		copy->stopping = true;
	}
	if (now - copy->watched_at >= WATCH_NS) {
		copy->watched_at = now;
		watch_servers(copy, now);
		jobs_repeat(copy->jobs, copy->stopping);
		if (copy->interrupted_at && now - copy->interrupted_at >= CLEAN_UP_NS)
			jobs_hang_up(copy->jobs);
	}
	if (copy->progress.total && !copy->measuring && !copy->stopping)
		progress_update(&copy->progress, now);
	jobs_turn(copy->jobs);
}

static void run_items(struct copy *copy)
{
	while (employ(copy))
		turn(copy);
}

/* Walks the trees once without copying, so that the bar knows the total. */
static void measure(struct copy *copy)
{
	const struct items queued = copy->pending;

	SLIST_INIT(&copy->pending);
	copy->measuring = true;
	for (const struct item *i = SLIST_FIRST(&queued); i; i = SLIST_NEXT(i, link))
		if (i->kind == ITEM_FILE)
			copy->progress.total += i->attr.size;
		else
			item_new(copy, i->kind, i->from, i->source, i->source_size, i->target);
	run_items(copy);
	copy->measuring = false;
	copy->pending = queued;
}

void copy_run(struct copy *copy)
{
	if (copy->progress.enabled)
		measure(copy);
	run_items(copy);
	progress_clear(&copy->progress);
}

static void call_returned(struct job *job, int error)
{
	job->error = error;
	job->then = NULL;
}

int copy_call(struct copy *copy, struct end *end)
{
	struct job *job = copy->jobs->job;

	job_call(job, end, call_returned);
	while (job->then)
		turn(copy);
	return job->error;
}
