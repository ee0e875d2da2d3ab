/* grad_in probes: a hook after each node that sends a gradient to some call's input. */
#include "runtime/bridge/autograd.h"
#include "runtime/probe/hooks.h"

/** In a capsule. */
struct share {
	struct outlet outlet;
	int64_t first_node;
	int edges, arrived;
	int64_t last_node, last_slot; /* the edge of the latest term */
	object *total;                /* of what has arrived, or null */
	object *keys;                 /* a list of where it goes, under `probe --ops`; or null */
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

static bool flush(object *waiting, object *capsule)
{
	OWNED *kept = hold(capsule);
	struct share *share = share_of(kept);
	const struct outlet *outlet = &share->outlet;
	OWNED *total = share->total;
	share->total = NULL;
	share->arrived = 0;
	ssize_t place = place_in(waiting, capsule);
	if (place >= 0 && PY.PyList_SetSlice(waiting, place, place + 1, NULL))
		return false;
	int is_wanted = !total || total == PY.none ? 0 : outlet->traced ? 1 : tcgd_outlet_is_observed();
	if (is_wanted <= 0)
		return !is_wanted;
	int64_t outcome = tcgd_outlet_try(outlet, 0, total);
	return !outcome ||
	       succeeded(PY.PyObject_CallFunction(tcgd_known.on_input, "NOiOOL", tcgd_bridge_outcome(outcome),
						  outlet->call.whole, outlet->probe, total,
						  share->keys ? share->keys : PY.none, (long long)share->first_node));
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

static bool receive(object *capsule, object *sequence, object *slot, object *shape, object *given)
{
	struct share *share = share_of(capsule);
	OWNED *gradients = PY.PySequence_Tuple(given);
	OWNED *waiting = gradients ? tcgd_outlet_serve(share->outlet.state) : NULL;
	object *gradient = waiting ? item(gradients, number_of(slot)) : NULL;
	if (!gradient || (gradient != PY.none && !add_term(share, gradient, shape)))
		return false;
	share->last_node = number_of(sequence);
	share->last_slot = number_of(slot);
	if (++share->arrived >= share->edges)
		return flush_inner(waiting, share) && flush(waiting, capsule);
	return place_in(waiting, capsule) >= 0 || !PY.PyList_Append(waiting, capsule);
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

bool tcgd_share_add_edge(object *capsule, object *edge, object *shape)
{
	struct share *share = share_of(capsule);
	share->edges++;
	if ((number_of(PY.PyDict_GetItem(tcgd_known.process, PY.names.wants)) & TCGD_WANT_OPS) && !add_key(share, edge))
		return false;
	OWNED *sequence = METHOD(item(edge, EDGE_NODE), _sequence_nr);
	OWNED *self = sequence ? PY.PyTuple_Pack(4, capsule, sequence, item(edge, EDGE_SLOT), shape) : NULL;
	return tcgd_outlet_register(item(edge, EDGE_NODE), PY.names.register_hook, &hook, self);
}
