/*
 * Makes one pattern of requests, so that callgrind can count what libhaul spends on each.
 * bench/comparison/costs.py defines the patterns, and counts only what runs under measured().
 *
 * The client and its targets are reactors on the main thread, so the count has both ends of a
 * message in it, and no waiting.
 */
#include <err.h>
#include <haul.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "util.h"

#define BATCH 32
#define REAP_MAX 64
#define WARM_ROUNDS 40
#define PEERS_MAX 3
#define TICKETS_MAX 2
#define REGIONS_MAX 4
#define METHOD 1
#define CROWD_MAX 16384
#define CROWD_STEP 100 /* sessions that open at once */

#define NS_PER_READING 1000    /* more than a turn of a worker takes, outside callgrind */
#define NS_PER_TICK (1L << 22) /* of CLOCK_MONOTONIC_COARSE */
#define NS_PER_SECOND 1000000000

/* The layout of a pool: a slot for each op of a batch, then the loans, then the replies. */
#define POOL (4 * MIB)
#define SLOT (8 * KIB)
#define LOAN (4 * KIB)
#define LOANS_AT MIB
#define REPLIES_AT (2 * MIB)

/* callgrind slows the program so much that the usual time limits could pass. */
#define SETTINGS                                                                                   \
	"reactor=yes workers=1 timeout=10m peer_timeout=10m lane_timeout=10m "                     \
	"connect_timeout=10m keepalive=5m"

static const char usage[] =
	"Usage: cost TRANSPORT ROUNDS SUBMISSION REQUEST...\n"
	"A round submits the requests in turn, and waits for their results.\n"
	"TRANSPORT   shm, tcp, verbs, or datagrams\n"
	"SUBMISSION  batch (32 in one submit), unbatched (32 submits),\n"
	"            vector (one op of 32 segments) or lone (one request)\n"
	"REQUEST     write, read, send, call or lend, followed by any of\n"
	"            ,size=BYTES  ,peer=0..2  ,ticket=0..1  ,region=1..4  ,visible\n"
	"            ,crowd=PEERS  (lone; the client is its own target, and takes each peer in "
	"turn)\n"
	"            The default is 64 bytes of the arena. Prints the number of requests.\n";

enum submission {
	SUBMIT_BATCH,
	SUBMIT_UNBATCHED,
	SUBMIT_VECTOR,
	SUBMIT_LONE
};

struct request {
	enum haul_kind kind;
	uint32_t flags;
	bool lends;
	unsigned size, peer, ticket, crowd;
	unsigned memory; /* 0 for the arena, or else a region */
};

struct side {
	struct haul_engine *engine;
	struct haul_queue *queue;
	uint8_t *pool;
};

struct target {
	struct side side;
	haul_peer peer;
	struct haul_ticket tickets[TICKETS_MAX];
};

struct run {
	const char *transport;
	enum submission submission;
	unsigned count; /* requests in a round */
	struct request requests[BATCH];
	unsigned target_count, ticket_count, region_count;
	bool has_messages;

	struct side client;
	uint8_t *memories[1 + REGIONS_MAX];
	struct target targets[PEERS_MAX];

	haul_peer crowd[CROWD_MAX];
	unsigned crowd_count, turn;

	struct haul_op ops[BATCH];
	struct haul_loan loans[BATCH];
	struct haul_segment segments[BATCH];
};

static _Thread_local struct timespec steady; /* 0 while the thread has the real clock */

/*
 * Replaces libc's. Under callgrind, delays of microseconds pass within one round, and how many do
 * depends on the machine. So while the count runs, the clock advances by the same step each time
 * that it is read.
 */
__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *time)
{
	if (!steady.tv_sec || (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE))
		return (int)syscall(SYS_clock_gettime, clock, time);
	*time = steady;
	if (clock == CLOCK_MONOTONIC_COARSE)
		time->tv_nsec &= -NS_PER_TICK;
	else if ((steady.tv_nsec += NS_PER_READING) == NS_PER_SECOND)
		steady = (struct timespec){ .tv_sec = steady.tv_sec + 1 };
	return 0;
}

static void make_clock_steady(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	steady.tv_sec = now.tv_sec + 1;
}

static _Noreturn void refuse(const char *word)
{
	if (word)
		warnx("cannot use '%s'", word);
	fputs(usage, stderr);
	exit(2);
}

static unsigned parse_index(const char *text, const char *const *names, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		if (!strcmp(text, names[i]))
			return i;
	refuse(text);
}

static unsigned parse_bounded(const char *text, uint64_t max)
{
	char *end;
	const uint64_t value = strtoull(text, &end, 10);

	if (end == text || *end || value > max)
		refuse(text);
	return (unsigned)value;
}

static struct request parse_request(char *text)
{
	static const char *const names[] = { "write", "read", "send", "call", "lend" };
	static const struct request kinds[] = {
		{ .kind = HAUL_OP_WRITE },
		{ .kind = HAUL_OP_READ },
		{ .kind = HAUL_OP_SEND },
		{ .kind = HAUL_OP_CALL },
		{ .kind = HAUL_OP_CALL, .lends = true },
	};
	struct request request = kinds[parse_index(strsep(&text, ","), names, COUNT_OF(names))];

	request.size = 64;
	while (text) {
		char *value = strsep(&text, ",");
		const char *key = strsep(&value, "=");

		if (!value && !strcmp(key, "visible"))
			request.flags = HAUL_VISIBLE;
		else if (value && !strcmp(key, "size"))
			request.size = parse_bounded(value, SLOT);
		else if (value && !strcmp(key, "peer"))
			request.peer = parse_bounded(value, PEERS_MAX - 1);
		else if (value && !strcmp(key, "crowd"))
			request.crowd = parse_bounded(value, CROWD_MAX);
		else if (value && !strcmp(key, "ticket"))
			request.ticket = parse_bounded(value, TICKETS_MAX - 1);
		else if (value && !strcmp(key, "region"))
			request.memory = parse_bounded(value, REGIONS_MAX);
		else
			refuse(key);
	}
	return request;
}

static bool is_message(const struct request *request)
{
	return request->kind == HAUL_OP_SEND || request->kind == HAUL_OP_CALL;
}

static void parse_pattern(struct run *run, const char *submission, char **texts, unsigned count)
{
	static const char *const names[] = { "batch", "unbatched", "vector", "lone" };

	run->submission = parse_index(submission, names, COUNT_OF(names));
	run->count = run->submission == SUBMIT_LONE ? 1 : BATCH;
	if (count > run->count)
		refuse(texts[run->count]);
	run->region_count = 1; /* even if unused: a lookup must tell the arena from a region */
	for (unsigned i = 0; i < run->count; i++) {
		struct request *request = &run->requests[i];

		*request = i < count ? parse_request(texts[i]) : run->requests[i - count];
		run->target_count = MAX(run->target_count, request->peer + 1);
		run->ticket_count = MAX(run->ticket_count, request->ticket + 1);
		run->region_count = MAX(run->region_count, request->memory);
		run->has_messages |= is_message(request);
	}
	if ((run->submission == SUBMIT_VECTOR && run->has_messages) ||
	    (run->requests->crowd && run->submission != SUBMIT_LONE))
		refuse(submission);
}

static int must(int status)
{
	if (status < 0)
		errx(EXIT_FAILURE, "%s", haul_last_error());
	return status;
}

static uint8_t *allocate_pool(struct haul_engine *engine)
{
	uint8_t *pool = haul_alloc(engine, POOL);

	must(pool ? 0 : -1);
	return pool;
}

/* On verbs, `device` is one of the NIC model's. */
static void open_side(struct side *side, const char *transport, const char *device)
{
	const bool datagrams = !strcmp(transport, "datagrams");
	struct haul_config *config;

	must(haul_config_new(&config));
	must(haul_config_parse(config, SETTINGS));
	must(haul_config_set(config, "transports", datagrams ? "verbs" : transport));
	must(haul_config_set(config, "datagrams", datagrams ? "yes" : "no"));
	if (datagrams || !strcmp(transport, "verbs"))
		must(haul_config_set(config, "devices", device));
	must(haul_engine_open(config, &side->engine));
	haul_config_free(config);
	must(haul_queue_open(side->engine, NULL, &side->queue));
	side->pool = allocate_pool(side->engine);
}

static void open_client(struct run *run)
{
	open_side(&run->client, run->transport, "nic_b0");
	run->memories[0] = run->client.pool;
	for (unsigned i = 1; i <= run->region_count; i++) {
		struct haul_region *region;

		run->memories[i] = mmap(NULL, POOL, PROT_READ | PROT_WRITE,
					MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		if (run->memories[i] == MAP_FAILED)
			err(EXIT_FAILURE, "mmap");
		must(haul_register(run->client.engine, run->memories[i], POOL, &region));
	}
}

static void open_target(const struct run *run, struct target *target)
{
	struct side *side = &target->side;
	char address[HAUL_ADDRESS_MAX];

	if (run->requests->crowd) {
		*side = run->client;
		must(haul_queue_open(side->engine, NULL, &side->queue));
	} else {
		open_side(side, run->transport, "nic_a0");
	}
	for (unsigned i = 0; i < run->ticket_count; i++) {
		uint8_t *pool = i ? allocate_pool(side->engine) : side->pool;
		struct haul_share *share;

		must(haul_expose(side->engine, i ? "second" : "first", pool, POOL,
				 HAUL_READ | HAUL_WRITE, &share));
		haul_share_ticket(share, &target->tickets[i]);
	}
	must(haul_subscribe(side->queue, METHOD));
	must(haul_listen(side->engine, "127.0.0.1:0"));
	must(haul_engine_address(side->engine, 0, address));
	must(haul_connect(run->client.engine, address, &target->peer));
}

static void build_op(struct run *run, unsigned i)
{
	const struct request *request = &run->requests[i];
	const struct target *target = &run->targets[request->peer];
	uint8_t *memory = run->memories[request->memory];
	struct haul_op *op = &run->ops[i];

	*op = (struct haul_op){
		.kind = request->kind,
		.flags = request->flags,
		.peer = target->peer,
		.buf = memory + i * SLOT,
		.len = request->size,
	};
	if (is_message(request)) {
		op->method = METHOD;
		op->reply_buf = memory + REPLIES_AT + i * op->len;
		op->reply_len = op->len;
	} else {
		op->ticket = &target->tickets[request->ticket];
		op->offset = i * SLOT;
	}
	if (request->lends) {
		run->loans[i] = (struct haul_loan){
			.buf = memory + LOANS_AT + i * LOAN,
			.len = LOAN,
			.rights = HAUL_READ,
		};
		op->loans = &run->loans[i];
		op->count = 1;
	}
}

/* Makes each op of the round a segment of the first. */
static void gather_segments(struct run *run)
{
	struct haul_op *ops = run->ops;

	for (unsigned i = 0; i < run->count; i++)
		run->segments[i] = (struct haul_segment){ ops[i].offset, ops[i].buf, ops[i].len };
	ops->buf = NULL;
	ops->len = 0;
	ops->segments = run->segments;
	ops->count = run->count;
}

static unsigned reap(const struct side *side, struct haul_result results[REAP_MAX])
{
	const unsigned count = (unsigned)must(haul_reap(side->queue, results, REAP_MAX, 0));

	for (unsigned i = 0; i < count; i++)
		if (results[i].status)
			errx(EXIT_FAILURE, "an op failed: %s", results[i].reason);
	return count;
}

/* Drops each message and echoes each call. Reads a call's loan first, and then sends no data. */
static void serve(const struct side *side)
{
	struct haul_result results[REAP_MAX];
	struct haul_op ops[REAP_MAX];
	const unsigned reaped = reap(side, results);
	unsigned count = 0;

	for (unsigned i = 0; i < reaped; i++) {
		struct haul_message *message = results[i].message;

		if (results[i].kind == HAUL_GOT_MESSAGE)
			haul_release(message);
		else if (results[i].kind == HAUL_GOT_CALL && message->count)
			ops[count++] = (struct haul_op){
				.kind = HAUL_OP_READ,
				.peer = message->peer,
				.user = message,
				.ticket = message->tickets,
				.buf = side->pool + i * LOAN,
				.len = LOAN,
			};
		else if (results[i].kind == HAUL_GOT_CALL)
			ops[count++] = (struct haul_op){
				.kind = HAUL_OP_REPLY,
				.request = message,
				.buf = message->data,
				.len = message->len,
			};
		else if (results[i].kind == HAUL_OP_READ)
			ops[count++] = (struct haul_op){
				.kind = HAUL_OP_REPLY,
				.request = results[i].user,
			};
	}
	if (count)
		must(haul_submit(side->queue, ops, count));
}

static void run_round(struct run *run, bool serving)
{
	struct haul_result results[REAP_MAX];
	unsigned pending = run->submission == SUBMIT_VECTOR ? 1 : run->count;
	const unsigned step = run->submission == SUBMIT_UNBATCHED ? 1 : pending;

	if (run->crowd_count)
		run->ops->peer = run->crowd[run->turn++ % run->crowd_count];
	for (unsigned i = 0; i < pending; i += step)
		must(haul_submit(run->client.queue, &run->ops[i], step));
	while ((pending -= reap(&run->client, results)))
		for (unsigned i = 0; serving && i < run->target_count; i++)
			serve(&run->targets[i].side);
}

/*
 * Opens the lanes too. A session gives two peers, which spares descriptors. callgrind runs one
 * thread at a time, so this one yields to the control thread.
 */
static void open_crowd(struct run *run)
{
	struct haul_engine *engine = run->client.engine;
	const unsigned sessions = run->requests->crowd / 2;
	struct haul_result results[REAP_MAX];
	struct haul_peer_info info;
	char address[HAUL_ADDRESS_MAX];
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
	must(haul_engine_address(engine, 0, address));
	run->crowd[run->crowd_count++] = run->targets->peer;
	while (run->crowd_count < sessions) {
		unsigned pending = 0;

		for (; pending < CROWD_STEP && run->crowd_count < sessions; pending++) {
			must(haul_connect(engine, address, &run->ops->peer));
			must(haul_submit(run->client.queue, run->ops, 1));
			run->crowd[run->crowd_count++] = run->ops->peer;
		}
		for (; (pending -= reap(&run->client, results)); sched_yield())
			serve(&run->targets->side);
	}
	for (haul_peer peer = 0; sessions && !haul_peer_next(engine, &peer);)
		if (!must(haul_peer_describe(engine, peer, &info, sizeof(info))) && !info.dialled)
			run->crowd[run->crowd_count++] = peer;
}

/* Not static, so that the compiler keeps the name by which callgrind finds it. */
void measured(struct run *run, unsigned rounds);

__attribute__((noinline)) void measured(struct run *run, unsigned rounds)
{
	/* On verbs, a read or a write needs nothing of the target's CPU. */
	const bool serving = run->has_messages || strcmp(run->transport, "verbs") != 0;

	while (rounds--)
		run_round(run, serving);
}

int main(int argc, char **argv)
{
	static struct run run;

	if (argc < 5)
		refuse(NULL);

	const unsigned rounds = parse_bounded(argv[2], UINT32_MAX / BATCH);

	run.transport = argv[1];
	parse_pattern(&run, argv[3], &argv[4], (unsigned)argc - 4);
	open_client(&run);
	for (unsigned i = 0; i < run.target_count; i++)
		open_target(&run, &run.targets[i]);
	for (unsigned i = 0; i < run.count; i++)
		build_op(&run, i);
	if (run.submission == SUBMIT_VECTOR)
		gather_segments(&run);
	run_round(&run, true); /* opens the lanes */
	if (run.requests->crowd)
		open_crowd(&run);
	make_clock_steady();
	for (unsigned i = 0; i < MAX(WARM_ROUNDS, run.crowd_count); i++)
		run_round(&run, true);
	measured(&run, rounds);
	printf("%u\n", rounds * run.count);
	/* A reactor that closes waits for its peers, and no other thread is here to drive them. */
	_Exit(fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS);
}
