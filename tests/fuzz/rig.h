/*
 * A real engine with one worker, which the fuzzer drives, and a peer that exists only as a lane.
 * That takes whatever is sent, and moves a slice on the spot. Each input gets a new session.
 */
#pragma once

#include <unistd.h>

#include "api/engine.h"
#include "fuzz.h"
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
	void (*on_post)(const struct work *work);
} rig;

static int lane_attach(struct lane *io)
{
	(void)io;
	return 0;
}

static int lane_post(struct lane *io, const struct work *work)
{
	(void)io;
	require(range_fits(work->offset, work->slice.length, work->ticket->length));
	for (uint32_t i = 0; i < work->count && work->slice.kind == SLICE_READ; i++)
		memset(work->sges[i].buf, 0, work->sges[i].length);
	if (rig.on_post)
		rig.on_post(work);
	return POSTED_AND_DONE;
}

static unsigned lane_post_burst(struct lane *io, struct burst *burst)
{
	for (const struct burst_slice *at = burst->slices; at < burst->slices + burst->count; at++)
		lane_post(io, &(struct work){ .slice = burst_to_slice(burst->kind, at),
					      .ticket = burst->ticket,
					      .offset = at->offset,
					      .count = 1,
					      .sges = { { at->buf, at->length, 0 } } });
	burst->done = true;
	burst->spoiled = false;
	return burst->count;
}

/* Whatever it has been fed, the engine's own frames are well-formed. */
static int lane_send(struct lane *io, const void *header, uint32_t header_length,
		     const void *payload, uint32_t payload_length)
{
	uint8_t bytes[FRAME_MAX];
	struct frame frame;

	(void)io;
	require(header_length + payload_length <= FRAME_MAX);
	memcpy(bytes, header, header_length);
	if (payload_length)
		memcpy(bytes + header_length, payload, payload_length);
	require(frame_decode(&frame, bytes, header_length + payload_length));
	return 0;
}

static void lane_idle(struct lane *io)
{
	(void)io;
}

static bool lane_detach(struct lane *io)
{
	(void)io;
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
			    HAUL_ATOMIC, &share) == 0);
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
						  .post = lane_post,
						  .post_burst = lane_post_burst,
						  .send = lane_send,
						  .flush = lane_idle,
						  .stop = lane_idle,
						  .detach = lane_detach };

	if (!rig.engine)
		rig_open();
	rig.snapshot = (struct session_snapshot){ .state = HAUL_PEER_UP,
						  .wire_id = PEER_TOKEN,
						  .remote = remote_engine_new(PEER_INSTANCE),
						  .workers = 1,
						  .credits = PEER_CREDITS,
						  .rail_count = 1,
						  .rails = { { .transport = HAUL_TRANSPORT_TCP,
							       .state = RAIL_DOWN } } };
	require(rig.snapshot.remote && session_new(&rig.engine->shared, false, &rig.session) == 0);
	session_publish(rig.session, &rig.snapshot);
	rig.io = (struct lane){ .ops = &ops,
				.max_slice = UINT32_MAX,
				.max_sges = { 1, 1 },
				.max_frames = FRAME_WINDOW };
	rig.lane = worker_lane_new(rig.session, &rig.snapshot, 0, 0, 0);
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
	while (rig_reap(0) || rig.ops || !rig.freed || !list_empty(&worker->all_peers) ||
	       !list_empty(&worker->messages))
		usleep(1); /* a yield can cost a time slice on a busy machine */
	session_put(rig.session);
	remote_engine_put(rig.snapshot.remote);
}
