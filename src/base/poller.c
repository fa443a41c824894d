/* An epoll set whose descriptors carry their handlers. */
#include "base/poller.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/assert.h"
#include "base/error.h"

static void poller_bell_rang(struct watch *bell, uint32_t events)
{
	eventfd_t rings;

	(void)events;
	(void)eventfd_read(bell->fd, &rings);
}

int poller_init(struct poller *poller)
{
	*poller = (struct poller){ .fd = epoll_create1(EPOLL_CLOEXEC),
				   .bell = { -1, poller_bell_rang } };
	if (poller->fd < 0)
		return fail_errno("cannot create an epoll set");
	poller->bell.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	const int error = poller->bell.fd < 0 ? fail_errno("cannot create an eventfd")
					      : poller_add(poller, &poller->bell, EPOLLIN);
	if (error)
		poller_fini(poller);
	return error;
}

void poller_fini(struct poller *poller)
{
	if (poller->bell.fd >= 0)
		close(poller->bell.fd);
	close(poller->fd);
}

static int poller_control(struct poller *poller, int verb, struct watch *watch, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };

	return epoll_ctl(poller->fd, verb, watch->fd, &event) ? fail_errno("cannot watch a socket")
							      : 0;
}

int poller_add(struct poller *poller, struct watch *watch, uint32_t events)
{
	return poller_control(poller, EPOLL_CTL_ADD, watch, events);
}

int poller_change(struct poller *poller, struct watch *watch, uint32_t events)
{
	return poller_control(poller, EPOLL_CTL_MOD, watch, events);
}

void poller_remove(struct poller *poller, struct watch *watch)
{
	(void)epoll_ctl(poller->fd, EPOLL_CTL_DEL, watch->fd, NULL);
	for (int i = 0; i < poller->count; i++)
		if (poller->events[i].data.ptr == watch)
			poller->events[i].data.ptr = NULL;
}

void poller_ring(struct poller *poller)
{
	(void)eventfd_write(poller->bell.fd, 1);
}

int poller_dispatch(struct poller *poller, int timeout_ms)
{
	ASSERT(poller->count == 0); /* or a handler has called it */
	const int count = epoll_wait(poller->fd, poller->events, POLLER_BATCH, timeout_ms);

	if (count <= 0)
		return 0;
	poller->count = count;
	for (int i = 0; i < count; i++) {
		struct watch *watch = poller->events[i].data.ptr;

		if (watch)
			watch->ready(watch, poller->events[i].events);
	}
	poller->count = 0;
	return count;
}

void poller_wait(struct poller *poller, int timeout_ms)
{
	(void)poll(&(struct pollfd){ poller->fd, POLLIN, 0 }, 1, timeout_ms);
}
