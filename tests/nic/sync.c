/* Locks, event queues, and the model's own thread, which runs whatever has to wait. */
#include "model.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

enum {
	READER_SLOTS = 64,
	SPINS_BEFORE_YIELD = 2000,
	ACK_POLL_US = 1000,
};

#define ACK_PATIENCE_NS NS_PER_S

static struct {
	alignas(CACHE_LINE) struct spin spin;
} readers[READER_SLOTS];
static alignas(CACHE_LINE) atomic_bool writer_wants;
static pthread_mutex_t writer = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local struct spin *my_slot;

static struct {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	pthread_t thread;
	pid_t owner; /* the process that the thread runs in, or 0 */
	bool stop;
	uint64_t next;
} timer = { .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .next = NEVER };

/* Whole cache lines, so that no two objects share one. */
void *zalloc(size_t size)
{
	const size_t rounded = roundup(MAX(size, 1), CACHE_LINE);
	void *memory = aligned_alloc(CACHE_LINE, rounded);

	if (!memory)
		abort();
	return memset(memory, 0, rounded);
}

uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

static void wait_while(const atomic_bool *flag)
{
	for (unsigned int spins = 0; atomic_load_explicit(flag, memory_order_relaxed); spins++)
		if (spins >= SPINS_BEFORE_YIELD)
			sched_yield();
}

bool spin_try(struct spin *spin)
{
	return !atomic_exchange_explicit(&spin->held, true, memory_order_acquire);
}

void spin_lock(struct spin *spin)
{
	while (!spin_try(spin))
		wait_while(&spin->held);
}

void spin_unlock(struct spin *spin)
{
	atomic_store_explicit(&spin->held, false, memory_order_release);
}

void lock_shared(void)
{
	static atomic_uint threads;

	if (!my_slot)
		my_slot = &readers[atomic_fetch_add(&threads, 1) % READER_SLOTS].spin;
	/* Queue behind a writer, which a busy poster would otherwise starve. */
	if (atomic_load_explicit(&writer_wants, memory_order_relaxed)) {
		pthread_mutex_lock(&writer);
		spin_lock(my_slot);
		pthread_mutex_unlock(&writer);
	} else {
		spin_lock(my_slot);
	}
}

void unlock_shared(void)
{
	spin_unlock(my_slot);
}

int lock_model(void)
{
	pthread_mutex_lock(&writer);
	atomic_store_explicit(&writer_wants, true, memory_order_relaxed);
	for (size_t i = 0; i < READER_SLOTS; i++)
		spin_lock(&readers[i].spin);
	return 0;
}

void unlock_model(const int *unused)
{
	(void)unused;
	for (size_t i = 0; i < READER_SLOTS; i++)
		spin_unlock(&readers[i].spin);
	atomic_store_explicit(&writer_wants, false, memory_order_relaxed);
	pthread_mutex_unlock(&writer);
}

static void *thread_main(void *unused)
{
	pthread_mutex_lock(&timer.lock);
	while (!timer.stop) {
		/* gcc 12's ThreadSanitizer knows only the wait on the realtime clock. */
		const uint64_t now = now_ns();
		struct timespec until;

		if (timer.next > now) {
			clock_gettime(CLOCK_REALTIME, &until);
			const uint64_t ns =
				(uint64_t)until.tv_nsec + MIN(timer.next - now, NS_PER_S);

			until.tv_sec += (time_t)(ns / NS_PER_S);
			until.tv_nsec = (long)(ns % NS_PER_S);
			pthread_cond_timedwait(&timer.changed, &timer.lock, &until);
			continue;
		}
		timer.next = NEVER;
		pthread_mutex_unlock(&timer.lock);
		lock_model();
		wire_run_all();
		cm_run();
		unlock_model(NULL);
		pthread_mutex_lock(&timer.lock);
	}
	pthread_mutex_unlock(&timer.lock);
	return unused;
}

static void start_thread(void)
{
	sigset_t all, old;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	timer.stop = false;
	timer.owner = getpid();
	if (pthread_create(&timer.thread, NULL, thread_main, NULL))
		abort();
	pthread_sigmask(SIG_SETMASK, &old, NULL);
}

void wake_at(uint64_t time)
{
	pthread_mutex_lock(&timer.lock);
	if (time < timer.next) {
		timer.next = time;
		if (timer.owner != getpid())
			start_thread();
		pthread_cond_signal(&timer.changed);
	}
	pthread_mutex_unlock(&timer.lock);
}

__attribute__((destructor)) void stop_thread(void)
{
	pthread_mutex_lock(&timer.lock);
	const bool running = timer.owner == getpid();

	timer.stop = true;
	pthread_cond_signal(&timer.changed);
	pthread_mutex_unlock(&timer.lock);
	if (running)
		pthread_join(timer.thread, NULL);
	pthread_mutex_lock(&timer.lock);
	timer.owner = 0;
	timer.next = NEVER;
	pthread_mutex_unlock(&timer.lock);
}

int events_open(struct events *events)
{
	TAILQ_INIT(&events->queue);
	events->fd = eventfd(0, EFD_CLOEXEC);
	return events->fd;
}

void events_close(struct events *events)
{
	struct event *event;

	while ((event = TAILQ_FIRST(&events->queue))) {
		TAILQ_REMOVE(&events->queue, event, entry);
		free(event);
	}
	close(events->fd);
}

void events_push(struct events *events, struct event *event)
{
	spin_lock(&events->lock);
	TAILQ_INSERT_TAIL(&events->queue, event, entry);
	eventfd_write(events->fd, 1);
	spin_unlock(&events->lock);
}

static void unlink_event(struct events *events, struct event *event)
{
	eventfd_t count;

	TAILQ_REMOVE(&events->queue, event, entry);
	if (TAILQ_EMPTY(&events->queue))
		eventfd_read(events->fd, &count);
}

/* Blocks, or fails with EAGAIN, as a read of the descriptor would. */
struct event *events_pop(struct events *events)
{
	for (;;) {
		spin_lock(&events->lock);
		struct event *event = TAILQ_FIRST(&events->queue);

		if (event) {
			unlink_event(events, event);
			if (event->unacked)
				atomic_fetch_add(event->unacked, 1);
		}
		spin_unlock(&events->lock);
		if (event)
			return event;
		if (fcntl(events->fd, F_GETFL) & O_NONBLOCK)
			return fail_null(EAGAIN);
		if (poll(&(struct pollfd){ .fd = events->fd, .events = POLLIN }, 1, -1) < 0)
			return NULL;
	}
}

/* Withdraws one of an object's unread events. */
struct event *events_take(struct events *events, const atomic_uint *unacked)
{
	struct event *event;

	spin_lock(&events->lock);
	event = TAILQ_FIRST(&events->queue);
	while (event && event->unacked != unacked)
		event = TAILQ_NEXT(event, entry);
	if (event)
		unlink_event(events, event);
	spin_unlock(&events->lock);
	return event;
}

/*
 * Before a destroy: drops the object's unread events, and waits for the acks of the others, which
 * another thread may be about to give. Where the real call would hang, this gives up with EBUSY.
 */
int events_settle(struct events *first, struct events *second, atomic_uint *unacked,
		  const char *call)
{
	const uint64_t deadline = now_ns() + ACK_PATIENCE_NS;

	for (;;) {
		struct event *event;

		while ((event = events_take(first, unacked)))
			free(event);
		while (second && (event = events_take(second, unacked)))
			free(event);
		if (!atomic_load(unacked))
			return 0;
		if (now_ns() > deadline)
			return violation(EBUSY, "%s would hang on unacknowledged events", call);
		unlock_model(NULL);
		usleep(ACK_POLL_US);
		lock_model();
	}
}
