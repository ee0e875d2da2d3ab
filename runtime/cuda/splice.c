#include "runtime/cuda/splice.h"

#include "runtime/cuda/graph_driver.h"

struct node {
	void *handle;
	bool is_ours;
	struct link *before, *after;
	size_t pass; /* the last walk that has come here */
};

struct link {
	struct node *node;
	struct link *next;
};

struct nodes {
	struct node **items;
	size_t count;
};

struct shape {
	void *graph;
	struct node *nodes; /* by handle, and then one that stands for the end of the capture */
	size_t count, pass;
	struct link *links;
	size_t link_count;
	struct nodes near, marked, sources; /* each has room for all */
};

static void clear_shape(const struct shape *shape)
{
	free(shape->nodes);
	free(shape->links);
	free(shape->near.items);
	free(shape->marked.items);
	free(shape->sources.items);
}

static int by_handle(const void *a, const void *b)
{
	uintptr_t first = (uintptr_t)((const struct node *)a)->handle;
	uintptr_t second = (uintptr_t)((const struct node *)b)->handle;
	return (first > second) - (first < second);
}

static struct node *find(const struct shape *shape, void *handle)
{
	return bsearch(&(struct node){ .handle = handle }, shape->nodes, shape->count, sizeof(struct node), by_handle);
}

static void connect(struct shape *shape, struct node *from, struct node *to)
{
	if (!from || !to)
		return;
	struct link *pair = &shape->links[shape->link_count];
	shape->link_count += 2;
	pair[0] = (struct link){ to, from->after };
	pair[1] = (struct link){ from, to->before };
	from->after = &pair[0];
	to->before = &pair[1];
}

static struct tcgd_error *read_shape(struct shape *shape, const struct tcgd_capture *capture, void **last,
				     size_t last_count)
{
	TCGD_AUTO_FREE void **handles = NULL;
	TCGD_CLEANUP(tcgd_graph_edges_clear) struct tcgd_graph_edges edges = { 0 };
	struct tcgd_error *error;
	if ((error = tcgd_graph_nodes(shape->graph, &handles, &shape->count)) ||
	    (error = tcgd_graph_edges(shape->graph, &edges)))
		return error;
	size_t room = shape->count + 1;
	if (!(shape->nodes = calloc(room, sizeof(struct node))) ||
	    !(shape->links = calloc(2 * (edges.count + last_count) + 1, sizeof(struct link))) ||
	    !(shape->near.items = calloc(room, sizeof(struct node *))) ||
	    !(shape->marked.items = calloc(room, sizeof(struct node *))) ||
	    !(shape->sources.items = calloc(room, sizeof(struct node *))))
		return tcgd_error_memory();
	for (size_t i = 0; i < shape->count; i++)
		shape->nodes[i].handle = handles[i];
	qsort(shape->nodes, shape->count, sizeof(struct node), by_handle);
	for (size_t i = 0; i < capture->own_count; i++) {
		struct node *node = find(shape, capture->own[i]);
		if (node)
			node->is_ours = true;
	}
	for (size_t i = 0; i < edges.count; i++)
		connect(shape, find(shape, edges.from[i]), find(shape, edges.to[i]));
	for (size_t i = 0; i < last_count; i++)
		connect(shape, find(shape, last[i]), &shape->nodes[shape->count]);
	return NULL;
}

/** List the nodes on one side of a node, up to the first of the program's. They get a new pass's number. */
static void walk(struct shape *shape, const struct node *start, bool forward, struct nodes *found)
{
	shape->pass++;
	found->count = 0;
	for (size_t i = 0; i <= found->count; i++) {
		const struct node *node = i ? found->items[i - 1] : start;
		if (i && !node->is_ours)
			continue;
		for (const struct link *link = forward ? node->after : node->before; link; link = link->next) {
			if (link->node->pass != shape->pass)
				found->items[found->count++] = link->node;
			link->node->pass = shape->pass;
		}
	}
}

/** Whether a node is the last of a run of ours. */
static bool ends_run(const struct node *node)
{
	for (const struct link *link = node->after; link; link = link->next)
		if (link->node->is_ours)
			return false;
	return node->is_ours;
}

/** How many of a list are the program's; or how many of those the last walk has come to. */
static size_t count_theirs(const struct shape *shape, const struct nodes *nodes, bool in_last_walk)
{
	size_t count = 0;
	for (size_t i = 0; i < nodes->count; i++)
		count += !nodes->items[i]->is_ours && (!in_last_walk || nodes->items[i]->pass == shape->pass);
	return count;
}

/** Put the end of a run before each node that already follows all the program's nodes which the run follows. */
static struct tcgd_error *guard(struct shape *shape, struct node *end)
{
	walk(shape, end, false, &shape->sources);
	size_t source_count = count_theirs(shape, &shape->sources, false), first = 0;
	if (!source_count)
		return NULL;
	while (shape->sources.items[first]->is_ours)
		first++;
	walk(shape, shape->sources.items[first], true, &shape->near);
	for (size_t i = 0; i < shape->near.count; i++) {
		struct node *follower = shape->near.items[i];
		if (follower->is_ours || !follower->handle)
			continue;
		walk(shape, follower, false, &shape->marked);
		if (end->pass == shape->pass || count_theirs(shape, &shape->sources, true) < source_count)
			continue;
		struct tcgd_error *error =
			TCGD_GRAPH_CU(GraphAddDependencies, shape->graph, &end->handle, &follower->handle, 1);
		if (error)
			return error;
	}
	return NULL;
}

/** Give a new pass's number to every node that the end of the capture follows. */
static void mark_joined(struct shape *shape)
{
	struct nodes *found = &shape->marked;
	shape->pass++;
	found->items[0] = &shape->nodes[shape->count];
	found->count = 1;
	for (size_t i = 0; i < found->count; i++)
		for (const struct link *link = found->items[i]->before; link; link = link->next) {
			if (link->node->pass != shape->pass)
				found->items[found->count++] = link->node;
			link->node->pass = shape->pass;
		}
}

/** A node of ours counts as joined once all before it do. They come in the order of their launches. */
static struct tcgd_error *join(struct shape *shape, const struct tcgd_capture *capture, void *origin)
{
	mark_joined(shape);
	for (size_t i = 0; i < capture->own_count; i++) {
		struct node *node = find(shape, capture->own[i]);
		bool is_due = node && node->pass != shape->pass;
		for (const struct link *link = is_due ? node->before : NULL; link; link = link->next)
			is_due &= link->node->pass == shape->pass;
		if (!is_due)
			continue;
		node->pass = shape->pass;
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
	TCGD_VISIT(capture->station);
	TCGD_CLEANUP(clear_shape) struct shape shape = { 0 };
	void **last = NULL;
	size_t last_count = 0;
	int status = 0;
	struct tcgd_error *error;
	if ((error = tcgd_graph_driver_load()) ||
	    (error = tcgd_graph_capture_info(origin, &status, &shape.graph, &last, &last_count)) ||
	    status != CU_CAPTURE_ACTIVE || (error = read_shape(&shape, capture, last, last_count)) ||
	    (error = join(&shape, capture, origin)))
		return error;
	for (size_t i = 0; !error && i < capture->own_count; i++) {
		struct node *node = find(&shape, capture->own[i]);
		error = node && ends_run(node) ? guard(&shape, node) : NULL;
	}
	return error;
}
