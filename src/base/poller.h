/* An epoll set whose descriptors carry their handlers, with a bell that other threads can ring. */
#pragma once

#include <sys/epoll.h>

#include "base/util.h"

#define POLLER_BATCH 64

struct watch {
	int fd;
	void (*ready)(struct watch *watch, uint32_t events);
};

struct poller {
	int fd;
	struct watch bell;
	struct epoll_event events[POLLER_BATCH]; /* being dispatched */
	int count;
};

int poller_init(struct poller *poller);
void poller_fini(struct poller *poller);

/* Any thread may add a watch, or ring. The rest is for the thread that dispatches. */
int poller_add(struct poller *poller, struct watch *watch, uint32_t events);
void poller_ring(struct poller *poller);
int poller_change(struct poller *poller, struct watch *watch, uint32_t events);

/* The handler is not called again, so a handler may remove and free any watch. */
void poller_remove(struct poller *poller, struct watch *watch);

/* Runs the handlers of what is ready, and returns how many. Handlers must not call it. */
int poller_dispatch(struct poller *poller, int timeout_ms);

/* Waits until something is ready, but runs no handler: the caller can read the clock first. */
void poller_wait(struct poller *poller, int timeout_ms);
