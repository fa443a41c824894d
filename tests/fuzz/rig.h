/*
 * A real engine with one worker, which the fuzzer drives, and a peer that exists only as a lane.
 * That takes whatever is sent, and moves a slice on the spot. Each input gets a new session.
 */
#pragma once

#include <unistd.h>

#include "api/engine.h"
#include "fuzz.h"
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
	struct view view;
	struct tether *tether; /* NULL once the lane is gone */
	struct lane lane;
	_Atomic bool freed; /* the tether, by the control thread */
	unsigned ops;       /* that have had no result */
	uint8_t *buffer;
	void (*on_post)(const struct work *work);
} rig;

static int lane_attach(struct lane *lane)
{
	(void)lane;
	return 0;
}

static int lane_post(struct lane *lane, const struct work *work)
{
	(void)lane;
	require(range_fits(work->offset, work->slice.length, work->ticket->length));
	for (uint32_t i = 0; i < work->count && work->slice.kind == SLICE_READ; i++)
		memset(work->pieces[i].buf, 0, work->pieces[i].length);
	if (rig.on_post)
		rig.on_post(work);
	return POSTED_AND_DONE;
}

static unsigned lane_post_run(struct lane *lane, struct run *run)
{
	for (const struct run_slice *at = run->slices; at < run->slices + run->count; at++)
		lane_post(lane, &(struct work){ .slice = run_to_slice(run->kind, at),
						.ticket = run->ticket,
						.offset = at->offset,
						.count = 1,
						.pieces = { { at->buf, at->length, 0 } } });
	run->done = true;
	run->spoiled = false;
	return run->count;
}

/* Whatever it has been fed, the engine's own frames are well-formed. */
static int lane_send(struct lane *lane, const void *header, uint32_t header_length,
		     const void *payload, uint32_t payload_length)
{
	uint8_t bytes[FRAME_MAX];
	struct frame frame;

	(void)lane;
	require(header_length + payload_length <= FRAME_MAX);
	memcpy(bytes, header, header_length);
	if (payload_length)
		memcpy(bytes + header_length, payload, payload_length);
	require(frame_decode(&frame, bytes, header_length + payload_length));
	return 0;
}

static void lane_idle(struct lane *lane)
{
	(void)lane;
}

static bool lane_detach(struct lane *lane)
{
	(void)lane;
	rig.tether = NULL;
	return true;
}

static void tether_news(struct mail *mail, uint32_t news)
{
	if (news & TETHER_GONE) {
		tether_free(container_of(mail, struct tether, to_control));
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
	rig.engine->hub.tether_news = tether_news;
	rig.worker = rig.engine->hub.workers[0];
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
						  .post_run = lane_post_run,
						  .send = lane_send,
						  .flush = lane_idle,
						  .stop = lane_idle,
						  .detach = lane_detach };

	if (!rig.engine)
		rig_open();
	rig.view = (struct view){ .state = HAUL_PEER_UP,
				  .token = PEER_TOKEN,
				  .remote = remote_new(PEER_INSTANCE),
				  .workers = 1,
				  .credits = PEER_CREDITS,
				  .rail_count = 1,
				  .rails = { { .transport = HAUL_TRANSPORT_TCP,
					       .state = RAIL_DOWN } } };
	require(rig.view.remote && session_new(&rig.engine->hub, false, &rig.session) == 0);
	session_publish(rig.session, &rig.view);
	rig.lane = (struct lane){ .ops = &ops,
				  .max_slice = UINT32_MAX,
				  .max_pieces = { 1, 1 },
				  .max_frames = FRAME_WINDOW };
	rig.tether = tether_new(rig.session, &rig.view, 0, 0, 0);
	require(rig.tether);
	rig.tether->lane = &rig.lane;
	rig.freed = false;
	rig.worker->last_call = 0; /* so that an input means the same each time */
	tether_tell(rig.tether, TETHER_OFFERED | TETHER_OPENED | TETHER_GO);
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

	rig.view.state = HAUL_PEER_CLOSED;
	rig.view.error = -ECONNRESET;
	text_format(rig.view.reason, sizeof(rig.view.reason), "the input has ended");
	session_forget(rig.session);
	session_publish(rig.session, &rig.view);
	while (rig_reap(0) || rig.ops || !rig.freed || !list_empty(&worker->all_links) ||
	       !list_empty(&worker->messages))
		usleep(1); /* a yield can cost a time slice on a busy machine */
	session_put(rig.session);
	remote_put(rig.view.remote);
}
