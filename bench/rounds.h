/*
 * The target's view of its clients' measurements. A round is one trial of each client of a team,
 * and they start it together. With --clients, a team is that many clients, and the target prints
 * each round's total. Otherwise each client is alone. Any of the target's threads may call these.
 */
#pragma once

#include <pthread.h>

#include "protocol.h"

struct rounds {
	const struct options *options;
	struct haul_engine *engine;
	pthread_mutex_t lock; /* guards the rest, and the members */
	struct member *members;
	uint64_t start_ns, start_cpu_ns; /* of the team's round; 0 between rounds */
	bool has_printed;
};

void rounds_init(struct rounds *rounds, const struct options *options, struct haul_engine *engine);
void rounds_destroy(struct rounds *rounds);

/* Serves METHOD_REVERSE, METHOD_START or METHOD_FINISH. `status` is zeroed. */
void rounds_answer(struct rounds *rounds, const struct haul_message *call, struct status *status);

/* The others no longer wait for this client, which is down, or has closed its session for good. */
void rounds_leave(struct rounds *rounds, haul_peer peer, bool for_good);
