/*
 * Drives a stream whose output leads back to its own input, so that it is initiator and target at
 * once. The fuzzer's bytes are a script: post, cut the pipe anywhere, revoke a share, or inject
 * bytes. Until something is injected, every slice must end with the right data or the right error.
 *
 * Each buffer is freed the moment that the stream may no longer touch it, for ASan to guard.
 */
#include "transport/stream/stream.h"

#include <errno.h>
#include <stdio.h>

#include "memory/share.h"

#define SESSION 7
#define WINDOW 80 /* above STREAM_REFERENCES, so that either can run out */
#define SHARE_SIZE (24 * KIB)
#define PIPE_SIZE (16 * KIB)
#define STEPS_MAX 512

#define require(condition) ((condition) ? (void)0 : broken(#condition, __LINE__))

enum target {
	READABLE,
	WRITABLE,
	ANOTHERS, /* granted to another session */
	TARGETS
};

enum step {
	STEP_POST,
	STEP_SEND,
	STEP_FLUSH,
	STEP_DELIVER,
	STEP_REVOKE,
	STEP_INJECT,
	STEP_INJECT_REQUESTS, /* with a real share's id, which chance would not find */
	STEPS
};

static struct config config;
static struct transport_host host = { .config = &config };
static struct haul_share *shares[TARGETS];
static uint8_t pattern[SHARE_SIZE + UINT16_MAX];

static struct {
	struct stream stream;
	struct rail_counters counters, totals;
	uint8_t *ranges[TARGETS]; /* NULL once revoked */
	struct ticket tickets[TARGETS];
	uint8_t pipe[PIPE_SIZE];
	size_t piped, room;
	unsigned bundles; /* sent and not yet received */
	bool injected;
} run;

_Noreturn static void broken(const char *condition, int line)
{
	(void)fprintf(stderr, "line %d: %s is false\n", line, condition);
	abort();
}

static uint16_t next(struct wire *script)
{
	uint16_t value;

	wire_u16(script, &value);
	return value;
}

/* Short and long ones are equally likely. */
static uint32_t next_length(struct wire *script)
{
	const uint16_t value = next(script);

	return (uint32_t)(value >> 4) << 3 >> (value & 15) | (value >> 4 & 7);
}

static size_t pipe_room(struct stream *stream)
{
	(void)stream;
	return MIN(run.room, PIPE_SIZE - run.piped);
}

static ssize_t pipe_write(struct stream *stream, const struct iovec *parts, unsigned count)
{
	const size_t before = run.piped;

	for (unsigned i = 0; i < count; i++) {
		const size_t length = MIN(parts[i].iov_len, pipe_room(stream));

		memcpy(run.pipe + run.piped, parts[i].iov_base, length);
		run.piped += length;
		run.room -= length;
	}
	return (ssize_t)(run.piped - before);
}

static void check_slice(const struct slice *slice)
{
	const enum target target = (enum target)(slice->ticket - run.tickets);
	const uint8_t *range = run.ranges[target];
	const bool reads = slice->kind == SLICE_READ;
	int expected = 0;

	if (target == ANOTHERS)
		expected = -ESTALE;
	else if (reads != (target == READABLE))
		expected = -EACCES;
	else if (!range_fits(slice->offset, slice->length, SHARE_SIZE))
		expected = -ERANGE;
	require(slice->error == expected || (!range && slice->error == -ESTALE));
	if (slice->error && range)
		require(slice->flags & SLICE_UNTOUCHED);
	if (!slice->error && (reads || range))
		require(!memcmp(reads ? (const uint8_t *)slice->buf : range + slice->offset,
				pattern + slice->offset, slice->length));
}

static void completed(struct lane *lane)
{
	struct ledger *ledger = &lane->ledger;

	require(!run.stream.inside && ledger->done - ledger->head <= ledger_count(ledger));
	for (; ledger->head != ledger->done; ledger->head++) {
		if (!run.injected)
			check_slice(ledger_at(ledger, ledger->head));
		free(ledger_at(ledger, ledger->head)->buf);
	}
}

static void received(struct lane *lane, const uint8_t *frame, uint32_t length)
{
	(void)lane;
	require(!run.stream.inside && length > 0 && length <= BUNDLE_MAX);
	require(run.injected || (run.bundles-- && !memcmp(frame, pattern, length)));
}

static void writable(struct lane *lane)
{
	(void)lane;
}

static void failed(struct lane *lane, int error, bool path, const char *why)
{
	(void)lane;
	require(run.injected && error == -EPROTO && !path && *why);
}

static void post(struct wire *script)
{
	const uint16_t choice = next(script);
	struct ledger *ledger = &run.stream.lane.ledger;
	struct slice slice = { .ticket = &run.tickets[choice / 2 % TARGETS],
			       .offset = next(script) % SHARE_SIZE,
			       .kind = choice % 2 ? SLICE_WRITE : SLICE_READ };

	slice.length = next_length(script);
	if (!ledger_room(ledger))
		return;
	slice.buf = calloc(MAX(slice.length, 1), 1);
	if (slice.kind == SLICE_WRITE)
		memcpy(slice.buf, pattern + slice.offset, slice.length);
	ledger_push(ledger, &slice);
}

static void send_bundle(uint32_t length)
{
	const struct room room = stream_open_bundle(&run.stream.lane, length);

	if (!room.bytes)
		return;
	require(room.size >= length && room.size <= BUNDLE_MAX);
	memset(room.bytes, 0, room.size);
	memcpy(room.bytes, pattern, length);
	stream_close_bundle(&run.stream.lane, length);
	run.bundles++;
}

/* As a socket would: first straight to where the bytes belong, if that is known. */
static void feed(const uint8_t *bytes, size_t length)
{
	const struct iovec landing = stream_landing(&run.stream);
	const size_t landed = length % 2 ? MIN(length, landing.iov_len) : 0;

	if (landed)
		memcpy(landing.iov_base, bytes, landed);
	stream_landed(&run.stream, landed);
	stream_input(&run.stream, bytes + landed, length - landed);
	stream_end_input(&run.stream);
	require(run.stream.answers_tail - run.stream.answers_head <= WINDOW);
}

static void deliver(size_t most)
{
	const size_t length = MIN(most, run.piped);

	feed(run.pipe, length);
	run.piped -= length;
	memmove(run.pipe, run.pipe + length, run.piped);
}

static void flush(size_t room)
{
	run.room = room;
	stream_flush(&run.stream);
}

static void inject(struct wire *script)
{
	uint8_t bytes[UINT8_MAX];
	const uint8_t length = (uint8_t)next(script);

	wire_bytes(script, bytes, length);
	run.injected = true;
	feed(bytes, length);
}

static void inject_requests(struct wire *script)
{
	uint8_t header[PACKET_REQUEST];

	wire_bytes(script, header, sizeof(header));
	header[0] = header[0] % 2 ? PACKET_WRITE : PACKET_READ;
	put64(header + PACKET_SHARE_AT, run.tickets[header[PACKET_SHARE_AT] % TARGETS].share);
	run.injected = true;
	for (unsigned times = (uint8_t)next(script); times; times--)
		feed(header, sizeof(header));
}

static void revoke_target(enum target target)
{
	if (!run.ranges[target])
		return;
	share_close(shares[target]);
	require(share_is_quiet(shares[target]));
	share_clear(shares[target]);
	require(target == WRITABLE || !memcmp(run.ranges[target], pattern, SHARE_SIZE));
	free(run.ranges[target]);
	run.ranges[target] = NULL;
}

static void step(struct wire *script, bool hostile)
{
	switch ((enum step)(next(script) % (hostile ? STEPS : STEP_INJECT))) {
	case STEP_POST:
		post(script);
		break;
	case STEP_SEND:
		send_bundle(1 + next_length(script) % BUNDLE_MAX);
		break;
	case STEP_FLUSH:
		flush(next_length(script));
		break;
	case STEP_DELIVER:
		deliver(next_length(script));
		break;
	case STEP_REVOKE:
		revoke_target(next(script) % TARGETS);
		break;
	case STEP_INJECT:
		inject(script);
		break;
	default:
		inject_requests(script);
	}
}

static void open_target(enum target target)
{
	static const uint32_t rights[TARGETS] = { HAUL_READ, HAUL_WRITE, HAUL_READ | HAUL_WRITE };
	uint8_t *range = calloc(SHARE_SIZE, 1);

	if (target != WRITABLE)
		memcpy(range, pattern, SHARE_SIZE);
	require(!share_open(shares[target], range, SHARE_SIZE, rights[target],
			    target == ANOTHERS ? SESSION + 1 : SESSION));
	run.ranges[target] = range;
	run.tickets[target].share = shares[target]->id;
}

static void begin(void)
{
	static const struct pipe_ops pipe = { 4 * BUNDLE_MAX, 512, pipe_room, pipe_write, NULL };
	static const struct lane_user user = { completed, received, writable, failed };
	const struct lane_spec spec = { .session = SESSION };
	struct endpoint endpoint;

	memset(&run, 0, sizeof(run));
	require(!stream_init(&run.stream, &pipe, &host, &spec, &endpoint));
	require(!stream_connect(&run.stream, &endpoint));
	run.stream.lane.user = &user;
	run.stream.lane.counters = &run.counters;
	run.stream.lane.totals = &run.totals;
	for (enum target target = 0; target < TARGETS; target++)
		open_target(target);
}

static void finish(void)
{
	struct ledger *ledger = &run.stream.lane.ledger;

	while (!run.injected && (run.piped || stream_has_output(&run.stream))) {
		flush(PIPE_SIZE);
		require(run.piped);
		deliver(PIPE_SIZE);
	}
	require(run.injected || (!ledger_count(ledger) && !run.bundles));
	for (; ledger_count(ledger); ledger->head++)
		free(ledger_at(ledger, ledger->head)->buf);
	for (enum target target = 0; target < TARGETS; target++)
		revoke_target(target);
	stream_fini(&run.stream);
}

static void set_up(void)
{
	static struct log log;

	require(!config_load(&config, NULL));
	config.workers = 1;
	config.lane_depth = WINDOW;
	log_init(&log, &config);
	require(!memory_open(&config, &log, 1, &host.memory));
	for (enum target target = 0; target < TARGETS; target++)
		require(!share_new(host.memory, &shares[target]));
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = (uint8_t)(i % 251 + 1); /* never 0, as padding and fresh memory are */
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct wire script = wire_decoder(data, size);
	const bool hostile = next(&script) % 2; /* or few long scripts would stay clean */

	if (!host.memory)
		set_up();
	begin();
	for (unsigned steps = 0; steps < STEPS_MAX && script.at < script.end && !script.bad;
	     steps++)
		step(&script, hostile);
	finish();
	return 0;
}
