/* How the engine makes, runs and stops a worker, and how a queue hands it work. */
#pragma once

#include "worker/core/worker.h"

/* How many submitted ops and released messages a worker takes in one turn. */
#define WORKER_BUDGET 256

int worker_new(struct engine_shared *shared, unsigned index, struct haul_worker **worker);

/* Once the engine has opened them, and before the worker runs. */
void worker_find_transports(struct haul_worker *worker);
int worker_start(struct haul_worker *worker);

/* Ends all of a worker's ops, and returns when that is done. Its sessions must be closed. */
void worker_stop(struct haul_worker *worker);

/* After worker_stop(): frees what the worker holds of the engine's memory, and then the worker. */
void worker_empty(struct haul_worker *worker);
void worker_free(struct haul_worker *worker);

/* On the worker's thread. These are the public calls of the same names. */
unsigned worker_poll(struct haul_worker *worker, unsigned budget);
bool worker_arm(struct haul_worker *worker);
int worker_timeout(const struct haul_worker *worker);

/* Arms, and sleeps until there is work, `until` has come, or `also` (unless -1) is readable. */
void worker_sleep(struct haul_worker *worker, uint64_t until, int also);

/* Any thread. Does the work that has been sent to a worker which has stopped. */
void worker_serve_stopped(struct haul_worker *worker);

/* Any thread. Hands a worker ops or messages. If it has stopped, the caller does the work. */
static inline void worker_give(struct haul_worker *worker, struct handoff *first,
			       struct handoff *last)
{
	if (unlikely(!worker_send(worker, first, last)))
		worker_serve_stopped(worker);
}

/* The same, on the thread of one of the worker's queues. In a reactor it needs no atomic. */
static inline void worker_submit(struct haul_worker *worker, struct handoff *first,
				 struct handoff *last, uint64_t now)
{
	if (!worker_is_driven(worker)) {
		worker_give(worker, first, last);
		return;
	}
	handoff_list_append(&worker->submitted, first, last);
	worker->now = now;
	if (unlikely(worker->armed))
		worker_wake(worker);
}
