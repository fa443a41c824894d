/*
 * haul._core: the part of the Python package that owns memory and handles. It is on the stable ABI
 * and on haul.h. No use of it from Python can make haul touch memory that has been freed.
 *
 * An engine owns its queues and the buffers that it has registered, and a queue owns its ops until
 * their results. So nothing depends on what the program still refers to.
 *
 * Fields are under the GIL unless they say otherwise. No thread waits for a lock while it has the
 * GIL, or runs Python code while it has a lock.
 */
#pragma once

#define Py_LIMITED_API 0x030b0000 /* the first that has the buffer protocol */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <errno.h>
#include <haul.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The same as Py_BEGIN_ALLOW_THREADS and its partner, around the statement that follows. */
#define WITHOUT_GIL()                                                                              \
	for (PyThreadState *saved_ = PyEval_SaveThread(); saved_;                                  \
	     PyEval_RestoreThread(saved_), saved_ = NULL)

#define METHOD(function) ((PyCFunction)(void (*)(void))(function))
#define TYPE_FLAGS (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE)
#define INNER_TYPE_FLAGS (TYPE_FLAGS | Py_TPFLAGS_DISALLOW_INSTANTIATION)

struct engine {
	PyObject ob_base;
	struct haul_engine *haul; /* NULL from when it begins to close */
	pid_t process;
	pthread_rwlock_t users; /* held for reading by calls that have let go of the GIL */
	PyObject *queues;       /* a set */
	PyObject *holds;        /* a dict from numbers to the capsules of exposures and regions */
	uint64_t last_hold;
};

struct queue {
	PyObject ob_base;
	struct engine *engine;
	struct haul_queue *haul; /* NULL once closed. It changes under both the lock and the GIL */
	pthread_mutex_t lock;
	size_t op_count;
};

struct op {
	PyObject ob_base;
	struct queue *queue;
	Py_buffer *views;
	size_t view_count;
	PyObject *callback; /* or NULL */
	bool done;

	/* The thread that reaps it sets these, under the queue's lock. */
	bool reaped;
	struct haul_result result;
	char reason[HAUL_TEXT_MAX];
	struct haul_ticket ticket;
	struct op *next;
};

/* A call that has not been answered. */
struct request {
	PyObject ob_base;
	struct engine *engine;
	struct haul_message *message; /* or NULL */
};

/* ---- module.c ---- */

extern PyTypeObject *queue_type, *op_type, *request_type;

/* These raise haul.Error, and return NULL. The second is for a call that has just failed. */
PyObject *raise_error(int status, enum haul_outcome outcome, const char *reason);
PyObject *raise_last_error(int status);
PyObject *none_or_error(int status);

/* Ends an object of one of the module's types. */
void object_free(void *object);
PyObject *text_new(const char *text);

/* Converters for PyArg_ParseTuple(), which raise an error for a number that does not fit. */
int to_u64(PyObject *object, void *number);
int to_u32(PyObject *object, void *number);

/* Gets a buffer's bytes, which must be contiguous and plain. Returns false after an exception. */
bool view_open(Py_buffer *view, PyObject *object, bool writable);

/* ---- engine.c ---- */

extern PyType_Spec engine_spec;

/* Raises an error in a forked child. */
bool engine_is_ours(const struct engine *engine);

/* ---- queue.c ---- */

extern PyType_Spec queue_spec, request_spec;

/* The engine must be open. */
PyObject *queue_new(struct engine *engine, uint32_t depth);
void queue_close(struct queue *queue);

/* Takes the lock. Returns the haul queue, which is NULL if that has been closed. */
struct haul_queue *queue_lock(struct queue *queue);

/* Takes the results that are there, without waiting. */
void queue_poll(struct queue *queue);

/* The same, but first waits briefly for one, unless `wanted` has been reaped. That may be NULL. */
void queue_wait(struct queue *queue, const struct op *wanted);

/* ---- op.c ---- */

extern PyType_Spec op_spec;

PyObject *op_submit(struct queue *queue, PyObject *args, PyObject *keywords);

/* For a list of ops that have been reaped. */
void ops_finish(struct op *op);
