/*
 * Looks up all operands in batches, and then queues them. Runs on the main thread.
 *
 * Operands are copied in "waves". Those of one wave are copied at the same time. An operand that
 * may write to the same names as an earlier one starts a new wave, so that the later one wins.
 */
#include "cli/operands.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "cli/single.h"

struct plan {
	struct operands *operands;
	struct copy *copy;
	void *names; /* a tree of the last operand that was queued for each name */
	unsigned wave;
	bool has_work;    /* in this wave */
	bool is_closed;   /* an operand of this wave may write to any name */
	struct end *from; /* of `group` */
	struct paths group;
};

bool operands_examine_destination(struct operands *operands)
{
	struct copy *copy = &operands->copy;
	struct file_client *client = copy_client(copy);
	const bool several = operands->count > 1;
	struct file_entry entry;

	copy->to = jobs_end(copy->jobs, operands->destination.address);
	if (!copy->to) {
		copy->errors++;
		return false;
	}

	int error = single_stat(copy, copy->to, operands->destination.path, true, &entry);

	operands->into = !error && S_ISDIR(entry.head.attr.mode) && !operands->no_directory;
	if (operands->into)
		operands->into_id = entry.head.attr.id;
	else if (!error && several)
		error = file_client_fail(client, -ENOTDIR);
	if (!error || (error == -ENOENT && !several))
		return true;
	copy_fail(copy, "write", copy->to, operands->destination.path, client->reason);
	return false;
}

/* ---- Looking up ---- */

static bool add_path(const struct operands *operands, const struct operand *operand, enum side side,
		     struct paths *paths)
{
	char path[FILE_PATH_MAX];
	const int length = side == AT_SOURCE ? snprintf(path, sizeof(path), "%s", operand->url.path)
					     : snprintf(path, sizeof(path), "%s/%s",
							operands->destination.path, operand->name);

	return length < (int)sizeof(path) && paths_add(paths, path);
}

/* Describes some operands in one call. Returns how many, or 0 if that did not work. */
static size_t gather(struct operands *operands, size_t first, enum side side)
{
	struct operand *some = &operands->sources[first];
	struct copy *copy = &operands->copy;
	struct end *end = side == AT_SOURCE ? some->from : copy->to;
	struct file_client *client = copy_client(copy);
	struct paths paths = { 0 };
	struct file_batch batch;
	struct file_entry entry;
	size_t matched;

	if (!(end->features & FILE_HAS_GATHER))
		return 0;
	for (size_t i = 0; first + i < operands->count; i++)
		if ((side == AT_SOURCE && some[i].from != end) ||
		    !add_path(operands, &some[i], side, &paths))
			break;
	if (!paths.count)
		return 0;
	file_client_prepare(client, FILE_GATHER, paths.text)->flags =
		side == AT_SOURCE ? (copy->follow ? FILE_FOLLOW : 0) | copy_update_flag(copy, end)
				  : 0;
	client->call.paths_size = paths.size;
	if (copy_call(copy, end) || file_client_batch(client, &batch) ||
	    !batch_matches(batch, paths.text, paths.size, &matched))
		return 0;
	for (; file_batch_next(&batch, &entry) > 0; some++) {
		*(side == AT_SOURCE ? &some->source : &some->target) = entry.head;
		some->has_target = side == AT_TARGET;
	}
	return batch.taken;
}

static void look_up_source(struct copy *copy, struct operand *operand)
{
	struct file_entry entry;

	operand->skipped =
		single_stat(copy, operand->from, operand->url.path, copy->follow, &entry);
	if (operand->skipped)
		copy_fail(copy, "read", operand->from, operand->url.path,
			  copy_client(copy)->reason);
	else
		operand->source = entry.head;
}

static void look_up(struct operands *operands)
{
	struct copy *copy = &operands->copy;

	for (size_t i = 0; i < operands->count && !copy->stopping;) {
		struct operand *operand = &operands->sources[i];
		size_t found = gather(operands, i, AT_SOURCE);

		/* A server's first answer also tells what it can do. */
		if (!found) {
			look_up_source(copy, operand);
			found = operand->skipped ? 0 : gather(operands, i, AT_SOURCE);
		}
		i += found ?: 1;
	}
	for (size_t i = 0; operands->count > 1 && i < operands->count && !copy->stopping;)
		i += gather(operands, i, AT_TARGET) ?: 1;
}

/* ---- Waves ---- */

static void queue_group(struct plan *plan)
{
	struct item *group = copy_add_group(plan->copy, plan->from, &plan->group,
					    plan->operands->destination.path);

	if (group)
		group->avoid = plan->operands->into_id;
}

static void finish_wave(struct plan *plan)
{
	queue_group(plan);
	copy_run(plan->copy);
	plan->wave++;
	plan->has_work = plan->is_closed = false;
}

/* What an earlier operand wrote may look up to date without being so, which ends the update. */
static void wait_for_overlap(struct plan *plan)
{
	finish_wave(plan);
	plan->copy->update = false;
}

static int by_name(const void *a, const void *b)
{
	return strcmp(((const struct operand *)a)->name, ((const struct operand *)b)->name);
}

/* Only directories may share a name. Returns false if the operand must not be copied. */
static bool claim_name(struct plan *plan, struct operand *operand)
{
	struct operand **slot = tsearch(operand, &plan->names, by_name);
	const struct operand *earlier = slot ? *slot : NULL;
	struct copy *copy = plan->copy;

	if (!earlier) {
		copy_fail(copy, "copy", operand->from, operand->url.path, strerror(ENOMEM));
		return false;
	}
	if (earlier == operand)
		return true;
	for (const struct operand *other = earlier; other; other = other->namesake)
		if (other->source.attr.id == operand->source.attr.id) {
			progress_clear(&copy->progress);
			cli_fail("warning: '%s' is given more than once", operand->url.path);
			return false;
		}
	if (!S_ISDIR(earlier->source.attr.mode) || !S_ISDIR(operand->source.attr.mode)) {
		copy_fail(copy, "copy", operand->from, operand->url.path,
			  "It would overwrite the copy of an earlier source with the same name");
		return false;
	}
	if (earlier->wave == plan->wave)
		wait_for_overlap(plan);
	operand->namesake = earlier;
	*slot = operand;
	return true;
}

static bool can_copy(struct copy *copy, const struct operand *operand)
{
	const uint64_t mode = operand->source.attr.mode;
	const char *path = operand->url.path;

	if (operand->skipped)
		return false;
	if (operand->source.status)
		copy_fail(copy, "read", operand->from, path,
			  file_strerror(file_error(operand->source.status)));
	else if (S_ISDIR(mode) && copy->follow)
		copy_fail(copy, "copy", operand->from, path,
			  "It is a directory, and -r was not given");
	else if (!copy_takes_type(mode))
		copy_fail(copy, "copy", operand->from, path, file_strerror(-ENODEV));
	else
		return true;
	return false;
}

/* Whether its target is missing, or is another file of its type. All else needs a closer look. */
static bool is_plain(const struct operand *operand)
{
	const struct file_attr *source = &operand->source.attr, *target = &operand->target.attr;

	if (!operand->has_target || !file_name_valid(operand->name) ||
	    !(operand->from->features & FILE_HAS_GATHER))
		return false;
	if (operand->target.status)
		return file_error(operand->target.status) == -ENOENT;
	return (source->mode & S_IFMT) == (target->mode & S_IFMT) && source->id != target->id;
}

static void queue_plain(struct plan *plan, const struct operand *operand)
{
	const struct file_attr *source = &operand->source.attr;

	if (plan->copy->update && !operand->target.status && !S_ISDIR(source->mode) &&
	    file_up_to_date(source, &operand->target.attr)) {
		plan->copy->counts.unchanged++;
		return;
	}
	if (plan->from != operand->from)
		queue_group(plan);
	plan->from = operand->from;
	while (!paths_add(&plan->group, operand->url.path))
		queue_group(plan);
}

static void queue_single(struct plan *plan, const struct operand *operand)
{
	const struct operands *operands = plan->operands;
	struct single single = {
		.copy = plan->copy,
		.from = operand->from,
		.source = operand->url.path,
		.attr = &operand->source.attr,
	};

	if (!single_aim(&single, operands->destination.path, operands->into ? operand->name : NULL))
		return;
	/* Behind a link, or merged with the destination, it may write to another operand's names.
	 */
	if (single.followed || !file_name_valid(operand->name)) {
		if (plan->has_work)
			wait_for_overlap(plan);
		plan->is_closed = true;
	}
	single_queue(&single);
}

static void queue_operand(struct plan *plan, struct operand *operand)
{
	if (!can_copy(plan->copy, operand) || !claim_name(plan, operand))
		return;
	if (plan->is_closed)
		wait_for_overlap(plan);
	if (is_plain(operand))
		queue_plain(plan, operand);
	else
		queue_single(plan, operand);
	operand->wave = plan->wave;
	plan->has_work = true;
}

static bool prepare(struct copy *copy, struct operand *operand)
{
	char name[FILE_NAME_MAX];

	*operand = (struct operand){ .url = operand->url };
	operand->from = jobs_end(copy->jobs, operand->url.address);
	operand->name = strdup(file_last_name(operand->url.path, name) ? name : ".");
	if (!operand->name)
		cli_fail("%s", strerror(ENOMEM));
	return operand->from && operand->name;
}

static void keep(void *operand)
{
	(void)operand;
}

void operands_copy(struct operands *operands)
{
	struct plan plan = { .operands = operands, .copy = &operands->copy };
	size_t prepared = 0;
	bool ready = true;

	while (ready && prepared < operands->count)
		ready = prepare(plan.copy, &operands->sources[prepared++]);
	if (ready) {
		look_up(operands);
		for (size_t i = 0; i < operands->count && !plan.copy->stopping; i++)
			queue_operand(&plan, &operands->sources[i]);
		finish_wave(&plan);
	} else {
		plan.copy->errors++;
	}
	tdestroy(plan.names, keep);
	while (prepared)
		free(operands->sources[--prepared].name);
}
