/*
 * Runs file calls side by side, each on an end: a server, or the local file system. A job makes
 * one call at a time and has a buffer. Everything here is for the main thread.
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
	uint64_t down_since;
	bool reached; /* it has answered, and has not been given up */
};

struct job;
typedef void job_fn(struct job *job, int error);

struct job {
	struct task task; /* first, so that a task is its job; it links the job when ready, too */
	struct jobs *jobs;
	struct file_client *client;
	job_fn *then;
	int error;
	struct item *item; /* what it works on; NULL while it is idle */
	uint64_t offset;   /* of its chunk */
};

struct jobs {
	struct haul_engine *engine;
	struct haul_worker *worker;
	struct haul_queue *queue;
	struct store *local;
	struct end *ends;
	struct pool pool;
	struct inbox inbox;
	struct tasks ready; /* those whose turn needs no waiting */
	struct job job[JOBS];
};

/* These two print their own errors. The address "" gives the local end. */
struct jobs *jobs_open(struct haul_engine *engine);
struct end *jobs_end(struct jobs *jobs, const char *address);
void jobs_close(struct jobs *jobs);

/* Starts the call that the job's client has prepared. `then` runs from a later jobs_turn(). */
void job_call(struct job *job, struct end *end, job_fn *then);

/* Makes that call and waits for it, while no other is in flight. */
int job_call_now(struct job *job, struct end *end);

/* Continues the jobs whose calls are over, or waits a moment for one. */
void jobs_turn(struct jobs *jobs);

/* Finds a server that has been down for `patience`, closes it, and says why it was. */
struct end *jobs_give_up(struct jobs *jobs, uint64_t now, uint64_t patience,
			 struct haul_peer_info *info);
