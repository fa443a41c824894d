/* Sends each job's call to its end, and delivers the reply. Runs on the main thread. */
#include "cli/job.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "file/wait.h"

#define LOCAL_THREADS 8
#define TURN_MS 50
#define REPEATS_MAX 8 /* in case the call itself makes the server crash */

static int open_queue(struct jobs *jobs)
{
	const struct haul_queue_attr attr = { .flags = HAUL_QUEUE_ON_WORKER };

	if (haul_worker_get(jobs->engine, 0, &jobs->worker) ||
	    haul_queue_open(jobs->engine, &attr, &jobs->queue))
		return -1;
	for (struct job *job = jobs->job; job < jobs->job + JOBS; job++) {
		job->jobs = jobs;
		job->client = file_client_new(jobs->engine, jobs->queue);
		if (!job->client)
			return -1;
		job->client->user = job;
	}
	return 0;
}

struct jobs *jobs_open(struct haul_engine *engine)
{
	struct jobs *jobs = calloc(1, sizeof(*jobs));
	int error = jobs ? inbox_open(&jobs->inbox) : -ENOMEM;

	if (error) {
		cli_fail("%s", strerror(-error));
		free(jobs);
		return NULL;
	}
	jobs->engine = engine;
	STAILQ_INIT(&jobs->ready);
	STAILQ_INIT(&jobs->refused);
	error = pool_start(&jobs->pool, LOCAL_THREADS);
	if (!error)
		error = store_open(NULL, true, &jobs->local);
	if (!error && !open_queue(jobs))
		return jobs;
	cli_fail("%s", error ? strerror(-error) : haul_last_error());
	jobs_close(jobs);
	return NULL;
}

void jobs_close(struct jobs *jobs)
{
	pool_stop(&jobs->pool);
	if (jobs->queue)
		haul_queue_close(jobs->queue, NULL, NULL);
	for (size_t i = 0; i < JOBS; i++)
		file_client_free(jobs->job[i].client);
	for (struct end *end = jobs->ends, *next; end; end = next) {
		next = end->next;
		free(end);
	}
	if (jobs->local)
		store_close(jobs->local);
	inbox_close(&jobs->inbox);
	free(jobs);
}

struct end *jobs_end(struct jobs *jobs, const char *address)
{
	struct end *end;

	for (end = jobs->ends; end; end = end->next)
		if (!strcmp(end->address, address))
			return end;
	end = calloc(1, sizeof(*end));
	if (!end || (*address && haul_connect(jobs->engine, address, &end->peer))) {
		cli_fail("%s", end ? haul_last_error() : strerror(ENOMEM));
		free(end);
		return NULL;
	}
	snprintf(end->address, sizeof(end->address), "%s", address);
	end->features = end->peer ? 0 : FILE_FEATURES;
	end->next = jobs->ends;
	jobs->ends = end;
	return end;
}

/* Runs on the main thread, or on a thread of the pool. */
static void run_locally(struct task *task)
{
	struct job *job = (struct job *)task;
	struct file_call *call = &job->client->call;

	store_execute(job->jobs->local, 0, call);
	job->error = file_client_fail(job->client, file_error(call->reply.status));
}

/* A server that has never answered is not waited for. */
static void send_call(struct job *job)
{
	job->client->peer = job->end->peer;
	job->client->flags = job->end->reached ? 0 : HAUL_FAIL_FAST;
	job->client->tries = 0;
	job->error = file_client_submit(job->client);
	if (job->error)
		STAILQ_INSERT_TAIL(&job->jobs->ready, &job->task, link);
}

void job_call(struct job *job, struct end *end, job_fn *then)
{
	const enum file_method method = job->client->call.method;
	struct jobs *jobs = job->jobs;

	job->end = end;
	job->then = then;
	job->repeats = 0;
	job->task = (struct task){ .run = end->peer ? NULL : run_locally, .inbox = &jobs->inbox };
	if (end->peer) {
		send_call(job);
	} else if (method == FILE_READ || method == FILE_WRITE) {
		/* Stay on this thread: pool threads would only contend for the file's lock. */
		STAILQ_INSERT_TAIL(&jobs->ready, &job->task, link);
	} else {
		pool_submit(&jobs->pool, &job->task);
	}
}

/*
 * Whether the call failed because its server is stopping, or has restarted. Any call is safe to
 * repeat then: one with a path has the same effect again, and one with a handle gets -EBADF.
 */
static bool should_repeat(struct job *job)
{
	const int error = job->error;

	if (!job->end->reached)
		return false;
	return error == -ESHUTDOWN ||
	       ((error == -ECONNRESET || error == -ENOMSG || error == -ENOSYS) &&
		job->repeats++ < REPEATS_MAX);
}

static void take_result(const struct haul_result *result)
{
	struct job *job = result->user;

	job->error = file_client_complete(job->client, result);
	if (job->error == -EINPROGRESS)
		return;
	if (!job->client->unanswered) {
		job->end->reached = true;
		job->end->features = job->client->call.reply.features;
	}
	if (should_repeat(job))
		STAILQ_INSERT_TAIL(&job->jobs->refused, &job->task, link);
	else
		job->then(job, job->error);
}

static bool take_results(struct jobs *jobs)
{
	struct haul_result results[JOBS];
	const int count = haul_reap(jobs->queue, results, JOBS, 0);

	for (int i = 0; i < count; i++)
		take_result(&results[i]);
	return count > 0;
}

void jobs_turn(struct jobs *jobs)
{
	struct job *job = (struct job *)STAILQ_FIRST(&jobs->ready);
	bool worked = job;

	if (job) {
		STAILQ_REMOVE_HEAD(&jobs->ready, link);
		if (job->task.run)
			job->task.run(&job->task);
		job->then(job, job->error);
	}
	for (; (job = (struct job *)inbox_take(&jobs->inbox)); worked = true)
		job->then(job, job->error);
	if (!take_results(jobs) && !worked)
		wait_for_work(jobs->queue, jobs->worker, jobs->inbox.fd, -1, TURN_MS);
}

void jobs_repeat(struct jobs *jobs, bool give_up)
{
	if (give_up)
		STAILQ_CONCAT(&jobs->ready, &jobs->refused);
	for (struct task *task; (task = STAILQ_FIRST(&jobs->refused));) {
		STAILQ_REMOVE_HEAD(&jobs->refused, link);
		send_call((struct job *)task);
	}
}

static void hang_up(struct jobs *jobs, struct end *end)
{
	end->reached = false;
	haul_peer_close(jobs->engine, end->peer);
}

void jobs_hang_up(struct jobs *jobs)
{
	for (struct end *end = jobs->ends; end; end = end->next)
		if (end->peer)
			hang_up(jobs, end);
}

uint64_t jobs_instance(const struct jobs *jobs, const struct end *end)
{
	struct haul_peer_info info;

	return !end->peer || haul_peer_describe(jobs->engine, end->peer, &info, sizeof(info))
		       ? 0
		       : info.instance;
}

struct end *jobs_give_up(struct jobs *jobs, uint64_t now, uint64_t patience,
			 struct haul_peer_info *info)
{
	for (struct end *end = jobs->ends; end; end = end->next) {
		if (!end->peer || haul_peer_describe(jobs->engine, end->peer, info, sizeof(*info)))
			continue;
		if (info->state == HAUL_PEER_UP) {
			end->down_since = 0;
		} else if (!end->down_since) {
			end->down_since = now;
		} else if (end->reached && now - end->down_since >= patience) {
			hang_up(jobs, end);
			return end;
		}
	}
	return NULL;
}
