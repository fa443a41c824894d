/*
 * What all of an engine's threads share. It does not change once they have started, except for the
 * parts that are atomic or have a lock of their own.
 */
#pragma once

#include "base/job.h"
#include "memory/memory.h"
#include "session/inbound.h"
#include "session/session.h"
#include "session/subscriptions.h"

/* What a worker can be asked to look at. */
#define ATOMIC_LOCKS 64

enum poke {
	POKE_CANCELS = 1 << 0,
	POKE_CLOSE = 1 << 1,
	POKE_DRAIN = 1 << 2, /* the engine has begun to drain */
	POKE_DRAINED = 1 << 3
};

/* How other threads reach a worker, off the data path. */
struct worker_mail {
	struct mailbox box;
	struct mail poke;
};

struct engine_shared {
	struct config config;
	uint64_t instance;
	struct memory *memory;
	struct transport *transports[TRANSPORTS]; /* NULL where the configuration forbids one */
	struct haul_worker *workers[WORKERS_MAX];
	struct worker_mail *worker_mail[WORKERS_MAX];
	struct subscriptions subscriptions;
	struct sessions sessions;
	struct inbound inbound;
	struct log log;

	/* Two threads, so that a long registration never holds up a revoke. */
	struct job_thread registrar, revoker;

	pthread_mutex_t atomic_locks[ATOMIC_LOCKS]; /* see worker/message/cpu_atomic.h */

	_Atomic uint32_t drained_workers;
	_Atomic bool closing;
	struct mailbox control;
	/* The control thread's handlers for mail about lanes, and about closed sessions. */
	void (*lane_news)(struct mail *mail, uint32_t bits);
	void (*session_news)(struct mail *mail, uint32_t bits);
};

static inline void worker_poke(struct worker_mail *mail, enum poke poke)
{
	mailbox_post(&mail->box, &mail->poke, poke);
}
