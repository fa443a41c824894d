/* Serves a store: a thread, a queue and an io_uring for each of the engine's workers. */
#pragma once

#include <liburing.h>

#include "file/pool.h"
#include "file/store.h"

/* Buffers of FILE_CHUNK bytes. They, and not the number of clients, set the server's memory. */
#define CORE_BUFFERS 2    /* that a core can always have */
#define SHARED_BUFFERS 48 /* that go to whichever cores ask first */
#define PEER_BUFFERS 16   /* that one client may hold on a core */

struct request;
TAILQ_HEAD(requests, request);

struct core {
	struct server *server;
	pthread_t thread;
	struct haul_worker *worker;
	struct haul_queue *queue;
	struct inbox inbox;
	struct io_uring ring;
	int ring_error;          /* why there is no ring; the pool then does its work */
	struct requests waiting; /* for a buffer */
	struct requests holding; /* one */
	unsigned held;
	unsigned on_disk; /* in the ring or the pool */
};

struct server {
	struct haul_engine *engine;
	struct store *store;
	struct pool pool;
	_Atomic bool stopping;
	pthread_mutex_t lock; /* guards the next three */
	uint8_t **buffers;    /* a stack, so that the warmest is used next */
	unsigned spare, shared;
	uint8_t *memory;
	unsigned opened, running;
	struct core cores[];
};

/* On failure, `why` is valid until the thread's next call into haul. */
int server_start(struct haul_engine *engine, struct store *store, struct server **out,
		 const char **why);
void server_stop(struct server *server);

/* A core's thread. It closes the queue before it returns. */
void *core_run(void *arg);
