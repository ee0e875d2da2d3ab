/* grad_in probes: a hook after each node that sends a gradient to some call's input. */
#include "runtime/bridge/autograd.h"

#define MANY_EDGES 128

/** In a capsule. */
struct share {
	struct outlet outlet;
	int64_t first_node;
	int edges, arrived;
	int64_t last_node, last_slot; /* the edge of the latest term */
	object *total;                /* of what has arrived, or null */
	object *keys;                 /* a list of where it goes, under `probe --ops`; or null */
	object *outer;                /* a list of the shares of which it is a term, or null */
	bool is_waiting, is_reshaped;
};

static struct share *share_of(object *capsule)
{
	return PY.PyCapsule_GetPointer(capsule, NULL);
}

static void destroy(object *capsule)
{
	struct share *share = share_of(capsule);
	tcgd_outlet_clear(&share->outlet);
	PY.Py_DecRef(share->total);
	PY.Py_DecRef(share->keys);
	PY.Py_DecRef(share->outer);
	free(share);
}

object *tcgd_share_create(const struct outlet *outlet, int64_t first_node)
{
	struct share *share = calloc(1, sizeof(*share));
	object *capsule = share ? PY.PyCapsule_New(share, NULL, destroy) : PY.PyErr_NoMemory();
	if (!share || !capsule) {
		free(share);
		return NULL;
	}
	share->outlet = tcgd_outlet_copy(outlet);
	share->first_node = first_node;
	return capsule;
}

static ssize_t place_in(object *waiting, const object *capsule)
{
	ssize_t place = PY.PyList_Size(waiting);
	while (place-- > 0 && PY.PyList_GetItem(waiting, place) != capsule)
		;
	return place;
}

static bool show(const struct share *share, object *total)
{
	const struct outlet *outlet = &share->outlet;
	int is_wanted = !total || total == PY.none ? 0 : outlet->traced ? 1 : tcgd_outlet_is_observed();
	if (is_wanted <= 0)
		return !is_wanted;
	int64_t outcome = tcgd_outlet_try(outlet, 0, total);
	return !outcome ||
	       succeeded(PY.PyObject_CallFunction(tcgd_known.on_input, "NOiOOL", tcgd_bridge_outcome(outcome),
						  outlet->call.whole, outlet->probe, total,
						  share->keys ? share->keys : PY.none, (long long)share->first_node));
}

static bool arrive(object *waiting, object *capsule, object *gradient, object *shape, int64_t node, int64_t slot);

static bool flush(object *waiting, object *capsule)
{
	OWNED *kept = hold(capsule);
	struct share *share = share_of(kept);
	OWNED *total = share->total;
	ssize_t place = share->is_waiting ? place_in(waiting, capsule) : -1;
	share->total = NULL;
	share->arrived = 0;
	share->is_waiting = false;
	bool fine = (place < 0 || !PY.PyList_SetSlice(waiting, place, place + 1, NULL)) && show(share, total);
	for (ssize_t i = 0; fine && share->outer && i < PY.PyList_Size(share->outer); i++)
		fine = arrive(waiting, PY.PyList_GetItem(share->outer, i), total ? total : PY.none, PY.none,
			      share->last_node, share->last_slot);
	return fine;
}

bool tcgd_shares_flush_after(object *waiting, int64_t sequence)
{
	for (;;) {
		object *latest = NULL;
		for (ssize_t i = 0; i < PY.PyList_Size(waiting); i++) {
			object *capsule = PY.PyList_GetItem(waiting, i);
			if (share_of(capsule)->first_node > (latest ? share_of(latest)->first_node : sequence))
				latest = capsule;
		}
		if (!latest)
			return true;
		if (!flush(waiting, latest))
			return false;
	}
}

object *tcgd_bridge_flush(object *self, object *const *arguments, ssize_t count)
{
	(void)self;
	if (count != 1)
		return misused();
	return tcgd_shares_flush_after(arguments[0], -1) ? hold(PY.none) : NULL;
}

static bool add_term(struct share *share, object *gradient, object *shape)
{
	OWNED *so_far = share->total;
	share->total = NULL;
	if (share->edges == 1 && shape == PY.none)
		share->total = hold(gradient);
	else
		share->total = PY.PyObject_CallFunction(tcgd_known.add_term, "OOOOi", share->outlet.call.whole,
							so_far ? so_far : PY.none, gradient, shape, share->edges);
	return share->total;
}

/** A child with an unused output waits for terms that never come. It is to be seen before the share that it feeds. */
static bool flush_inner(object *waiting, const struct share *outer)
{
	if (!tcgd_shares_flush_after(waiting, outer->last_node))
		return false;
	for (;;) {
		object *innermost = NULL;
		for (ssize_t i = 0; i < PY.PyList_Size(waiting); i++) {
			object *capsule = PY.PyList_GetItem(waiting, i);
			const struct share *share = share_of(capsule);
			if (share != outer && share->last_node == outer->last_node &&
			    share->last_slot == outer->last_slot &&
			    (!innermost || share->first_node > share_of(innermost)->first_node))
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
	struct share *share = share_of(capsule);
	if (gradient != PY.none && !add_term(share, gradient, shape))
		return false;
	share->last_node = node;
	share->last_slot = slot;
	if (++share->arrived >= share->edges)
		return flush_inner(waiting, share) && flush(waiting, capsule);
	bool was_waiting = share->is_waiting;
	share->is_waiting = true;
	return was_waiting || !PY.PyList_Append(waiting, capsule);
}

static bool receive(object *capsule, object *sequence, object *slot, object *shape, object *given)
{
	OWNED *gradients = PY.PySequence_Tuple(given);
	OWNED *waiting = gradients ? tcgd_outlet_serve(share_of(capsule)->outlet.state) : NULL;
	object *gradient = waiting ? item(gradients, number_of(slot)) : NULL;
	return gradient && arrive(waiting, capsule, gradient, shape, number_of(sequence), number_of(slot));
}

/** `self` is the share, the node's sequence number, the slot and the shape to give its gradient. */
static object *on_input_gradients(object *self, object *const *arguments, ssize_t count)
{
	return tcgd_outlet_finish(count == 2 &&
				  receive(item(self, 0), item(self, 1), item(self, 2), item(self, 3), arguments[0]));
}

static const struct method hook = { "tcgd_grad_in", on_input_gradients, METH_FASTCALL, NULL };

static bool add_key(struct share *share, object *edge)
{
	OWNED *slot = PY.PyTuple_Pack(2, item(edge, EDGE_TO), item(edge, EDGE_NUMBER));
	if (!slot || (!share->keys && !(share->keys = PY.PyList_New(0))))
		return false;
	return append(share->keys, CALL(tcgd_known.key_of_slot, slot));
}

object *tcgd_share_as_edge(object *capsule, object *edge)
{
	struct share *share = share_of(capsule);
	if (share->edges < MANY_EDGES || share->is_reshaped)
		return hold(edge);
	if (share->outer)
		return hold(PY.none);
	if (!(share->outer = PY.PyList_New(0)))
		return NULL;
	return PY.PyTuple_Pack(6, capsule, item(edge, EDGE_SLOT), item(edge, EDGE_TO), item(edge, EDGE_NUMBER),
			       item(edge, EDGE_SEQUENCE), item(edge, EDGE_LEAF));
}

bool tcgd_share_add_edge(object *capsule, object *edge, object *shape)
{
	struct share *share = share_of(capsule);
	share->edges++;
	if ((number_of(PY.PyDict_GetItem(tcgd_known.process, PY.names.wants)) & TCGD_WANT_OPS) && !add_key(share, edge))
		return false;
	share->is_reshaped |= shape != PY.none;
	OWNED *own_type = PY.PyObject_Type(capsule);
	if (has_type(item(edge, EDGE_NODE), own_type))
		return !PY.PyList_Append(share_of(item(edge, EDGE_NODE))->outer, capsule);
	OWNED *sequence = METHOD(item(edge, EDGE_NODE), _sequence_nr);
	OWNED *self = sequence ? PY.PyTuple_Pack(4, capsule, sequence, item(edge, EDGE_SLOT), shape) : NULL;
	return tcgd_outlet_register(item(edge, EDGE_NODE), PY.names.register_hook, &hook, self);
}
