/* An op, which holds its buffers from its submission until its result. */
#include "core.h"

/* The others would let haul use a buffer after the result, or as something other than bytes. */
#define SAFE_FLAGS                                                                                 \
	(HAUL_VISIBLE | HAUL_ONCE | HAUL_FAIL_FAST | HAUL_NOTICE | HAUL_CHECKSUM |                 \
	 HAUL_PRIORITY_NORMAL)

/* What submit() was given, as it turns into a haul_op. */
struct order {
	struct haul_op op;
	PyObject *buffer, *blocks, *reply, *loans;
	struct request *request;
	struct haul_ticket ticket;
	struct haul_segment *segments;
	struct haul_loan lent[HAUL_LOANS_MAX];
};

static void op_release_views(struct op *op)
{
	while (op->view_count)
		PyBuffer_Release(&op->views[--op->view_count]);
}

static void op_dealloc(struct op *op)
{
	op_release_views(op);
	free(op->views);
	Py_DECREF((PyObject *)op->queue);
	object_free(op);
}

void ops_finish(struct op *op)
{
	for (struct op *next; op; op = next) {
		next = op->next;
		op_release_views(op);
		op->done = true;
		op->queue->op_count--;
		PyObject *callback = op->callback;

		op->callback = NULL;
		PyObject *result = callback ? PyObject_CallNoArgs(callback) : NULL;

		if (callback && !result)
			PyErr_WriteUnraisable(callback);
		Py_XDECREF(result);
		Py_XDECREF(callback);
		Py_DECREF((PyObject *)op); /* the queue's reference */
	}
}

/* ---- Submitting ---- */

static bool refuse(const char *why)
{
	PyErr_SetString(PyExc_ValueError, why);
	return false;
}

static int to_ticket(PyObject *bytes, void *ticket)
{
	Py_buffer view;

	if (!PyArg_Parse(bytes, "y*", &view))
		return false;
	const bool fits = view.len == sizeof(struct haul_ticket);

	if (fits)
		memcpy(ticket, view.buf, sizeof(struct haul_ticket));
	PyBuffer_Release(&view);
	return fits || refuse("a ticket has 96 bytes");
}

static bool op_hold(struct op *op, PyObject *buffer, bool writable, void **bytes, uint64_t *length)
{
	Py_buffer *view = &op->views[op->view_count];

	if (!view_open(view, buffer, writable))
		return false;
	op->view_count++;
	*bytes = view->buf;
	*length = (uint64_t)view->len;
	return true;
}

static uint64_t number_at(const Py_buffer *array, size_t index)
{
	uint64_t number;

	memcpy(&number, (const char *)array->buf + index * sizeof(number), sizeof(number));
	return number;
}

/* The arrays are of offsets in the buffer, offsets in the share, and lengths. */
static bool order_cut_up(struct order *order, const Py_buffer arrays[3])
{
	const size_t count = (size_t)arrays->len / sizeof(uint64_t);
	struct haul_op *op = &order->op;

	if (arrays[1].len != arrays->len || arrays[2].len != arrays->len)
		return refuse("the arrays that describe the blocks differ in length");
	if (count > HAUL_SEGMENTS_MAX)
		return refuse("an op may have at most " Py_STRINGIFY(HAUL_SEGMENTS_MAX) " blocks");
	if (!(order->segments = malloc((count + 1) * sizeof(*order->segments))))
		return PyErr_NoMemory();
	for (size_t i = 0; i < count; i++) {
		const uint64_t offset = number_at(&arrays[0], i), length = number_at(&arrays[2], i);

		if (offset > op->len || length > op->len - offset)
			return PyErr_Format(PyExc_ValueError,
					    "block %zu is not within the buffer's %llu bytes", i,
					    (unsigned long long)op->len);
		order->segments[i] = (struct haul_segment){ number_at(&arrays[1], i),
							    (char *)op->buf + offset, length };
	}
	op->segments = order->segments;
	op->count = (uint32_t)count;
	op->len = 0;
	return true;
}

static bool order_load_blocks(struct order *order)
{
	Py_buffer arrays[3];

	if (!PyArg_ParseTuple(order->blocks, "y*y*y*", &arrays[0], &arrays[1], &arrays[2]))
		return false;
	const bool loaded = order_cut_up(order, arrays);

	for (size_t i = 0; i < 3; i++)
		PyBuffer_Release(&arrays[i]);
	return loaded;
}

/* Each is a pair of a buffer and rights. */
static bool order_load_loans(struct order *order, struct op *op, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct haul_loan *loan = &order->lent[i];
		PyObject *buffer;

		if (!PyArg_Parse(PyTuple_GetItem(order->loans, (Py_ssize_t)i), "(OO&)", &buffer,
				 to_u32, &loan->rights) ||
		    !op_hold(op, buffer, loan->rights & ~HAUL_READ, &loan->buf, &loan->len))
			return false;
	}
	order->op.loans = order->lent;
	order->op.count = (uint32_t)count;
	return true;
}

static bool order_load(struct order *order, struct op *op)
{
	const size_t loans = order->loans ? (size_t)PyTuple_Size(order->loans) : 0;
	struct haul_op *given = &order->op;

	if (given->kind == HAUL_OP_GRANT || given->flags & ~SAFE_FLAGS ||
	    (order->blocks && loans) ||
	    (order->request &&
	     (given->kind != HAUL_OP_REPLY || order->request->engine != op->queue->engine)))
		return refuse("the op is not one that Python can submit");
	if (loans > HAUL_LOANS_MAX)
		return refuse("a call may have at most " Py_STRINGIFY(HAUL_LOANS_MAX) " loans");
	if (!(op->views = calloc(2 + loans, sizeof(*op->views))))
		return PyErr_NoMemory();
	given->user = op;
	given->ticket = &order->ticket;
	given->ticket_out = &op->ticket;
	return (!order->buffer || op_hold(op, order->buffer, given->kind == HAUL_OP_READ,
					  &given->buf, &given->len)) &&
	       (!order->reply ||
		op_hold(op, order->reply, true, &given->reply_buf, &given->reply_len)) &&
	       (!order->blocks || order_load_blocks(order)) &&
	       (!loans || order_load_loans(order, op, loans));
}

/* Returns haul's error, or 1 after an exception. */
static int order_place(struct order *order, struct op *op)
{
	struct queue *queue = op->queue;
	struct haul_queue *haul = queue_lock(queue);
	const bool answered = order->request && !(order->op.request = order->request->message);
	const int error = haul && !answered ? haul_submit(haul, &order->op, 1) : 1;

	if (!error) {
		Py_INCREF((PyObject *)op);
		queue->op_count++;
		if (order->request)
			order->request->message = NULL;
	}
	pthread_mutex_unlock(&queue->lock);
	if (answered)
		refuse("the call has been answered already");
	else if (!haul)
		raise_error(-ESHUTDOWN, HAUL_NOT_APPLIED, "the engine is closed");
	return error;
}

/* Earlier results are taken first, so that an op which nobody waits for lets go of its buffers. */
static bool order_submit(struct order *order, struct op *op)
{
	int error;

	if (op->queue->op_count)
		queue_poll(op->queue);
	while ((error = order_place(order, op)) == -EAGAIN && !PyErr_CheckSignals())
		queue_wait(op->queue, NULL);
	if (error && !PyErr_Occurred())
		raise_last_error(error);
	return !error;
}

PyObject *op_submit(struct queue *queue, PyObject *args, PyObject *keywords)
{
	static const char *const names[] = { "kind",    "flags",  "peer",    "timeout_ms",
					     "buffer",  "ticket", "offset",  "blocks",
					     "notice",  "method", "reply",   "loans",
					     "request", "name",   "compare", "operand",
					     NULL };
	struct order order = { 0 };
	struct haul_op *given = &order.op;

	if (!engine_is_ours(queue->engine) ||
	    !PyArg_ParseTupleAndKeywords(
		    args, keywords, "O&O&O&O&|OO&O&O!O&O&OO!O!sO&O&", (char **)names, to_u32,
		    &given->kind, to_u32, &given->flags, to_u64, &given->peer, to_u32,
		    &given->timeout_ms, &order.buffer, to_ticket, &order.ticket, to_u64,
		    &given->offset, &PyTuple_Type, &order.blocks, to_u32, &given->notice, to_u32,
		    &given->method, &order.reply, &PyTuple_Type, &order.loans, request_type,
		    &order.request, &given->name, to_u64, &given->compare, to_u64, &given->operand))
		return NULL;
	struct op *op = (struct op *)PyType_GenericAlloc(op_type, 0);

	if (!op)
		return NULL;
	op->queue = (struct queue *)Py_NewRef((PyObject *)queue);
	if (!order_load(&order, op) || !order_submit(&order, op))
		Py_CLEAR(op);
	free(order.segments);
	return (PyObject *)op;
}

/* ---- Methods ---- */

static void op_ask_to_end(struct op *op)
{
	struct haul_queue *haul = queue_lock(op->queue);

	if (haul && !op->reaped)
		(void)haul_cancel(haul, op);
	pthread_mutex_unlock(&op->queue->lock);
}

static PyObject *op_cancel(struct op *op, PyObject *unused)
{
	(void)unused;
	if (!engine_is_ours(op->queue->engine))
		return NULL;
	op_ask_to_end(op);
	Py_RETURN_NONE;
}

/* If a signal's handler raises an exception, that waits until the op has let go of its buffers. */
static PyObject *op_wait(struct op *op, PyObject *unused)
{
	PyObject *type = NULL, *value = NULL, *traceback = NULL;

	(void)unused;
	while (!op->done) {
		if (!type && PyErr_CheckSignals()) {
			PyErr_Fetch(&type, &value, &traceback);
			op_ask_to_end(op);
		}
		if (!engine_is_ours(op->queue->engine))
			return NULL;
		queue_wait(op->queue, op);
	}
	if (type) {
		PyErr_Restore(type, value, traceback);
		return NULL;
	}
	if (op->result.status)
		return raise_error(op->result.status, op->result.outcome, op->reason);
	if (op->result.kind == HAUL_OP_LOOKUP)
		return PyBytes_FromStringAndSize((const char *)&op->ticket, sizeof(op->ticket));
	return PyLong_FromUnsignedLongLong(op->result.value);
}

static PyObject *op_is_done(struct op *op, PyObject *unused)
{
	(void)unused;
	return PyBool_FromLong(op->done);
}

/* Returns False, and keeps nothing, if the op is done. Otherwise it replaces any earlier callback.
 */
static PyObject *op_on_done(struct op *op, PyObject *callback)
{
	PyObject *earlier = op->callback;

	if (op->done)
		Py_RETURN_FALSE;
	op->callback = Py_NewRef(callback);
	Py_XDECREF(earlier);
	Py_RETURN_TRUE;
}

static PyMethodDef op_methods[] = {
	{ "wait", METHOD(op_wait), METH_NOARGS, NULL },
	{ "cancel", METHOD(op_cancel), METH_NOARGS, NULL },
	{ "is_done", METHOD(op_is_done), METH_NOARGS, NULL },
	{ "on_done", METHOD(op_on_done), METH_O, NULL },
	{},
};

static PyType_Slot op_slots[] = { { Py_tp_dealloc, op_dealloc },
				  { Py_tp_methods, op_methods },
				  {} };

PyType_Spec op_spec = { "haul._core.Op", sizeof(struct op), 0, INNER_TYPE_FLAGS, op_slots };
