/*
 * Usage: chunk-server HOST:PORT
 * Keeps chunks in memory until it is killed. Each request has a buffer of its own, so a put that
 * fails or is abandoned leaves the old chunk intact.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "chunk.h"

/*
 * The most requests that are served at a time. Others wait. A waiting request is small, and credits
 * limit how many a client can send.
 */
#define JOBS_MAX 4

struct chunk {
	void *bytes;
	uint32_t length;
};

struct job {
	struct job *next;
	struct haul_message *request;
	struct chunk *stored;
	struct chunk staged;
	struct chunk_reply reply;
};

static struct haul_engine *engine;
static struct haul_queue *queue;
static struct chunk store[CHUNKS];
static struct job *waiting, **waiting_end = &waiting;
static unsigned jobs_running;

static void reply(struct job *job, int error)
{
	/* A dead client must not keep one of the few jobs. */
	const struct haul_op op = { .kind = HAUL_OP_REPLY,
				    .flags = HAUL_FAIL_FAST,
				    .user = job,
				    .request = job->request,
				    .buf = &job->reply,
				    .len = sizeof(job->reply) };

	job->reply = (struct chunk_reply){ htole32((uint32_t)error), htole32(job->staged.length) };
	must(haul_submit(queue, &op, 1));
}

/* Finds the job's chunk and gets a buffer for it. Returns 0, or an errno value. */
static int stage(struct job *job)
{
	const struct haul_message *request = job->request;
	const struct chunk_request *asked = request->data;

	if (request->len != sizeof(*asked) || request->count != 1 ||
	    le32toh(asked->number) >= CHUNKS)
		return EINVAL;
	job->stored = &store[le32toh(asked->number)];

	const uint64_t lent = haul_ticket_length(request->tickets);
	if (request->method == CHUNK_GET && !job->stored->bytes)
		return ENOENT;
	if (request->method == CHUNK_GET ? lent < job->stored->length : lent > CHUNK_SIZE)
		return EMSGSIZE;
	job->staged.length = request->method == CHUNK_GET ? job->stored->length : (uint32_t)lent;
	job->staged.bytes = haul_alloc(engine, job->staged.length);
	if (!job->staged.bytes)
		return ENOMEM;
	if (request->method == CHUNK_GET)
		memcpy(job->staged.bytes, job->stored->bytes, job->staged.length);
	return 0;
}

static void start(struct job *job)
{
	const struct haul_message *request = job->request;
	const int error = stage(job);
	/* If the client has abandoned the call, its loan is revoked and this op fails. */
	const struct haul_op op = {
		.kind = request->method == CHUNK_PUT ? HAUL_OP_READ : HAUL_OP_WRITE,
		.flags = HAUL_FAIL_FAST | HAUL_VISIBLE,
		.peer = request->peer,
		.user = job,
		.timeout_ms = request->timeout_ms,
		.ticket = request->tickets,
		.buf = job->staged.bytes,
		.len = job->staged.length,
	};

	jobs_running++;
	if (error)
		reply(job, error);
	else
		must(haul_submit(queue, &op, 1));
}

static void enqueue(struct haul_message *request)
{
	struct job *job = calloc(1, sizeof(*job));

	if (!job)
		err(1, "calloc");
	job->request = request;
	*waiting_end = job;
	waiting_end = &job->next;
}

static void commit(struct job *job)
{
	const struct chunk old = *job->stored;

	*job->stored = job->staged;
	job->staged.bytes = old.bytes;
}

static void handle(const struct haul_result *result)
{
	struct job *job = result->user;

	if (result->kind == HAUL_GOT_CALL) {
		enqueue(result->message);
	} else if (result->kind == HAUL_GOT_MESSAGE) {
		haul_release(result->message);
	} else if (result->kind == HAUL_OP_REPLY) {
		must(haul_free(engine, job->staged.bytes));
		free(job);
		jobs_running--;
	} else {
		if (result->kind == HAUL_OP_READ && !result->status)
			commit(job);
		reply(job, -result->status);
	}
}

static void start_waiting_jobs(void)
{
	while (waiting && jobs_running < JOBS_MAX) {
		struct job *job = waiting;

		waiting = job->next;
		if (!waiting)
			waiting_end = &waiting;
		start(job);
	}
}

int main(int argc, char **argv)
{
	char address[HAUL_ADDRESS_MAX];
	struct haul_result result;

	if (argc != 2)
		errx(2, "usage: chunk-server HOST:PORT");
	must(haul_engine_open(NULL, &engine));
	must(haul_queue_open(engine, NULL, &queue));
	must(haul_subscribe(queue, CHUNK_PUT));
	must(haul_subscribe(queue, CHUNK_GET));
	must(haul_listen(engine, argv[1]));
	must(haul_engine_address(engine, 0, address));
	printf("listening on %s\n", address);
	fflush(stdout);
	for (;;) {
		must(haul_reap(queue, &result, 1, -1));
		handle(&result);
		start_waiting_jobs();
	}
}
