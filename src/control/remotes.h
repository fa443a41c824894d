/*
 * The control thread's table of remote engines. It keeps one for each instance that has a session,
 * a lane or an unconfirmed fence.
 */
#pragma once

#include "control/control.h"

/* This thread's side of a remote engine. */
struct control_remote {
	struct index_entry by_instance;
	struct control *control;
	struct remote_engine *engine;
	uint32_t peer_count, lane_count;

	/* Its peers that are up. control/fence.h says which of them are carriers. */
	struct list carriers, standby;
	uint32_t carrier_count;

	struct list fences; /* unconfirmed, oldest first */
	struct index fences_by_lane;
	struct list orphan; /* in the control thread's `orphans` */

	struct watch process; /* a pidfd, or -1 */
	bool exited;
};

static inline struct control_remote *control_remote_of(const struct remote_engine *engine)
{
	return engine->control_data;
}

/*
 * Finds or adds a remote engine. Returns NULL if memory is short. The caller must give it a peer at
 * once, because only remotes_drop_if_unused() removes it.
 */
struct remote_engine *remotes_find_or_add(struct control *control, uint64_t instance);

/* Call this when it has lost a peer, a lane or a fence. */
void remotes_drop_if_unused(struct remote_engine *engine);

/* Sends a record over each of the remote engine's carriers. */
void remotes_send(struct remote_engine *engine, const struct record *record);

/*
 * Watches the process at the other end of a Unix socket, which is that of the remote engine. Its
 * sockets do not show its death while a child that it forked keeps them open.
 */
int remotes_watch_process(struct remote_engine *engine, int socket);
