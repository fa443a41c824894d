/*
 * The control thread sets up and ends sessions and lanes, and carries no data. It owns every object
 * in this folder:
 *
 *   listener    a listening socket
 *   conn        a socket that carries control records
 *   securing    a socket that is in its TLS handshake
 *   handshake   a new connection, until it is authenticated and belongs to a session
 *   peer        this thread's side of a session, with its rails and lanes
 *   dial        a peer's attempts to connect and reconnect
 *   quota       the places for one worker's connected lanes on one device
 *   fence       a request that another engine destroy its end of a lane
 *
 * In a session, the "dialler" is the engine that called haul_connect(), and the "listener" is the
 * engine that accepted. Only the dialler reconnects.
 *
 * The thread never waits for the network, another engine or a device, because fences and keepalives
 * would wait with it. Work that can take long, such as resolving a name, goes to another thread.
 */
#pragma once

#include "base/index.h"
#include "base/timer.h"
#include "base/tls.h"
#include "control/quota.h"
#include "control/record.h"
#include "control/resolver.h"
#include "session/engine_shared.h"

#define SILENCES 256

struct control_lane;

/* When a destination that does not answer was last tried, or 0 once it answers. See dial.c. */
struct silence {
	uint64_t destination, at;
};

struct control {
	struct engine_shared *shared;
	struct transport_host host;
	struct poller poller;
	pthread_t thread;
	bool started, stopping;
	uint64_t now;        /* read once in each turn of the loop */
	uint64_t created_at; /* when a device last finished creating a lane */
	struct timers timers;
	uint64_t features; /* what this engine offers in its HELLO */
	struct keys keys;
	struct tls_context *tls;      /* NULL if the engine has no keys */
	struct job_thread tls_thread; /* likewise not started */
	struct list unbegun;          /* TLS handshakes that wait for that thread, newest first */
	uint32_t tls_jobs;            /* that it has */
	struct host identity;
	struct ports ports;
	char no_ports[HAUL_TEXT_MAX]; /* the reason, if `ports` is empty */
	struct ports interfaces;      /* for TCP rails */
	struct watch interface_news;
	void (*interfaces_changed)(struct control *control);
	/* A stream lane has its socket, or has failed to get one, as error_text() says. */
	void (*joined)(struct control_lane *lane, bool succeeded);
	/* A lane that has waited for a place in its quota has one. */
	void (*admitted)(struct control_lane *lane);
	struct quota (*quotas)[DEVICES_MAX]; /* by worker, and by slot */
	struct resolver resolver;
	struct list listeners, peers;
	struct index remotes;   /* by instance */
	struct index lanes;     /* by id; those that the peer knows of */
	struct list handshakes; /* the inbound ones, oldest first */
	struct list orphans;    /* remote engines that have fences and no session, oldest first */
	uint32_t handshake_count, fence_count;
	uint16_t next_spread; /* spreads accepted sessions over the workers */
	struct silence silences[SILENCES];
};

/* The engine's RDMA ports, as a peer with these features knows them. */
static inline struct ports control_ports(const struct control *control, uint64_t features)
{
	struct ports ports = control->ports;

	for (size_t i = 0; i < ports.count && !(features & FEATURE_ADDRESSES); i++)
		ports.all[i].other_count = 0;
	return ports;
}

static inline bool control_is_crowded(const struct control *control)
{
	return config_wants_datagrams(&control->shared->config,
				      sessions_count(&control->shared->sessions));
}

/* These functions run on the application's threads. */

/* Call this once the workers exist, and before the transports open. */
int control_init(struct control *control, struct engine_shared *shared);
int control_start(struct control *control);

/*
 * Runs a function on the control thread and waits for it. Returns the function's result. After an
 * error, the caller's error_text() has the function's message.
 */
int control_call(struct control *control, int (*function)(struct control *control, void *arg),
		 void *arg);

/* Closes every listener and session. The thread keeps running, to destroy lanes as they stop. */
void control_close(struct control *control);

/* Ends the thread, and frees the sessions. Call it once the workers have stopped. */
void control_stop(struct control *control);
void control_fini(struct control *control);
