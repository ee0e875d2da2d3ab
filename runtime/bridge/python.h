/*
 * The interpreter that has loaded libtcgd, through its stable ABI of Python 3.10. It is found at run time, so one build
 * serves every interpreter, and nothing here knows how an object is laid out. Hold the interpreter lock.
 *
 * As in that ABI, a function that gives a new reference gives null when it has set an exception. One that gives a bool
 * gives false then.
 */
#pragma once

#include <sys/types.h>

#include "runtime/base/base.h"

typedef struct python_object object;

/** A PyMethodDef. */
struct method {
	const char *name;
	object *(*function)(object *self, object *const *arguments, ssize_t count);
	int flags;
	const char *help;
};
#define METH_FASTCALL 0x80

// clang-format off
#define TCGD_PYTHON_FUNCTIONS(X) \
	X(object *, Py_BuildValue, const char *, ...) \
	X(void, Py_DecRef, object *) \
	X(void, Py_IncRef, object *) \
	X(int, PyArg_ParseTuple, object *, const char *, ...) \
	X(int, PyBytes_AsStringAndSize, object *, char **, ssize_t *) \
	X(object *, PyBytes_FromStringAndSize, const char *, ssize_t) \
	X(void *, PyCapsule_GetPointer, object *, const char *) \
	X(object *, PyCapsule_New, void *, const char *, void (*)(object *)) \
	X(object *, PyCFunction_NewEx, const struct method *, object *, object *) \
	X(object *, PyDict_GetItem, object *, object *) \
	X(object *, PyDict_GetItemString, object *, const char *) \
	X(object *, PyDict_New, void) \
	X(int, PyDict_Next, object *, ssize_t *, object **, object **) \
	X(int, PyDict_SetItem, object *, object *, object *) \
	X(int, PyDict_SetItemString, object *, const char *, object *) \
	X(int, PyErr_CheckSignals, void) \
	X(void, PyErr_Clear, void) \
	X(int, PyErr_ExceptionMatches, object *) \
	X(void, PyErr_Fetch, object **, object **, object **) \
	X(object *, PyErr_Format, object *, const char *, ...) \
	X(object *, PyErr_NoMemory, void) \
	X(object *, PyErr_Occurred, void) \
	X(void, PyErr_Restore, object *, object *, object *) \
	X(object *, PyEval_GetFrame, void) \
	X(void, PyEval_RestoreThread, void *) \
	X(void *, PyEval_SaveThread, void) \
	X(double, PyFloat_AsDouble, object *) \
	X(object *, PyFloat_FromDouble, double) \
	X(object *, PyFrame_GetCode, object *) \
	X(int, PyGILState_Ensure, void) \
	X(void, PyGILState_Release, int) \
	X(int, PyList_Append, object *, object *) \
	X(object *, PyList_GetItem, object *, ssize_t) \
	X(object *, PyList_New, ssize_t) \
	X(int, PyList_SetSlice, object *, ssize_t, ssize_t, object *) \
	X(ssize_t, PyList_Size, object *) \
	X(long long, PyLong_AsLongLong, object *) \
	X(unsigned long long, PyLong_AsUnsignedLongLong, object *) \
	X(unsigned long long, PyLong_AsUnsignedLongLongMask, object *) \
	X(object *, PyLong_FromLongLong, long long) \
	X(object *, PyLong_FromUnsignedLongLong, unsigned long long) \
	X(object *, PyMapping_Items, object *) \
	X(object *, PyObject_Call, object *, object *, object *) \
	X(object *, PyObject_CallFunction, object *, const char *, ...) \
	X(object *, PyObject_CallFunctionObjArgs, object *, ...) \
	X(object *, PyObject_CallMethod, object *, const char *, const char *, ...) \
	X(object *, PyObject_CallMethodObjArgs, object *, object *, ...) \
	X(object *, PyObject_Format, object *, object *) \
	X(object *, PyObject_GetAttr, object *, object *) \
	X(object *, PyObject_GetAttrString, object *, const char *) \
	X(int, PyObject_IsInstance, object *, object *) \
	X(int, PyObject_IsTrue, object *) \
	X(int, PyObject_RichCompareBool, object *, object *, int) \
	X(object *, PyObject_Type, object *) \
	X(object *, PySequence_GetItem, object *, ssize_t) \
	X(ssize_t, PySequence_Size, object *) \
	X(object *, PySequence_Tuple, object *) \
	X(int, PySet_Add, object *, object *) \
	X(int, PySet_Clear, object *) \
	X(int, PySet_Contains, object *, object *) \
	X(object *, PySet_New, object *) \
	X(ssize_t, PySet_Size, object *) \
	X(object *, PyTuple_GetItem, object *, ssize_t) \
	X(object *, PyTuple_Pack, ssize_t, ...) \
	X(ssize_t, PyTuple_Size, object *) \
	X(int, PyType_IsSubtype, object *, object *) \
	X(object *, PyUnicode_AsEncodedString, object *, const char *, const char *) \
	X(object *, PyUnicode_Concat, object *, object *) \
	X(int, PyUnicode_Contains, object *, object *) \
	X(object *, PyUnicode_DecodeFSDefault, const char *) \
	X(object *, PyUnicode_DecodeUTF8, const char *, ssize_t, const char *) \
	X(int, PyUnicode_FSConverter, object *, object **) \
	X(object *, PyUnicode_InternFromString, const char *) \
	X(object *, PyUnicode_Replace, object *, object *, object *, ssize_t)

#define TCGD_PYTHON_OBJECTS(X) \
	X(none, _Py_NoneStruct) X(yes, _Py_TrueStruct) X(no, _Py_FalseStruct) X(bool_type, PyBool_Type) \
	X(dict_type, PyDict_Type) X(float_type, PyFloat_Type) X(int_type, PyLong_Type) X(str_type, PyUnicode_Type) \
	X(tuple_type, PyTuple_Type) X(list_type, PyList_Type) X(set_type, PySet_Type)

#define TCGD_PYTHON_NAMES(X) \
	X(caller) X(data_ptr) X(dtype) X(emit) X(f_back) X(f_lasti) X(get_device) X(grad_) \
	X(grad_fn) X(index) X(inplace) X(is_conj) X(is_contiguous) X(is_cpu) X(is_cuda) X(is_inference) X(is_neg) \
	X(is_nested) X(is_observed) X(key_of_slot) X(layout) X(leaf_inputs) X(metadata) X(nan) X(next_functions) \
	X(numel) X(out) X(output_nr) X(probe) X(probes) X(process) X(reference) \
	X(register_hook) X(register_prehook) X(requires_grad) X(retains_grad) X(shape) X(site) X(state) X(tcgd) \
	X(thread) X(use_state) X(variable) X(waiting) X(wants) X(writes_through_view)
// clang-format on

// NOLINTBEGIN(bugprone-macro-parentheses): these are declarators
struct tcgd_python {
#define TCGD_DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
	TCGD_PYTHON_FUNCTIONS(TCGD_DECLARE)
#undef TCGD_DECLARE
#define TCGD_DECLARE(name, ...) object *name;
	TCGD_PYTHON_OBJECTS(TCGD_DECLARE)
	object **runtime_error, **type_error, *error;
	object *dot, *empty, *nul, *escaped_nul;
	struct {
		TCGD_PYTHON_NAMES(TCGD_DECLARE)
	} names;
#undef TCGD_DECLARE
};
// NOLINTEND(bugprone-macro-parentheses)

extern struct tcgd_python tcgd_python;
#define PY tcgd_python

/** Fill in `tcgd_python`. `error` is the class tcgd.Error. @return Whether the process has all of it. */
bool tcgd_python_load(object *error);
/** A str, in which what is not UTF-8 is escaped. */
object *tcgd_python_text(const char *text);
/** Raise tcgd.Error with tcgd_last_error(). @return Null. */
object *tcgd_python_raise(void);

static inline void retake_lock(void *const *thread)
{
	PY.PyEval_RestoreThread(*thread);
}

/** Evaluates an expression while other Python threads run. */
#define WITHOUT_LOCK(expression)                                                                                       \
	({                                                                                                             \
		TCGD_CLEANUP(retake_lock) void *thread = PY.PyEval_SaveThread();                                       \
		expression;                                                                                            \
	})

static inline void drop_object(object *const *slot)
{
	PY.Py_DecRef(*slot);
}

/** Declares a reference that is given up when its scope ends. It may be null. */
#define OWNED TCGD_CLEANUP(drop_object) object
#define ATTRIBUTE(owner, name) PY.PyObject_GetAttr(owner, PY.names.name)
#define METHOD(owner, name, ...) PY.PyObject_CallMethodObjArgs(owner, PY.names.name, ##__VA_ARGS__, NULL)
#define CALL(function, ...) PY.PyObject_CallFunctionObjArgs(function, ##__VA_ARGS__, NULL)

static inline object *hold(object *thing)
{
	PY.Py_IncRef(thing);
	return thing;
}

/** Of a tuple; borrowed. */
static inline object *item(object *tuple, ssize_t index)
{
	return PY.PyTuple_GetItem(tuple, index);
}

/** The low 64 bits of an int; or -1, with an exception set. */
static inline int64_t number_of(object *number)
{
	return number ? (int64_t)PY.PyLong_AsUnsignedLongLongMask(number) : -1;
}

/* These take a new reference, or null, and give it up. */

static inline int64_t take_number(object *result)
{
	OWNED *owned = result;
	return number_of(owned);
}

static inline bool is(object *result, const object *expected)
{
	PY.Py_DecRef(result);
	return result == expected;
}

static inline bool succeeded(object *result)
{
	return !is(result, NULL);
}

static inline bool append(object *list, object *result)
{
	OWNED *owned = result;
	return owned && !PY.PyList_Append(list, owned);
}

static inline bool has_type(object *thing, const object *type)
{
	return is(PY.PyObject_Type(thing), type);
}
