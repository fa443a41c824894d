/*
 * The trimmer's thread. It sleeps until a block is freed. A chunk goes only once two rounds have
 * found it empty with no use in between, so steady use of large blocks maps nothing anew.
 */
#include "base/clock.h"
#include "base/thread.h"
#include "memory/internal.h"

#define ROUND_TIME (SECOND / 2)

/* Returns false if the thread must stop. While a round is due, nothing else wakes it. */
static bool trimmer_await_round(struct trimmer *trimmer)
{
	TEMP_FAILURE_RETRY(sem_wait(&trimmer->wake));
	const uint64_t when = clock_now() + ROUND_TIME;
	const struct timespec until = { (time_t)(when / SECOND), (long)(when % SECOND) };

	if (!atomic_load(&trimmer->stopping))
		sem_clockwait(&trimmer->wake, CLOCK_MONOTONIC, &until);
	return !atomic_load(&trimmer->stopping);
}

static void *trimmer_main(void *arg)
{
	struct memory *memory = arg;

	while (trimmer_await_round(&memory->trimmer)) {
		atomic_store(&memory->trimmer.due, false);
		pthread_mutex_lock(&memory->arena.growing);
		extents_reclaim(&memory->arena);
		if (chunks_trim(memory, memory->chunk_size, TRIM_UNUSED))
			trimmer_ask(&memory->trimmer);
		pthread_mutex_unlock(&memory->arena.growing);
	}
	return NULL;
}

void trimmer_start(struct memory *memory)
{
	struct trimmer *trimmer = &memory->trimmer;

	if (!trimmer->started && load_relaxed(&memory->chunks.mapped) > memory->chunk_size)
		trimmer->started =
			!thread_start(&trimmer->thread, "haul-trimmer", trimmer_main, memory);
}

void trimmer_init(struct trimmer *trimmer)
{
	sem_init(&trimmer->wake, 0, 0);
}

void trimmer_fini(struct trimmer *trimmer)
{
	atomic_store(&trimmer->stopping, true);
	sem_post(&trimmer->wake);
	if (trimmer->started)
		pthread_join(trimmer->thread, NULL);
	sem_destroy(&trimmer->wake);
}
