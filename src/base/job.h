/* A thread, started on first use, that runs blocking work in order for those that may not. */
#pragma once

#include "base/mailbox.h"

/* run() is called on the runner's thread, and then `done` is posted to `reply_to`. */
struct errand {
	struct mail done;
	struct mailbox *reply_to;
	void (*run)(struct errand *errand);
	struct list node;
};

struct runner {
	const char *name;
	pthread_mutex_t lock;
	pthread_cond_t wake;
	struct list errands;
	pthread_t thread;
	bool started, stopping;
};

void runner_init(struct runner *runner, const char *name);

/* Runs what is left first. */
void runner_fini(struct runner *runner);

/* Any thread. Fails only if the thread had to be started, and could not be. */
int runner_start(struct runner *runner);
int runner_add(struct runner *runner, struct errand *errand);

/* Takes back an errand that has not begun, and says whether it could. */
bool runner_withdraw(struct runner *runner, struct errand *errand);
