/* What an engine's threads share. It is fixed once they start, but for what has its own lock. */
#pragma once

#include "base/job.h"
#include "memory/memory.h"
#include "session/session.h"
#include "session/subscriptions.h"

struct engine_shared {
	struct config config;
	uint64_t instance;
	struct memory *memory;
	struct transport *transports[TRANSPORTS]; /* NULL where forbidden */
	struct haul_worker *workers[WORKERS_MAX];
	struct subscriptions subscriptions;
	struct sessions sessions;
	struct log log;

	/* Two threads, so that a long registration never holds up a revoke. */
	struct job_thread registrar, revoker;

	_Atomic bool closing;
	struct mailbox control;
	/* The control thread's handlers, for the mail of tethers and of sessions. */
	void (*lane_news)(struct mail *mail, uint32_t bits);
	void (*session_closed)(struct mail *mail, uint32_t bits);
};

/* Has every worker look at its sessions, their gates, and ops that were cancelled. */
void engine_poke_workers(struct engine_shared *shared);
