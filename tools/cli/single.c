/* Follows links to an operand's target, and refuses to copy a file onto itself. Main thread. */
#include "cli/single.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LINKS_MAX 40

static int place_set(struct place *place, const char *directory, const char *name)
{
	char *path = path_join(directory, name);
	size_t length = path ? strlen(path) : 0;

	if (!path || length >= FILE_PATH_MAX) {
		free(path);
		return length ? -ENAMETOOLONG : -ENOMEM;
	}
	while (length > 1 && path[length - 1] == '/')
		path[--length] = '\0';
	memcpy(place->path, path, length + 1);
	free(path);

	const char *slash = strrchr(place->path, '/');

	place->name = slash ? slash + 1 : place->path;
	snprintf(place->directory, sizeof(place->directory), "%.*s",
		 slash ? (int)(place->name - place->path) : 1, slash ? place->path : ".");
	return 0;
}

int single_stat(struct copy *copy, struct end *end, const char *path, bool follow,
		struct file_entry *entry)
{
	file_client_prepare(copy_client(copy), FILE_STAT, path)->flags = follow ? FILE_FOLLOW : 0;
	return copy_call(copy, end) ?: file_client_stat_entry(copy_client(copy), entry);
}

/* A regular file is written through a symbolic link at the target, as by cp(1). */
static int find_target(struct single *single)
{
	struct place *target = &single->target;
	struct copy *copy = single->copy;

	for (unsigned i = 0; i < LINKS_MAX; i++) {
		char link[FILE_PATH_MAX];
		struct file_entry entry;
		int error = single_stat(copy, copy->to, target->path, false, &entry);

		if (error)
			return error == -ENOENT && !i ? 0 : error;
		single->present = entry.head.attr;
		if (!S_ISLNK(single->present.mode) || S_ISLNK(single->attr->mode))
			return 0;
		if (S_ISDIR(single->attr->mode))
			return file_client_fail(copy_client(copy), -ENOTDIR);
		single->followed = true;
		snprintf(link, sizeof(link), "%.*s", (int)entry.length,
			 (const char *)entry.content);
		error = place_set(target, *link == '/' ? "" : target->directory, link);
		if (error)
			return file_client_fail(copy_client(copy), error);
	}
	return file_client_fail(copy_client(copy), -ELOOP);
}

static int choose_target(struct single *single, const char *destination, const char *name)
{
	if (name)
		return place_set(&single->target, destination, name);
	if (!*destination)
		return -ENOENT;
	if (!S_ISDIR(single->attr->mode) && destination[strlen(destination) - 1] == '/')
		return -ENOTDIR;
	return place_set(&single->target, "", destination);
}

/* Whether the target is the source, or the file that a source link points to. */
static bool is_same(const struct single *single)
{
	const uint64_t id = single->present.id;
	struct file_entry end;

	return id && (id == single->attr->id ||
		      (S_ISLNK(single->attr->mode) &&
		       !single_stat(single->copy, single->from, single->source, true, &end) &&
		       id == end.head.attr.id));
}

bool single_aim(struct single *single, const char *destination, const char *name)
{
	struct copy *copy = single->copy;
	struct file_client *client = copy_client(copy);

	if (file_client_fail(client, choose_target(single, destination, name)))
		copy_fail(copy, "write", copy->to, destination, client->reason);
	else if (find_target(single))
		copy_fail(copy, "write", copy->to, single->target.path, client->reason);
	else if (is_same(single))
		copy_fail(copy, "write", copy->to, single->target.path,
			  "It is the same file as the source");
	else
		return true;
	return false;
}

/* Makes a link or an empty directory, and syncs the directory that holds it. */
static int put_one(const struct single *single, struct file_entry *entry)
{
	const struct place *target = &single->target;
	struct copy *copy = single->copy;
	struct file_client *client = copy_client(copy);
	struct file_request *request = file_client_prepare(client, FILE_PUT, target->directory);

	if (!file_name_valid(target->name))
		return file_client_fail(client, S_ISDIR(entry->head.attr.mode) ? 0 : -EISDIR);
	entry->name = target->name;
	request->length = file_entry_encode(entry, client->call.buf);
	request->hash = file_hash(client->call.buf, request->length, 0);

	int error = copy_call(copy, copy->to);

	if (error || (error = file_client_fail(client, file_error(client->call.statuses[0]))))
		return error;
	file_client_prepare(client, FILE_SEAL, target->directory);
	return copy_call(copy, copy->to);
}

static void copy_link(const struct single *single)
{
	struct copy *copy = single->copy;
	uint8_t link[FILE_PATH_MAX];
	struct file_entry entry;

	if (single_stat(copy, single->from, single->source, false, &entry)) {
		copy_fail(copy, "read", single->from, single->source, copy_client(copy)->reason);
		return;
	}
	entry.content = memcpy(link, entry.content, entry.length);
	if (!S_ISLNK(entry.head.attr.mode))
		copy_fail(copy, "read", single->from, single->source, file_strerror(-ESTALE));
	else if (put_one(single, &entry))
		copy_fail(copy, "write", copy->to, single->target.path, copy_client(copy)->reason);
	else
		copy->counts.links++;
}

static void queue_directory(const struct single *single)
{
	struct file_entry entry = { .head.attr = *single->attr };
	struct copy *copy = single->copy;
	const char *target = single->target.path;

	if (put_one(single, &entry) || single_stat(copy, copy->to, target, true, &entry)) {
		copy_fail(copy, "write", copy->to, target, copy_client(copy)->reason);
		return;
	}

	struct item *item = copy_add(copy, single->from, single->source, target, single->attr);

	if (item)
		item->avoid = entry.head.attr.id;
}

void single_queue(struct single *single)
{
	struct copy *copy = single->copy;

	if (S_ISDIR(single->attr->mode))
		queue_directory(single);
	else if (copy->update && file_up_to_date(single->attr, &single->present))
		copy->counts.unchanged++;
	else if (S_ISLNK(single->attr->mode))
		copy_link(single);
	else
		copy_add(copy, single->from, single->source, single->target.path, single->attr);
}
