/* A thread that gives back the chunks that have stayed empty, so that no free has to block. */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "memory/memory.h"

struct trimmer {
	_Atomic bool due; /* a round will follow, if the thread has started */
	_Atomic bool stopping;
	bool started; /* under arena.growing */
	sem_t wake;
	pthread_t thread;
};

void trimmer_init(struct trimmer *trimmer);
void trimmer_fini(struct trimmer *trimmer);

/* Under arena.growing. Starts the thread, unless it has started or the arena is too small. */
void trimmer_start(struct memory *memory);

/* After a free. Never blocks. */
static inline void trimmer_ask(struct trimmer *trimmer)
{
	if (unlikely(!load_relaxed(&trimmer->due)) && !atomic_exchange(&trimmer->due, true))
		sem_post(&trimmer->wake);
}
