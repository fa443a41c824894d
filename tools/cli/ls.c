/* `haul ls`: lists a served directory, or describes one file. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "cli/cli.h"
#include "file/client.h"

struct row {
	struct file_entry_head head;
	const char *target; /* a link's target, which is stored after the name */
	char name[];
};

struct style {
	bool details, human;
};

struct listing {
	struct file_client *client;
	struct row **rows;
	size_t count, room;
};

static int add_row(struct listing *listing, const struct file_entry *entry, const char *name)
{
	const size_t size = strlen(name) + 1;

	if (listing->count == listing->room) {
		const size_t room = 2 * listing->room + FILE_BATCH_ENTRIES;
		struct row **rows = reallocarray(listing->rows, room, sizeof(struct row *));

		if (!rows)
			return -ENOMEM;
		listing->rows = rows;
		listing->room = room;
	}

	struct row *row = calloc(1, sizeof(*row) + size + entry->length + 1);

	if (!row)
		return -ENOMEM;
	row->head = entry->head;
	memcpy(row->name, name, size);
	row->target = memcpy(row->name + size, entry->content, entry->length);
	listing->rows[listing->count++] = row;
	return 0;
}

/*
 * Makes the prepared call, and adds the entries that it returns to the listing. If `name` is not
 * NULL, it replaces the entry's name.
 */
static int fetch(struct listing *listing, const char *name)
{
	struct file_entry entry;
	struct file_batch batch;
	int status = file_client_call(listing->client);

	if (status || (status = file_client_batch(listing->client, &batch)))
		return status;
	while (!status && (status = file_batch_next(&batch, &entry)) > 0)
		status = add_row(listing, &entry, name ? name : entry.name);
	return file_client_fail(listing->client, status);
}

static int collect(struct listing *listing, const char *path)
{
	struct file_client *client = listing->client;
	int error = 0;

	for (uint64_t at = 0; !error && at != FILE_END; at = client->call.reply.next) {
		file_client_prepare(client, FILE_LIST, path)->offset = at;
		error = fetch(listing, NULL);
	}
	/* The path may be a file, or a link that dangles or leaves the served directory. */
	if (error == -ENOTDIR || error == -ENOENT || error == -EXDEV || error == -ELOOP) {
		file_client_prepare(client, FILE_STAT, path);
		error = fetch(listing, path);
	}
	return error;
}

static const char *type_name(uint64_t mode)
{
	return S_ISREG(mode)   ? "file"
	       : S_ISDIR(mode) ? "directory"
	       : S_ISLNK(mode) ? "link"
			       : "other";
}

static void print_json(const struct row *row)
{
	const struct file_attr *attr = &row->head.attr;
	struct json json = { 0 };

	json_open(&json, NULL, '{');
	json_text(&json, "name", row->name);
	json_text(&json, "type", type_name(attr->mode));
	json_value(&json, "mode", "\"%04o\"", (unsigned)(attr->mode & ALLPERMS));
	json_value(&json, "size", "%" PRIu64, attr->size);
	json_value(&json, "mtime", "%" PRId64, (int64_t)attr->mtime_s);
	json_value(&json, "mtime_ns", "%" PRIu64, attr->mtime_ns);
	if (S_ISLNK(attr->mode))
		json_text(&json, "target", row->target);
	json_close(&json, '}');
}

static void print_details(const struct file_attr *attr, bool human)
{
	const time_t seconds = (time_t)attr->mtime_s;
	char mode[] = "?rwxrwxrwx", when[32] = "?", size[SIZE_TEXT];
	struct tm tm;

	mode[0] = "?pc?d?b?-?l?s???"[(attr->mode & S_IFMT) >> 12];
	for (unsigned i = 1; mode[i]; i++)
		if (!(attr->mode & (S_IRUSR >> (i - 1))))
			mode[i] = '-';
	for (unsigned i = 0; i < 3; i++)
		if (attr->mode & (S_ISUID >> i))
			mode[3 * i + 3] = (mode[3 * i + 3] == 'x' ? "sst" : "SST")[i];
	if (localtime_r(&seconds, &tm))
		strftime(when, sizeof(when), "%F %R", &tm);
	if (human)
		printf("%s %10s %s ", mode, size_text(size, (double)attr->size), when);
	else
		printf("%s %13" PRIu64 " %s ", mode, attr->size, when);
}

static void print_text(const struct row *row, struct style style)
{
	if (style.details)
		print_details(&row->head.attr, style.human);
	print_escaped(stdout, row->name, strlen(row->name));
	if (style.details && S_ISLNK(row->head.attr.mode)) {
		fputs(" -> ", stdout);
		print_escaped(stdout, row->target, strlen(row->target));
	}
	putchar('\n');
}

static int by_name(const void *a, const void *b)
{
	return strcmp((*(struct row *const *)a)->name, (*(struct row *const *)b)->name);
}

static int list(const struct cli *cli, struct file_client *client, const char *path,
		struct style style)
{
	struct listing listing = { .client = client };
	int status = EXIT_SUCCESS;

	if (collect(&listing, path))
		status = cli_fail("cannot list '%s': %s", cli->argv[0], client->reason);
	if (listing.count)
		qsort(listing.rows, listing.count, sizeof(struct row *), by_name);
	for (size_t i = 0; i < listing.count; i++) {
		struct row *row = listing.rows[i];

		if (row->head.status)
			status = cli_fail("cannot access '%s': %s", row->name,
					  file_strerror(file_error(row->head.status)));
		else if (cli->json)
			print_json(row);
		else
			print_text(row, style);
		free(row);
	}
	free(listing.rows);
	return status;
}

static int run(struct cli *cli)
{
	static const struct option options[] = {
		{ "long", no_argument, NULL, 'l' },
		{ "human-readable", no_argument, NULL, 'h' },
		CLI_OPTIONS,
	};
	struct file_client *client = NULL;
	struct haul_queue *queue = NULL;
	struct style style = { 0 };
	int status;

	for (int option; (option = cli_option(cli, "lho:", options)) != -1;)
		*(option == 'h' ? &style.human : &style.details) = true;
	if (style.human && !style.details && !cli->argc) {
		cli_help(cli);
		return EXIT_SUCCESS;
	}
	cli_operands(cli, 1, 1);

	const struct file_url url = cli_url(cli, cli->argv[0]);
	struct haul_engine *engine = cli_engine(cli, "workers=1 log_level=error");

	if (!engine)
		return EXIT_FAILURE;
	if (haul_queue_open(engine, NULL, &queue) || !(client = file_client_new(engine, queue)) ||
	    haul_connect(engine, url.address, &client->peer)) {
		status = cli_fail("%s", haul_last_error());
	} else {
		client->flags = HAUL_FAIL_FAST;
		status = list(cli, client, url.path, style);
	}
	file_client_free(client);
	if (queue)
		haul_queue_close(queue, NULL, NULL);
	haul_engine_close(engine);
	return status;
}

const struct command ls_command = {
	.name = "ls",
	.summary = "list a served directory",
	.usage = "[-lh] haul://HOST:PORT/PATH\n\n"
		 "  -l, --long              show modes, sizes, times and the targets of links\n"
		 "  -h, --human-readable    with -l, show sizes such as 1.5 MiB\n",
	.has_h = true,
	.run = run,
};
