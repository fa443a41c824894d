/*
 * Runs several file calls concurrently. Each call goes to an "end", which is a server or the local
 * file system. A job has one buffer, and makes one call at a time. Only the main thread may use
 * these functions.
 */
#pragma once

#include "file/client.h"
#include "file/pool.h"
#include "file/store.h"

#define JOBS 16

struct end {
	struct end *next;
	haul_peer peer; /* 0 for the local end */
	char address[HAUL_ADDRESS_MAX];
	uint64_t features; /* enum file_features, once it has answered */
	uint64_t down_since;
	bool reached; /* it has answered, and jobs_give_up() has not closed it */
};

struct job;
typedef void job_fn(struct job *job, int error);

struct job {
	struct task task; /* first, so that a task can be cast to its job; also links the lists */
	struct jobs *jobs;
	struct file_client *client;
	struct end *end; /* of its call */
	job_fn *then;
	unsigned repeats; /* of its call */
	int error;
	struct item *item; /* what it works on; NULL while it is idle */
	uint64_t offset;   /* of its chunk, or of its first path in a group */
};

struct jobs {
	struct haul_engine *engine;
	struct haul_worker *worker;
	struct haul_queue *queue;
	struct store *local;
	struct end *ends;
	struct pool pool;
	struct inbox inbox;
	struct tasks ready;   /* jobs that can continue without waiting */
	struct tasks refused; /* jobs that wait to make their calls again */
	struct job job[JOBS];
};

/* These two print their own errors. The address "" gives the local end. */
struct jobs *jobs_open(struct haul_engine *engine);
struct end *jobs_end(struct jobs *jobs, const char *address);
void jobs_close(struct jobs *jobs);

/*
 * Starts the call that the job's client has prepared. `then` runs from a later jobs_turn(). If the
 * server stops or restarts meanwhile, the call is made again.
 */
void job_call(struct job *job, struct end *end, job_fn *then);

/* Continues the jobs whose calls have finished. If there are none, waits briefly. */
void jobs_turn(struct jobs *jobs);

/* Makes the calls again that a stopping server refused, or with `give_up`, lets them fail. */
void jobs_repeat(struct jobs *jobs, bool give_up);

/* Closes every session, which makes all calls to servers fail. */
void jobs_hang_up(struct jobs *jobs);

/* Returns the random id that a server takes when it starts, or 0 for the local end. */
uint64_t jobs_instance(const struct jobs *jobs, const struct end *end);

/*
 * Finds a server that has been down for `patience` nanoseconds, closes its session and returns it.
 * `info` then says why it was down. Returns NULL if there is no such server.
 */
struct end *jobs_give_up(struct jobs *jobs, uint64_t now, uint64_t patience,
			 struct haul_peer_info *info);
