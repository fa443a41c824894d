/* Puts an engine's memory together and takes it apart, on the thread that opens or closes it. */
#include "base/error.h"
#include "base/thread.h"
#include "memory/internal.h"

#define BUCKETS_SIZE (EXPOSURE_BUCKETS * sizeof(void *))

static void memory_for_each_lock(struct memory *memory, int (*apply)(pthread_mutex_t *lock))
{
	pthread_mutex_t *const locks[] = {
		&memory->regions.lock,   &memory->chunks.lock,  &memory->arena.growing,
		&memory->devices.adding, &memory->devices.lock, &memory->shares.lock,
		&memory->exposures.lock,
	};

	for (size_t i = 0; i < COUNT_OF(locks); i++)
		apply(locks[i]);
}

static int memory_lock_init(pthread_mutex_t *lock)
{
	return pthread_mutex_init(lock, NULL);
}

int memory_open(const struct config *config, struct log *log, uint64_t instance,
		struct memory **memory)
{
	if (!thread_prepare())
		return -ENOMEM;
	struct memory *made = calloc_lines(sizeof(*made));
	void *buckets = made ? map_table(BUCKETS_SIZE) : NULL;
	struct caches *caches = buckets ? caches_open() : NULL;
	const int error =
		caches ? extents_open(&made->arena) : fail(-ENOMEM, "no memory for an arena");

	if (!caches || error) {
		if (caches)
			caches_close(caches);
		if (buckets)
			munmap(buckets, BUCKETS_SIZE);
		free(made);
		return error;
	}
	made->log = log;
	made->instance = instance;
	made->arena_limit = config->arena_limit;
	made->chunk_size = config->chunk_size;
	made->numa_node = config->numa_node;
	made->huge_pages = config->huge_pages;
	made->fork_arena = config->fork_arena;
	made->has_streams = config->transports & ~(1U << HAUL_TRANSPORT_VERBS);
	made->arena.caches = caches;
	made->exposures.buckets = buckets;
	made->map_query = map_query_open();
	list_init(&made->devices.registered);
	list_init(&made->shares.roomy);
	chunks_init(&made->chunks);
	trimmer_init(&made->trimmer);
	exposed_init(&made->exposed);
	memory_for_each_lock(made, memory_lock_init);
	*memory = made;
	return 0;
}

void memory_close(struct memory *memory)
{
	trimmer_fini(&memory->trimmer);
	exposures_close(memory);
	munmap((void *)memory->exposures.buckets, BUCKETS_SIZE);
	exposed_fini(memory);
	shares_close(memory);
	regions_close(memory);
	chunks_deregister(memory);
	if (memory->map_query >= 0)
		close(memory->map_query);
	/* Only jemalloc can take its arena apart, and a leak is better than a crash. */
	if (!thread_prepare())
		return;
	caches_close(memory->arena.caches);
	extents_close(&memory->arena);
	chunks_free(&memory->chunks);
	memory_for_each_lock(memory, pthread_mutex_destroy);
	free(memory);
}

void memory_counters(struct memory *memory, struct haul_counters *counters)
{
	counters->registrations = load_relaxed(&memory->devices.registrations);
	counters->arena_mapped = load_relaxed(&memory->chunks.mapped);
	counters->arena_used = caches_used(memory->arena.caches);
}
