/* An engine, its peers, and the buffers that it holds for exposures and regions. */
#include "core.h"

/* Runs a call that may block, and stores what it returns. It must follow engine_enter(). */
#define BLOCKING(engine, result, call)                                                             \
	WITHOUT_GIL ()                                                                             \
	(result) = engine_leave(engine, call)

struct hold {
	Py_buffer view;
	struct haul_share *share;
	struct haul_region *region;
};

bool engine_is_ours(const struct engine *engine)
{
	return engine->process == getpid() ||
	       raise_error(-ESHUTDOWN, HAUL_NOT_APPLIED,
			   "an engine does not survive fork(): open one in the child");
}

static bool engine_is_open(const struct engine *engine)
{
	return engine_is_ours(engine) &&
	       (engine->haul || raise_error(-ESHUTDOWN, HAUL_NOT_APPLIED, "the engine is closed"));
}

/* NULL after an exception. It never waits, since a writer comes only once `haul` is NULL. */
static struct haul_engine *engine_enter(struct engine *engine)
{
	if (!engine_is_open(engine))
		return NULL;
	pthread_rwlock_rdlock(&engine->users);
	return engine->haul;
}

static int engine_leave(struct engine *engine, int result)
{
	pthread_rwlock_unlock(&engine->users);
	return result;
}

/* ---- Opening and closing ---- */

static void log_to_stderr(void *arg, enum haul_log_level level, const char *line)
{
	(void)arg, (void)level;
	(void)fprintf(stderr, "haul: %s\n", line);
}

static int engine_configure(struct haul_config *config, PyObject *settings)
{
	PyObject *key, *value;

	for (Py_ssize_t at = 0; PyDict_Next(settings, &at, &key, &value);) {
		const char *name, *text;

		if (!PyArg_Parse(key, "s", &name) || !PyArg_Parse(value, "s", &text))
			return -1;
		const int error = haul_config_set(config, name, text);

		if (error) {
			raise_last_error(error);
			return -1;
		}
	}
	return 0;
}

/* A reactor's worker is for one thread, and Python's objects go from thread to thread. */
static int engine_check_has_threads(struct haul_engine *haul)
{
	struct haul_config *config = NULL;
	char reactor[HAUL_WORD_MAX];
	int error = haul_engine_config(haul, &config);

	if (error || (error = haul_config_get(config, "reactor", reactor, sizeof(reactor))))
		raise_last_error(error);
	else if ((error = strcmp(reactor, "no")))
		raise_error(-EINVAL, HAUL_NOT_APPLIED, "Python cannot use reactor=yes");
	haul_config_free(config);
	return error;
}

static PyObject *engine_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
	struct haul_config *config;
	PyObject *settings;
	int logs, error;

	(void)keywords;
	if (!PyArg_ParseTuple(args, "O!p", &PyDict_Type, &settings, &logs))
		return NULL;
	if ((error = haul_config_new(&config)))
		return raise_last_error(error);
	struct engine *engine = (struct engine *)PyType_GenericAlloc(type, 0);

	haul_config_set_log(config, logs ? log_to_stderr : NULL, NULL);
	if (engine && (engine->queues = PySet_New(NULL)) && (engine->holds = PyDict_New()) &&
	    !engine_configure(config, settings)) {
		engine->process = getpid();
		engine->users = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
		WITHOUT_GIL ()
			error = haul_engine_open(config, &engine->haul);
		if (error)
			raise_last_error(error);
	}
	haul_config_free(config);
	if (!engine || PyErr_Occurred() || engine_check_has_threads(engine->haul))
		Py_CLEAR(engine);
	return (PyObject *)engine;
}

/* Buffers are in use until the last queue is closed. */
static void engine_shut(struct engine *engine)
{
	struct haul_engine *haul = engine->haul;

	if (!haul || engine->process != getpid())
		return;
	engine->haul = NULL;
	WITHOUT_GIL () {
		pthread_rwlock_wrlock(&engine->users);
		haul_engine_close(haul);
		pthread_rwlock_unlock(&engine->users);
	}
	while (PySet_Size(engine->queues)) {
		PyObject *queue = PySet_Pop(engine->queues);

		queue_close((struct queue *)queue);
		Py_DECREF(queue);
	}
	PyDict_Clear(engine->holds);
}

static PyObject *engine_close(struct engine *engine, PyObject *unused)
{
	(void)unused;
	engine_shut(engine);
	Py_RETURN_NONE;
}

static void engine_dealloc(struct engine *engine)
{
	engine_shut(engine);
	Py_XDECREF(engine->queues);
	Py_XDECREF(engine->holds);
	object_free(engine);
}

static PyObject *engine_open_queue(struct engine *engine, PyObject *depth)
{
	uint32_t number;

	return to_u32(depth, &number) && engine_is_open(engine) ? queue_new(engine, number) : NULL;
}

static PyObject *engine_metrics(struct engine *engine, PyObject *unused)
{
	struct haul_engine *haul = engine_enter(engine);
	char *text = NULL;
	int error = 0;

	(void)unused;
	if (!haul)
		return NULL;
	BLOCKING(engine, error, haul_engine_metrics(haul, &text));
	PyObject *result = error ? raise_last_error(error) : text_new(text);

	free(text);
	return result;
}

/* ---- Peers ---- */

/* Returns the first of the addresses that it has added. */
static int listen_at(struct haul_engine *haul, const char *address, char bound[HAUL_ADDRESS_MAX])
{
	unsigned index = 0;

	while (!haul_engine_address(haul, index, bound))
		index++;
	const int error = haul_listen(haul, address);

	return error ? error : haul_engine_address(haul, index, bound);
}

static PyObject *engine_listen(struct engine *engine, PyObject *text)
{
	char bound[HAUL_ADDRESS_MAX];
	struct haul_engine *haul;
	const char *address;
	int error = 0;

	if (!PyArg_Parse(text, "s", &address) || !(haul = engine_enter(engine)))
		return NULL;
	BLOCKING(engine, error, listen_at(haul, address, bound));
	return error ? raise_last_error(error) : text_new(bound);
}

static PyObject *engine_connect(struct engine *engine, PyObject *text)
{
	struct haul_engine *haul;
	const char *address;
	haul_peer peer = 0;
	int error = 0;

	if (!PyArg_Parse(text, "s", &address) || !(haul = engine_enter(engine)))
		return NULL;
	BLOCKING(engine, error, haul_connect(haul, address, &peer));
	return error ? raise_last_error(error) : PyLong_FromUnsignedLongLong(peer);
}

/* A peer that has gone already is no error. */
static PyObject *engine_close_peer(struct engine *engine, PyObject *number)
{
	haul_peer peer;

	if (!to_u64(number, &peer))
		return NULL;
	if (engine->haul && engine->process == getpid())
		(void)haul_peer_close(engine->haul, peer);
	Py_RETURN_NONE;
}

static PyObject *engine_describe_peer(struct engine *engine, PyObject *number)
{
	struct haul_peer_info info = { 0 };
	struct haul_engine *haul;
	haul_peer peer;
	int error = 0;

	if (!to_u64(number, &peer) || !(haul = engine_enter(engine)))
		return NULL;
	BLOCKING(engine, error, haul_peer_describe(haul, peer, &info, sizeof(info)));
	if (error)
		return raise_last_error(error);
	return Py_BuildValue(
		"NNsNN", text_new(info.address), PyBool_FromLong(info.state == HAUL_PEER_UP),
		haul_transport_name(info.transport), text_new(info.reason), text_new(info.key_id));
}

/* ---- Exposures and regions ---- */

static void hold_free(PyObject *capsule)
{
	struct hold *hold = PyCapsule_GetPointer(capsule, NULL);

	PyBuffer_Release(&hold->view);
	free(hold);
}

static PyObject *hold_new(PyObject *buffer, bool writable)
{
	struct hold *hold = calloc(1, sizeof(*hold));
	PyObject *capsule = hold ? PyCapsule_New(hold, NULL, hold_free) : PyErr_NoMemory();

	if (!capsule)
		free(hold);
	else if (!view_open(&hold->view, buffer, writable))
		Py_CLEAR(capsule);
	return capsule;
}

static int hold_open(struct haul_engine *haul, struct hold *hold, const char *name, uint32_t rights,
		     struct haul_ticket *ticket)
{
	const size_t length = (size_t)hold->view.len;
	const int error =
		name ? haul_expose(haul, name, hold->view.buf, length, rights, &hold->share)
		     : haul_register(haul, hold->view.buf, length, &hold->region);

	if (hold->share)
		haul_share_ticket(hold->share, ticket);
	return error;
}

/* Takes a buffer, and a name and rights or else None and 0. Returns a number and a ticket. */
static PyObject *engine_hold(struct engine *engine, PyObject *args)
{
	PyObject *buffer, *capsule, *result = NULL;
	struct haul_ticket ticket = { 0 };
	struct haul_engine *haul;
	const char *name;
	uint32_t rights;
	int error = 0;

	if (!PyArg_ParseTuple(args, "OzO&", &buffer, &name, to_u32, &rights) ||
	    !engine_is_open(engine) || !(capsule = hold_new(buffer, rights & ~HAUL_READ)))
		return NULL;
	struct hold *hold = PyCapsule_GetPointer(capsule, NULL);
	PyObject *number = PyLong_FromUnsignedLongLong(++engine->last_hold);

	if (number && !PyDict_SetItem(engine->holds, number, capsule) &&
	    (haul = engine_enter(engine))) {
		BLOCKING(engine, error, hold_open(haul, hold, name, rights, &ticket));
		result = error ? raise_last_error(error)
			       : Py_BuildValue("Oy#", number, &ticket, (Py_ssize_t)sizeof(ticket));
		if (error && PyDict_GetItem(engine->holds, number))
			PyDict_DelItem(engine->holds, number);
	}
	Py_XDECREF(number);
	Py_DECREF(capsule);
	return result;
}

/* The handles leave the hold during the call, so that no other thread can end them too. */
static PyObject *engine_release(struct engine *engine, PyObject *number)
{
	PyObject *capsule =
		PyLong_CheckExact(number) ? PyDict_GetItem(engine->holds, number) : NULL;
	struct hold *hold = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
	int error = 0;

	if (!hold || !(hold->share || hold->region) || !engine->haul || engine->process != getpid())
		Py_RETURN_NONE;
	const struct hold taken = *hold;

	Py_INCREF(capsule);
	hold->share = NULL;
	hold->region = NULL;
	engine_enter(engine);
	BLOCKING(engine, error,
		 taken.share ? haul_unexpose(taken.share) : haul_deregister(taken.region));
	if (error) {
		hold->share = taken.share;
		hold->region = taken.region;
	} else if (PyDict_GetItem(engine->holds, number)) {
		PyDict_DelItem(engine->holds, number);
	}
	PyObject *result = none_or_error(error);

	Py_DECREF(capsule);
	return result;
}

static PyMethodDef engine_methods[] = {
	{ "close", METHOD(engine_close), METH_NOARGS, NULL },
	{ "open_queue", METHOD(engine_open_queue), METH_O, NULL },
	{ "metrics", METHOD(engine_metrics), METH_NOARGS, NULL },
	{ "listen", METHOD(engine_listen), METH_O, NULL },
	{ "connect", METHOD(engine_connect), METH_O, NULL },
	{ "close_peer", METHOD(engine_close_peer), METH_O, NULL },
	{ "describe_peer", METHOD(engine_describe_peer), METH_O, NULL },
	{ "hold", METHOD(engine_hold), METH_VARARGS, NULL },
	{ "release", METHOD(engine_release), METH_O, NULL },
	{},
};

static PyType_Slot engine_slots[] = {
	{ Py_tp_new, engine_new },
	{ Py_tp_dealloc, engine_dealloc },
	{ Py_tp_methods, engine_methods },
	{},
};

PyType_Spec engine_spec = { "haul._core.Engine", sizeof(struct engine), 0, TYPE_FLAGS,
			    engine_slots };
