/*
 * The control thread: listeners, handshakes, sessions, rails, the making of lanes, and fences. It
 * owns everything in this folder, and never blocks, so that no fence or keepalive is late.
 */
#pragma once

#include "control/conn.h"
#include "worker/core/worker.h"

#define ENDED_MAX 4096

struct control {
	struct engine_shared *shared;
	struct transport_host host;
	struct poller poller;
	pthread_t thread;
	bool started, stopping;
	uint64_t now, sweep_at;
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

/* ---- control.c: on the application's threads ---- */

/* Before the transports open. */
int control_init(struct control *control, struct engine_shared *shared);
int control_start(struct control *control);

/* Runs a function on the control thread, and returns its result with its error's words. */
int control_call(struct control *control, int (*function)(struct control *control, void *arg),
		 void *arg);

/* In this order: the first ends every session, and the second follows the workers' end. */
void control_close(struct control *control);
void control_stop(struct control *control);
void control_fini(struct control *control);

/* ---- On the control thread ---- */

static inline void control_sweep_by(struct control *control, uint64_t when)
{
	control->sweep_at = MIN(control->sweep_at, when);
}

/* Whether a time has come. If not, there will be a sweep by then. */
static inline bool control_is_due(struct control *control, uint64_t when)
{
	if (when > control->now)
		control_sweep_by(control, when);
	return when <= control->now;
}

/* When to try again: later with each failure, and not in step with others. */
uint64_t control_back_off(struct control *control, uint32_t failures);

/* ---- listener.c ---- */

/* Listens at all of the addresses that will have it, with one port. */
int listeners_add(struct control *control, struct address *addresses, size_t count);
int listener_address(struct control *control, unsigned index, char text[HAUL_ADDRESS_MAX]);

/* Where else a dialler that has come by `conn` could find this engine. */
uint8_t listeners_places(struct control *control, const struct conn *conn,
			 struct place places[ADDRESSES_MAX]);

/* Where an instance on this host takes the sockets of shared-memory lanes. */
struct address listener_local_address(uint64_t instance);
void listeners_sweep(struct control *control);
void listeners_close(struct control *control);

/* ---- handshake.c ---- */

struct control_peer;

void handshake_accept(struct control *control, struct conn *conn);

/* Ends in peer_up() or dial_failed(), unless it returns an error or is abandoned. */
int handshake_dial(struct control_peer *peer, const struct address *address, uint64_t only);

/* Those of a dialling peer, or the inbound ones for NULL. */
void handshakes_abandon(struct control *control, const struct control_peer *peer);
void handshakes_sweep(struct control *control);
