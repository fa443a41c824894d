/* Blocking work that a job thread does for an op. On the worker, except where noted. */
#pragma once

#include "worker/core/op.h"

/* An error on its way from a job thread to the worker. It is all zero if there is none. */
struct job_error {
	int error;
	struct detail *detail;
};

/* On the job thread: keeps an error, unless it is 0, with that thread's error_text(). */
void job_error_keep(struct job_error *kept, int error);

/* Fails the op if an error was kept, and forgets the error. */
void job_error_report(struct job_error *kept, struct op *op);

/*
 * Calls run() on a job thread. The job counts as pending, and an error from run() fails the op. So
 * does a lack of memory for the job, which can happen only to an op's first job.
 */
void op_job_start(struct op *op, struct job_thread *thread, int (*run)(struct op *op));

/* Takes back the op's job, if it has one that has not begun. */
void op_job_withdraw(struct op *op);
