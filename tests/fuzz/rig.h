/*
 * A real engine with one worker, which the fuzzer drives, and a peer that exists only as a lane.
 * That takes whatever is sent, and moves a slice on the spot. Each input gets a new session.
 */
#pragma once

#include <sanitizer/lsan_interface.h>
#include <unistd.h>

#include "api/engine.h"
#include "fuzz.h"
#include "memory/share.h"
#include "worker/loop.h"
#include "worker/message/message.h"

#define PEER_INSTANCE 1
#define PEER_TOKEN 2
#define PEER_CREDITS 4
#define RIG_DEPTH 16
#define RIG_METHOD 1
#define RIG_BUFFER 8192

static struct {
	struct haul_engine *engine;
	struct haul_worker *worker;
	struct haul_queue *queue;
	struct session *session;
	struct session_snapshot snapshot;
	struct worker_lane *lane; /* NULL once the lane is gone */
	struct lane io;
	_Atomic bool freed; /* the lane, by the control thread */
	unsigned ops;       /* that have had no result */
	uint8_t *buffer;
	uint8_t bundle[BUNDLE_MAX];
	void (*on_post)(const struct slice *slice);
} rig;

static int lane_attach(struct lane *io)
{
	return ledger_init(&io->ledger, RIG_DEPTH);
}

static void lane_flush(struct lane *io)
{
	struct ledger *ledger = &io->ledger;

	if (!ledger_has_unposted(ledger))
		return;
	for (; ledger_has_unposted(ledger); ledger_complete_out_of_turn(ledger)) {
		const struct slice *slice = ledger_at(ledger, ledger->posted);

		require(slice->length &&
			range_fits(slice->offset, slice->length, slice->ticket->length));
		if (slice->kind == SLICE_READ)
			memset(slice->buf, 0, slice->length);
		if (rig.on_post)
			rig.on_post(slice);
	}
	io->user->completed(io);
}

static struct room lane_open_bundle(struct lane *io, uint32_t least)
{
	(void)io;
	require(least <= BUNDLE_MAX);
	return (struct room){ rig.bundle, BUNDLE_MAX };
}

static bool frame_is_sound(struct frame frame)
{
	return (!(frame.header.flags & FRAME_TRAILED) || frame_read_trailer(&frame)) &&
	       frame_makes_sense(&frame);
}

/* Whatever it has been fed, the engine's own frames are well-formed. */
static void lane_close_bundle(struct lane *io, uint32_t length)
{
	struct receipt receipt;
	struct frame frame;

	(void)io;
	require(frame_read_first(&frame, &receipt, rig.bundle, length));
	while (require(frame_is_sound(frame)), frame_end(&frame) != rig.bundle + length)
		require(frame_read_next(&frame, rig.bundle + length));
}

static void lane_idle(struct lane *io)
{
	(void)io;
}

static bool lane_detach(struct lane *io)
{
	require(!ledger_count(&io->ledger));
	ledger_fini(&io->ledger);
	rig.lane = NULL;
	return true;
}

static void lane_news(struct mail *mail, uint32_t news)
{
	if (news & NEWS_GONE) {
		worker_lane_free(container_of(mail, struct worker_lane, to_control));
		rig.freed = true;
	}
}

static void rig_open(void)
{
	struct haul_config *config;
	struct haul_share *share;

	require(haul_config_new(&config) == 0);
	require(haul_config_parse(config, "workers=1 reactor=yes transports=tcp huge_pages=no "
					  "max_message=64K message_memory=16K slice_size=4K "
					  "stop_time=1ms") == 0);
	require(haul_engine_open(config, &rig.engine) == 0);
	haul_config_free(config);
	rig.engine->shared.lane_news = lane_news;
	rig.worker = rig.engine->shared.workers[0];
	rig.buffer = haul_alloc(rig.engine, RIG_BUFFER);
	require(rig.buffer && haul_queue_open(rig.engine, NULL, &rig.queue) == 0);
	require(haul_subscribe(rig.queue, RIG_METHOD) == 0);
	require(haul_subscribe(rig.queue, HAUL_TOPIC_NOTICES) == 0);
	require(haul_expose(rig.engine, "x", calloc(1, sizeof(uint64_t)), sizeof(uint64_t),
			    HAUL_READ | HAUL_ATOMIC, &share) == 0);
	/* The engine stays open, and the leak checker does not search the tables that it maps. */
	__lsan_ignore_object(share->exposure);
}

static void rig_poll(void)
{
	while (worker_poll(rig.worker, WORKER_BUDGET))
		;
}

/* The rail is down, so that the worker asks for no other lane. */
static void rig_begin(void)
{
	static const struct transport_ops ops = { .attach = lane_attach,
						  .open_bundle = lane_open_bundle,
						  .close_bundle = lane_close_bundle,
						  .flush = lane_flush,
						  .stop = lane_idle,
						  .detach = lane_detach };

	if (!rig.engine)
		rig_open();
	rig.snapshot = (struct session_snapshot){ .state = HAUL_PEER_UP,
						  .wire_id = PEER_TOKEN,
						  .features = FEATURES_KNOWN,
						  .remote = remote_engine_new(PEER_INSTANCE),
						  .workers = 1,
						  .credits = PEER_CREDITS,
						  .rail_count = 1,
						  .rails = { { .transport = HAUL_TRANSPORT_TCP,
							       .state = RAIL_DOWN } } };
	require(rig.snapshot.remote && session_new(&rig.engine->shared, false, &rig.session) == 0);
	session_publish(rig.session, &rig.snapshot);
	rig.io = (struct lane){ .ops = &ops, .max_slice = UINT32_MAX, .max_frames = FRAME_WINDOW };
	rig.lane = worker_lane_new(rig.session, &rig.snapshot, 0, 0, PRIORITY_NORMAL,
				   (struct lane_kind){ 0 });
	require(rig.lane);
	rig.lane->opened = &rig.io;
	rig.freed = false;
	rig.worker->last_call = 0; /* so that an input means the same each time */
	worker_lane_tell(rig.lane, NEWS_OFFERED | NEWS_OPENED | NEWS_GO);
	rig_poll();
}

static void rig_submit(struct haul_op op)
{
	op.peer = rig.session->id;
	require(haul_submit(rig.queue, &op, 1) == 0);
	rig.ops++;
	rig_poll();
}

/* Replies to calls with that many bytes, and releases other messages. Returns how many came. */
static unsigned rig_reap(uint32_t reply_length)
{
	static uint8_t copy[64 * KIB];
	struct haul_result result;
	unsigned count = 0;

	for (; haul_reap(rig.queue, &result, 1, 0) == 1; count++) {
		require(!result.status || (result.status < 0 && *result.reason));
		if (result.kind < HAUL_GOT_MESSAGE)
			require(rig.ops--);
		if (!result.message)
			continue;
		require(result.message->len <= sizeof(copy) &&
			result.message->count <= HAUL_LOANS_MAX);
		memcpy(copy, result.message->data, result.message->len);
		if (result.kind == HAUL_GOT_CALL && reply_length)
			rig_submit((struct haul_op){ .kind = HAUL_OP_REPLY,
						     .request = result.message,
						     .buf = rig.buffer,
						     .len = reply_length });
		else
			require(haul_release(result.message) == 0);
	}
	return count;
}

/* Every op has one result, and nothing is left. If not, this takes for ever, which is a finding. */
static void rig_end(void)
{
	const struct haul_worker *worker = rig.worker;

	rig.snapshot.state = HAUL_PEER_CLOSED;
	rig.snapshot.error = -ECONNRESET;
	text_format(rig.snapshot.reason, sizeof(rig.snapshot.reason), "the input has ended");
	session_forget(rig.session);
	session_publish(rig.session, &rig.snapshot);
	while (rig_reap(0) || rig.ops || !rig.freed || !list_empty(&worker->all_peers))
		usleep(1); /* a yield can cost a time slice on a busy machine */
	session_put(rig.session);
	remote_engine_put(rig.snapshot.remote);
}
