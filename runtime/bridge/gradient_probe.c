/* What the hooks on outputs' and inputs' gradients have in common. */
#include "runtime/bridge/autograd.h"

bool tcgd_gradient_probe_init(struct gradient_probe *probe, object *handlers, object *call, object *state)
{
	probe->handlers = handlers;
	probe->state = state;
	probe->traced = !is(ATTRIBUTE(call, emit), PY.none);
	return !PY.PyErr_Occurred() && tcgd_call_read(call, &probe->call);
}

bool tcgd_gradient_probe_name(struct gradient_probe *probe, object *role)
{
	OWNED *name = PY.PyUnicode_Concat(PY.names.grad_, role);
	return name && tcgd_call_probe(&probe->call, name, PY.empty, &probe->number);
}

struct gradient_probe tcgd_gradient_probe_copy(const struct gradient_probe *probe)
{
	hold(probe->call.whole);
	hold(probe->state);
	hold(probe->handlers);
	return *probe;
}

void tcgd_gradient_probe_clear(const struct gradient_probe *probe)
{
	PY.Py_DecRef(probe->call.whole);
	PY.Py_DecRef(probe->state);
	PY.Py_DecRef(probe->handlers);
}

int64_t tcgd_gradient_probe_wants(const struct gradient_probe *probe)
{
	OWNED *process = ATTRIBUTE(probe->handlers, process);
	return process ? number_of(PY.PyDict_GetItem(process, PY.names.wants)) : -1;
}

int tcgd_gradient_probe_is_observed(const struct gradient_probe *probe)
{
	int64_t wants = tcgd_gradient_probe_wants(probe);
	if (wants)
		return wants > 0 ? 1 : -1;
	OWNED *answer = METHOD(probe->handlers, is_observed);
	return answer ? answer == PY.yes : -1;
}

object *tcgd_gradient_probe_waiting(const struct gradient_probe *probe)
{
	/* A thread's first use of a threading.local runs its constructor, which Dynamo must not see. */
	static _Thread_local bool is_constructed;
	OWNED *thread = ATTRIBUTE(probe->handlers, thread);
	if (thread && is_constructed && is(ATTRIBUTE(thread, state), probe->state))
		return ATTRIBUTE(probe->state, waiting);
	if (PY.PyErr_Occurred() || !succeeded(METHOD(probe->handlers, use_state, probe->state)))
		return NULL;
	is_constructed = true;
	OWNED *state = ATTRIBUTE(thread, state);
	return state ? ATTRIBUTE(state, waiting) : NULL;
}

int64_t tcgd_gradient_probe_observe(const struct gradient_probe *probe, unsigned flags, object *gradient)
{
	if (probe->traced || !is(CALL(tcgd_torch.has_function_mode), PY.no))
		return NOT_OBSERVED;
	return tcgd_call_observe(&probe->call, probe->number, TCGD_PHASE_BACKWARD, flags, gradient);
}

bool tcgd_node_register_hook(object *node, object *how, const struct method *method, object *self)
{
	OWNED *hook = self ? PY.PyCFunction_NewEx(method, self, NULL) : NULL;
	return hook && succeeded(PY.PyObject_CallMethodObjArgs(node, how, hook, NULL));
}

object *tcgd_node_hook_result(bool fine)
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
