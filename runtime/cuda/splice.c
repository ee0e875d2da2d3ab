#include "runtime/cuda/splice.h"

#include "runtime/cuda/graph_driver.h"

struct node {
	void *handle;
	bool is_ours;
	struct link *before, *after;
	size_t pass; /* the number of the last traversal that reached it */
};

struct link {
	struct node *node;
	struct link *next;
};

struct nodes {
	struct node **items;
	size_t count;
};

struct dag {
	void *graph;
	struct node *nodes; /* by handle, and then one that stands for the end of the capture */
	size_t count, pass;
	struct link *links;
	size_t link_count;
	struct nodes near, marked, sources; /* each has room for all */
};

static void clear_dag(const struct dag *dag)
{
	free(dag->nodes);
	free(dag->links);
	free(dag->near.items);
	free(dag->marked.items);
	free(dag->sources.items);
}

static struct node *find(const struct dag *dag, void *handle)
{
	return bsearch(&handle, dag->nodes, dag->count, sizeof(struct node), tcgd_graph_by_handle);
}

static void connect(struct dag *dag, struct node *from, struct node *to)
{
	if (!from || !to)
		return;
	struct link *pair = &dag->links[dag->link_count];
	dag->link_count += 2;
	pair[0] = (struct link){ to, from->after };
	pair[1] = (struct link){ from, to->before };
	from->after = &pair[0];
	to->before = &pair[1];
}

static struct tcgd_error *read_dag(struct dag *dag, const struct tcgd_capture *capture, void **last, size_t last_count)
{
	TCGD_AUTO_FREE void **handles = NULL;
	TCGD_CLEANUP(tcgd_graph_edges_clear) struct tcgd_graph_edges edges = { 0 };
	struct tcgd_error *error;
	if ((error = tcgd_graph_nodes(dag->graph, &handles, &dag->count)) ||
	    (error = tcgd_graph_edges(dag->graph, &edges)))
		return error;
	size_t room = dag->count + 1;
	if (!(dag->nodes = calloc(room, sizeof(struct node))) ||
	    !(dag->links = calloc(2 * (edges.count + last_count) + 1, sizeof(struct link))) ||
	    !(dag->near.items = calloc(room, sizeof(struct node *))) ||
	    !(dag->marked.items = calloc(room, sizeof(struct node *))) ||
	    !(dag->sources.items = calloc(room, sizeof(struct node *))))
		return tcgd_error_memory();
	for (size_t i = 0; i < dag->count; i++)
		dag->nodes[i].handle = handles[i];
	qsort(dag->nodes, dag->count, sizeof(struct node), tcgd_graph_by_handle);
	for (size_t i = 0; i < capture->own_count; i++) {
		struct node *node = find(dag, capture->own[i]);
		if (node)
			node->is_ours = true;
	}
	for (size_t i = 0; i < edges.count; i++)
		connect(dag, find(dag, edges.from[i]), find(dag, edges.to[i]));
	for (size_t i = 0; i < last_count; i++)
		connect(dag, find(dag, last[i]), &dag->nodes[dag->count]);
	return NULL;
}

enum relatives {
	SUCCESSORS, /* these two go on through tcgd's nodes only */
	PREDECESSORS,
	ANCESTORS
};

/** List some of a node's relatives. Each gets a new `pass`. */
static void walk(struct dag *dag, const struct node *start, enum relatives which, struct nodes *found)
{
	dag->pass++;
	found->count = 0;
	for (size_t i = 0; i <= found->count; i++) {
		const struct node *node = i ? found->items[i - 1] : start;
		if (i && !node->is_ours && which != ANCESTORS)
			continue;
		for (const struct link *link = which == SUCCESSORS ? node->after : node->before; link;
		     link = link->next) {
			if (link->node->pass != dag->pass)
				found->items[found->count++] = link->node;
			link->node->pass = dag->pass;
		}
	}
}

/** Whether a node is the last of a chain of tcgd's nodes. */
static bool ends_chain(const struct node *node)
{
	for (const struct link *link = node->after; link; link = link->next)
		if (link->node->is_ours)
			return false;
	return node->is_ours;
}

/** How many of a list are the program's; or how many of those the last walk() reached. */
static size_t count_program_nodes(const struct dag *dag, const struct nodes *nodes, bool in_last_walk)
{
	size_t count = 0;
	for (size_t i = 0; i < nodes->count; i++)
		count += !nodes->items[i]->is_ours && (!in_last_walk || nodes->items[i]->pass == dag->pass);
	return count;
}

/** Add an edge from a chain's end to each node that depends on all the program's nodes that the chain does. */
static struct tcgd_error *order_before_followers(struct dag *dag, struct node *end)
{
	walk(dag, end, PREDECESSORS, &dag->sources);
	size_t source_count = count_program_nodes(dag, &dag->sources, false), first = 0;
	if (!source_count)
		return NULL;
	while (dag->sources.items[first]->is_ours)
		first++;
	walk(dag, dag->sources.items[first], SUCCESSORS, &dag->near);
	for (size_t i = 0; i < dag->near.count; i++) {
		struct node *follower = dag->near.items[i];
		if (follower->is_ours || !follower->handle)
			continue;
		walk(dag, follower, PREDECESSORS, &dag->marked);
		if (end->pass == dag->pass || count_program_nodes(dag, &dag->sources, true) < source_count)
			continue;
		struct tcgd_error *error =
			TCGD_GRAPH_CU(GraphAddDependencies, dag->graph, &end->handle, &follower->handle, 1);
		if (error)
			return error;
	}
	return NULL;
}

/** Join each of tcgd's nodes whose predecessors are all joined. Launch order is a topological order. */
static struct tcgd_error *join(struct dag *dag, const struct tcgd_capture *capture, void *origin)
{
	walk(dag, &dag->nodes[dag->count], ANCESTORS, &dag->marked);
	for (size_t i = 0; i < capture->own_count; i++) {
		struct node *node = find(dag, capture->own[i]);
		bool is_due = node && node->pass != dag->pass;
		for (const struct link *link = is_due ? node->before : NULL; link; link = link->next)
			is_due &= link->node->pass == dag->pass;
		if (!is_due)
			continue;
		node->pass = dag->pass;
		struct tcgd_error *error = node->after ? NULL
						       : TCGD_GRAPH_CU(StreamUpdateCaptureDependencies, origin,
								       &node->handle, 1, CU_CAPTURE_ADD_DEPENDENCIES);
		if (error)
			return error;
	}
	return NULL;
}

struct tcgd_error *tcgd_capture_splice(const struct tcgd_capture *capture, void *origin)
{
	if (!capture->own_count)
		return NULL;
	TCGD_CONTEXT_GUARD(capture->gpu);
	TCGD_CLEANUP(clear_dag) struct dag dag = { 0 };
	void **last = NULL;
	size_t last_count = 0;
	int status = 0;
	struct tcgd_error *error;
	if ((error = tcgd_graph_driver_load()) ||
	    (error = tcgd_graph_capture_info(origin, &status, &dag.graph, &last, &last_count)) ||
	    status != CU_CAPTURE_ACTIVE || (error = read_dag(&dag, capture, last, last_count)) ||
	    (error = join(&dag, capture, origin)))
		return error;
	for (size_t i = 0; !error && i < capture->own_count; i++) {
		struct node *node = find(&dag, capture->own[i]);
		error = node && ends_chain(node) ? order_before_followers(&dag, node) : NULL;
	}
	return error;
}
