/* The edges along the host's threads. */
#include "repl/analysis/trace/kinds.h"
#include "repl/analysis/trace/path.h"
#include "repl/analysis/trace/tree.h"

/** HolisticTraceAnalysis takes these calls to hold one lock, whichever thread makes them. */
static bool holds_lock(const struct path_graph *graph, const struct trace_event *event)
{
	return graph->hta &&
	       ANY(equals, event_name(graph->trace, event), "cudaLaunchKernel", "cudaMemcpyAsync", "cudaHostAlloc");
}

/** It also gives no weight to the time inside these. */
static bool is_weightless(const struct path_graph *graph, const struct trace_event *event)
{
	return graph->hta &&
	       ANY(equals, event_name(graph->trace, event), "cudaDeviceSynchronize", "cudaStreamSynchronize",
		   "cudaEventSynchronize", "cudaEventQuery", "cudaMemcpy", "cudaMemcpyAsync");
}

static bool has_nodes(const struct path_graph *graph, const struct trace_event *event)
{
	return is_kept(graph, event) && is_on_thread(event) &&
	       (event->category == CATEGORY_OPERATOR || event->category == CATEGORY_CALL ||
		is_data_loading(graph, event));
}

static void join_lock_holders(struct path_graph *graph)
{
	AUTO_ORDER nodes = { 0 }; /* each `tie` is a node */
	FOR_EACH_EVENT(event, graph->trace) {
		if (!has_nodes(graph, event) || !holds_lock(graph, event))
			continue;
		order_add(&nodes, (struct entry){ 0, event->start, start_node(graph, event), event });
		order_add(&nodes, (struct entry){ 0, event_end(event), end_node(graph, event), event });
	}
	order_sort(&nodes);
	for (size_t i = 0, first_start = 0; i < nodes.count; i++) {
		const struct entry *end = &nodes.entries[i];
		if (end->tie % 2 == 0)
			continue;
		for (size_t j = first_start == i ? i - 1 : first_start; j < i; j++) {
			const struct entry *other = &nodes.entries[j];
			path_graph_join(graph, (int32_t)other->tie, (int32_t)end->tie,
					other->event == end->event ? EDGE_SPAN : EDGE_DEPENDENCY, BOUND_HOST,
					end->event);
		}
		first_start = i + 1;
	}
}

/** A walk along one thread, which passes the start and the end of each span. */
struct walk {
	struct path_graph *graph;
	const struct tree *tree;
	int32_t last;                     /* node */
	int64_t clock;                    /* the time that its edges have reached */
	bool works;                       /* otherwise the thread only polls, and its pauses hold nothing up */
	const struct trace_event *loader; /* the open span that loads data */
};

/** The innermost annotation or Python call that lasts through the pause before a span. */
static const struct trace_event *span_around(const struct walk *walk, const struct trace_event *span, int64_t since)
{
	while (span && span->start > since)
		span = tree_parent(walk->graph->trace, walk->tree, span);
	return span;
}

/** `owner` is the innermost open span, or NULL between spans. */
static void walk_to(struct walk *walk, int32_t node, const struct trace_event *owner, int64_t time)
{
	struct path_graph *graph = walk->graph;
	int32_t last = walk->last;
	int64_t weight = later(time - walk->clock, 0);
	walk->last = node;
	walk->clock = graph->hta ? time : later(walk->clock, time);
	if (last == NONE || (holds_lock(graph, node_event(graph, last)) && holds_lock(graph, node_event(graph, node)) &&
			     !(last % 2 && node % 2 == 0)))
		return;
	if (owner ? node % 2 && is_weightless(graph, owner) : graph->hta || !walk->works)
		weight = 0;
	bool loads = graph->hta ? owner && is_data_loading(graph, owner) : walk->loader != NULL;
	const struct trace_event *charged =
		owner || !weight ? owner : span_around(walk, node_event(graph, node), time - weight);
	path_graph_add(graph, (struct edge){ .from = last,
					     .to = node,
					     .weight = weight,
					     .owner = charged ? event_place(graph->trace, charged) : NONE,
					     .type = owner ? EDGE_SPAN : EDGE_DEPENDENCY,
					     .bound = !owner  ? BOUND_BETWEEN_OPERATORS
						      : loads ? BOUND_DATA_LOADING
							      : BOUND_HOST });
}

/** The first of `spans` serve as the stack of open ones. */
static void walk_thread(struct path_graph *graph, const struct tree *tree, struct entry *spans, size_t count)
{
	struct walk walk = { .graph = graph, .tree = tree, .last = NONE, .clock = spans[0].time };
	for (size_t i = 0; i < count; i++)
		walk.works |= spans[i].event->category != CATEGORY_CALL || spans[i].event->partner != NONE;
	for (size_t i = 0, depth = 0; i <= count; i++) {
		const struct trace_event *next = i < count ? spans[i].event : NULL;
		for (; depth && !(next && is_nested(spans[depth - 1].event, next, graph->hta)); depth--) {
			const struct trace_event *open = spans[depth - 1].event;
			walk_to(&walk, end_node(graph, open), open,
				next && !graph->hta ? earlier(event_end(open), next->start) : event_end(open));
			walk.loader = walk.loader == open ? NULL : walk.loader;
		}
		if (!next)
			break;
		walk_to(&walk, start_node(graph, next), depth ? spans[depth - 1].event : NULL, next->start);
		walk.loader = !walk.loader && is_data_loading(graph, next) ? next : walk.loader;
		spans[depth++].event = next;
	}
}

void join_host_events(struct path_graph *graph)
{
	const struct trace *trace = graph->trace;
	AUTO_ORDER spans = { 0 };
	AUTO_TREE tree = { 0 };
	tree_build(graph->study, trace, &tree);
	/* The forward thread waits while autograd's works, so the two count as one. */
	int64_t forward = graph->hta ? only_thread_with(trace, "forward", NONE) : main_thread(trace, false);
	int64_t backward = forward == NONE ? NONE : only_thread_with(trace, "autograd", graph->hta ? NONE : forward);
	join_lock_holders(graph);
	FOR_EACH_EVENT(event, trace)
		if (has_nodes(graph, event))
			order_add_span(&spans, thread_of(event) == backward ? forward : thread_of(event), event);
	order_sort(&spans);
	for (size_t first = 0, end; first < spans.count; first = end) {
		end = order_group_end(&spans, first);
		walk_thread(graph, &tree, &spans.entries[first], end - first);
	}
}
