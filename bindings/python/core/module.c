/* The module, its errors, and conversions. */
#include "core.h"

PyTypeObject *queue_type, *op_type, *request_type;

static PyObject *make_error;

PyObject *text_new(const char *text)
{
	return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

PyObject *raise_error(int status, enum haul_outcome outcome, const char *reason)
{
	PyObject *error =
		PyObject_CallFunction(make_error, "iiN", status, outcome, text_new(reason));

	if (error)
		PyErr_SetObject((PyObject *)Py_TYPE(error), error);
	Py_XDECREF(error);
	return NULL;
}

PyObject *raise_last_error(int status)
{
	return raise_error(status, HAUL_NOT_APPLIED, haul_last_error());
}

PyObject *none_or_error(int status)
{
	return status < 0 ? raise_last_error(status) : Py_NewRef(Py_None);
}

void object_free(void *object)
{
	PyTypeObject *type = Py_TYPE(object);

	PyObject_Free(object);
	Py_DECREF((PyObject *)type);
}

static int to_unsigned(PyObject *object, uint64_t most, uint64_t *number)
{
	PyObject *index = PyNumber_Index(object);

	if (!index)
		return false;
	*number = PyLong_AsUnsignedLongLong(index);
	const bool fits = !PyErr_Occurred() && *number <= most;

	PyErr_Clear();
	if (!fits)
		PyErr_Format(PyExc_OverflowError, "%S is not between 0 and %llu", index,
			     (unsigned long long)most);
	Py_DECREF(index);
	return fits;
}

int to_u64(PyObject *object, void *number)
{
	return to_unsigned(object, UINT64_MAX, number);
}

int to_u32(PyObject *object, void *number)
{
	uint64_t wide;

	if (!to_unsigned(object, UINT32_MAX, &wide))
		return false;
	*(uint32_t *)number = (uint32_t)wide;
	return true;
}

/* In a buffer's format, the names of fields are between colons. */
static bool format_has_objects(const char *format)
{
	for (bool in_name = false; format && *format; format++) {
		in_name ^= *format == ':';
		if (!in_name && *format == 'O')
			return true;
	}
	return false;
}

bool view_open(Py_buffer *view, PyObject *object, bool writable)
{
	if (PyObject_GetBuffer(object, view,
			       PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (writable ? PyBUF_WRITABLE : 0)))
		return false;
	if (!format_has_objects(view->format))
		return true;
	PyBuffer_Release(view);
	PyErr_SetString(PyExc_TypeError, "a buffer of Python objects cannot be transferred");
	return false;
}

static PyObject *describe_ticket(PyObject *module, PyObject *bytes)
{
	struct haul_ticket ticket = { 0 };

	(void)module;
	if (PyBytes_Check(bytes) && PyBytes_Size(bytes) == sizeof(ticket))
		memcpy(&ticket, PyBytes_AsString(bytes), sizeof(ticket));
	return Py_BuildValue("KI", (unsigned long long)haul_ticket_length(&ticket),
			     haul_ticket_rights(&ticket));
}

static PyTypeObject *add_type(PyObject *module, PyType_Spec *spec)
{
	PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);

	return type && !PyModule_AddType(module, type) ? type : NULL;
}

static bool fill_module(PyObject *module)
{
	PyObject *errors = PyImport_ImportModule("haul._errors");

	make_error = errors ? PyObject_GetAttrString(errors, "make_error") : NULL;
	Py_XDECREF(errors);
	return make_error && add_type(module, &engine_spec) &&
	       (queue_type = add_type(module, &queue_spec)) &&
	       (op_type = add_type(module, &op_spec)) &&
	       (request_type = add_type(module, &request_spec)) &&
	       !PyModule_AddStringConstant(module, "version", haul_version());
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
	static PyMethodDef functions[] = { { "describe_ticket", describe_ticket, METH_O, NULL },
					   {} };
	static PyModuleDef definition = { PyModuleDef_HEAD_INIT, .m_name = "haul._core",
					  .m_size = -1, .m_methods = functions };
	PyObject *module = PyModule_Create(&definition);

	if (module && !fill_module(module))
		Py_CLEAR(module);
	return module;
}
