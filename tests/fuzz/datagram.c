/*
 * Drives the two ends of a datagram lane, and the network between them. The fuzzer's bytes are a
 * script: send, deliver in any order, lose, repeat, let time pass, or inject bytes. Until something
 * is injected, each bundle must arrive once, whole and in its turn.
 */
#include "transport/datagram/datagram.h"

#include <errno.h>

#include "fuzz.h"

#define SOURCE 7
#define PACKETS_MAX 128
#define STEPS_MAX 512
#define RECEIPT_MARK 0xff /* no other bundle begins with it */

enum step {
	STEP_SEND,
	STEP_RECEIPT,
	STEP_DELIVER,
	STEP_REPEAT,
	STEP_LOSE,
	STEP_WAIT,
	STEP_JAM,
	STEP_INJECT,
	STEP_INJECT_NEAR, /* with the key and nearly the numbers, which chance would not find */
	STEPS
};

struct end {
	struct datagram_lane lane;
	struct mux mux;
	uint32_t sent, received; /* bundles */
	uint32_t lengths[STEPS_MAX];
	bool jammed; /* its device takes no datagram */
};

struct packet {
	struct end *to;
	uint8_t *bytes;
	uint32_t length;
};

static struct {
	struct end ends[2];
	struct packet packets[PACKETS_MAX];
	unsigned packet_count;
	struct timers timers;
	struct rail_counters counters, totals;
	uint64_t now;
	bool injected;
} run;

static uint8_t pattern[STEPS_MAX + BUNDLE_MAX];

static uint16_t next(struct wire *script)
{
	uint16_t value;

	wire_u16(script, &value);
	return value;
}

static struct end *end_of(struct lane *lane)
{
	return container_of(lane, struct end, lane.lane);
}

static struct end *other_end(const struct end *end)
{
	return &run.ends[end == run.ends];
}

/* A network that is full loses it. */
static bool post(struct datagram_lane *lane, const struct datagram_header *header,
		 const uint8_t *bytes, uint32_t length)
{
	const struct end *end = end_of(&lane->lane);

	require(length <= lane->payload);
	if (end->jammed || run.packet_count == PACKETS_MAX)
		return !end->jammed;
	uint8_t *copy = malloc(DATAGRAM_HEADER + length);

	memcpy(copy, header, DATAGRAM_HEADER);
	memcpy(copy + DATAGRAM_HEADER, bytes, length);
	run.packets[run.packet_count++] =
		(struct packet){ other_end(end), copy, DATAGRAM_HEADER + length };
	return true;
}

static void ring(struct mux *mux)
{
	(void)mux;
}

static void received(struct lane *lane, const uint8_t *bundle, uint32_t length)
{
	struct end *end = end_of(lane);
	const struct end *sender = other_end(end);
	uint8_t copy[BUNDLE_MAX];

	require(length <= BUNDLE_MAX);
	memcpy(copy, bundle, length);
	if (run.injected || (length == RECEIPT_MAX && copy[0] == RECEIPT_MARK))
		return;
	require(end->received < sender->sent && length == sender->lengths[end->received]);
	require(!memcmp(copy, pattern + end->received++, length));
}

static void writable(struct lane *lane)
{
	(void)lane;
}

static void failed(struct lane *lane, int error, bool path, const char *why)
{
	(void)lane;
	require(run.injected && error < 0 && !path && *why);
}

static void send_bundle(struct end *end, uint32_t length)
{
	const struct room room = datagram_open_bundle(&end->lane.lane, length);

	if (!room.bytes)
		return;
	require(room.size >= length && room.size <= BUNDLE_MAX);
	memcpy(room.bytes, pattern + end->sent, length);
	end->lengths[end->sent++] = length;
	datagram_close_bundle(&end->lane.lane, length);
}

static void send_receipt(struct end *end)
{
	const struct room room = datagram_open_bundle(&end->lane.lane, RECEIPT_MAX);

	if (!room.bytes)
		return;
	memset(room.bytes, RECEIPT_MARK, RECEIPT_MAX);
	datagram_close_receipt(&end->lane.lane, RECEIPT_MAX);
}

static void move(unsigned choice, bool arrives, bool stays)
{
	if (!run.packet_count)
		return;
	struct packet *at = &run.packets[choice % run.packet_count];
	const struct packet packet = *at;

	if (arrives)
		mux_receive(&packet.to->mux, SOURCE, packet.bytes, packet.length);
	if (stays)
		return;
	memmove(at, at + 1, (size_t)(run.packets + --run.packet_count - at) * sizeof(*at));
	free(packet.bytes);
}

static void wait_for(uint64_t time)
{
	run.now += time;
	timers_expire(&run.timers, run.now);
	for (struct end *end = run.ends; end < run.ends + 2; end++)
		mux_send_acks(&end->mux, run.now);
}

static void jam(struct end *end, bool jammed)
{
	end->jammed = jammed;
	mux_resume(&end->mux);
}

static void inject(struct end *end, struct wire *script, bool near)
{
	const uint32_t length = next(script) % (DATAGRAM_HEADER + BUNDLE_MAX + 2);
	uint8_t *bytes = calloc(MAX(length, 1), 1);
	struct datagram_header header;

	wire_bytes(script, &header, sizeof(header));
	if (near) {
		header.key = end->lane.key;
		header.number = end->lane.in.received + (uint32_t)(int8_t)header.number;
		header.ack = end->lane.out.acked + (uint32_t)(int8_t)header.ack;
		datagram_header_swap(&header);
	}
	memcpy(bytes, &header, MIN(length, DATAGRAM_HEADER));
	run.injected = true;
	mux_receive(&end->mux, SOURCE, bytes, length);
	free(bytes);
}

static void step(struct wire *script, bool hostile)
{
	const uint16_t choice = next(script);
	const enum step what = (enum step)(choice / 2 % (hostile ? STEPS : STEP_INJECT));
	struct end *end = &run.ends[choice % 2];

	if (what == STEP_SEND)
		send_bundle(end, 1 + next(script) % BUNDLE_MAX);
	else if (what == STEP_RECEIPT)
		send_receipt(end);
	else if (what == STEP_WAIT)
		wait_for(next(script) * MICROSECOND);
	else if (what == STEP_JAM)
		jam(end, !end->jammed);
	else if (what >= STEP_INJECT)
		inject(end, script, what == STEP_INJECT_NEAR);
	else
		move(next(script), what != STEP_LOSE, what == STEP_REPEAT);
}

/* The numbers start just short of where they wrap. */
static void begin(uint32_t payload)
{
	static const struct lane_user user = { NULL, received, writable, failed };

	memset(&run, 0, sizeof(run));
	run.now = SECOND;
	timers_init(&run.timers);
	for (struct end *end = run.ends; end < run.ends + 2; end++) {
		end->mux = (struct mux){
			.post = post, .ring = ring, .buffers = 16, .lane_timeout = NEVER
		};
		mux_init(&end->mux);
		end->lane = (struct datagram_lane){ .lane = { .user = &user,
							      .counters = &run.counters,
							      .totals = &run.totals,
							      .timers = &run.timers,
							      .now = &run.now },
						    .mux = &end->mux,
						    .key = end == run.ends,
						    .far_key = end != run.ends,
						    .source = SOURCE,
						    .payload = payload };
		datagram_attach(&end->lane);
		end->lane.out.acked = end->lane.out.numbered = UINT32_MAX - 8;
		end->lane.in.received = end->lane.in.told = UINT32_MAX - 8;
	}
}

static bool is_settled(const struct end *end)
{
	return end->lane.out.acked == end->lane.out.numbered;
}

/* On a network that has stopped misbehaving, all that was sent must arrive. */
static void finish(void)
{
	for (unsigned tries = 0;
	     !run.injected && !(is_settled(run.ends) && is_settled(run.ends + 1)); tries++) {
		require(tries < STEPS_MAX);
		jam(run.ends, false);
		jam(run.ends + 1, false);
		wait_for(SECOND);
		while (run.packet_count) {
			move(0, true, false);
			wait_for(0);
		}
	}
	while (run.packet_count)
		move(0, false, false);
	for (struct end *end = run.ends; end < run.ends + 2; end++) {
		require(run.injected || end->received == other_end(end)->sent);
		datagram_stop(&end->lane.lane);
		mux_fini(&end->mux);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct wire script = wire_decoder(data, size);
	const uint16_t choice = next(&script);

	for (size_t i = 0; i < sizeof(pattern) && !pattern[sizeof(pattern) - 1]; i++)
		pattern[i] = (uint8_t)(i % 251 + 1);
	begin((256U << choice / 2 % 5) - DATAGRAM_HEADER);
	for (unsigned steps = 0; steps < STEPS_MAX && script.at < script.end && !script.bad;
	     steps++)
		step(&script, choice % 2);
	finish();
	return 0;
}
