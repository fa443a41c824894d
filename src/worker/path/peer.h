/* A worker's half of a session: its copy of the snapshot, and its channels. On the worker. */
#pragma once

#include "session/follower.h"
#include "worker/core/op.h"

#define FRESH_TICKETS 16

struct worker_peer {
	haul_peer id;
	struct channel *homes[PRIORITIES]; /* where this worker's ops go; NULL unless it is up */
	struct session *session;
	uint32_t version; /* of the snapshot */
	uint32_t refs;
	bool up;         /* by the snapshot, ops may go to it */
	bool draining;   /* it takes no more sends or calls in this session, so it has no `homes` */
	bool needs_keys; /* it may come by verbs, either now or when a rail comes back */
	struct peer_counters *counters;
	struct haul_worker *worker;
	struct list node;
	struct list channels, closed_channels;
	struct list waiting;  /* ops in OP_AWAIT_PEER, OP_AWAIT_FENCE and OP_AWAIT_EVICTION */
	struct ticket *fresh; /* a cache of tickets with keys for devices that were added later */
	struct session_snapshot snapshot;
	struct follower follower;
	bool at_gate;         /* it has asked to be told when the gate is open */
	uint32_t kept_grants; /* made by grant ops, and not yet out of the peer's reach */
	struct timer leaving; /* runs from the session's close until nothing of it is left here */
};

static inline struct worker_peer *worker_peer_get(struct worker_peer *peer)
{
	peer->refs++;
	return peer;
}

void worker_peer_put(struct worker_peer *peer);

/* The peer with this handle, if the worker has one. Its snapshot may be out of date. */
static inline struct worker_peer *worker_peer_if_known(const struct haul_worker *worker,
						       haul_peer id)
{
	struct worker_peer *peer = worker->peers[id & worker->peer_mask];

	return peer && peer->id == id ? peer : NULL;
}

static inline bool worker_peer_is_current(const struct worker_peer *peer)
{
	return peer->version == load_relaxed(&peer->session->version);
}

static inline bool worker_peer_is_up(const struct worker_peer *peer)
{
	return peer->up && worker_peer_is_current(peer);
}

/* The channel for ops to a peer, if they can go straight to it. Otherwise NULL. */
static inline struct channel *worker_peer_home(const struct haul_worker *worker, haul_peer id,
					       enum priority priority)
{
	const struct worker_peer *peer = worker_peer_if_known(worker, id);

	return peer && worker_peer_is_current(peer) ? peer->homes[priority] : NULL;
}

/* Finds or makes a peer, brings it up to date, and gives a reference. -ENOTCONN if it is closed. */
int worker_peer_find(struct haul_worker *worker, haul_peer id, struct worker_peer **peer);

/* Makes a peer for a closed session. It takes over the reference to that, even if it fails. */
int worker_peer_of_closed(struct haul_worker *worker, struct session *session,
			  struct worker_peer **peer);

/* Finds or makes the channel to one of the peer's workers. NULL if memory is short. */
struct channel *worker_peer_channel(struct worker_peer *peer, unsigned remote_worker,
				    enum priority priority);

/* For an op that has a peer and no channel: gives it a channel, makes it wait, or fails it. */
void worker_peer_route(struct op *op);

/*
 * Whatever stops at a closed gate must call this. When the gate opens, the peer's blocked channels
 * and waiting ops are woken.
 */
COLD void worker_peer_await_gate(struct worker_peer *peer);

/* Catches up with every session, and wakes every op that waits for one. */
void worker_peers_refresh(struct haul_worker *worker);

static inline void worker_peer_count_registrations(struct worker_peer *peer, uint64_t more)
{
	count_twice(&peer->counters->ops.op_registrations,
		    &peer->worker->counters.ops.op_registrations, more);
}
