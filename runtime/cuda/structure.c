#include "runtime/cuda/structure.h"

#include "runtime/cuda/describe.h"

#define PROBE_KERNEL "tcgd_probe_kernel"
#define REPLAY_KERNEL "tcgd_replay_kernel"

struct expansion {
	const json_t *kernels, *probes;
	size_t probes_met;
};

struct edge {
	size_t from, to;
	json_t *kind; /* or null */
};

bool tcgd_node_is_ours(const json_t *node)
{
	return tcgd_json_is(node, "kernel", PROBE_KERNEL) || tcgd_json_is(node, "kernel", REPLAY_KERNEL);
}

static bool take_index(const json_t *number, size_t count, size_t *index)
{
	*index = (size_t)json_integer_value(number);
	return json_is_integer(number) && *index < count;
}

static int by_tail(const void *a, const void *b)
{
	size_t first = ((const struct edge *)a)->from, second = ((const struct edge *)b)->from;
	return (first > second) - (first < second);
}

static struct tcgd_error *expand_edges(const json_t *stored, json_t *nodes)
{
	size_t count = json_array_size(stored);
	TCGD_AUTO_FREE struct edge *edges = calloc(count + 1, sizeof(*edges));
	if (!edges)
		return tcgd_error_memory();
	FOR_EACH_ITEM(i, edge, stored) {
		edges[i].kind = json_array_get(edge, 2);
		if (!take_index(json_array_get(edge, 0), json_array_size(nodes), &edges[i].from) ||
		    !take_index(json_array_get(edge, 1), json_array_size(nodes), &edges[i].to) ||
		    (edges[i].kind && !json_is_string(edges[i].kind)))
			return tcgd_error_new("edge %zu does not join two nodes", i);
	}
	qsort(edges, count, sizeof(*edges), by_tail);
	for (size_t i = 0; i < count; i++)
		if (json_array_append_new(json_object_get(json_array_get(nodes, edges[i].to), "after"),
					  json_pack("[IO?]", (json_int_t)edges[i].from, edges[i].kind)))
			return tcgd_error_memory();
	return NULL;
}

static struct tcgd_error *name_kernel(struct expansion *expansion, json_t *node)
{
	const json_t *number = json_object_get(node, "kernel");
	size_t index;
	if (!number || json_is_null(number))
		return NULL;
	if (!take_index(number, json_array_size(expansion->kernels), &index) ||
	    !json_is_string(json_array_get(expansion->kernels, index)))
		return tcgd_error_new("the kernel of node %s is not listed", tcgd_json_get_text(node, "id"));
	if (json_object_set(node, "kernel", json_array_get(expansion->kernels, index)))
		return tcgd_error_memory();
	json_t *probe = tcgd_json_is(node, "kernel", PROBE_KERNEL)
				? json_array_get(expansion->probes, expansion->probes_met++)
				: NULL;
	return json_is_string(probe) && json_object_set(node, "probe", probe) ? tcgd_error_memory() : NULL;
}

/** Append the nodes of `level`, which is the structure or the child graph whose id is `parent`. */
static struct tcgd_error *expand_level(struct expansion *expansion, const json_t *level, const char *parent, int depth,
				       json_t *nodes)
{
	const json_t *stored = json_object_get(level, "nodes"), *edges = json_object_get(level, "edges");
	if (!json_is_array(stored) || !json_is_array(edges))
		return tcgd_error_new("a graph lacks its list of nodes or of edges");
	if (depth > TCGD_GRAPH_MAX_DEPTH)
		return tcgd_error_new("child graphs are nested more than %d deep", TCGD_GRAPH_MAX_DEPTH);
	struct tcgd_error *error = NULL;
	for (size_t i = 0; !error && i < json_array_size(stored); i++) {
		json_t *source = json_array_get(stored, i), *type = json_object_get(source, "type");
		const char *dot = *parent ? "." : "";
		if (!json_is_string(type))
			return tcgd_error_new("node %s%s%zu has no type", parent, dot, i);
		json_t *node =
			json_pack("{so sO s[]}", "id", json_sprintf("%s%s%zu", parent, dot, i), "type", type, "after");
		if (json_array_append_new(nodes, node) || json_object_update_missing(node, source))
			return tcgd_error_memory();
		json_object_del(node, "edges");
		if ((error = name_kernel(expansion, node)) || !json_object_get(source, "nodes"))
			continue;
		error = json_object_set_new(node, "nodes", json_array())
				? tcgd_error_memory()
				: expand_level(expansion, source, tcgd_json_get_text(node, "id"), depth + 1,
					       json_object_get(node, "nodes"));
	}
	return error ? error : expand_edges(edges, nodes);
}

struct tcgd_error *tcgd_structure_expand(const json_t *structure, const json_t *probes, json_t **nodes)
{
	struct expansion expansion = { json_object_get(structure, "kernels"), probes, 0 };
	json_auto_t *expanded = json_array();
	struct tcgd_error *error =
		expanded ? expand_level(&expansion, structure, "", 0, expanded) : tcgd_error_memory();
	if (!error)
		*nodes = json_incref(expanded);
	return error;
}
