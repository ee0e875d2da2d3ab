/* grad_in probes: a hook after each node that sends a gradient to some call's input. */
#include "runtime/bridge/autograd.h"

#define MANY_EDGES 128

/** In a capsule. */
struct gradient_sum {
	struct gradient_probe probe;
	int64_t first_node;
	int edges, arrived;
	int64_t last_node, last_slot; /* the edge of the latest term */
	object *total;                /* of what has arrived, or null */
	object *keys;  /* a list of the keys of the edges that it goes to, under `probe --ops`; or null */
	object *outer; /* a list of the sums of which it is a term, or null */
	bool is_waiting, is_reshaped;
};

static struct gradient_sum *sum_of(object *capsule)
{
	return PY.PyCapsule_GetPointer(capsule, NULL);
}

static void destroy(object *capsule)
{
	struct gradient_sum *sum = sum_of(capsule);
	tcgd_gradient_probe_clear(&sum->probe);
	PY.Py_DecRef(sum->total);
	PY.Py_DecRef(sum->keys);
	PY.Py_DecRef(sum->outer);
	free(sum);
}

object *tcgd_sum_create(const struct gradient_probe *probe, int64_t first_node)
{
	struct gradient_sum *sum = calloc(1, sizeof(*sum));
	object *capsule = sum ? PY.PyCapsule_New(sum, NULL, destroy) : PY.PyErr_NoMemory();
	if (!sum || !capsule) {
		free(sum);
		return NULL;
	}
	sum->probe = tcgd_gradient_probe_copy(probe);
	sum->first_node = first_node;
	return capsule;
}

static ssize_t index_in(object *waiting, const object *capsule)
{
	ssize_t index = PY.PyList_Size(waiting);
	while (index-- > 0 && PY.PyList_GetItem(waiting, index) != capsule)
		;
	return index;
}

static bool observe_total(const struct gradient_sum *sum, object *total)
{
	const struct gradient_probe *probe = &sum->probe;
	int is_wanted = !total || total == PY.none ? 0 : probe->traced ? 1 : tcgd_gradient_probe_is_observed(probe);
	if (is_wanted <= 0)
		return !is_wanted;
	int64_t outcome = tcgd_gradient_probe_observe(probe, 0, total);
	return !outcome ||
	       succeeded(HANDLE(probe, on_input, "NOiOOL", tcgd_outcome_object(outcome), probe->call.whole,
				probe->number, total, sum->keys ? sum->keys : PY.none, (long long)sum->first_node));
}

static bool arrive(object *waiting, object *capsule, object *gradient, object *shape, int64_t node, int64_t slot);

static bool flush(object *waiting, object *capsule)
{
	OWNED *kept = hold(capsule);
	struct gradient_sum *sum = sum_of(kept);
	OWNED *total = sum->total;
	ssize_t index = sum->is_waiting ? index_in(waiting, capsule) : -1;
	sum->total = NULL;
	sum->arrived = 0;
	sum->is_waiting = false;
	bool fine = (index < 0 || !PY.PyList_SetSlice(waiting, index, index + 1, NULL)) && observe_total(sum, total);
	for (ssize_t i = 0; fine && sum->outer && i < PY.PyList_Size(sum->outer); i++)
		fine = arrive(waiting, PY.PyList_GetItem(sum->outer, i), total ? total : PY.none, PY.none,
			      sum->last_node, sum->last_slot);
	return fine;
}

bool tcgd_sums_flush_after(object *waiting, int64_t sequence)
{
	for (;;) {
		object *latest = NULL;
		for (ssize_t i = 0; i < PY.PyList_Size(waiting); i++) {
			object *capsule = PY.PyList_GetItem(waiting, i);
			if (sum_of(capsule)->first_node > (latest ? sum_of(latest)->first_node : sequence))
				latest = capsule;
		}
		if (!latest)
			return true;
		if (!flush(waiting, latest))
			return false;
	}
}

object *tcgd_bridge_flush_sums(object *waiting)
{
	return tcgd_sums_flush_after(waiting, -1) ? hold(PY.none) : NULL;
}

static bool add_term(struct gradient_sum *sum, object *gradient, object *shape)
{
	OWNED *so_far = sum->total;
	sum->total = NULL;
	if (sum->edges == 1 && shape == PY.none)
		sum->total = hold(gradient);
	else
		sum->total = HANDLE(&sum->probe, add_term, "OOOOi", sum->probe.call.whole, so_far ? so_far : PY.none,
				    gradient, shape, sum->edges);
	return sum->total;
}

/** A child with an unused output waits for terms that never come. It must be observed before the sum that it feeds. */
static bool flush_inner(object *waiting, const struct gradient_sum *outer)
{
	if (!tcgd_sums_flush_after(waiting, outer->last_node))
		return false;
	for (;;) {
		object *innermost = NULL;
		for (ssize_t i = 0; i < PY.PyList_Size(waiting); i++) {
			object *capsule = PY.PyList_GetItem(waiting, i);
			const struct gradient_sum *sum = sum_of(capsule);
			if (sum != outer && sum->last_node == outer->last_node && sum->last_slot == outer->last_slot &&
			    (!innermost || sum->first_node > sum_of(innermost)->first_node))
				innermost = capsule;
		}
		if (!innermost)
			return true;
		if (!flush(waiting, innermost))
			return false;
	}
}

static bool arrive(object *waiting, object *capsule, object *gradient, object *shape, int64_t node, int64_t slot)
{
	struct gradient_sum *sum = sum_of(capsule);
	if (gradient != PY.none && !add_term(sum, gradient, shape))
		return false;
	sum->last_node = node;
	sum->last_slot = slot;
	if (++sum->arrived >= sum->edges)
		return flush_inner(waiting, sum) && flush(waiting, capsule);
	bool was_waiting = sum->is_waiting;
	sum->is_waiting = true;
	return was_waiting || !PY.PyList_Append(waiting, capsule);
}

static bool receive(object *capsule, object *sequence, object *slot, object *shape, object *given)
{
	OWNED *gradients = PY.PySequence_Tuple(given);
	OWNED *waiting = gradients ? tcgd_gradient_probe_waiting(&sum_of(capsule)->probe) : NULL;
	object *gradient = waiting ? item(gradients, number_of(slot)) : NULL;
	return gradient && arrive(waiting, capsule, gradient, shape, number_of(sequence), number_of(slot));
}

/** `self` is the sum, the node's sequence number, the slot and the shape to give its gradient. */
static object *on_input_gradients(object *self, object *const *arguments, ssize_t count)
{
	return tcgd_node_hook_result(count == 2 &&
				     receive(item(self, 0), item(self, 1), item(self, 2), item(self, 3), arguments[0]));
}

static const struct method hook = { "tcgd_grad_in", on_input_gradients, METH_FASTCALL, NULL };

static bool add_key(struct gradient_sum *sum, object *edge)
{
	OWNED *slot = PY.PyTuple_Pack(2, item(edge, EDGE_TO), item(edge, EDGE_NUMBER));
	if (!slot || (!sum->keys && !(sum->keys = PY.PyList_New(0))))
		return false;
	return append(sum->keys, METHOD(sum->probe.handlers, key_of_slot, slot));
}

object *tcgd_sum_as_edge(object *capsule, object *edge)
{
	struct gradient_sum *sum = sum_of(capsule);
	if (sum->edges < MANY_EDGES || sum->is_reshaped)
		return hold(edge);
	if (sum->outer)
		return hold(PY.none);
	if (!(sum->outer = PY.PyList_New(0)))
		return NULL;
	return PY.PyTuple_Pack(6, capsule, item(edge, EDGE_SLOT), item(edge, EDGE_TO), item(edge, EDGE_NUMBER),
			       item(edge, EDGE_SEQUENCE), item(edge, EDGE_LEAF));
}

bool tcgd_sum_add_edge(object *capsule, object *edge, object *shape)
{
	struct gradient_sum *sum = sum_of(capsule);
	sum->edges++;
	int64_t wants = tcgd_gradient_probe_wants(&sum->probe);
	if (wants < 0 || ((wants & TCGD_WANT_OPS) && !add_key(sum, edge)))
		return false;
	sum->is_reshaped |= shape != PY.none;
	OWNED *own_type = PY.PyObject_Type(capsule);
	if (has_type(item(edge, EDGE_NODE), own_type))
		return !PY.PyList_Append(sum_of(item(edge, EDGE_NODE))->outer, capsule);
	OWNED *sequence = SEQUENCE_OF(item(edge, EDGE_NODE));
	OWNED *self = sequence ? PY.PyTuple_Pack(4, capsule, sequence, item(edge, EDGE_SLOT), shape) : NULL;
	return tcgd_node_register_hook(item(edge, EDGE_NODE), PY.names.register_hook, &hook, self);
}
