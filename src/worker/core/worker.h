/*
 * A worker: one loop that owns its ops, lanes, messages and grants. Other threads reach it through
 * its chute, on the data path, or its mailbox. A thread of the engine runs it, or a reactor does.
 */
#pragma once

#include "base/clock.h"
#include "base/index.h"
#include "session/engine_shared.h"

enum worker_state {
	WORKER_AWAKE,
	WORKER_ASLEEP,
	WORKER_STOPPED
};
enum poke {
	POKE_SESSIONS = 1 << 0,
	POKE_CANCELS = 1 << 1,
	POKE_CLOSE = 1 << 2
};

#define MESSAGE_POOLS 2

struct haul_worker {
	/* Written by other threads. */
	struct mpsc_queue inbound; /* ops, and messages that have been released */
	_Atomic enum worker_state state;
	_Alignas(CACHE_LINE) struct mailbox mailbox;
	struct mail poke;
	pthread_mutex_t lock; /* for `queues`. Once it has stopped, the holder is the worker */
	struct list queues;

	/* Read by other threads. */
	_Alignas(CACHE_LINE) struct engine_shared *shared;
	unsigned index;
	int numa_node; /* -1 if it is not pinned */
	bool threaded;
	pthread_t thread;

	_Alignas(CACHE_LINE) uint64_t now; /* read once a turn, or by a reactor's submit */
	uint64_t sweep_at;
	struct worker_peer **peers; /* by the index in a peer's handle */
	uint32_t peer_mask;
	bool armed, closing;
	unsigned published;      /* to how many queues, in the last turn */
	struct handoff *taken;   /* the rest of a batch, when a turn's budget ran out */
	struct handoff_list own; /* ops that a reactor's own thread has submitted */
	struct list ops;
	struct handoff_list deferred; /* ops to resume */
	struct list scheduled;        /* channels with something to post */
	struct list unflushed;        /* tethers */
	struct list staged;           /* queues with results to hand over */
	struct list owing;    /* channels with an acknowledgement that can wait, oldest first */
	struct list stopping; /* tethers */
	struct list all_peers, lanes, messages, grants;
	struct list spare_grants;
	struct {
		struct list spare;
		uint32_t count;
	} pools[MESSAGE_POOLS];
	uint64_t last_call;
	uint64_t copied;             /* bytes that lanes have moved on the spot */
	struct op_counters counters; /* of ops that never had a peer */
	struct poller poller;
	struct index calls, grant_slots;
};

int worker_new(struct engine_shared *shared, unsigned index, struct haul_worker **worker);
int worker_start(struct haul_worker *worker, int cpu);

/* After worker_stop(). The first gives back what it has of the engine's memory, which goes next. */
void worker_empty(struct haul_worker *worker);
void worker_free(struct haul_worker *worker);

/* Ends all of a worker's ops, and returns when it has. Its sessions must have been closed. */
void worker_stop(struct haul_worker *worker);

/* As the public calls. */
unsigned worker_poll(struct haul_worker *worker, unsigned budget);
bool worker_arm(struct haul_worker *worker);
int worker_timeout(const struct haul_worker *worker);

/* Arms, and sleeps until there is work, `until` has come, or `also` (unless -1) is readable. */
void worker_sleep(struct haul_worker *worker, uint64_t until, int also);

#define WORKER_BUDGET 256

/* Any thread. */
void worker_rouse(struct haul_worker *worker);

static inline void worker_send(struct haul_worker *worker, struct handoff *list)
{
	mpsc_push(&worker->inbound, list); /* its barrier pairs with worker_arm()'s */
	if (unlikely(atomic_load(&worker->state) != WORKER_AWAKE))
		worker_rouse(worker);
}

/* Whether its queues are on the worker's own thread, so that nothing need be handed over. */
static inline bool worker_is_driven(const struct haul_worker *worker)
{
	return !worker->threaded && load_acquire(&worker->state) != WORKER_STOPPED;
}

static inline void worker_submit(struct haul_worker *worker, struct handoff *first,
				 struct handoff *last, uint64_t now)
{
	if (!worker_is_driven(worker)) {
		last->next = NULL;
		worker_send(worker, first);
		return;
	}
	handoff_list_append(&worker->own, first, last);
	worker->now = now;
	if (unlikely(worker->armed))
		worker_rouse(worker);
}

static inline void worker_sweep_by(struct haul_worker *worker, uint64_t when)
{
	if (when < worker->sweep_at)
		worker->sweep_at = when;
}
