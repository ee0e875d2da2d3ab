/*
 * The __torch_function__ of the mode that follows code outside modules. It runs each function as it is, and looks for
 * NaN in what that has written. Having no Python frame, it moves no warning and adds to no traceback.
 */
#include "runtime/bridge/bridge.h"
#include "runtime/probe/device/fetch.h"

enum finding {
	FOUND_NAN = TCGD_HAS_NAN,
	FOUND_POS_INF = TCGD_HAS_POS_INF,
	FOUND_DEVICE = 4, /* floating-point values that cannot be read at once */
	FOUND_MARK = 8,   /* a storage of which _provenance knows something */
	FOUND_INTEGERS = 16,
	FOUND_TRUTH = 32, /* one boolean */
	FOUND_NEW = 64,   /* a tensor that is no view of the first argument */
	FOUND_VIEW = 128,
	FOUND_TAPED = 256 /* a tensor whose operations go on the tape */
};

#define MAX_DEPTH 8
#define MAX_GRADIENTS 16384

struct search {
	bool scans, tapes;
	uint64_t viewed; /* a storage that need not be scanned */
	unsigned found;
};

static struct follower {
	object *effects, *effect_of; /* a dict of each function's enum effect, and what works out a missing one */
	object *replacements;        /* a dict of what is to be called in place of some functions */
	object *marks, *gradients;   /* those of _provenance.py */
	/* Called in vmap and its like; for an operation that may involve NaN; and where NaN leaves tensors. */
	object *on_transform, *on_operation, *on_escape;
	object *on_device_write; /* called for an operation that has put computed values into a tensor on a device */
	object *plain_of;        /* gives a plain tensor to scan for one of a subclass, or None */
	object *switched, *on_write;   /* while that set of _streams.py is not empty, this is told what is written */
	object *overwrites;            /* the deque of _overwrites.py */
	object *overwritten, *on_read; /* the same for that dict of _scratch_memory.py, and what may have been read */
	object *held; /* while that dict of _rereads.py is not empty, it is told what is written in place */
	/* Those of _tape.py: the tensors that come from a DataLoader, and what records a call and its result. */
	object *batched, *before, *after;
	object *announce; /* what the mode of _cache_writes.py calls before each operation */
	int operations;
} follower;

static bool has_marks(void)
{
	return PY.PyDict_Next(follower.marks, &(ssize_t){ 0 }, NULL, NULL);
}

static bool is_marked(uint64_t storage)
{
	OWNED *key = has_marks() ? PY.PyLong_FromLongLong((long long)storage) : NULL;
	return key && PY.PyDict_GetItem(follower.marks, key);
}

/** As tcgd_bridge_describe(), but for subclasses too. It may set an exception, from a signal's handler. */
static bool describe(object *value, union description *description)
{
	if (PY.PyErr_Occurred())
		return false;
	if (tcgd_bridge_describe(value, &description->head))
		return true;
	OWNED *type = PY.PyObject_Type(value);
	OWNED *plain = type != tcgd_torch.Tensor && PY.PyType_IsSubtype(type, tcgd_torch.Tensor)
			       ? CALL(follower.plain_of, value)
			       : NULL;
	return plain && tcgd_bridge_describe(plain, &description->head);
}

static void search_tensor(struct search *search, const struct tcgd_hook_tensor *tensor)
{
	bool is_view = tensor->storage == search->viewed;
	search->found |= is_view ? FOUND_VIEW : FOUND_NEW;
	if (is_view)
		return;
	search->found |= is_marked(tensor->storage) ? FOUND_MARK : 0;
	if (tensor->dtype == TCGD_BOOL)
		search->found |= tcgd_shape_numel(tensor->dims, (int)tensor->ndim) == 1 ? FOUND_TRUTH : 0;
	else if (tcgd_dtype_is_exact((int)tensor->dtype))
		search->found |= FOUND_INTEGERS;
	else if (tensor->device)
		search->found |= FOUND_DEVICE;
	else if (search->scans)
		search->found |= tcgd_hook_worst(tensor);
}

/** One on a device is not scanned, and one that needs a gradient has a backward pass to come. */
static bool is_taped(object *value, const struct tcgd_hook_tensor *tensor)
{
	OWNED *key = PY.PyLong_FromLongLong((long long)(uintptr_t)value);
	return tensor->device ||
	       (key && (PY.PyDict_GetItem(follower.batched, key) || is(ATTRIBUTE(value, requires_grad), PY.yes)));
}

static void search_value(struct search *search, object *value, int depth)
{
	OWNED *type = value ? PY.PyObject_Type(value) : NULL;
	union description description;
	if (!type || type == PY.int_type || depth == MAX_DEPTH)
		return;
	if (PY.PyType_IsSubtype(type, tcgd_torch.Tensor)) {
		if (search->tapes)
			search->found |=
				tcgd_bridge_describe(value, &description.head) && is_taped(value, &description.head)
					? FOUND_TAPED
					: 0;
		else if (describe(value, &description))
			search_tensor(search, &description.head);
	} else if (PY.PyType_IsSubtype(type, PY.float_type)) {
		search->found |= __builtin_isnan(PY.PyFloat_AsDouble(value)) ? FOUND_NAN : 0;
	} else if (PY.PyType_IsSubtype(type, PY.tuple_type)) {
		for (ssize_t i = 0; i < PY.PyTuple_Size(value); i++)
			search_value(search, item(value, i), depth + 1);
	} else if (type == PY.list_type) {
		for (ssize_t i = 0; i < PY.PyList_Size(value); i++)
			search_value(search, PY.PyList_GetItem(value, i), depth + 1);
	} else if (type == PY.dict_type) {
		object *member;
		for (ssize_t position = 0; PY.PyDict_Next(value, &position, NULL, &member);)
			search_value(search, member, depth + 1);
	}
}

static unsigned scan(object *value)
{
	struct search search = { .scans = true };
	search_value(&search, value, 0);
	return search.found;
}

struct operation {
	object *function, *args, *kwargs; /* `kwargs` may be null */
	object *target;                   /* its `out`, or else its first argument; or null */
	enum effect effect;
};

/** Search the arguments from the one at `first` on. */
static unsigned search_arguments(const struct operation *operation, ssize_t first, bool scans)
{
	struct search search = { .scans = scans };
	for (ssize_t i = first; (scans || has_marks()) && i < PY.PyTuple_Size(operation->args); i++)
		search_value(&search, item(operation->args, i), 0);
	search_value(&search, operation->kwargs, 0);
	return search.found;
}

static bool read_effect(struct operation *operation)
{
	object *known = PY.PyDict_GetItem(follower.effects, operation->function);
	OWNED *effect =
		known ? hold(known) : CALL(follower.effect_of, operation->function, operation->args, operation->kwargs);
	operation->effect = effect && effect != PY.none ? (enum effect)number_of(effect) : EFFECT_INERT;
	if (PY.PyTuple_Size(operation->args))
		operation->target = item(operation->args, 0);
	else if (operation->kwargs)
		PY.PyDict_Next(operation->kwargs, &(ssize_t){ 0 }, NULL, &operation->target);
	if (!operation->kwargs || operation->effect != EFFECT_COMPUTES)
		return effect;
	object *out = PY.PyDict_GetItem(operation->kwargs, PY.names.out);
	if (PY.PyDict_GetItem(operation->kwargs, PY.names.inplace) == PY.yes) {
		operation->effect = EFFECT_UPDATES;
	} else if (out && out != PY.none) {
		operation->effect = out == operation->target ? EFFECT_UPDATES : EFFECT_FILLS;
		operation->target = out;
	}
	return effect;
}

static bool report_escape(const struct operation *operation, bool is_test)
{
	return !operation->target ||
	       (!PY.PyErr_Occurred() &&
		succeeded(CALL(follower.on_escape, operation->function, operation->target, is_test ? PY.yes : PY.no)));
}

static bool report_operation(const struct operation *operation, object *written, unsigned before)
{
	return !PY.PyErr_Occurred() &&
	       succeeded(PY.PyObject_CallFunction(follower.on_operation, "OiOOOi", operation->function,
						  (int)operation->effect, operation->args,
						  operation->kwargs ? operation->kwargs : PY.none,
						  written ? written : PY.none, (int)(before & FOUND_NAN)));
}

static bool is_array(object *value)
{
	OWNED *type = value && !PY.PyErr_Occurred() ? PY.PyObject_Type(value) : NULL;
	if (!type || PY.PyType_IsSubtype(type, tcgd_torch.Tensor))
		return false;
	OWNED *conversion = PY.PyObject_GetAttrString(type, "__array__");
	PY.PyErr_Clear();
	return conversion;
}

/** Whether what has been written holds a NaN, or may hold one from an argument. */
static bool is_of_interest(const struct operation *operation, unsigned written)
{
	bool on_device = written & FOUND_DEVICE;
	return (written & (FOUND_NAN | FOUND_POS_INF | FOUND_MARK)) || (on_device && is_array(operation->target)) ||
	       (search_arguments(operation, 0, on_device) & (FOUND_MARK | (on_device ? FOUND_NAN : 0)));
}

static bool check_results(const struct operation *operation, object *result)
{
	union description first;
	struct search search = { .scans = true };
	bool is_single = false;
	if (operation->target && describe(operation->target, &first)) {
		search.viewed = first.head.storage;
		is_single = tcgd_shape_numel(first.head.dims, (int)first.head.ndim) == 1;
	}
	search_value(&search, result, 0);
	if ((search.found & (FOUND_VIEW | FOUND_NEW)) == FOUND_VIEW)
		return true;
	bool decides = (search.found & FOUND_INTEGERS) || ((search.found & FOUND_TRUTH) && is_single);
	if (operation->effect == EFFECT_COMPUTES && decides && search.viewed &&
	    (scan(operation->target) & (FOUND_NAN | FOUND_DEVICE)) &&
	    !report_escape(operation, !(search.found & FOUND_INTEGERS)))
		return false;
	return !is_of_interest(operation, search.found) || report_operation(operation, result, 0);
}

static bool note_gradient(object *gradient)
{
	union description description;
	if (!tcgd_bridge_describe(gradient, &description.head))
		return true;
	if (PY.PySet_Size(follower.gradients) >= MAX_GRADIENTS)
		PY.PySet_Clear(follower.gradients);
	OWNED *address = PY.PyLong_FromLongLong((long long)description.head.storage);
	return address && !PY.PySet_Add(follower.gradients, address);
}

static bool is_in_place(const struct operation *operation)
{
	return operation->effect >= EFFECT_UPDATES && operation->effect <= EFFECT_SCATTERS && operation->target;
}

static bool report_device_write(const struct operation *operation)
{
	if (!is_in_place(operation))
		return true;
	struct search target = { 0 }, values = { 0 };
	search_value(&target, operation->target, 0);
	for (ssize_t i = 1; (target.found & FOUND_DEVICE) && i < PY.PyTuple_Size(operation->args); i++)
		search_value(&values, item(operation->args, i), 0);
	unsigned read = operation->effect == EFFECT_UPDATES ? target.found : values.found;
	return !(read & FOUND_DEVICE) ||
	       succeeded(CALL(follower.on_device_write, operation->function, operation->target));
}

/** @param before What a scan found in the target before an update. */
static bool check(const struct operation *operation, object *result, unsigned before)
{
	switch (operation->effect) {
	case EFFECT_NOTED:
		return report_operation(operation, result, 0);
	case EFFECT_GRADIENT:
		return note_gradient(result);
	case EFFECT_UPDATES:
	case EFFECT_FILLS:
		return !is_of_interest(operation, scan(operation->target)) ||
		       report_operation(operation, operation->target, before);
	case EFFECT_SCATTERS:
		return !((search_arguments(operation, 1, true) & FOUND_NAN) ||
			 (search_arguments(operation, 0, false) & FOUND_MARK)) ||
		       report_operation(operation, operation->target, 0);
	case EFFECT_TO_NUMBER:
		return !(scan(result) & FOUND_NAN) || report_escape(operation, false);
	case EFFECT_TO_TEXT:
		return !has_type(result, PY.str_type) || PY.PyUnicode_Contains(result, PY.names.nan) <= 0 ||
		       report_escape(operation, false);
	case EFFECT_EXPORTS:
		return true;
	default:
		return check_results(operation, result);
	}
}

/** It comes before the operation, while the tensor can still be read as it was. */
static bool report_overwrite(const struct operation *operation)
{
	bool is_wanted = PY.PySet_Size(follower.switched) || PY.PyDict_Next(follower.held, &(ssize_t){ 0 }, NULL, NULL);
	return !is_wanted || !is_in_place(operation) || succeeded(CALL(follower.on_write, operation->target, PY.none));
}

static bool report_write(const struct operation *operation, object *result)
{
	if (!PY.PySet_Size(follower.switched) || operation->effect == EFFECT_GRADIENT ||
	    operation->effect > EFFECT_SCATTERS || is_in_place(operation))
		return true;
	return succeeded(CALL(follower.on_write, result, operation->args));
}

/** Add a Write of _overwrites.py. A tensor without a version counter cannot be saved for backward. */
static bool note_overwrite(const struct operation *operation)
{
	union description target;
	if (!is_in_place(operation) || !tcgd_bridge_describe(operation->target, &target.head) ||
	    !is(METHOD(operation->target, is_inference), PY.no))
		return !PY.PyErr_Occurred();
	OWNED *version = TORCH_ATTRIBUTE(operation->target, VERSION_COUNTER);
	OWNED *sequence = version ? CALL(tcgd_torch.next_sequence) : NULL;
	OWNED *stack = sequence ? tcgd_bridge_stack() : NULL;
	return stack && succeeded(PY.PyObject_CallMethod(
				follower.overwrites, "append", "((OOKLO))", sequence, version,
				(unsigned long long)target.head.storage,
				(long long)tcgd_shape_numel(target.head.dims, (int)target.head.ndim), stack));
}

static bool report_read(const struct operation *operation, object *result)
{
	return !PY.PyDict_Next(follower.overwritten, &(ssize_t){ 0 }, NULL, NULL) ||
	       operation->effect == EFFECT_GRADIENT ||
	       succeeded(PY.PyObject_CallFunction(follower.on_read, "OiOOO", operation->function,
						  (int)operation->effect, operation->args,
						  operation->kwargs ? operation->kwargs : PY.none, result));
}

static bool has_taped(object *value)
{
	struct search search = { .tapes = true };
	search_value(&search, value, 0);
	return search.found & FOUND_TAPED;
}

/** @return Its entry on the tape, or None. */
static object *record_call(const struct operation *operation)
{
	return CALL(follower.before, operation->function, operation->args,
		    operation->kwargs ? operation->kwargs : PY.none);
}

/** An operation that has left its arguments as they were can be recorded once its result shows the need. */
static bool record_result(const struct operation *operation, object *entry, object *result)
{
	bool in_place = operation->effect >= EFFECT_UPDATES;
	OWNED *own = entry == PY.none && !in_place && operation->effect != EFFECT_GRADIENT && has_taped(result)
			     ? record_call(operation)
			     : hold(entry);
	return own && (own == PY.none || succeeded(CALL(follower.after, own,
							in_place && operation->target ? operation->target : result)));
}

static object *call_and_record(const struct operation *operation, object *function)
{
	bool is_taped_first = operation->effect != EFFECT_INERT && operation->effect != EFFECT_GRADIENT &&
			      operation->effect <= EFFECT_SCATTERS &&
			      (has_taped(operation->args) || has_taped(operation->kwargs));
	OWNED *entry = is_taped_first ? record_call(operation) : hold(PY.none);
	OWNED *result = entry ? PY.PyObject_Call(function, operation->args, operation->kwargs) : NULL;
	return result && (operation->effect > EFFECT_SCATTERS || record_result(operation, entry, result)) ? hold(result)
													  : NULL;
}

/**
 * The arguments are the function, the types, the positional arguments and the keywords. The last two may be absent.
 * @return The tuple of `operation->args`, which the caller owns; or null, with an exception set.
 */
static object *read_operation(struct operation *operation, object *const *arguments, ssize_t count)
{
	if (count < 2) {
		PY.PyErr_Format(*PY.type_error, "__torch_function__() takes a function and types");
		return NULL;
	}
	OWNED *args = count > 2 ? PY.PySequence_Tuple(arguments[2]) : PY.PyTuple_Pack(0);
	*operation = (struct operation){ arguments[0], args, count > 3 && arguments[3] != PY.none ? arguments[3] : NULL,
					 NULL, EFFECT_INERT };
	return args && read_effect(operation) ? hold(args) : NULL;
}

static object *announce(object *mode, object *const *arguments, ssize_t count)
{
	(void)mode;
	struct operation operation;
	OWNED *args = read_operation(&operation, arguments, count);
	if (!args || (operation.effect != EFFECT_INERT &&
		      !succeeded(CALL(follower.announce, operation.function, args, operation.kwargs ?: PY.none,
				      is_in_place(&operation) ? operation.target : PY.none))))
		return NULL;
	return PY.PyObject_Call(PY.PyDict_GetItem(follower.replacements, operation.function) ?: operation.function,
				args, operation.kwargs);
}

object *tcgd_bridge_announcing_function(object *mode, object *before)
{
	static const struct method method = { "__torch_function__", announce, METH_FASTCALL, NULL };
	follower.announce = hold(before);
	return PY.PyCFunction_NewEx(&method, mode, NULL);
}

static object *follow(object *mode, object *const *arguments, ssize_t count)
{
	(void)mode;
	struct operation operation;
	OWNED *args = read_operation(&operation, arguments, count);
	if (!args)
		return NULL;
	object *function = PY.PyDict_GetItem(follower.replacements, operation.function) ?: operation.function;
	if (operation.effect == EFFECT_INERT)
		return call_and_record(&operation, function);
	/* The tensors of vmap and its like cannot be read. */
	if (!is(CALL(tcgd_torch.current_transform), PY.none))
		return !PY.PyErr_Occurred() && succeeded(CALL(follower.on_transform))
			       ? PY.PyObject_Call(function, args, operation.kwargs)
			       : NULL;
	OWNED *target = hold(operation.target);
	unsigned before = operation.effect == EFFECT_UPDATES ? scan(target) : 0;
	/* After numpy(), PyTorch's own memory can no longer be told from NumPy's. */
	if (operation.effect == EFFECT_EXPORTS && (scan(target) & (FOUND_NAN | FOUND_MARK)))
		report_escape(&operation, false);
	OWNED *result =
		PY.PyErr_Occurred() || !report_overwrite(&operation) ? NULL : call_and_record(&operation, function);
	follower.operations += follower.operations < INT32_MAX;
	return result && note_overwrite(&operation) && report_read(&operation, result) &&
			       report_write(&operation, result) && check(&operation, result, before) &&
			       !PY.PyErr_Occurred() && report_device_write(&operation)
		       ? hold(result)
		       : NULL;
}

object *tcgd_bridge_torch_function(object *mode, object *members)
{
	static const struct method method = { "__torch_function__", follow, METH_FASTCALL, NULL };
#define TAKE(name) follower.name = hold(PY.PyDict_GetItemString(members, #name))
	TAKE(effects), TAKE(effect_of), TAKE(replacements), TAKE(marks), TAKE(gradients), TAKE(on_transform);
	TAKE(on_operation), TAKE(on_escape), TAKE(on_device_write), TAKE(plain_of), TAKE(switched), TAKE(on_write);
	TAKE(overwritten), TAKE(on_read);
	TAKE(overwrites), TAKE(held), TAKE(batched), TAKE(before), TAKE(after);
	return PY.PyCFunction_NewEx(&method, mode, NULL);
}

int tcgd_bridge_take_operation_count(void)
{
	int count = follower.operations;
	follower.operations = 0;
	return count;
}
