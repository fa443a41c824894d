/* The fake peer, its lanes, and the simulated clock. */
#include "fake_peer.h"

#include "api/engine.h"
#include "worker/loop.h"

#define PEER_INSTANCE 1
#define LEDGER_DEPTH 64
#define LANES 4
#define KERNEL_TICK (4 * MILLISECOND)

struct fake_peer fake;
static struct fake_lane lanes[LANES];
static unsigned lane_count;

/* ---- The clock. The linker sends the library's calls here. Other threads keep real time. ---- */

static _Thread_local uint64_t simulated;

// NOLINTBEGIN(bugprone-reserved-identifier)
int __real_clock_gettime(clockid_t clock, struct timespec *time);
__attribute__((visibility("default"))) int __wrap_clock_gettime(clockid_t clock,
								struct timespec *time);

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
	const uint64_t lag = clock == CLOCK_MONOTONIC_COARSE ? simulated % KERNEL_TICK : 0;

	if (!simulated)
		return __real_clock_gettime(clock, time);
	time->tv_sec = (time_t)((simulated - lag) / SECOND);
	time->tv_nsec = (long)((simulated - lag) % SECOND);
	return 0;
}
// NOLINTEND(bugprone-reserved-identifier)

uint64_t fake_now(void)
{
	return simulated;
}

static struct haul_worker *fake_worker(void)
{
	return fake.engine->shared.workers[0];
}

static void settle(void)
{
	while (worker_poll(fake_worker(), WORKER_BUDGET))
		;
}

/* ---- Lanes ---- */

static struct fake_lane *fake_of(struct lane *io)
{
	return container_of(io, struct fake_lane, io);
}

static int fake_attach(struct lane *io)
{
	return ledger_init(&io->ledger, LEDGER_DEPTH);
}

static struct room fake_open_bundle(struct lane *io, uint32_t least)
{
	require(fake_of(io)->stopped == NEVER && least <= BUNDLE_MAX);
	return (struct room){ fake_of(io)->bytes, BUNDLE_MAX };
}

static void fake_close_bundle(struct lane *io, uint32_t length)
{
	struct fake_lane *lane = fake_of(io);
	struct receipt receipt;
	struct frame frame = { 0 };

	require(frame_read_first(&frame, &receipt, lane->bytes, length));
	lane->credits_freed = receipt.freed[0];
	for (;;) {
		require(frame_makes_sense(&frame));
		lane->parts += frame.header.type == FRAME_PART;
		if (frame.header.type != FRAME_ACK && frame.header.type != FRAME_PART) {
			lane->frame = frame;
			lane->frames++;
			fake.received = lane->number = receipt.number++;
		}
		if (frame_end(&frame) == lane->bytes + length)
			return;
		require(frame_read_next(&frame, lane->bytes + length));
	}
}

static void fake_flush(struct lane *io)
{
	struct fake_lane *lane = fake_of(io);

	require(lane->stopped == NEVER);
	for (; ledger_has_unposted(&io->ledger) && !lane->is_full; io->ledger.posted++)
		lane->slices++;
}

static void fake_stop(struct lane *io)
{
	require(fake_of(io)->stopped == NEVER);
	fake_of(io)->stopped = simulated;
}

static bool fake_drained(struct lane *io)
{
	return !fake_of(io)->never_drains;
}

static bool fake_detach(struct lane *io)
{
	struct fake_lane *lane = fake_of(io);

	require(lane->stopped != NEVER && lane->detached == NEVER);
	if (!lane->refuses_detach)
		lane->detached = simulated;
	return !lane->refuses_detach;
}

/* On the control thread, which is otherwise told nothing of the peer. */
static void fake_lane_news(struct mail *mail, uint32_t news)
{
	if (news & NEWS_GONE)
		worker_lane_free(container_of(mail, struct worker_lane, to_control));
}

struct fake_lane *fake_lane_open(void)
{
	static const struct transport_ops ops = { .attach = fake_attach,
						  .open_bundle = fake_open_bundle,
						  .close_bundle = fake_close_bundle,
						  .flush = fake_flush,
						  .stop = fake_stop,
						  .drained = fake_drained,
						  .detach = fake_detach };
	struct worker_lane *half = worker_lane_new(fake.session, &fake.snapshot, 0, 0,
						   PRIORITY_NORMAL, (struct lane_kind){ 0 });

	require(half && lane_count < LANES);
	struct fake_lane *lane = &lanes[lane_count++];

	*lane = (struct fake_lane){
		.io = { .ops = &ops, .max_slice = UINT32_MAX, .max_frames = FRAME_WINDOW },
		.stopped = NEVER,
		.detached = NEVER
	};
	half->opened = &lane->io;
	worker_lane_tell(half, NEWS_OFFERED | NEWS_OPENED | NEWS_GO);
	settle();
	return lane;
}

void fake_complete(struct fake_lane *lane, unsigned slices)
{
	lane->io.ledger.done += slices;
	require(ledger_is_valid(&lane->io.ledger));
	lane->io.user->completed(&lane->io);
	settle();
}

void fake_break(struct fake_lane *lane)
{
	lane->io.user->failed(&lane->io, -EIO, true, "the test broke it");
	settle();
}

void fake_send(struct fake_lane *lane, struct frame_header header, const void *body,
	       uint32_t length)
{
	const bool numbered = header.type != FRAME_ACK && header.type != FRAME_PART;
	struct receipt receipt = { .number = fake.sent += numbered, .ack = fake.received };
	uint8_t bytes[BUNDLE_MAX];

	header.size = FIRST_HEADER;
	frame_header_swap(&header);
	receipt_swap(&receipt);
	memcpy(bytes, &header, sizeof(header));
	memcpy(bytes + sizeof(header), &receipt, sizeof(receipt));
	if (length)
		memcpy(bytes + FIRST_HEADER, body, length);
	lane->io.user->received(&lane->io, bytes, FIRST_HEADER + length);
	settle();
}

void fake_acknowledge(struct fake_lane *lane)
{
	fake_send(lane, (struct frame_header){ .type = FRAME_ACK, .class = CLASS_NONE }, NULL, 0);
}

/* ---- The session ---- */

void fake_open(const char *options)
{
	struct haul_config *config;

	succeeds(haul_config_new(&config));
	succeeds(haul_config_parse(config, "workers=1 reactor=yes transports=tcp huge_pages=no"));
	succeeds(haul_config_parse(config, options));
	succeeds(haul_engine_open(config, &fake.engine));
	haul_config_free(config);
	simulated = SECOND;
	lane_count = fake.sent = fake.received = 0;
	fake.engine->shared.lane_news = fake_lane_news;
	require(fake.buffer = haul_alloc(fake.engine, FAKE_BUFFER));
	succeeds(haul_queue_open(fake.engine, NULL, &fake.queue));
	succeeds(haul_subscribe(fake.queue, FAKE_METHOD));
	ticket_encode(&fake.ticket,
		      &(struct ticket){ .version = TICKET_VERSION,
					.rights = HAUL_READ | HAUL_WRITE | HAUL_ATOMIC,
					.instance = PEER_INSTANCE,
					.length = FAKE_BUFFER });
	/* The rail is down, so that the worker asks for no lane itself. */
	fake.snapshot = (struct session_snapshot){ .state = HAUL_PEER_UP,
						   .wire_id = 1,
						   .features = FEATURES_KNOWN,
						   .remote = remote_engine_new(PEER_INSTANCE),
						   .workers = 1,
						   .credits = FAKE_CREDITS,
						   .rail_count = 1,
						   .rails = { { .transport = HAUL_TRANSPORT_TCP,
								.state = RAIL_DOWN } } };
	require(fake.snapshot.remote);
	succeeds(session_new(&fake.engine->shared, false, &fake.session));
	mailbox_seal(&fake.engine->shared.control, &fake.session->to_control);
	session_publish(fake.session, &fake.snapshot);
}

void fake_close(void)
{
	fake.snapshot.state = HAUL_PEER_CLOSED;
	fake.snapshot.error = -ECONNRESET;
	session_forget(fake.session);
	session_publish(fake.session, &fake.snapshot);
	run_for(SECOND);
	for (struct haul_result result; has_result(&result);)
		if (result.message)
			succeeds(haul_release(result.message));
	require(!fake_worker()->op_count && !fake_worker()->lane_count);
	require(!fake_worker()->grant_count && list_empty(&fake_worker()->all_peers));
	simulated = 0;
	session_put(fake.session);
	remote_engine_put(fake.snapshot.remote);
	haul_queue_close(fake.queue, NULL, NULL);
	haul_engine_close(fake.engine);
	for (unsigned i = 0; i < lane_count; i++)
		ledger_fini(&lanes[i].io.ledger);
}

bool fake_gate_is_open(void)
{
	return remote_engine_gate_is_open(fake.snapshot.remote);
}

void fake_confirm_fence(void)
{
	gate_release(&fake.engine->shared, fake.snapshot.remote);
	settle();
}

/* ---- The application ---- */

void submit(struct haul_op op)
{
	op.peer = fake.session->id;
	op.ticket = op.ticket ? op.ticket : &fake.ticket;
	op.buf = op.buf ? op.buf : fake.buffer;
	succeeds(haul_submit(fake.queue, &op, 1));
	settle();
}

void run_for(uint64_t time)
{
	const uint64_t end = simulated + time;

	settle();
	while (simulated < end) {
		simulated = MIN(end, timers_next(&fake_worker()->timers));
		settle();
	}
}

void stall_for(uint64_t time)
{
	simulated += time;
}

bool has_result(struct haul_result *result)
{
	settle();
	return haul_reap(fake.queue, result, 1, 0) == 1;
}

struct haul_result sleep_until_result(void)
{
	struct haul_result result;

	while (!has_result(&result)) {
		const int timeout_ms = worker_timeout(fake_worker());

		require(timeout_ms > 0);
		simulated += (uint64_t)timeout_ms * MILLISECOND;
	}
	return result;
}

struct haul_result result_after(uint64_t time)
{
	struct haul_result result;

	if (time) {
		run_for(time - 1);
		require(!has_result(&result));
		run_for(1);
	}
	require(has_result(&result));
	return result;
}
