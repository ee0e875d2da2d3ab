/* The window of a critical path, and the weights of its graph. */
#include "repl/analysis/trace/path.h"
#include "repl/analysis/trace/tree.h"

const char *const edge_type_names[EDGE_TYPES] = { "span", "dependency", "sync", "launch", "gap" };
const char *const bound_names[BOUNDS] = { "host",    "between_operators", "data_loading",
					  "compute", "communication",     "memory",
					  "launch",  "kernel_gap",        "earlier_work",
					  "sync",    "unexplained" };

void path_graph_add(struct path_graph *graph, struct edge edge)
{
	edge.serial = (uint32_t)graph->count;
	*APPEND(graph->edges, graph->count) = edge;
}

void path_graph_join(struct path_graph *graph, int32_t from, int32_t to, enum edge_type type, enum bound bound,
		     const struct trace_event *owner)
{
	bool weighs = !graph->hta || (type != EDGE_DEPENDENCY && type != EDGE_SYNC);
	path_graph_add(graph,
		       (struct edge){ .from = from,
				      .to = to,
				      .type = type,
				      .bound = bound,
				      .owner = owner ? event_place(graph->trace, owner) : NONE,
				      .weight = weighs ? later(node_time(graph, to) - node_time(graph, from), 0) : 0 });
}

bool is_data_loading(const struct path_graph *graph, const struct trace_event *event)
{
	const char *text = graph->study->question->data_loading, *name = event_name(graph->trace, event);
	return text ? strstr(name, text) != NULL
		    : !graph->hta && event->category == CATEGORY_ANNOTATION && strstr(name, "DataLoader");
}

static struct interval find_window(const struct path_graph *graph)
{
	const struct question *question = graph->study->question;
	struct interval window = { INT64_MAX, INT64_MIN };
	int64_t count = 0;
	if (!question->annotation || !*question->annotation)
		return (struct interval){ INT64_MIN, INT64_MAX };
	FOR_EACH_EVENT(event, graph->trace) {
		if (!event->selected || (event->on_device && !graph->hta) ||
		    !strstr(event_name(graph->trace, event), question->annotation))
			continue;
		if (count >= question->instances.first && count < question->instances.end)
			window = (struct interval){ earlier(window.start, event->start),
						    later(window.end, event_end(event)) };
		count++;
	}
	if (count <= question->instances.first)
		study_fail(graph->study,
			   tcgd_error_new("%s has %jd spans with '%s' in their names, so there is no instance %jd",
					  graph->trace->path, (intmax_t)count, question->annotation,
					  (intmax_t)question->instances.first));
	return window;
}

/** The host's spans that start in the window, and what they launch. HolisticTraceAnalysis sees one kernel a call. */
static void keep_window(struct path_graph *graph, struct interval window)
{
	const struct trace *trace = graph->trace;
	FOR_EACH_EVENT(event, trace) {
		bool is_host = graph->hta ? event->stream == NONE && event->duration > 0 : is_on_thread(event);
		graph->kept[event_place(trace, event)] =
			is_host && event->selected && event->start >= window.start &&
			(event->start < window.end || (graph->hta && event->start == window.end));
	}
	FOR_EACH_EVENT(event, trace) {
		const struct trace_event *launch = event_launch(trace, event);
		if (event->selected && is_kept(graph, launch) &&
		    (!graph->hta || (event->is_work && event_partner(trace, launch) == event)))
			graph->kept[event_place(trace, event)] = true;
	}
}

static int by_ends(const void *a, const void *b)
{
	const struct edge *first = a, *second = b;
	return order_of(first->to, second->to) ?: order_of(first->from, second->from) ?: order_of(first->serial, second->serial);
}

/** Of two edges between the same nodes, the later stands. */
static void drop_replaced(struct path_graph *graph)
{
	size_t kept = 0;
	if (graph->count)
		qsort(graph->edges, graph->count, sizeof(*graph->edges), by_ends);
	for (size_t i = 0; i < graph->count; i++) {
		const struct edge *edge = &graph->edges[i];
		if (i + 1 == graph->count || edge[1].from != edge->from || edge[1].to != edge->to)
			graph->edges[kept++] = *edge;
	}
	graph->count = kept;
}

/**
 * A node waits for the last of its causes, so only that edge keeps its time; from the others it is slack. The heaviest
 * path is then as long as the time that passed.
 */
static void remove_slack(struct path_graph *graph)
{
	struct edge *binding = NULL;
	for (size_t i = 0; i < graph->count; i++) {
		struct edge *edge = &graph->edges[i];
		if (binding && binding->to == edge->to &&
		    node_time(graph, edge->from) <= node_time(graph, binding->from)) {
			edge->weight = 0;
			continue;
		}
		if (binding && binding->to == edge->to)
			binding->weight = 0;
		binding = edge;
	}
}

void path_graph_build(struct path_graph *graph)
{
	keep_window(graph, find_window(graph));
	join_host_events(graph);
	join_device_events(graph);
	drop_replaced(graph);
	if (!graph->hta)
		remove_slack(graph);
}
