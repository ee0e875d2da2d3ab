/* Walking the part of the autograd graph that one call has built, to find the edges that leave it. */
#include "runtime/bridge/autograd.h"

/* The sequence number of a node that accumulates a leaf's gradient. */
#define LEAF (-1)

/** `seen` holds nodes, and the exits' nodes and slots. @return 1 if the key is new, 0 if not, or -1. */
static int mark_seen(struct walk *walk, object *key)
{
	int known = key ? PY.PySet_Contains(walk->seen, key) : -1;
	if (known)
		return known > 0 ? 0 : -1;
	return PY.PySet_Add(walk->seen, key) ? -1 : 1;
}

static bool visit_later(struct walk *walk, object *node)
{
	int is_new = mark_seen(walk, node);
	return is_new > 0 ? !PY.PyList_Append(walk->unvisited, node) : !is_new;
}

static bool is_base(object *source)
{
	return item(source, SOURCE_SHAPE) != PY.none;
}

/** The first input that an edge feeds; or else the first whose base it feeds; or null. */
static object *source_of(const struct walk *walk, object *edge)
{
	object *to = item(edge, EDGE_TO), *leaf = item(edge, EDGE_LEAF), *base = NULL;
	for (ssize_t i = 0, count = PY.PyList_Size(walk->sources); i < count; i++) {
		object *source = PY.PyList_GetItem(walk->sources, i), *target = item(source, SOURCE_TARGET);
		if (target != leaf &&
		    (target != to || number_of(item(source, SOURCE_NUMBER)) != number_of(item(edge, EDGE_NUMBER))))
			continue;
		if (!is_base(source))
			return source;
		base = base ? base : source;
	}
	return base;
}

/** `walked`: the edge does not come from a shortcut. */
static bool follow(struct walk *walk, object *edge, bool walked)
{
	object *source = source_of(walk, edge);
	int64_t sequence = number_of(item(edge, EDGE_SEQUENCE));
	if (walk->first <= sequence && sequence < walk->end && (!source || is_base(source)))
		return visit_later(walk, item(edge, EDGE_TO));
	if (walked && sequence == LEAF && PY.PyList_Append(walk->leaves, edge))
		return false;
	OWNED *key = PY.PyTuple_Pack(2, item(edge, EDGE_NODE), item(edge, EDGE_SLOT));
	int is_new = mark_seen(walk, key);
	if (is_new <= 0)
		return !is_new;
	return (!source || append(walk->fed, PY.PyTuple_Pack(2, edge, source))) && !PY.PyList_Append(walk->exits, edge);
}

static object *make_edge(object *node, ssize_t index, object *to, object *number)
{
	OWNED *slot = PY.PyLong_FromLongLong(index);
	OWNED *sequence = slot ? SEQUENCE_OF(to) : NULL;
	if (!sequence)
		return NULL;
	OWNED *leaf = number_of(sequence) == LEAF ? ATTRIBUTE(to, variable) : hold(PY.none);
	if (!leaf)
		PY.PyErr_Clear();
	return PY.PyTuple_Pack(6, node, slot, to, number, sequence, leaf ? leaf : PY.none);
}

/** The edge, with `to` as its node if that was `from`. */
static object *moved(object *edge, const object *from, object *to)
{
	if (item(edge, EDGE_NODE) != from)
		return hold(edge);
	return PY.PyTuple_Pack(6, to, item(edge, EDGE_SLOT), item(edge, EDGE_TO), item(edge, EDGE_NUMBER),
			       item(edge, EDGE_SEQUENCE), item(edge, EDGE_LEAF));
}

/** What the callers need of an exit, or None. They need an edge to a leaf only if that leaf is an input. */
static object *passed_on(const struct walk *walk, object *edge, object *sums)
{
	object *source = source_of(walk, edge), *leaf = item(edge, EDGE_LEAF);
	object *sum = source && !is_base(source) ? PY.PyDict_GetItem(sums, item(source, SOURCE_ROLE)) : NULL;
	if (sum)
		return tcgd_sum_as_edge(sum, edge);
	OWNED *identity = PY.PyLong_FromLongLong((intptr_t)leaf);
	int is_needed = !identity ? -1 : leaf == PY.none ? 1 : PY.PySet_Contains(walk->leaf_inputs, identity);
	return is_needed < 0 ? NULL : hold(is_needed ? edge : PY.none);
}

/*
 * Only the output node keeps a shortcut, so a graph that the caller discards dies at once, with its activations. None
 * stands there for the node itself, which would otherwise never die.
 */
bool tcgd_walk_leave_shortcut(const struct walk *walk, object *node, object *shortcuts, object *sums)
{
	OWNED *sequence = SEQUENCE_OF(node);
	OWNED *edges = sequence ? PY.PyList_New(0) : NULL;
	for (ssize_t i = 0; edges && i < PY.PyList_Size(walk->exits); i++) {
		OWNED *edge = passed_on(walk, PY.PyList_GetItem(walk->exits, i), sums);
		if (!edge || (edge != PY.none && !append(edges, moved(edge, node, PY.none))))
			return false;
	}
	object **kept = edges ? tcgd_node_shortcut(node) : NULL;
	if (!kept)
		return false;
	object *old = *kept;
	*kept = hold(edges);
	PY.Py_DecRef(old);
	return !PY.PySet_Add(shortcuts, sequence);
}

static object *take_shortcut(const struct walk *walk, object *node)
{
	OWNED *sequence = SEQUENCE_OF(node);
	object **kept = sequence && PY.PySet_Contains(walk->shortcuts, sequence) > 0 ? tcgd_node_shortcut(node) : NULL;
	object *shortcut = kept ? *kept : NULL;
	if (kept)
		*kept = NULL;
	return shortcut;
}

static bool visit(struct walk *walk, object *node)
{
	OWNED *shortcut = take_shortcut(walk, node);
	ssize_t count = shortcut ? PY.PyList_Size(shortcut) : 0;
	for (ssize_t i = 0; i < count; i++) {
		OWNED *edge = moved(PY.PyList_GetItem(shortcut, i), PY.none, node);
		if (!edge || !follow(walk, edge, false))
			return false;
	}
	if (shortcut || PY.PyErr_Occurred())
		return shortcut;
	OWNED *following = ATTRIBUTE(node, next_functions);
	count = following ? PY.PyTuple_Size(following) : -1;
	for (ssize_t slot = 0; slot < count; slot++) {
		object *to = item(item(following, slot), 0), *number = item(item(following, slot), 1);
		if (to == PY.none)
			continue;
		OWNED *edge = make_edge(node, slot, to, number);
		if (!edge || !follow(walk, edge, true))
			return false;
	}
	return count >= 0;
}

bool tcgd_walk_run(struct walk *walk, object *nodes)
{
	if (!(walk->unvisited = PY.PyList_New(0)) || !(walk->seen = PY.PySet_New(NULL)) ||
	    !(walk->exits = PY.PyList_New(0)) || !(walk->fed = PY.PyList_New(0)) || !(walk->leaves = PY.PyList_New(0)))
		return false;
	for (ssize_t i = 0; i < PY.PyList_Size(nodes); i++)
		if (!visit_later(walk, PY.PyList_GetItem(nodes, i)))
			return false;
	for (ssize_t i = 0; i < PY.PyList_Size(walk->unvisited); i++)
		if (!visit(walk, PY.PyList_GetItem(walk->unvisited, i)))
			return false;
	return !PY.PyErr_Occurred();
}

void tcgd_walk_clear(const struct walk *walk)
{
	object *owned[] = { walk->unvisited, walk->seen, walk->exits, walk->fed, walk->leaves };
	for (size_t i = 0; i < TCGD_LENGTH(owned); i++)
		PY.Py_DecRef(owned[i]);
}
