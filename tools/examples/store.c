/*
 * A key-value store with three replicas in memory. Each process has one thread.
 *
 *   store serve ADDRESS [OTHER OTHER]     a replica. On a restart, name the two to rebuild it from
 *   store client ADDRESS ADDRESS ADDRESS  reads "KEY" to get a value, or "KEY VALUE" to put one
 *
 * A put succeeds when two replicas have the value, and a get takes the newer of at least two
 * answers. Any two pairs share a replica, so one replica may be stale or down.
 *
 * A real store would write to disk before it answers. This one forgets, so it could lose a put that
 * is still under way after a replica has answered it, restarted and rebuilt.
 */
#include <err.h>
#include <haul.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REPLICAS 3
#define QUORUM 2
#define KEYS 64
#define VALUE_MAX 65536
#define GRACE_MS 20             /* how long a put waits for the last replica */
#define REBUILD_RATE (64 << 20) /* bytes a second */

enum method {
	PUT = 1,
	GET
};

/* The payload of every call and reply, in the host's byte order. The value's bytes go in a loan. */
struct header {
	uint64_t version; /* 0 if the key has no value */
	uint64_t checksum;
	uint32_t key;
	uint32_t length;
};

struct value {
	struct header header;
	char bytes[VALUE_MAX];
};

/* The caller's side: a client has three peers, and a replica that rebuilds has two. */
struct group {
	struct haul_queue *queue;
	unsigned count;
	haul_peer peers[REPLICAS];
	struct value *values; /* a buffer for each peer */
};

/* A call that a replica is serving. It has its own copy, so a failed put changes nothing. */
struct job {
	struct value value;
	struct haul_message *call;
};

static struct haul_engine *engine;
static struct haul_queue *server_queue;
static struct value stored[KEYS];

static void must(int status)
{
	if (status < 0)
		errx(1, "%s", haul_last_error());
}

static void *allocate(size_t size)
{
	void *block = haul_alloc(engine, size);

	if (!block)
		errx(1, "%s", haul_last_error());
	return block;
}

/* The checksum breaks a tie, so that all replicas choose the same of two concurrent puts. */
static bool is_newer(const struct header *a, const struct header *b)
{
	return a->version != b->version ? a->version > b->version : a->checksum > b->checksum;
}

/* ---- Calling the replicas ---- */

static struct group group_open(char **addresses, unsigned count, enum haul_priority priority)
{
	const struct haul_queue_attr attr = { .flags = priority };
	struct group group = { .count = count, .values = allocate(count * sizeof(struct value)) };

	must(haul_queue_open(engine, &attr, &group.queue));
	for (unsigned i = 0; i < count; i++)
		must(haul_connect(engine, addresses[i], &group.peers[i]));
	return group;
}

static void group_close(struct group *group)
{
	haul_queue_close(group->queue, NULL, NULL);
	for (unsigned i = 0; i < group->count; i++)
		must(haul_peer_close(engine, group->peers[i]));
	must(haul_free(engine, group->values));
}

/* Calls every peer. Returns the newest answer, or NULL if there was no quorum. */
static struct value *try_quorum(struct group *group, enum method method, struct value *request,
				uint32_t flags)
{
	const int grace = method == PUT ? GRACE_MS : 0;
	struct value *newest = NULL;
	struct haul_result result;
	unsigned answers = 0;

	for (unsigned i = 0; i < group->count; i++) {
		struct value *answer = &group->values[i];
		/* A replica needs HAUL_READ for a get too, to check what it has written. */
		const struct haul_loan loan = {
			.buf = method == PUT ? request->bytes : answer->bytes,
			.len = VALUE_MAX,
			.rights = method == PUT ? HAUL_READ : HAUL_READ | HAUL_WRITE,
		};
		const struct haul_op op = { .kind = HAUL_OP_CALL,
					    .flags = flags | HAUL_CHECKSUM,
					    .peer = group->peers[i],
					    .user = answer,
					    .method = method,
					    .buf = &request->header,
					    .len = sizeof(request->header),
					    .reply_buf = &answer->header,
					    .reply_len = sizeof(answer->header),
					    .loans = &loan,
					    .count = 1 };

		must(haul_submit(group->queue, &op, 1));
	}
	for (unsigned left = group->count; left; left--) {
		const int timeout_ms = answers < QUORUM ? -1 : grace;
		const int reaped = haul_reap(group->queue, &result, 1, timeout_ms);

		must(reaped);
		if (!reaped) {
			/* Even a frozen peer cannot keep the loan of a cancelled call. */
			for (unsigned i = 0; i < group->count; i++)
				must(haul_cancel(group->queue, &group->values[i]));
			must(haul_reap(group->queue, &result, 1, -1));
		}

		struct value *answer = result.user;
		if (result.status || result.value != sizeof(answer->header) ||
		    answer->header.length > VALUE_MAX)
			continue;
		answers++;
		if (!newest || is_newer(&answer->header, &newest->header))
			newest = answer;
	}
	return answers >= QUORUM ? newest : NULL;
}

/* The second try waits for peers that are down. It is safe, because a put is idempotent. */
static struct value *quorum(struct group *group, enum method method, struct value *request)
{
	struct value *newest = try_quorum(group, method, request, HAUL_FAIL_FAST);

	if (!newest)
		newest = try_quorum(group, method, request, 0);
	if (!newest)
		errx(1, "key %u: fewer than %d replicas answered", request->header.key, QUORUM);
	return newest;
}

static void run_client(char **addresses)
{
	struct group group = group_open(addresses, REPLICAS, HAUL_PRIORITY_HIGH);
	struct value *request = allocate(sizeof(*request));
	char *line = NULL, *end;
	size_t size;

	while (getline(&line, &size, stdin) > 0) {
		const unsigned long key = strtoul(line, &end, 10);
		const size_t rest = strcspn(end, "\n"); /* nothing, or a space and the value */

		if (end == line || key >= KEYS || (rest && *end != ' ') || rest > VALUE_MAX + 1)
			errx(2, "expected a key below %d, and up to %d bytes", KEYS, VALUE_MAX);
		request->header = (struct header){ .key = key };

		const struct value *old = quorum(&group, GET, request);
		if (rest) {
			request->header.version = old->header.version + 1;
			request->header.length = rest - 1;
			memcpy(request->bytes, end + 1, rest - 1);
			quorum(&group, PUT, request);
			puts("ok");
		} else {
			printf("%.*s\n", (int)old->header.length, old->bytes);
		}
		fflush(stdout);
	}
	free(line);
	group_close(&group);
}

/* ---- A replica ---- */

/* Every value that was acknowledged is on at least one of the two other replicas. */
static void rebuild(char **others)
{
	struct group group = group_open(others, REPLICAS - 1, HAUL_PRIORITY_LOW);

	must(haul_queue_set_limit(group.queue, REBUILD_RATE));
	for (uint32_t key = 0; key < KEYS; key++) {
		stored[key].header.key = key;
		stored[key] = *quorum(&group, GET, &stored[key]);
	}
	group_close(&group);
}

/* Releasing a call refuses it: the caller gets -ENOMSG. */
static void refuse(struct haul_message *call, struct job *job)
{
	haul_release(call);
	must(haul_free(engine, job));
}

/* Moves the value's bytes from or to the caller's loan. */
static void start_job(struct haul_message *call)
{
	const struct header *header = call->data;
	struct job *job = haul_alloc(engine, sizeof(*job));

	if (!job || call->len != sizeof(*header) || call->count != 1 || header->key >= KEYS ||
	    header->length > VALUE_MAX) {
		refuse(call, job);
		return;
	}
	job->call = call;
	job->value.header = call->method == PUT ? *header : stored[header->key].header;
	if (call->method == GET)
		memcpy(job->value.bytes, stored[header->key].bytes, job->value.header.length);

	const struct haul_op op = {
		.kind = call->method == PUT ? HAUL_OP_READ : HAUL_OP_WRITE,
		.flags = call->priority | HAUL_CHECKSUM | HAUL_VISIBLE | HAUL_FAIL_FAST,
		.peer = call->peer,
		.user = job,
		.timeout_ms = call->timeout_ms,
		.ticket = call->tickets,
		.buf = job->value.bytes,
		.len = job->value.header.length,
	};
	must(haul_submit(server_queue, &op, 1));
}

/* A put keeps the checksum of what it read. A get compares that with the sum of what it wrote. */
static void finish_job(struct job *job, const struct haul_result *moved)
{
	struct header *header = &job->value.header;

	if (moved->status) {
		refuse(job->call, job);
		return;
	}
	if (moved->kind == HAUL_OP_READ) {
		header->checksum = moved->checksum;
		if (is_newer(header, &stored[header->key].header))
			stored[header->key] = job->value;
	} else if (header->version && header->checksum != moved->checksum) {
		warnx("key %u: the stored value is damaged", header->key);
		refuse(job->call, job);
		return;
	}

	/* The header is at the start of the job, so HAUL_FREE frees the job. */
	const struct haul_op op = { .kind = HAUL_OP_REPLY,
				    .flags = HAUL_FREE | HAUL_FAIL_FAST,
				    .request = job->call,
				    .buf = header,
				    .len = sizeof(*header) };
	must(haul_submit(server_queue, &op, 1));
}

static void wake_server(int number)
{
	(void)number;
	/* NOLINTNEXTLINE(bugprone-signal-handler): this function is async-signal-safe. */
	haul_queue_wake(server_queue);
}

/* After SIGTERM, the replica refuses new calls, and returns when it has answered the others. */
static void serve(const char *address)
{
	const struct haul_op drain = { .kind = HAUL_OP_DRAIN };
	char bound[HAUL_ADDRESS_MAX];
	struct haul_result result;

	must(haul_queue_open(engine, NULL, &server_queue));
	must(haul_subscribe(server_queue, PUT));
	must(haul_subscribe(server_queue, GET));
	signal(SIGTERM, wake_server);
	must(haul_listen(engine, address));
	must(haul_engine_address(engine, 0, bound));
	printf("listening on %s\n", bound);
	fflush(stdout);
	do {
		must(haul_reap(server_queue, &result, 1, -1));
		if (result.kind == HAUL_GOT_CALL)
			start_job(result.message);
		else if (result.kind == HAUL_OP_READ || result.kind == HAUL_OP_WRITE)
			finish_job(result.user, &result);
		else if (result.kind == HAUL_GOT_MESSAGE)
			haul_release(result.message);
		else if (result.kind == HAUL_GOT_WAKE)
			must(haul_submit(server_queue, &drain, 1));
	} while (result.kind != HAUL_OP_DRAIN);
	if (result.status)
		errx(1, "%s", result.reason);
	signal(SIGTERM, SIG_IGN); /* The handler must not use a closed queue. */
	haul_queue_close(server_queue, NULL, NULL);
}

int main(int argc, char **argv)
{
	const bool client = argc == 5 && !strcmp(argv[1], "client");
	struct haul_config *config;

	if (!client && ((argc != 3 && argc != 5) || strcmp(argv[1], "serve") != 0))
		errx(2,
		     "usage: store serve ADDRESS [OTHER OTHER] | client ADDRESS ADDRESS ADDRESS");
	must(haul_config_new(&config));
	/* Notice soon that a replica is back, because another may be the next to restart. */
	must(haul_config_set(config, "max_redial_wait", "100ms"));
	must(haul_engine_open(config, &engine));
	haul_config_free(config);
	if (client) {
		run_client(&argv[2]);
	} else {
		if (argc == 5)
			rebuild(&argv[3]);
		serve(argv[2]);
	}
	haul_engine_close(engine);
	return 0;
}
