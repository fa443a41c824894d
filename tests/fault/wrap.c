/*
 * The linker sends the library's calls here (--wrap), so that one engine of the process can run
 * out of memory, be slow or freeze. Every loop of an engine reads the clock, which is where it
 * freezes.
 */
#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <time.h>

#include "sim.h"

/* Visible, or the linker objects when a shared library makes the same call. */
#define WRAP(type, name, ...)                                                                      \
	type __real_##name(__VA_ARGS__);                                                           \
	__attribute__((visibility("default"))) type __wrap_##name(__VA_ARGS__);                    \
	type __wrap_##name(__VA_ARGS__)

_Thread_local struct node *this_node;

static bool refuses(void)
{
	static _Atomic uint64_t draws;
	const uint32_t odds = this_node ? this_node->refusal_odds : 0;

	if (!odds)
		return false;
	const uint64_t draw = atomic_fetch_add_explicit(&draws, 1, memory_order_relaxed);

	if (!one_in(&(struct dice){ world.seed + draw }, odds))
		return false;
	atomic_fetch_add_explicit(&world.refusals, 1, memory_order_relaxed);
	errno = ENOMEM;
	return true;
}

WRAP(void *, malloc, size_t size)
{
	return refuses() ? NULL : __real_malloc(size);
}

WRAP(void *, calloc, size_t count, size_t size)
{
	return refuses() ? NULL : __real_calloc(count, size);
}

WRAP(void *, realloc, void *old, size_t size)
{
	return refuses() ? NULL : __real_realloc(old, size);
}

WRAP(void *, aligned_alloc, size_t alignment, size_t size)
{
	return refuses() ? NULL : __real_aligned_alloc(alignment, size);
}

WRAP(int, clock_gettime, clockid_t clock, struct timespec *now)
{
	while (this_node && atomic_load_explicit(&this_node->frozen, memory_order_relaxed))
		sleep_ms(1);
	return __real_clock_gettime(clock, now);
}

WRAP(struct ibv_mr *, ibv_reg_mr_iova2, struct ibv_pd *pd, void *base, size_t length, uint64_t iova,
     unsigned access)
{
	if (world.hasty && this_node && this_node->serves)
		sleep_ms(1);
	return __real_ibv_reg_mr_iova2(pd, base, length, iova, access);
}

/* A server tells its clients where it listens, but their only way to it is the relay. */
WRAP(int, connect, int fd, const struct sockaddr *address, socklen_t length)
{
	if (!this_node || address->sa_family != AF_INET ||
	    relay_listens_on(ntohs(((const struct sockaddr_in *)address)->sin_port)))
		return __real_connect(fd, address, length);
	errno = ECONNREFUSED;
	return -1;
}

struct birth {
	struct node *node;
	void *(*run)(void *arg);
	void *arg;
};

static void *be_born(void *arg)
{
	const struct birth birth = *(struct birth *)arg;

	free(arg);
	this_node = birth.node;
	return birth.run(birth.arg);
}

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *attr, void *(*run)(void *),
     void *arg)
{
	struct birth *birth = malloc(sizeof(*birth));

	if (!birth)
		return EAGAIN;
	*birth = (struct birth){ this_node, run, arg };
	const int error = __real_pthread_create(thread, attr, be_born, birth);

	if (error)
		free(birth);
	return error;
}

/*
 * This one replaces libc's, for the NIC model too. On a loaded machine a yield can cost a tenth of
 * a second, and a worker that waits that way for the model's lock would miss its ops' deadlines.
 */
__attribute__((visibility("default"))) int sched_yield(void)
{
	return nanosleep(&(struct timespec){ .tv_nsec = 1 }, NULL);
}
