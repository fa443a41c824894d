/*
 * The control thread, which runs listeners, handshakes, sessions, rails, the set-up of lanes and
 * fences. It owns every object in this folder.
 *
 * It never waits for the network or for another engine. It does block on local work, such as the
 * device commands that create a queue pair, and fences and keepalives wait meanwhile. So work that
 * can take long, such as resolving a name, goes to a job thread.
 */
#pragma once

#include "base/timer.h"
#include "control/record.h"
#include "session/engine_shared.h"

#define ENDED_MAX 4096

struct control {
	struct engine_shared *shared;
	struct transport_host host;
	struct poller poller;
	pthread_t thread;
	bool started, stopping;
	uint64_t now;
	struct timers timers;
	uint64_t features; /* what this engine offers in its HELLO */
	struct keys keys;
	struct host identity;
	struct ports ports;
	char no_ports[HAUL_TEXT_MAX]; /* why, if there are none */
	struct job_thread resolver;
	struct list listeners, handshakes, peers, remotes, fences;
	uint32_t accepting, fence_count; /* how many inbound handshakes and fences those have */
	uint16_t next_spread;
	/* The accepted sessions that this side last ended. Their diallers may not have heard. */
	uint32_t next_ended;
	uint64_t ended[ENDED_MAX];
};

/* These functions run on the application's threads. */

/* Call this once the workers exist, and before the transports open. */
int control_init(struct control *control, struct engine_shared *shared);
int control_start(struct control *control);

/* Runs a function on the control thread, and waits for its result and its error_text(). */
int control_call(struct control *control, int (*function)(struct control *control, void *arg),
		 void *arg);

/* Closes every listener and session. The thread runs on, to destroy the lanes as they stop. */
void control_close(struct control *control);

/* Ends the thread, and frees the sessions. Call it once the workers have stopped. */
void control_stop(struct control *control);
void control_fini(struct control *control);
