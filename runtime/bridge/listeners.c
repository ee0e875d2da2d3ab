/* grad_out probes: one hook before each node that has made some call's output. */
#include <string.h>

#include "runtime/bridge/autograd.h"

/** An in-place operation cuts a view's node out of the graph. So a second listener stands in for it on the base's. */
struct pair {
	int users;
	bool heard; /* by the view's own */
};

struct listener {
	struct outlet outlet;
	int number;
	struct pair *pair;
	object *shape; /* null unless it stands in */
};

/** A capsule in the node's metadata. */
struct audience {
	int64_t sequence;
	struct listener *listeners; /* the last hears first */
	size_t count;
	object *keepsake;
};

static void clear_listener(const struct listener *listener)
{
	tcgd_outlet_clear(&listener->outlet);
	PY.Py_DecRef(listener->shape);
	if (listener->pair && !--listener->pair->users)
		free(listener->pair);
}

static void destroy(object *capsule)
{
	struct audience *audience = PY.PyCapsule_GetPointer(capsule, NULL);
	for (size_t i = 0; i < audience->count; i++)
		clear_listener(&audience->listeners[i]);
	PY.Py_DecRef(audience->keepsake);
	free(audience->listeners);
	free(audience);
}

/** `*scanned` is the gradient of the last observation, if no code has run since. */
static bool hear(const struct listener *listener, object *gradient, object **scanned)
{
	const struct outlet *outlet = &listener->outlet;
	bool is_heard = listener->shape && listener->pair->heard;
	if (listener->pair)
		listener->pair->heard = !listener->shape;
	if (is_heard || gradient == PY.none)
		return true;
	if (listener->shape) {
		*scanned = NULL;
		return succeeded(PY.PyObject_CallFunction(tcgd_known.stand_in, "OiiOO", outlet->call.whole,
							  outlet->probe, listener->number, gradient, listener->shape));
	}
	unsigned flags = gradient == *scanned ? TCGD_HOOK_SAME : 0;
	int64_t outcome = tcgd_outlet_try(outlet, flags, gradient);
	*scanned = gradient;
	return !outcome || succeeded(PY.PyObject_CallFunction(tcgd_known.on_output, "NOiiOI",
							      tcgd_bridge_outcome(outcome), outlet->call.whole,
							      outlet->probe, listener->number, gradient, flags));
}

static bool tell(const struct audience *audience, object *given)
{
	int is_observed = audience->count ? tcgd_outlet_is_observed() : 0;
	if (is_observed <= 0)
		return !is_observed;
	OWNED *gradients = PY.PySequence_Tuple(given);
	OWNED *waiting = gradients ? tcgd_outlet_serve(audience->listeners[0].outlet.state) : NULL;
	bool fine = waiting && tcgd_shares_flush_after(waiting, audience->sequence);
	object *scanned = NULL;
	for (size_t i = audience->count; fine && i--;) {
		struct listener listener = audience->listeners[i];
		object *gradient = item(gradients, listener.number);
		fine = gradient && hear(&listener, gradient, &scanned);
	}
	return fine;
}

static object *on_output_gradients(object *capsule, object *const *arguments, ssize_t count)
{
	return tcgd_outlet_finish(count == 1 && tell(PY.PyCapsule_GetPointer(capsule, NULL), arguments[0]));
}

static const struct method hook = { "tcgd_grad_out", on_output_gradients, METH_FASTCALL, NULL };

static struct audience *audience_of(object *node)
{
	OWNED *metadata = ATTRIBUTE(node, metadata);
	object *known = metadata ? PY.PyDict_GetItem(metadata, PY.names.tcgd) : NULL;
	if (known || !metadata)
		return known ? PY.PyCapsule_GetPointer(known, NULL) : NULL;
	struct audience *audience = calloc(1, sizeof(*audience));
	OWNED *capsule = audience ? PY.PyCapsule_New(audience, NULL, destroy) : PY.PyErr_NoMemory();
	if (!audience || !capsule) {
		free(audience);
		return NULL;
	}
	audience->sequence = take_number(METHOD(node, _sequence_nr));
	if (PY.PyErr_Occurred() || !tcgd_outlet_register(node, PY.names.register_prehook, &hook, capsule) ||
	    PY.PyDict_SetItem(metadata, PY.names.tcgd, capsule))
		return NULL;
	return audience;
}

object **tcgd_node_keepsake(object *node)
{
	struct audience *audience = audience_of(node);
	return audience ? &audience->keepsake : NULL;
}

object *tcgd_bridge_move_listeners(object *self, object *const *arguments, ssize_t count)
{
	(void)self;
	if (count != 2)
		return misused();
	struct audience *from = PY.PyCapsule_GetPointer(arguments[0], NULL);
	struct audience *to = from ? audience_of(arguments[1]) : NULL;
	if (!to)
		return NULL;
	for (; from->count; to->count++) {
		if (!tcgd_array_extend(&to->listeners, to->count, sizeof(*to->listeners)))
			return PY.PyErr_NoMemory();
		memmove(to->listeners + 1, to->listeners, to->count * sizeof(*to->listeners));
		to->listeners[0] = from->listeners[--from->count];
	}
	return hold(PY.none);
}

/** A stand-in without a shape only notes a gap in its probe, so a base that outlives its views needs just one. */
static struct listener *superseded(const struct audience *audience, int probe, int number)
{
	for (size_t i = 0; i < audience->count; i++) {
		struct listener *old = &audience->listeners[i];
		if (old->shape == PY.none && old->pair->users == 1 && old->outlet.probe == probe &&
		    old->number == number)
			return old;
	}
	return NULL;
}

static bool add(const struct outlet *outlet, object *node, object *number, struct pair *pair, object *shape)
{
	struct audience *audience = audience_of(node);
	if (!audience)
		return false;
	int slot = (int)number_of(number);
	struct listener *listener = shape == PY.none ? superseded(audience, outlet->probe, slot) : NULL, old = { 0 };
	if (listener)
		old = *listener;
	else if ((listener = tcgd_array_extend(&audience->listeners, audience->count, sizeof(*listener))))
		audience->count++;
	else
		return PY.PyErr_NoMemory();
	*listener = (struct listener){ tcgd_outlet_copy(outlet), slot, pair, hold(shape) };
	if (pair)
		pair->users++;
	clear_listener(&old);
	return true;
}

bool tcgd_listen(const struct outlet *outlet, object *node, object *number, const struct view_base *base)
{
	if (!base)
		return add(outlet, node, number, NULL, NULL);
	struct pair *pair = calloc(1, sizeof(*pair));
	if (!pair)
		return PY.PyErr_NoMemory();
	if (!add(outlet, node, number, pair, NULL)) {
		free(pair);
		return false;
	}
	return add(outlet, base->node, base->number, pair, base->shape);
}
