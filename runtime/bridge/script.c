/*
 * The __torch_function__ of the mode that follows code outside modules. It runs each function as it is, and looks for
 * NaN in what that has written. Having no Python frame, it moves no warning and adds to no traceback.
 */
#include "kernels/kernels.h"
#include "runtime/bridge/bridge.h"
#include "runtime/bundle/bundle.h"

/** What a function does with its arguments. _operations.Way mirrors it. */
enum way {
	WAY_INERT,     /* it reads no element */
	WAY_COMPUTES,  /* new results, from its arguments */
	WAY_MAKES,     /* the same, but an integer result says nothing about the values */
	WAY_NOTED,     /* its result is to be noted whatever it holds */
	WAY_GRADIENT,  /* it gives what backward has made, which is not scanned until it is used */
	WAY_UPDATES,   /* its first argument, in place */
	WAY_FILLS,     /* its first argument, without reading it */
	WAY_SCATTERS,  /* a part of its first argument, which may be far larger than the work */
	WAY_TO_NUMBER, /* or a list of them */
	WAY_TO_TEXT,
	WAY_HANDS_OUT /* its first argument's values, in a form that is not looked at */
};

enum finding {
	FOUND_NAN = TCGD_HAS_NAN,
	FOUND_POS_INF = TCGD_HAS_POS_INF,
	FOUND_DEVICE = 4, /* floating-point values that cannot be read at once */
	FOUND_MARK = 8,   /* a storage of which _provenance knows something */
	FOUND_INTEGERS = 16,
	FOUND_TRUTH = 32, /* one boolean */
	FOUND_NEW = 64,   /* a tensor that is no view of the first argument */
	FOUND_VIEW = 128
};

#define MAX_DEPTH 8
#define MAX_GRADIENTS 16384

struct look {
	bool scans;
	uint64_t viewed; /* a storage that need not be scanned */
	unsigned found;
};

static int operations;

static bool has_marks(void)
{
	return PY.PyDict_Next(tcgd_known.marks, &(ssize_t){ 0 }, NULL, NULL);
}

static bool is_marked(uint64_t storage)
{
	OWNED *key = has_marks() ? PY.PyLong_FromLongLong((long long)storage) : NULL;
	return key && PY.PyDict_GetItem(tcgd_known.marks, key);
}

static void look_at_tensor(struct look *look, const struct tcgd_hook_tensor *tensor)
{
	bool is_view = tensor->storage == look->viewed;
	look->found |= is_view ? FOUND_VIEW : FOUND_NEW;
	if (is_view)
		return;
	look->found |= is_marked(tensor->storage) ? FOUND_MARK : 0;
	if (tensor->dtype == TCGD_BOOL)
		look->found |= tcgd_shape_numel(tensor->dims, (int)tensor->ndim) == 1 ? FOUND_TRUTH : 0;
	else if (tcgd_dtype_is_exact((int)tensor->dtype))
		look->found |= FOUND_INTEGERS;
	else if (tensor->device)
		look->found |= FOUND_DEVICE;
	else if (look->scans)
		look->found |= tcgd_hook_worst(tensor);
}

static void look_into(struct look *look, object *value, int depth)
{
	OWNED *type = value ? PY.PyObject_Type(value) : NULL;
	union description description;
	if (!type || type == PY.int_type || depth == MAX_DEPTH)
		return;
	if (type == tcgd_known.Tensor || type == tcgd_known.Parameter) {
		if (tcgd_bridge_describe(value, &description.head))
			look_at_tensor(look, &description.head);
	} else if (PY.PyType_IsSubtype(type, PY.float_type)) {
		look->found |= __builtin_isnan(PY.PyFloat_AsDouble(value)) ? FOUND_NAN : 0;
	} else if (PY.PyType_IsSubtype(type, PY.tuple_type)) {
		for (ssize_t i = 0; i < PY.PyTuple_Size(value); i++)
			look_into(look, item(value, i), depth + 1);
	} else if (type == PY.list_type) {
		for (ssize_t i = 0; i < PY.PyList_Size(value); i++)
			look_into(look, PY.PyList_GetItem(value, i), depth + 1);
	} else if (type == PY.dict_type) {
		object *member;
		for (ssize_t place = 0; PY.PyDict_Next(value, &place, NULL, &member);)
			look_into(look, member, depth + 1);
	}
}

static unsigned scan(object *value)
{
	struct look look = { .scans = true };
	look_into(&look, value, 0);
	return look.found;
}

struct operation {
	object *function, *args, *kwargs; /* `kwargs` may be null */
	object *target;                   /* its `out`, or else its first argument; or null */
	enum way way;
};

/** Look at the arguments from the one at `first` on. */
static unsigned look_at_arguments(const struct operation *operation, ssize_t first, bool scans)
{
	struct look look = { .scans = scans };
	for (ssize_t i = first; (scans || has_marks()) && i < PY.PyTuple_Size(operation->args); i++)
		look_into(&look, item(operation->args, i), 0);
	look_into(&look, operation->kwargs, 0);
	return look.found;
}

static bool read_way(struct operation *operation)
{
	object *known = PY.PyDict_GetItem(tcgd_known.ways, operation->function);
	OWNED *way =
		known ? hold(known) : CALL(tcgd_known.way_of, operation->function, operation->args, operation->kwargs);
	operation->way = way && way != PY.none ? (enum way)number_of(way) : WAY_INERT;
	if (PY.PyTuple_Size(operation->args))
		operation->target = item(operation->args, 0);
	else if (operation->kwargs)
		PY.PyDict_Next(operation->kwargs, &(ssize_t){ 0 }, NULL, &operation->target);
	if (!operation->kwargs || operation->way != WAY_COMPUTES)
		return way;
	object *out = PY.PyDict_GetItem(operation->kwargs, PY.names.out);
	if (PY.PyDict_GetItem(operation->kwargs, PY.names.inplace) == PY.yes) {
		operation->way = WAY_UPDATES;
	} else if (out && out != PY.none) {
		operation->way = out == operation->target ? WAY_UPDATES : WAY_FILLS;
		operation->target = out;
	}
	return way;
}

static bool tell_exit(const struct operation *operation)
{
	return !operation->target || succeeded(CALL(tcgd_known.on_exit, operation->function, operation->target));
}

static bool tell(const struct operation *operation, object *written, unsigned before)
{
	return succeeded(PY.PyObject_CallFunction(tcgd_known.on_operation, "OiOOOi", operation->function,
						  (int)operation->way, operation->args,
						  operation->kwargs ? operation->kwargs : PY.none,
						  written ? written : PY.none, (int)(before & FOUND_NAN)));
}

/** Whether what has been written holds a NaN, or may hold one from an argument. */
static bool is_of_interest(const struct operation *operation, unsigned written)
{
	bool on_device = written & FOUND_DEVICE;
	return (written & (FOUND_NAN | FOUND_POS_INF | FOUND_MARK)) ||
	       (look_at_arguments(operation, 0, on_device) & (FOUND_MARK | (on_device ? FOUND_NAN : 0)));
}

static bool see_results(const struct operation *operation, object *result)
{
	union description first;
	struct look look = { .scans = true };
	bool is_single = false;
	if (operation->target && tcgd_bridge_describe(operation->target, &first.head)) {
		look.viewed = first.head.storage;
		is_single = tcgd_shape_numel(first.head.dims, (int)first.head.ndim) == 1;
	}
	look_into(&look, result, 0);
	if ((look.found & (FOUND_VIEW | FOUND_NEW)) == FOUND_VIEW)
		return true;
	bool decides = (look.found & FOUND_INTEGERS) || ((look.found & FOUND_TRUTH) && is_single);
	if (operation->way == WAY_COMPUTES && decides && look.viewed &&
	    (scan(operation->target) & (FOUND_NAN | FOUND_DEVICE)) &&
	    !succeeded(CALL(tcgd_known.on_exit, operation->function, operation->target,
			    look.found & FOUND_INTEGERS ? PY.no : PY.yes)))
		return false;
	return !is_of_interest(operation, look.found) || tell(operation, result, 0);
}

static bool note_gradient(object *gradient)
{
	union description description;
	if (!tcgd_bridge_describe(gradient, &description.head))
		return true;
	if (PY.PySet_Size(tcgd_known.gradients) >= MAX_GRADIENTS)
		PY.PySet_Clear(tcgd_known.gradients);
	OWNED *address = PY.PyLong_FromLongLong((long long)description.head.storage);
	return address && !PY.PySet_Add(tcgd_known.gradients, address);
}

/** @param before What a scan found in the target before an update. */
static bool see(const struct operation *operation, object *result, unsigned before)
{
	switch (operation->way) {
	case WAY_NOTED:
		return tell(operation, result, 0);
	case WAY_GRADIENT:
		return note_gradient(result);
	case WAY_UPDATES:
	case WAY_FILLS:
		return !is_of_interest(operation, scan(operation->target)) ||
		       tell(operation, operation->target, before);
	case WAY_SCATTERS:
		return !((look_at_arguments(operation, 1, true) & FOUND_NAN) ||
			 (look_at_arguments(operation, 0, false) & FOUND_MARK)) ||
		       tell(operation, operation->target, 0);
	case WAY_TO_NUMBER:
		return !(scan(result) & FOUND_NAN) || tell_exit(operation);
	case WAY_TO_TEXT:
		return !has_type(result, PY.str_type) || PY.PyUnicode_Contains(result, PY.names.nan) <= 0 ||
		       tell_exit(operation);
	case WAY_HANDS_OUT:
		return !(scan(operation->target) & (FOUND_NAN | FOUND_MARK)) || tell_exit(operation);
	default:
		return see_results(operation, result);
	}
}

/** The arguments are the function, the types, the positional arguments and the keywords. The last two may be absent. */
static object *follow(object *mode, object *const *arguments, ssize_t count)
{
	(void)mode;
	if (count < 2)
		return misused();
	OWNED *args = count > 2 ? PY.PySequence_Tuple(arguments[2]) : PY.PyTuple_Pack(0);
	struct operation operation = { arguments[0], args, count > 3 && arguments[3] != PY.none ? arguments[3] : NULL,
				       NULL, WAY_INERT };
	if (!args || !read_way(&operation))
		return NULL;
	object *function = PY.PyDict_GetItem(tcgd_known.stand_ins, operation.function) ?: operation.function;
	if (operation.way == WAY_INERT)
		return PY.PyObject_Call(function, args, operation.kwargs);
	/* The tensors of vmap and its like cannot be read. */
	if (!is(CALL(tcgd_known.transform), PY.none))
		return !PY.PyErr_Occurred() && succeeded(CALL(tcgd_known.on_transform))
			       ? PY.PyObject_Call(function, args, operation.kwargs)
			       : NULL;
	OWNED *target = hold(operation.target);
	unsigned before = operation.way == WAY_UPDATES ? scan(target) : 0;
	OWNED *result = PY.PyObject_Call(function, args, operation.kwargs);
	operations += operations < INT32_MAX;
	return result && see(&operation, result, before) ? hold(result) : NULL;
}

object *tcgd_bridge_follower(object *self, object *const *arguments, ssize_t count)
{
	static const struct method method = { "__torch_function__", follow, METH_FASTCALL, NULL };
	(void)self;
	return count == 1 ? PY.PyCFunction_NewEx(&method, arguments[0], NULL) : misused();
}

object *tcgd_bridge_followed(object *self, object *const *arguments, ssize_t count)
{
	(void)self, (void)arguments, (void)count;
	int total = operations;
	operations = 0;
	return PY.PyLong_FromLongLong(total);
}
