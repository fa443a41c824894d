/*
 * A real engine whose one worker runs on the test's thread, by a simulated clock. Its only peer
 * exists as fake lanes, which record what is posted and complete nothing until the test says so.
 */
#pragma once

#include "unit.h"
#include "worker/message/message.h"

#define FAKE_METHOD 1 /* the queue is subscribed to it */
#define FAKE_BUFFER 8192
#define FAKE_CREDITS 4

struct fake_lane {
	struct lane io;
	bool never_drains;          /* as a NIC whose flushes do not come */
	bool is_full;               /* it posts no slice */
	bool refuses_detach;        /* as a device that will not destroy a QP */
	uint64_t stopped, detached; /* when, or NEVER */
	unsigned slices;            /* how many were posted */
	unsigned parts;             /* how many parts of pushed payloads were sent */
	unsigned frames;            /* how many numbered frames were sent */
	struct frame frame;         /* the last of those, */
	uint32_t number;            /* and its number */
	uint32_t credits_freed;     /* in class 0, by the last frame of any type */
	uint8_t bytes[BUNDLE_MAX];
};

extern struct fake_peer {
	struct haul_engine *engine;
	struct haul_queue *queue;
	struct session *session;
	struct session_snapshot snapshot;
	struct haul_ticket ticket; /* of an exposure of the peer */
	uint8_t *buffer;           /* in the arena */
	uint32_t sent, received;   /* frames, as the peer counts them */
} fake;

/* The simulated clock. It moves only when the test lets time pass. */
uint64_t fake_now(void);

/* `options` are configuration keys. The peer starts with no lane. */
void fake_open(const char *options);
void fake_close(void);
struct fake_lane *fake_lane_open(void);

/* Does what the control thread does once the peer has confirmed a fence. */
void fake_confirm_fence(void);
bool fake_gate_is_open(void);

/* ---- The application. Each of these leaves the worker with nothing to do. ---- */

/* Fills in the peer, and the ticket and buffer if they are missing. */
void submit(struct haul_op op);

/* Lets time pass. The worker runs whenever one of its timers is due, and at the end. */
void run_for(uint64_t time);

/* Lets time pass while the worker does not run. */
void stall_for(uint64_t time);

bool has_result(struct haul_result *result);

/* Polls and sleeps as a reactor would, in the whole milliseconds that the worker asks for. */
struct haul_result sleep_until_result(void);

/* Requires that the next result comes after exactly this time. */
struct haul_result result_after(uint64_t time);

/* ---- The peer ---- */

void fake_complete(struct fake_lane *lane, unsigned slices);
void fake_break(struct fake_lane *lane);

/* Numbers and sends a frame, which acknowledges all that the peer has received. */
void fake_send(struct fake_lane *lane, struct frame_header header, const void *body,
	       uint32_t length);
void fake_acknowledge(struct fake_lane *lane);
