/*
 * The target's half of --bidirectional: a trial that runs the client's workload against the client.
 * One thread at a time may call these functions.
 */
#pragma once

#include "trial.h"

struct reverse {
	struct options options;
	struct remote client;
	struct trial *trial;
	atomic_bool ready;         /* to measure */
	_Atomic uint64_t start_ns; /* when it may; 0 until that is known */
};

/* For the client. */
struct workload reverse_workload(const struct options *options, uint64_t size);

/* `own` has the target's options. Returns NULL, and says why in `error`. */
struct reverse *reverse_start(const struct options *own, struct haul_engine *engine,
			      haul_peer client, const struct workload *workload,
			      char error[HAUL_TEXT_MAX]);

static inline bool reverse_has_ended(const struct reverse *reverse)
{
	return !atomic_load(&reverse->trial->running);
}

/* Waits for its threads, stores its figures and any error in `status`, and frees it. */
void reverse_end(struct reverse *reverse, struct status *status);
