/* A queue, which any thread may use. It is either for ops, or subscribed to what peers send. */
#include "core.h"

#include <fcntl.h>

#define REAP_MAX 64
#define WAIT_MS 50 /* between two looks for a signal */

PyObject *queue_new(struct engine *engine, uint32_t depth)
{
	struct queue *queue = (struct queue *)PyType_GenericAlloc(queue_type, 0);

	if (!queue)
		return NULL;
	queue->engine = (struct engine *)Py_NewRef((PyObject *)engine);
	queue->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	const int error = haul_queue_open(engine->haul, &(struct haul_queue_attr){ .depth = depth },
					  &queue->haul);

	if (!error && !PySet_Add(engine->queues, (PyObject *)queue))
		return (PyObject *)queue;
	if (error)
		raise_last_error(error);
	haul_queue_close(queue->haul, NULL, NULL);
	Py_DECREF((PyObject *)queue);
	return NULL;
}

static void queue_dealloc(struct queue *queue)
{
	Py_DECREF((PyObject *)queue->engine);
	object_free(queue);
}

/* Whoever has the lock is probably waiting for a result. */
struct haul_queue *queue_lock(struct queue *queue)
{
	if (pthread_mutex_trylock(&queue->lock)) {
		if (queue->haul)
			(void)haul_queue_wake(queue->haul);
		WITHOUT_GIL ()
			pthread_mutex_lock(&queue->lock);
	}
	return queue->haul;
}

/* ---- The results of ops ---- */

/* Without the GIL. `arg` is a list of ops. */
static void queue_collect(void *arg, const struct haul_result *result)
{
	struct op **list = arg;
	struct op *op = result->user;

	if (result->message)
		(void)haul_release(result->message);
	if (result->kind >= HAUL_GOT_MESSAGE)
		return;
	op->reaped = true;
	op->result = *result;
	if (result->status)
		(void)snprintf(op->reason, sizeof(op->reason), "%s", result->reason);
	op->next = *list;
	*list = op;
}

/* Takes all that is there, and lets go of the lock. */
static struct op *queue_reap_and_unlock(struct queue *queue, int timeout_ms)
{
	struct haul_result results[REAP_MAX];
	struct op *list = NULL;

	for (int count = REAP_MAX; queue->haul && count == REAP_MAX; timeout_ms = 0) {
		count = haul_reap(queue->haul, results, REAP_MAX, timeout_ms);
		for (int i = 0; i < count; i++)
			queue_collect(&list, &results[i]);
	}
	pthread_mutex_unlock(&queue->lock);
	return list;
}

/* If another thread has the lock, that one takes them. */
void queue_poll(struct queue *queue)
{
	if (!pthread_mutex_trylock(&queue->lock))
		ops_finish(queue_reap_and_unlock(queue, 0));
}

void queue_wait(struct queue *queue, const struct op *wanted)
{
	struct op *list = NULL;

	WITHOUT_GIL () {
		pthread_mutex_lock(&queue->lock);
		list = queue_reap_and_unlock(queue, wanted && wanted->reaped ? 0 : WAIT_MS);
	}
	ops_finish(list);
}

void queue_close(struct queue *queue)
{
	struct haul_queue *haul = queue_lock(queue);
	struct op *list = NULL;

	queue->haul = NULL;
	WITHOUT_GIL () {
		haul_queue_close(haul, queue_collect, &list);
		pthread_mutex_unlock(&queue->lock);
	}
	ops_finish(list);
}

/* ---- What peers send ---- */

static void request_dealloc(struct request *request)
{
	const struct engine *engine = request->engine;

	if (request->message && engine->haul && engine->process == getpid())
		(void)haul_release(request->message);
	Py_DECREF((PyObject *)request->engine);
	object_free(request);
}

static PyType_Slot request_slots[] = { { Py_tp_dealloc, request_dealloc }, {} };

PyType_Spec request_spec = { "haul._core.Request", sizeof(struct request), 0, INNER_TYPE_FLAGS,
			     request_slots };

/* A send is released here. */
static PyObject *request_new(struct engine *engine, const struct haul_result *result)
{
	struct request *request = result->kind == HAUL_GOT_CALL
					  ? (struct request *)PyType_GenericAlloc(request_type, 0)
					  : NULL;

	if (request) {
		request->engine = (struct engine *)Py_NewRef((PyObject *)engine);
		request->message = result->message;
		return (PyObject *)request;
	}
	if (result->message)
		(void)haul_release(result->message);
	return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* The message is copied before anything is made that could start the collector, and so run code. */
static PyObject *queue_describe(struct queue *queue, const struct haul_result *result)
{
	static const struct haul_message none;
	const struct haul_message *message = result->message ? result->message : &none;
	const uint32_t method = message->method;
	PyObject *data = PyBytes_FromStringAndSize(message->data, (Py_ssize_t)message->len);
	PyObject *tickets = PyBytes_FromStringAndSize(
		(const char *)message->tickets,
		(Py_ssize_t)(message->count * sizeof(struct haul_ticket)));
	PyObject *request = request_new(queue->engine, result);

	return Py_BuildValue("iKIKNNN", result->kind, (unsigned long long)result->peer, method,
			     (unsigned long long)result->value, data, tickets, request);
}

static PyObject *raise_closed(void)
{
	return raise_error(-ESHUTDOWN, HAUL_NOT_APPLIED, "the inbox or its engine is closed");
}

/* Returns None if nothing comes within so many milliseconds, or within WAIT_MS. */
static PyObject *queue_receive(struct queue *queue, PyObject *timeout)
{
	struct haul_result result = { 0 };
	struct op *list = NULL;
	uint32_t timeout_ms;
	int count = -ESHUTDOWN;

	if (!to_u32(timeout, &timeout_ms) || !engine_is_ours(queue->engine))
		return NULL;
	WITHOUT_GIL () {
		pthread_mutex_lock(&queue->lock);
		if (queue->haul)
			count = haul_reap(queue->haul, &result, 1,
					  timeout_ms < WAIT_MS ? (int)timeout_ms : WAIT_MS);
		if (count == 1 && result.kind < HAUL_GOT_MESSAGE)
			queue_collect(&list, &result);
		pthread_mutex_unlock(&queue->lock);
	}
	ops_finish(list);
	if (count < 0 || !queue->engine->haul)
		return raise_closed();
	if (!count || list || result.kind == HAUL_GOT_WAKE)
		Py_RETURN_NONE;
	return queue_describe(queue, &result);
}

/* ---- Methods ---- */

static PyObject *queue_subscribe(struct queue *queue, PyObject *number)
{
	uint32_t topic;
	int error = 0;

	if (!to_u32(number, &topic) || !engine_is_ours(queue->engine))
		return NULL;
	struct haul_queue *haul = queue_lock(queue);

	WITHOUT_GIL () {
		error = haul ? haul_subscribe(haul, topic) : 0;
		pthread_mutex_unlock(&queue->lock);
	}
	return haul ? none_or_error(error) : raise_closed();
}

/* A copy, which the caller must close. So an event loop never watches one that haul has closed. */
static PyObject *queue_copy_fd(struct queue *queue, PyObject *unused)
{
	(void)unused;
	if (!engine_is_ours(queue->engine))
		return NULL;
	struct haul_queue *haul = queue_lock(queue);
	const int fd = haul ? haul_queue_fd(haul) : -1;
	const int copy = fd < 0 ? fd : fcntl(fd, F_DUPFD_CLOEXEC, 0);

	pthread_mutex_unlock(&queue->lock);
	if (fd < 0)
		return haul ? raise_last_error(fd) : raise_closed();
	return copy < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(copy);
}

static PyObject *queue_poll_method(struct queue *queue, PyObject *unused)
{
	(void)unused;
	if (!engine_is_ours(queue->engine))
		return NULL;
	queue_poll(queue);
	Py_RETURN_NONE;
}

static PyObject *queue_close_method(struct queue *queue, PyObject *unused)
{
	(void)unused;
	if (queue->engine->process != getpid())
		Py_RETURN_NONE;
	queue_close(queue);
	return PySet_Discard(queue->engine->queues, (PyObject *)queue) < 0 ? NULL
									   : Py_NewRef(Py_None);
}

static PyMethodDef queue_methods[] = {
	{ "submit", METHOD(op_submit), METH_VARARGS | METH_KEYWORDS, NULL },
	{ "poll", METHOD(queue_poll_method), METH_NOARGS, NULL },
	{ "subscribe", METHOD(queue_subscribe), METH_O, NULL },
	{ "receive", METHOD(queue_receive), METH_O, NULL },
	{ "copy_fd", METHOD(queue_copy_fd), METH_NOARGS, NULL },
	{ "close", METHOD(queue_close_method), METH_NOARGS, NULL },
	{},
};

static PyType_Slot queue_slots[] = {
	{ Py_tp_dealloc, queue_dealloc },
	{ Py_tp_methods, queue_methods },
	{},
};

PyType_Spec queue_spec = { "haul._core.Queue", sizeof(struct queue), 0, INNER_TYPE_FLAGS,
			   queue_slots };
