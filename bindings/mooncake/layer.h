/*
 * What the files of libhaul-mooncake share. It uses only haul.h.
 *
 * Mooncake names remote memory by its address, and haul by a ticket and an offset. So each
 * registered buffer is an exposure, and an engine asks a peer for the ticket of any address that it
 * does not know. It keeps the answers until one proves stale.
 *
 * One lock covers an engine and its queues. Callers submit under it, and a thread of the engine
 * reaps.
 */
#pragma once

#include <errno.h>
#include <haul.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "transfer_engine_c.h"

/* Mooncake's numbers. Its calls on batches return them as they are, and the others negated. */
enum code {
	CODE_INVALID = 1,
	CODE_TOO_MANY = 2,
	CODE_NOT_REGISTERED = 3,
	CODE_BUSY = 4,
	CODE_OVERLAPPED = 7,
	CODE_UNREACHABLE = 200,
	CODE_DEVICE = 202,
	CODE_MEMORY = 302
};

/* The calls between two engines. docs/wire-format.md has their bytes. */
enum method {
	METHOD_FIND = 0x4d430001,
	METHOD_FIRST,
	METHOD_NOTIFY
};

#define FIND_MAX 36 /* addresses in a question, so that the answer is a short message */
#define QUEUES_MAX 8

/* Little-endian on the wire. A length of 0 stands for no range. */
struct range {
	uint64_t base, length;
	struct haul_ticket ticket;
};

static inline bool range_holds(const struct range *range, uint64_t base, uint64_t length)
{
	const uint64_t offset = base - range->base;

	return offset < range->length && length <= range->length - offset;
}

/* ---- ranges.c ---- */

/* Ranges that do not overlap. Each was allocated by malloc(), and may begin a longer struct. */
struct ranges {
	void *root;
};

/* Returns one that overlaps, or else that holds the whole of, so many bytes. NULL if there is none.
 */
struct range *ranges_overlapping(const struct ranges *ranges, uint64_t base, uint64_t length);
struct range *ranges_holding(const struct ranges *ranges, uint64_t base, uint64_t length);

/* It may not overlap another. Returns false if memory is short. */
bool ranges_add(struct ranges *ranges, struct range *range);

/* These free what they remove. */
void ranges_remove(struct ranges *ranges, struct range *range);
void ranges_clear(struct ranges *ranges);

/* ---- engine.c ---- */

struct buffer {
	struct range range;
	struct haul_share *share;   /* if peers may reach it */
	struct haul_region *region; /* otherwise */
	TAILQ_ENTRY(buffer) by_age;
	size_t users; /* tasks of jobs that have not ended */
	bool closing; /* it takes no more of those */
};

struct segment {
	char name[HAUL_ADDRESS_MAX];
	haul_peer peer; /* 0 while there is no session */
	uint64_t dialled_ms;
	char trouble[HAUL_TEXT_MAX]; /* why its last session ended */
	struct ranges ranges;
};

struct engine {
	struct haul_engine *haul;
	struct haul_queue *queues[QUEUES_MAX]; /* the first also gets what peers send */
	unsigned queue_count;
	uint64_t timeout_ms;
	pid_t process;
	pthread_t thread;

	pthread_mutex_t registering; /* taken first. `buffers` changes only under both locks */
	pthread_mutex_t lock;
	pthread_cond_t job_ended;
	bool closing;

	struct ranges buffers;
	TAILQ_HEAD(, buffer) exposed;
	struct segment **segments;
	size_t segment_count;
	notify_msg_t *notifications;
	size_t notification_count, notification_room;
	void *batches; /* a tree, by id */
	batch_id_t last_batch;
	TAILQ_HEAD(, job) stalled; /* whose queue was full */
	unsigned next_queue;
};

/* Prints a line on stderr, and returns `result`. */
int complain(int result, const char *format, ...) __attribute__((format(printf, 2, 3)));
uint64_t now_ms(void);

/* False, with a complaint, for NULL or in a forked child. */
bool engine_is_usable(const struct engine *engine);

/* Declares `name` as the engine, and holds its lock until the block ends. NULL if it is not usable.
 */
#define LOCKED(name, handle)                                                                       \
	struct engine *name __attribute__((cleanup(engine_unlock))) = engine_lock(handle)
struct engine *engine_lock(transfer_engine_t handle);
void engine_unlock(struct engine *const *engine);

/* Everything below is under the lock. */

/* ---- segments.c ---- */

/* Finds or adds one. Returns its id, or -1. */
segment_id_t segment_named(struct engine *engine, const char *name);

/* NULL, with a complaint, if there is none. */
struct segment *segment_at(const struct engine *engine, int64_t id);

/* Sees to it that the segment has a session. Returns 0, or haul's error. */
int segment_dial(struct engine *engine, struct segment *segment);

/* Ends a session that is down, if the segment still has it. The next one starts without a delay. */
void segment_hang_up(struct engine *engine, struct segment *segment, const struct haul_result *bad);

/* Takes a range as it came over the wire, in place of any that it overlaps. */
void segment_learn(struct segment *segment, const struct range *told);
void segments_free(struct engine *engine);

/* ---- serve.c ---- */

int serve_begin(struct engine *engine);
void serve(struct engine *engine, const struct haul_result *result);

/* ---- job.c ---- */

enum task_state {
	TASK_NEW,
	TASK_ASKED, /* its peer has been asked for its range */
	TASK_MOVING,
	TASK_AGAIN, /* it is to be tried in the next pass */
	TASK_DONE,
	TASK_FAILED
};

/* A request, or the call that ends a job. */
struct task {
	struct job *job;
	struct segment *segment;
	struct buffer *buffer; /* that holds `local`, or NULL */
	void *local;
	uint64_t address, length;
	enum haul_kind kind;
	enum task_state state;
	uint32_t run;  /* if it is the `user` of a read or write: how many tasks that has */
	bool in_doubt; /* it has given up a write that may yet take effect */
};

/* What one submit asked for. Its tasks have no status until the whole job has ended. */
struct job {
	/* The caller sets these, and the tasks. */
	struct task call; /* follows the tasks if they succeed. Its segment is NULL for none */
	enum method method;
	uint64_t answer;

	struct haul_queue *queue;
	uint64_t started_ms, deadline_ms;
	size_t cursor; /* the tasks before it have had their turn in this pass */
	unsigned passes, ops;
	bool asking, cancelled, complained, ended;
	TAILQ_ENTRY(job) stalled;
	bool is_stalled;
	uint64_t question[FIND_MAX];
	struct range *ranges_told; /* room for the answer, once one is needed */

	size_t count;
	struct task tasks[];
};

/* NULL, with a complaint, if memory is short. */
struct job *job_new(size_t count);
void job_free(struct job *job);

/* Makes the job's call a notification. Returns false, with a complaint, if it cannot. */
bool job_add_notification(struct job *job, struct segment *segment, notify_msg_t notification);

void job_start(struct engine *engine, struct job *job);
void job_cancel(struct engine *engine, struct job *job);

/* Starts a job that is only a call, and waits for it. Returns whether it succeeded. */
bool job_run(struct engine *engine, struct job *job);
bool job_task_succeeded(const struct job *job, size_t index);

/* Takes the result of one of a job's ops. */
void job_hear(struct engine *engine, const struct haul_result *result);
void jobs_resume(struct engine *engine);

/* ---- batch.c ---- */

void batches_free(struct engine *engine);
