/* Puts an engine's memory together and takes it apart, on the thread that opens or closes it. */
#include "base/error.h"
#include "memory/internal.h"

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
	struct memory *made = calloc_lines(sizeof(*made));
	struct caches *caches = made ? caches_open() : NULL;
	const int error =
		caches ? extents_open(&made->arena) : fail(-ENOMEM, "no memory for an arena");

	if (!caches || error) {
		if (caches)
			caches_close(caches);
		free(made);
		return error;
	}
	made->log = log;
	made->instance = instance;
	made->arena_limit = config->arena_limit;
	made->chunk_size = config->chunk_size;
	made->numa_node = config->numa_node;
	made->huge_pages = config->huge_pages;
	made->arena.caches = caches;
	list_init(&made->devices.registered);
	exposed_init(&made->exposed);
	memory_for_each_lock(made, memory_lock_init);
	*memory = made;
	return 0;
}

void memory_close(struct memory *memory)
{
	exposures_close(memory);
	exposed_fini(memory);
	shares_close(memory);
	regions_close(memory);
	caches_close(memory->arena.caches);
	extents_close(&memory->arena);
	chunks_close(memory);
	memory_for_each_lock(memory, pthread_mutex_destroy);
	free(memory);
}

void memory_counters(struct memory *memory, struct haul_counters *counters)
{
	counters->registrations = load_relaxed(&memory->devices.registrations);
	counters->arena_mapped = load_relaxed(&memory->chunks.mapped);
	counters->arena_used = caches_used(memory->arena.caches);
}
