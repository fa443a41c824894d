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

/* A server goes through these in order. */
enum server_phase {
	SERVER_SERVING,
	SERVER_FINISHING, /* it serves only the files that copies have open */
	SERVER_DRAINING,  /* it takes no calls, and answers those that it has */
	SERVER_DRAINED,
	SERVER_STOPPING
};

/* Sees each call with its reply, on the core's thread. `path` is "" if it is not known. */
typedef void server_log_fn(struct haul_engine *engine, haul_peer peer, const struct file_call *call,
			   const char *path);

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
	server_log_fn *log; /* or NULL */
	_Atomic enum server_phase phase;
	_Atomic uint64_t begun, ended; /* calls that were not refused at once */
	uint64_t begun_before;         /* the main thread's last reading of `begun` */
	unsigned idle_steps;           /* since that changed */
	pthread_mutex_t lock;          /* guards the next three */
	uint8_t **buffers;             /* a stack, so that the next buffer is likely to be cached */
	unsigned spare, shared;
	uint8_t *memory;
	unsigned opened, running;
	struct core cores[];
};

/* On failure, `why` is valid until the thread's next call into haul. */
int server_start(struct haul_engine *engine, struct store *store, server_log_fn *log,
		 struct server **out, const char **why);

#define SERVER_STEP_MS 10

/* Takes the server towards SERVER_DRAINED. Call it every SERVER_STEP_MS until it returns true. */
bool server_drain_step(struct server *server);

void server_stop(struct server *server);

/* A core's thread. It closes the queue before it returns. */
void *core_run(void *arg);
