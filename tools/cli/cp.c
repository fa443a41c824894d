/* `haul cp`: interprets the operands as cp(1) does, and runs the copy, on the main thread. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/copy.h"

#define PATIENCE_DEFAULT (15ull * NS_PER_S)
#define LINKS_MAX 40
/*
 * The time-out is long because a call may wait for a slow disk. --wait detects a dead server
 * sooner.
 */
#define ENGINE_DEFAULTS "workers=1 pin=no timeout=600s log_level=error"

struct cp {
	struct copy copy;
	struct job *job; /* for the calls that come before the copy */
	bool recursive, no_directory;
	struct file_url destination;
	bool into; /* the destination is a directory to put things in */
};

/* A path with no trailing slash, and its directory and last name. */
struct place {
	char path[FILE_PATH_MAX];
	char directory[FILE_PATH_MAX];
	const char *name;
};

static volatile sig_atomic_t interrupted;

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

/* A link's target in `entry` is valid until the job's next call that uses the buffer. */
static int stat_path(struct cp *cp, struct end *end, const char *path, bool follow,
		     struct file_entry *entry)
{
	struct file_client *client = cp->job->client;
	struct file_batch batch;

	file_client_prepare(client, FILE_STAT, path)->flags = follow ? FILE_FOLLOW : 0;

	int error = job_call_now(cp->job, end);

	if (error || (error = file_client_batch(client, &batch)))
		return error;
	if (file_batch_next(&batch, entry) != 1 || entry->length >= FILE_PATH_MAX)
		return file_client_fail(client, -EPROTO);
	return file_client_fail(client, file_error(entry->head.status));
}

/*
 * If the target is a symbolic link and `follow` is set, follows it, as cp(1) does. `id` receives
 * the id of the existing file, or 0 if there is none.
 */
static int find_target(struct cp *cp, struct place *target, bool follow, uint64_t *id)
{
	for (unsigned i = 0; i < LINKS_MAX; i++) {
		char link[FILE_PATH_MAX];
		struct file_entry entry;
		int error = stat_path(cp, cp->copy.to, target->path, false, &entry);

		*id = error ? 0 : entry.head.attr.id;
		if (error == -ENOENT && !i)
			return 0;
		if (error || !follow || !S_ISLNK(entry.head.attr.mode))
			return error;
		snprintf(link, sizeof(link), "%.*s", (int)entry.length,
			 (const char *)entry.content);
		error = place_set(target, *link == '/' ? "" : target->directory, link);
		if (error)
			return file_client_fail(cp->job->client, error);
	}
	return file_client_fail(cp->job->client, -ELOOP);
}

/* Makes a link or an empty directory, and syncs the directory that holds it. */
static int put_one(struct cp *cp, const struct place *target, struct file_entry *entry)
{
	struct file_client *client = cp->job->client;
	struct file_request *request = file_client_prepare(client, FILE_PUT, target->directory);

	if (!file_name_valid(target->name))
		return file_client_fail(client, S_ISDIR(entry->head.attr.mode) ? 0 : -EISDIR);
	entry->name = target->name;
	request->length = file_entry_encode(entry, client->call.buf);
	request->hash = file_hash(client->call.buf, request->length, 0);

	int error = job_call_now(cp->job, cp->copy.to);

	if (error || (error = file_client_fail(client, file_error(client->call.statuses[0]))))
		return error;
	file_client_prepare(client, FILE_SEAL, target->directory);
	return job_call_now(cp->job, cp->copy.to);
}

static int choose_target(const struct cp *cp, const char *source, bool is_directory,
			 struct place *target)
{
	const char *path = cp->destination.path;
	int error = place_set(target, "", source);

	if (!error && cp->into)
		error = place_set(target, path, file_name_valid(target->name) ? target->name : ".");
	else if (!error && !*path)
		error = -ENOENT;
	else if (!error && !is_directory && path[strlen(path) - 1] == '/')
		error = -ENOTDIR;
	else if (!error)
		error = place_set(target, "", path);
	return file_client_fail(cp->job->client, error);
}

/* Whether the file with this `id` is the source, or the file that a source link points to. */
static bool is_same(struct cp *cp, struct end *from, const char *source,
		    const struct file_attr *attr, uint64_t id)
{
	struct file_entry end;

	return id == attr->id || (S_ISLNK(attr->mode) && !stat_path(cp, from, source, true, &end) &&
				  id == end.head.attr.id);
}

/* Prepares the target, and queues the rest of the work. Returns an error message, or NULL. */
static const char *plan(struct cp *cp, struct end *from, const char *source,
			struct file_entry *entry, struct place *target)
{
	const struct file_attr *attr = &entry->head.attr;
	const char *reason = cp->job->client->reason;
	struct file_entry made = { 0 };
	uint64_t id;

	if (find_target(cp, target, S_ISREG(attr->mode), &id))
		return reason;
	if (id && is_same(cp, from, source, attr, id))
		return "It is the same file as the source";
	if (!S_ISREG(attr->mode) && put_one(cp, target, entry))
		return reason;
	if (S_ISLNK(attr->mode)) {
		cp->copy.links++;
		return NULL;
	}
	if (S_ISDIR(attr->mode) && stat_path(cp, cp->copy.to, target->path, true, &made))
		return reason;

	struct item *item = copy_add(&cp->copy, from, source, target->path, attr);

	if (item)
		item->avoid = made.head.attr.id;
	return NULL;
}

static void add_source(struct cp *cp, const struct file_url *url)
{
	struct copy *copy = &cp->copy;
	struct end *from = jobs_end(copy->jobs, url->address);
	uint8_t link[FILE_PATH_MAX];
	struct file_entry entry;
	struct place target = { 0 };

	if (!from) {
		copy->errors++;
		return;
	}
	if (stat_path(cp, from, url->path, !cp->recursive, &entry)) {
		copy_fail(copy, "read", from, url->path, cp->job->client->reason);
		return;
	}
	entry.content = memcpy(link, entry.content, entry.length);

	const uint64_t mode = entry.head.attr.mode;
	const char *why;

	if (S_ISDIR(mode) && !cp->recursive)
		copy_fail(copy, "copy", from, url->path, "It is a directory, and -r was not given");
	else if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode))
		copy_fail(copy, "copy", from, url->path, file_strerror(-ENODEV));
	else if (choose_target(cp, url->path, S_ISDIR(mode), &target))
		copy_fail(copy, "write", copy->to, cp->destination.path, cp->job->client->reason);
	else if ((why = plan(cp, from, url->path, &entry, &target)))
		copy_fail(copy, "write", copy->to, target.path, why);
}

/* Walks the trees once without copying, so that the bar knows the total. */
static void measure(struct copy *copy)
{
	struct copy walk = {
		.jobs = copy->jobs,
		.patience = copy->patience,
		.interrupted = copy->interrupted,
		.measuring = true,
	};

	for (const struct item *i = SLIST_FIRST(&copy->pending); i; i = SLIST_NEXT(i, link))
		if (S_ISDIR(i->attr.mode))
			copy_add(&walk, i->from, i->source, i->target, &i->attr);
		else
			walk.progress.total += i->attr.size;
	copy_run(&walk);
	copy->progress.total = walk.progress.total;
	copy->stopping = walk.stopping;
	copy->errors += walk.errors;
}

static void note_signal(int number)
{
	interrupted = number;
}

/* The first signal lets the copy remove its partial files. A second one kills the process. */
static void catch_signals(void)
{
	static const int numbers[] = { SIGINT, SIGTERM, SIGHUP };
	const struct sigaction action = {
		.sa_handler = note_signal,
		.sa_flags = SA_RESETHAND | SA_RESTART,
	};
	struct sigaction old;

	signal(SIGXFSZ, SIG_IGN);
	for (size_t i = 0; i < COUNT(numbers); i++)
		if (!sigaction(numbers[i], NULL, &old) && old.sa_handler != SIG_IGN)
			sigaction(numbers[i], &action, NULL);
}

static bool examine_destination(struct cp *cp, bool several)
{
	struct copy *copy = &cp->copy;
	struct file_entry entry;
	int error;

	copy->to = jobs_end(copy->jobs, cp->destination.address);
	if (!copy->to) {
		copy->errors++;
		return false;
	}
	error = stat_path(cp, copy->to, cp->destination.path, true, &entry);
	cp->into = !error && S_ISDIR(entry.head.attr.mode) && !cp->no_directory;
	if (!error && several && !cp->into)
		error = file_client_fail(cp->job->client, -ENOTDIR);
	if (!error || (error == -ENOENT && !several))
		return true;
	copy_fail(copy, "write", copy->to, cp->destination.path, cp->job->client->reason);
	return false;
}

static void print_summary(const struct copy *copy, uint64_t nanoseconds)
{
	struct haul_peer_info info;
	struct json json = { 0 };

	json_open(&json, NULL, '{');
	json_value(&json, "files", "%" PRIu64, copy->files);
	json_value(&json, "directories", "%" PRIu64, copy->directories);
	json_value(&json, "links", "%" PRIu64, copy->links);
	json_value(&json, "bytes", "%" PRIu64, copy->bytes);
	json_value(&json, "errors", "%" PRIu64, copy->errors);
	json_value(&json, "seconds", "%.3f", (double)nanoseconds / NS_PER_S);
	json_open(&json, "servers", '[');
	for (const struct end *end = copy->jobs->ends; end; end = end->next) {
		if (!end->peer ||
		    haul_peer_describe(copy->jobs->engine, end->peer, &info, sizeof(info)))
			continue;
		json_open(&json, NULL, '{');
		json_text(&json, "address", end->address);
		json_text(&json, "transport", haul_transport_name(info.transport));
		json_close(&json, '}');
	}
	json_close(&json, ']');
	json_close(&json, '}');
}

static struct file_url operand(const struct cli *cli, int index)
{
	struct file_url url;

	if (file_url_parse(cli->argv[index], &url))
		cli_misuse(cli, "'%s' is not of the form haul://HOST:PORT/PATH", cli->argv[index]);
	return url;
}

static void copy_all(const struct cli *cli, struct cp *cp)
{
	const uint64_t start = cli_now();

	cp->job = cp->copy.jobs->job;
	if (examine_destination(cp, cli->argc > 2))
		for (int i = 0; i < cli->argc - 1; i++) {
			const struct file_url url = operand(cli, i);

			add_source(cp, &url);
		}
	catch_signals();
	if (cp->copy.progress.enabled)
		measure(&cp->copy);
	copy_run(&cp->copy);
	if (cli->json)
		print_summary(&cp->copy, cli_now() - start);
}

static void parse(struct cli *cli, struct cp *cp)
{
	static const struct option options[] = {
		{ "recursive", no_argument, NULL, 'r' },
		{ "no-target-directory", no_argument, NULL, 'T' },
		{ "quiet", no_argument, NULL, 'q' },
		{ "wait", required_argument, NULL, CLI_OWN },
		CLI_OPTIONS,
	};

	for (int option; (option = cli_option(cli, "rRapfTqho:", options)) != -1;)
		if (option == 'r' || option == 'R' || option == 'a')
			cp->recursive = true;
		else if (option == 'T')
			cp->no_directory = true;
		else if (option == 'q')
			cp->copy.progress.enabled = false;
		else if (option == CLI_OWN)
			cp->copy.patience = cli_time(cli, "--wait", optarg);
	cli_operands(cli, 2, cp->no_directory ? 2 : INT_MAX);
	for (int i = 0; i < cli->argc - 1; i++)
		operand(cli, i);
	cp->destination = operand(cli, cli->argc - 1);
}

static int run(struct cli *cli)
{
	struct cp cp = {
		.copy.patience = PATIENCE_DEFAULT,
		.copy.interrupted = &interrupted,
		.copy.progress.enabled = isatty(STDERR_FILENO),
	};

	parse(cli, &cp);

	struct haul_engine *engine = cli_engine(cli, ENGINE_DEFAULTS);

	if (!engine)
		return EXIT_FAILURE;
	cp.copy.jobs = jobs_open(engine);
	if (cp.copy.jobs) {
		copy_all(cli, &cp);
		jobs_close(cp.copy.jobs);
	}
	haul_engine_close(engine);
	if (interrupted) {
		fflush(stdout);
		raise(interrupted);
	}
	return cp.copy.jobs && !cp.copy.errors && !cp.copy.stopping ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command cp_command = {
	.name = "cp",
	.summary = "copy files and trees; any operand may be haul://HOST:PORT/PATH",
	.usage = "[-r] SOURCE... DESTINATION\n\n"
		 "  -r, -R, -a, --recursive copy directories, and copy symbolic links as links\n"
		 "  -T, --no-target-directory\n"
		 "                          use DESTINATION as the name of the copy, even if it\n"
		 "                          is an existing directory\n"
		 "  -q, --quiet             show no progress bar\n"
		 "      --wait TIME         give up on a server that has been down for this long\n"
		 "                          (default: 15s)\n"
		 "  -p, -f                  ignored: modes and times are always kept, and\n"
		 "                          existing files are always replaced\n",
	.run = run,
};
