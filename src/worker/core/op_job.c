/* Sends an op's blocking work to a job thread, and takes the outcome back to the worker. */
#include "worker/core/op_job.h"

#include "base/error.h"

struct op_job {
	struct job job;
	struct job_thread *thread; /* NULL once the job has ended. The op keeps this for reuse. */
	struct op *op;
	int (*run)(struct op *op);
	struct job_error error;
};

void job_error_keep(struct job_error *kept, int error)
{
	if (error)
		*kept = (struct job_error){ error, detail_new(error_text()) };
}

void job_error_report(struct job_error *kept, struct op *op)
{
	if (kept->error)
		op_failf(op, kept->error, "%s",
			 kept->detail ? kept->detail->text : "out of memory");
	free(kept->detail);
	*kept = (struct job_error){ 0 };
}

static void op_job_run(struct job *base)
{
	struct op_job *job = container_of(base, struct op_job, job);

	job_error_keep(&job->error, job->run(job->op));
}

static void op_job_end(struct op_job *job)
{
	job->thread = NULL;
	op_drop_pending(job->op);
}

static void op_job_done(struct mail *mail, uint32_t bits)
{
	struct op_job *job = container_of(mail, struct op_job, job.done);

	(void)bits;
	job_error_report(&job->error, job->op);
	op_job_end(job);
}

void op_job_start(struct op *op, struct job_thread *thread, int (*run)(struct op *op))
{
	if (!op->job && !(op->job = malloc(sizeof(*op->job)))) {
		op_fail(op, -ENOMEM, "out of memory");
		return;
	}
	*op->job = (struct op_job){
		.job = { .reply_to = &op->worker->mail.box, .run = op_job_run },
		.thread = thread,
		.op = op,
		.run = run,
	};
	mail_init(&op->job->job.done, op_job_done);
	op->pending++;
	(void)job_thread_add(thread, &op->job->job); /* cannot fail: the thread has started */
}

void op_job_withdraw(struct op *op)
{
	struct op_job *job = op->job;

	if (job && job->thread && job_thread_withdraw(job->thread, &job->job))
		op_job_end(job);
}
