/* What the hooks on outputs' and inputs' gradients have in common. */
#include "runtime/base/names.h"
#include "runtime/bridge/autograd.h"

bool tcgd_outlet_init(struct outlet *outlet, object *call, object *state)
{
	outlet->state = state;
	outlet->traced = !is(ATTRIBUTE(call, emit), PY.none);
	return !PY.PyErr_Occurred() && tcgd_bridge_read_call(call, &outlet->call);
}

bool tcgd_outlet_name(struct outlet *outlet, object *role)
{
	OWNED *name = PY.PyUnicode_Concat(PY.names.grad_, role);
	return name && tcgd_bridge_probe(&outlet->call, name, PY.empty, &outlet->probe);
}

struct outlet tcgd_outlet_copy(const struct outlet *outlet)
{
	hold(outlet->call.whole);
	hold(outlet->state);
	return *outlet;
}

void tcgd_outlet_clear(const struct outlet *outlet)
{
	PY.Py_DecRef(outlet->call.whole);
	PY.Py_DecRef(outlet->state);
}

int tcgd_outlet_is_observed(void)
{
	if (number_of(PY.PyDict_GetItem(tcgd_known.process, PY.names.wants)))
		return 1;
	OWNED *answer = CALL(tcgd_known.is_observed);
	return answer ? answer == PY.yes : -1;
}

object *tcgd_outlet_serve(object *state)
{
	/* A thread's first look at `thread` would run its constructor, which must be out of the compiler's sight. */
	static _Thread_local bool has_looked;
	if (has_looked && is(ATTRIBUTE(tcgd_known.thread, state), state))
		return ATTRIBUTE(state, waiting);
	if (PY.PyErr_Occurred() || !succeeded(CALL(tcgd_known.serve, state)))
		return NULL;
	has_looked = true;
	OWNED *served = ATTRIBUTE(tcgd_known.thread, state);
	return served ? ATTRIBUTE(served, waiting) : NULL;
}

int64_t tcgd_outlet_try(const struct outlet *outlet, unsigned flags, object *gradient)
{
	if (outlet->traced || !is(CALL(tcgd_known.has_function_mode), PY.no))
		return NOT_SHOWN;
	return tcgd_bridge_try(&outlet->call, outlet->probe, TCGD_PHASE_BACKWARD, flags, gradient);
}

bool tcgd_outlet_register(object *node, object *how, const struct method *method, object *self)
{
	OWNED *hook = self ? PY.PyCFunction_NewEx(method, self, NULL) : NULL;
	return hook && succeeded(PY.PyObject_CallMethodObjArgs(node, how, hook, NULL));
}

object *tcgd_outlet_finish(bool fine)
{
	if (fine)
		return hold(PY.none);
	object *type, *value, *traceback;
	PY.PyErr_Fetch(&type, &value, &traceback);
	PY.PyErr_Restore(type, value, traceback);
	if (traceback)
		return NULL;
	PY.PyErr_Clear();
	tcgd_hook_fail("a hook on a gradient failed, and the gradient was not seen");
	return hold(PY.none);
}
