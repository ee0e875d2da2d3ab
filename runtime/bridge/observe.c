/* Showing tensors to the rules, and noting where the program is. */
#include "runtime/bridge/bridge.h"

bool tcgd_bridge_read_call(object *whole, struct call *call)
{
	call->whole = whole;
	call->index = (int)take_number(ATTRIBUTE(whole, index));
	call->caller = (int)take_number(ATTRIBUTE(whole, caller));
	return !PY.PyErr_Occurred();
}

bool tcgd_bridge_probe(const struct call *call, object *role, object *member, int *probe)
{
	OWNED *site = ATTRIBUTE(call->whole, site);
	OWNED *probes = site ? ATTRIBUTE(site, _probes) : NULL;
	OWNED *key = probes ? PY.PyTuple_Pack(2, role, member) : NULL;
	if (!key)
		return false;
	object *known = PY.PyDict_GetItem(probes, key);
	OWNED *number = known ? hold(known) : METHOD(site, probe, role, member);
	*probe = (int)number_of(number);
	return number;
}

object *tcgd_bridge_show(object *self, object *const *arguments, ssize_t count)
{
	(void)self;
	struct call call;
	if (count != 5)
		return misused();
	if (!tcgd_bridge_read_call(arguments[0], &call))
		return NULL;
	return tcgd_bridge_outcome(tcgd_bridge_try(&call, (int)number_of(arguments[1]), (int)number_of(arguments[2]),
						   (unsigned)number_of(arguments[4]), arguments[3]));
}

object *tcgd_bridge_observe(object *self, object *const *arguments, ssize_t count)
{
	(void)self;
	struct call call;
	if (count != 6)
		return misused();
	if (!tcgd_bridge_read_call(arguments[0], &call))
		return NULL;
	object *member = arguments[1], *named = arguments[3], *notes = arguments[5], *scanned = NULL;
	int phase = (int)number_of(arguments[2]), probe;
	bool settled = false;
	for (ssize_t i = 0; i < PY.PyList_Size(named); i++) {
		OWNED *pair = hold(PY.PyList_GetItem(named, i));
		object *tensor = item(pair, 1);
		if (!tensor || !tcgd_bridge_probe(&call, item(pair, 0), member, &probe))
			return NULL;
		unsigned flags = (unsigned)number_of(arguments[4]) | (tensor == scanned ? TCGD_HOOK_SAME : 0);
		int64_t outcome = tcgd_bridge_try(&call, probe, phase, flags, tensor);
		scanned = outcome ? NULL : tensor;
		settled |= outcome != 0;
		if (outcome &&
		    !succeeded(PY.PyObject_CallFunction(tcgd_known.settle, "NOiiOIO", tcgd_bridge_outcome(outcome),
							call.whole, probe, phase, tensor, flags, notes)))
			return NULL;
	}
	return PY.PyErr_Occurred() ? NULL : hold(settled ? PY.yes : PY.no);
}

object *tcgd_bridge_stack(object *self, object *const *arguments, ssize_t count)
{
	(void)self, (void)arguments, (void)count;
	OWNED *stack = PY.PyList_New(0);
	OWNED *frame = hold(PY.PyEval_GetFrame());
	while (stack && frame && frame != PY.none) {
		OWNED *inner = frame;
		frame = ATTRIBUTE(inner, f_back);
		OWNED *code = frame ? ATTRIBUTE(inner, f_code) : NULL;
		OWNED *offset = code ? ATTRIBUTE(inner, f_lasti) : NULL;
		if (!offset || !append(stack, PY.PyTuple_Pack(2, code, offset)))
			return NULL;
	}
	return hold(stack);
}
