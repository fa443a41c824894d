/*
 * The file server. For each of the engine's workers it has a "core": a thread, a queue and an
 * io_uring.
 */
#pragma once

#include <liburing.h>

#include "file/pool.h"
#include "file/store.h"

/*
 * Numbers of buffers, each of FILE_CHUNK bytes. They determine the server's memory use, however
 * many clients it has.
 */
#define CORE_BUFFERS 2    /* reserved for each core */
#define SHARED_BUFFERS 48 /* shared by all cores, first come first served */
#define PEER_BUFFERS 16   /* the most that one client may hold on one core */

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
	struct requests waiting; /* requests that wait for a buffer */
	struct requests holding; /* requests that hold a buffer */
	unsigned held;
	unsigned on_disk; /* requests that are in the ring or the pool */
};

struct server {
	struct haul_engine *engine;
	struct store *store;
	struct pool pool;
	_Atomic bool stopping;
	pthread_mutex_t lock; /* guards the next three */
	uint8_t **buffers;    /* a stack, so that the next buffer is likely to be cached */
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
