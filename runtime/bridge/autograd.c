/* Choosing the nodes on which a call's gradient probes go. */
#include "runtime/bridge/autograd.h"

#define PYTHON_EQUAL 2

/** Reading grad_fn of a view that has been written to may make a new node, to which retain_grad() moves for good. */
static bool is_retained_view(object *tensor)
{
	bool answer = is(ATTRIBUTE(tensor, retains_grad), PY.yes) && !is(TORCH_ATTRIBUTE(tensor, BASE), PY.none) &&
		      take_number(TORCH_ATTRIBUTE(tensor, VERSION_COUNTER));
	PY.PyErr_Clear();
	return answer;
}

/** None also for such a view, and for one that autograd refuses to differentiate, which raises when grad_fn is read. */
static object *node_of(object *tensor)
{
	if (is_retained_view(tensor))
		return hold(PY.none);
	object *node = ATTRIBUTE(tensor, grad_fn);
	if (node || !PY.PyErr_ExceptionMatches(*PY.runtime_error))
		return node;
	PY.PyErr_Clear();
	return hold(PY.none);
}

/** These take new references. */
static bool are_equal(object *first, object *second)
{
	OWNED *a = first;
	OWNED *b = second;
	return a && b && PY.PyObject_RichCompareBool(a, b, PYTHON_EQUAL) > 0;
}

/** A view's shape if it has all of its base's elements, in their order; or None. */
static object *shape_if_whole(object *view, object *base)
{
	bool is_whole = are_equal(METHOD(view, numel), METHOD(base, numel)) &&
			are_equal(ATTRIBUTE(view, dtype), ATTRIBUTE(base, dtype)) &&
			is(METHOD(view, is_contiguous), PY.yes) && is(METHOD(base, is_contiguous), PY.yes);
	return PY.PyErr_Occurred() ? NULL : is_whole ? ATTRIBUTE(view, shape) : hold(PY.none);
}

static void clear_base(const struct view_base *base)
{
	PY.Py_DecRef(base->node);
	PY.Py_DecRef(base->number);
	PY.Py_DecRef(base->shape);
}

/** `out->shape` stays null unless the tensor views the output of a node. It is None if that came before `first`. */
static bool find_base(object *tensor, int64_t first, struct view_base *out)
{
	OWNED *base = TORCH_ATTRIBUTE(tensor, BASE);
	if (!base || base == PY.none || !is(ATTRIBUTE(tensor, is_nested), PY.no) ||
	    !is(ATTRIBUTE(base, layout), tcgd_torch.strided) || !is(ATTRIBUTE(tensor, layout), tcgd_torch.strided) ||
	    !(out->node = ATTRIBUTE(base, grad_fn)) || out->node == PY.none ||
	    !(out->number = ATTRIBUTE(base, output_nr)))
		return !PY.PyErr_Occurred();
	bool is_early = first && take_number(SEQUENCE_OF(out->node)) < first;
	out->shape = is_early ? hold(PY.none) : shape_if_whole(tensor, base);
	return !PY.PyErr_Occurred();
}

static bool add_sources(object *role, object *tensor, object *sources, object *fed_by, object *leaf_inputs)
{
	if (!is(ATTRIBUTE(tensor, requires_grad), PY.yes))
		return !PY.PyErr_Occurred();
	OWNED *node = node_of(tensor);
	OWNED *number = node ? ATTRIBUTE(tensor, output_nr) : NULL;
	OWNED *identity = node == PY.none ? PY.PyLong_FromLongLong((intptr_t)tensor) : NULL;
	TCGD_CLEANUP(clear_base) struct view_base base = { 0 };
	if (!number || (node == PY.none && (!identity || PY.PySet_Add(leaf_inputs, identity))) ||
	    !append(sources, PY.PyTuple_Pack(4, node == PY.none ? tensor : node, number, role, PY.none)) ||
	    (node != PY.none && !append(fed_by, SEQUENCE_OF(node))) || !find_base(tensor, 0, &base))
		return false;
	return !base.shape || base.shape == PY.none ||
	       (append(sources, PY.PyTuple_Pack(4, base.node, base.number, role, base.shape)) &&
		append(fed_by, SEQUENCE_OF(base.node)));
}

object *tcgd_bridge_sources(object *inputs, object *sources, object *leaf_inputs)
{
	OWNED *fed_by = PY.PyList_New(0);
	for (ssize_t i = 0; fed_by && i < PY.PyList_Size(inputs); i++) {
		OWNED *input = hold(PY.PyList_GetItem(inputs, i));
		if (!add_sources(item(input, 0), item(input, 1), sources, fed_by, leaf_inputs))
			return NULL;
	}
	return fed_by ? PY.PySequence_Tuple(fed_by) : NULL;
}

static bool probe_output(struct gradient_probe *probe, object *role, object *tensor, int64_t first, object *nodes)
{
	OWNED *node = is(ATTRIBUTE(tensor, requires_grad), PY.yes) ? node_of(tensor) : NULL;
	int64_t sequence = node && node != PY.none ? take_number(SEQUENCE_OF(node)) : -1;
	/* An input that is handed straight back has no gradient of this call's own. */
	if (sequence < first || sequence >= take_number(CALL(tcgd_torch.next_sequence)))
		return !PY.PyErr_Occurred();
	OWNED *number = ATTRIBUTE(tensor, output_nr);
	TCGD_CLEANUP(clear_base) struct view_base base = { 0 };
	return number && !PY.PyList_Append(nodes, node) && tcgd_gradient_probe_name(probe, role) &&
	       find_base(tensor, first, &base) && tcgd_node_add_probe(probe, node, number, base.shape ? &base : NULL);
}

object *tcgd_bridge_probe_outputs(object *handlers, object *call, object *state, object *outputs, int64_t first)
{
	struct gradient_probe probe;
	OWNED *nodes = tcgd_gradient_probe_init(&probe, handlers, call, state) ? PY.PyList_New(0) : NULL;
	/* A node's latest probe runs first, so this gives outer calls and earlier outputs precedence. */
	for (ssize_t i = nodes ? PY.PyList_Size(outputs) : 0; i-- > 0;) {
		OWNED *output = hold(PY.PyList_GetItem(outputs, i));
		if (!probe_output(&probe, item(output, 0), item(output, 1), first, nodes))
			return NULL;
	}
	return hold(nodes);
}

static bool hook_edge(struct gradient_probe *probe, int64_t first, object *sums, object *edge, object *source)
{
	object *role = item(source, SOURCE_ROLE), *shape = item(source, SOURCE_SHAPE);
	/* A view's base gets its gradient from this call only when that has written through the view. */
	if (shape != PY.none && !is(METHOD(probe->handlers, writes_through_view, item(edge, EDGE_NODE)), PY.yes))
		return !PY.PyErr_Occurred();
	OWNED *sum = hold(PY.PyDict_GetItem(sums, role));
	if (!sum && (!tcgd_gradient_probe_name(probe, role) || !(sum = tcgd_sum_create(probe, first)) ||
		     PY.PyDict_SetItem(sums, role, sum)))
		return false;
	return tcgd_sum_add_edge(sum, edge, shape);
}

static bool is_among(const object *tensor, object *dict)
{
	object *value = NULL;
	for (ssize_t position = 0; value != tensor && PY.PyDict_Next(dict, &position, NULL, &value);)
		;
	return value == tensor;
}

object *tcgd_bridge_probe_inputs(object *handlers, object *call, object *state, object *nodes, int64_t first,
				 int64_t end, object *sources, object *shortcuts, object *outer, object *parameters)
{
	struct gradient_probe probe;
	OWNED *leaf_inputs = ATTRIBUTE(state, leaf_inputs);
	TCGD_CLEANUP(tcgd_walk_clear)
	struct walk walk = { sources, shortcuts, first, end, .leaf_inputs = leaf_inputs };
	if (!leaf_inputs || !tcgd_gradient_probe_init(&probe, handlers, call, state) || !tcgd_walk_run(&walk, nodes))
		return NULL;
	OWNED *sums = PY.PyDict_New();
	OWNED *others = sums ? PY.PyList_New(0) : NULL;
	bool fine = others;
	for (ssize_t i = 0; fine && i < PY.PyList_Size(walk.fed); i++) {
		object *pair = PY.PyList_GetItem(walk.fed, i);
		fine = hook_edge(&probe, walk.first, sums, item(pair, 0), item(pair, 1));
	}
	if (fine && outer != PY.none && PY.PyList_Size(nodes) == 1)
		fine = tcgd_walk_leave_shortcut(&walk, PY.PyList_GetItem(nodes, 0), outer, sums);
	for (ssize_t i = 0; fine && !probe.traced && i < PY.PyList_Size(walk.leaves); i++) {
		object *edge = PY.PyList_GetItem(walk.leaves, i);
		fine = is_among(item(edge, EDGE_LEAF), parameters) || !PY.PyList_Append(others, edge);
	}
	return fine ? hold(others) : NULL;
}
