/* Choosing the nodes on which a call's gradient probes go. */
#include "runtime/bridge/autograd.h"

#define PYTHON_EQUAL 2

/** A view that has been written to may get a new node by being asked, and retain_grad() would move there for good. */
static bool must_not_be_asked(object *tensor)
{
	bool answer = is(ATTRIBUTE(tensor, retains_grad), PY.yes) && !is(ATTRIBUTE(tensor, _base), PY.none) &&
		      take_number(ATTRIBUTE(tensor, _version));
	PY.PyErr_Clear();
	return answer;
}

/** None also for such a view, and for one that autograd refuses to differentiate, which the program may never ask. */
static object *node_of(object *tensor)
{
	if (must_not_be_asked(tensor))
		return hold(PY.none);
	object *node = ATTRIBUTE(tensor, grad_fn);
	if (node || !PY.PyErr_ExceptionMatches(PY.runtime_error))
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
	OWNED *base = ATTRIBUTE(tensor, _base);
	if (!base || base == PY.none || !is(ATTRIBUTE(tensor, is_nested), PY.no) ||
	    !is(ATTRIBUTE(base, layout), tcgd_known.strided) || !is(ATTRIBUTE(tensor, layout), tcgd_known.strided) ||
	    !(out->node = ATTRIBUTE(base, grad_fn)) || out->node == PY.none ||
	    !(out->number = ATTRIBUTE(base, output_nr)))
		return !PY.PyErr_Occurred();
	bool is_early = first && take_number(METHOD(out->node, _sequence_nr)) < first;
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
	    (node != PY.none && !append(fed_by, METHOD(node, _sequence_nr))) || !find_base(tensor, 0, &base))
		return false;
	return !base.shape || base.shape == PY.none ||
	       (append(sources, PY.PyTuple_Pack(4, base.node, base.number, role, base.shape)) &&
		append(fed_by, METHOD(base.node, _sequence_nr)));
}

object *tcgd_bridge_sources(object *self, object *const *arguments, ssize_t count)
{
	(void)self;
	if (count != 3)
		return misused();
	object *inputs = arguments[0], *sources = arguments[1];
	OWNED *fed_by = PY.PyList_New(0);
	for (ssize_t i = 0; fed_by && i < PY.PyList_Size(inputs); i++) {
		OWNED *input = hold(PY.PyList_GetItem(inputs, i));
		if (!add_sources(item(input, 0), item(input, 1), sources, fed_by, arguments[2]))
			return NULL;
	}
	return fed_by ? PY.PySequence_Tuple(fed_by) : NULL;
}

static bool listen_to(struct outlet *outlet, object *role, object *tensor, int64_t first, object *nodes)
{
	OWNED *node = is(ATTRIBUTE(tensor, requires_grad), PY.yes) ? node_of(tensor) : NULL;
	int64_t sequence = node && node != PY.none ? take_number(METHOD(node, _sequence_nr)) : -1;
	/* An input that is handed straight back has no gradient of this call's own. */
	if (sequence < first || sequence >= take_number(CALL(tcgd_known.next_sequence)))
		return !PY.PyErr_Occurred();
	OWNED *number = ATTRIBUTE(tensor, output_nr);
	TCGD_CLEANUP(clear_base) struct view_base base = { 0 };
	return number && !PY.PyList_Append(nodes, node) && tcgd_outlet_name(outlet, role) &&
	       find_base(tensor, first, &base) && tcgd_listen(outlet, node, number, base.shape ? &base : NULL);
}

object *tcgd_bridge_listen(object *self, object *const *arguments, ssize_t count)
{
	(void)self;
	struct outlet outlet;
	if (count != 4)
		return misused();
	object *outputs = arguments[2];
	int64_t first = number_of(arguments[3]);
	OWNED *nodes = tcgd_outlet_init(&outlet, arguments[0], arguments[1]) ? PY.PyList_New(0) : NULL;
	/* Each listener goes in front of those on its node, so that outer calls and earlier outputs come first. */
	for (ssize_t i = nodes ? PY.PyList_Size(outputs) : 0; i-- > 0;) {
		OWNED *output = hold(PY.PyList_GetItem(outputs, i));
		if (!listen_to(&outlet, item(output, 0), item(output, 1), first, nodes))
			return NULL;
	}
	return hold(nodes);
}

static bool hook_edge(struct outlet *outlet, int64_t first, object *shares, object *edge, object *source)
{
	object *role = item(source, SOURCE_ROLE), *shape = item(source, SOURCE_SHAPE);
	/* A view's base gets its gradient from this call only when that has written through the view. */
	if (shape != PY.none && !is(CALL(tcgd_known.writes_through_view, item(edge, EDGE_NODE)), PY.yes))
		return !PY.PyErr_Occurred();
	OWNED *share = hold(PY.PyDict_GetItem(shares, role));
	if (!share && (!tcgd_outlet_name(outlet, role) || !(share = tcgd_share_create(outlet, first)) ||
		       PY.PyDict_SetItem(shares, role, share)))
		return false;
	return tcgd_share_add_edge(share, edge, shape);
}

static bool is_among(const object *tensor, object *dict)
{
	object *value = NULL;
	for (ssize_t place = 0; value != tensor && PY.PyDict_Next(dict, &place, NULL, &value);)
		;
	return value == tensor;
}

object *tcgd_bridge_hook_inputs(object *self, object *const *arguments, ssize_t count)
{
	(void)self;
	struct outlet outlet;
	if (count != 9)
		return misused();
	object *nodes = arguments[2], *outer = arguments[7], *owned = arguments[8];
	OWNED *leaf_inputs = ATTRIBUTE(arguments[1], leaf_inputs);
	TCGD_CLEANUP(tcgd_walk_clear)
	struct walk walk = { .first = number_of(arguments[3]),
			     .end = number_of(arguments[4]),
			     .sources = arguments[5],
			     .shortcuts = arguments[6],
			     .leaf_inputs = leaf_inputs };
	if (!leaf_inputs || !tcgd_outlet_init(&outlet, arguments[0], arguments[1]) || !tcgd_walk_run(&walk, nodes))
		return NULL;
	OWNED *shares = PY.PyDict_New();
	OWNED *others = shares ? PY.PyList_New(0) : NULL;
	bool fine = others;
	for (ssize_t i = 0; fine && i < PY.PyList_Size(walk.fed); i++) {
		object *pair = PY.PyList_GetItem(walk.fed, i);
		fine = hook_edge(&outlet, walk.first, shares, item(pair, 0), item(pair, 1));
	}
	if (fine && outer != PY.none && PY.PyList_Size(nodes) == 1)
		fine = tcgd_walk_leave_shortcut(&walk, PY.PyList_GetItem(nodes, 0), outer, shares);
	for (ssize_t i = 0; fine && !outlet.traced && i < PY.PyList_Size(walk.leaves); i++) {
		object *edge = PY.PyList_GetItem(walk.leaves, i);
		fine = is_among(item(edge, EDGE_LEAF), owned) || !PY.PyList_Append(others, edge);
	}
	return fine ? hold(others) : NULL;
}
