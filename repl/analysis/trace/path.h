/* The graph in which a critical path is sought. Each event in it has a node for its start and one for its end. */
#pragma once

#include "repl/analysis/trace/order.h"

enum edge_type {
	EDGE_SPAN,       /* time inside an operator, a call or a kernel */
	EDGE_DEPENDENCY, /* from one of the host's spans to another */
	EDGE_SYNC,
	EDGE_LAUNCH,
	EDGE_GAP, /* between two kernels of a stream */
	EDGE_TYPES
};

/** What an edge's time is spent on. */
enum bound {
	BOUND_HOST,
	BOUND_BETWEEN_OPERATORS,
	BOUND_DATA_LOADING,
	BOUND_COMPUTE,
	BOUND_COMMUNICATION,
	BOUND_MEMORY,
	BOUND_LAUNCH,
	BOUND_KERNEL_GAP,
	BOUND_EARLIER_WORK, /* a wait for work that is not in the window */
	BOUND_SYNC,
	BOUND_UNEXPLAINED, /* a long gap on a stream, with no cause in the trace */
	BOUNDS
};

extern const char *const edge_type_names[EDGE_TYPES], *const bound_names[BOUNDS];

struct edge {
	int32_t from, to; /* nodes */
	int32_t owner;    /* the event that its time is put down to, or NONE */
	uint32_t serial;
	enum edge_type type;
	enum bound bound;
	int64_t weight;
};

struct path_graph {
	struct study *study;
	const struct trace *trace;
	bool hta;
	bool *kept; /* for each event, whether it is in the window */
	struct edge *edges;
	size_t count;
};

static inline int32_t start_node(const struct path_graph *graph, const struct trace_event *event)
{
	return 2 * event_place(graph->trace, event);
}

static inline int32_t end_node(const struct path_graph *graph, const struct trace_event *event)
{
	return start_node(graph, event) + 1;
}

static inline const struct trace_event *node_event(const struct path_graph *graph, int32_t node)
{
	return &graph->trace->events[node / 2];
}

static inline int64_t node_time(const struct path_graph *graph, int32_t node)
{
	return node % 2 ? event_end(node_event(graph, node)) : node_event(graph, node)->start;
}

static inline bool is_kept(const struct path_graph *graph, const struct trace_event *event)
{
	return event && graph->kept[event_place(graph->trace, event)];
}

/* path_graph.c */

/** Choose the window's events, and join them. */
void path_graph_build(struct path_graph *graph);
void path_graph_add(struct path_graph *graph, struct edge edge);
/** An edge that weighs the time between its nodes. With `hta`, dependencies and synchronisations weigh nothing. */
void path_graph_join(struct path_graph *graph, int32_t from, int32_t to, enum edge_type type, enum bound bound,
		     const struct trace_event *owner);
bool is_data_loading(const struct path_graph *graph, const struct trace_event *event);

/* path_host.c and path_device.c */

void join_host_events(struct path_graph *graph);
void join_device_events(struct path_graph *graph);

/* path_file.c */

struct tcgd_error *path_graph_save(const struct path_graph *graph, const char *path);
struct tcgd_error *path_graph_restore(struct path_graph *graph, const char *path);
