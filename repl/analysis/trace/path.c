/* The heaviest path through the graph, and what its time is spent on. */
#include "repl/analysis/trace/path.h"

#include "repl/analysis/trace/analyses.h"
#include "repl/analysis/trace/tally.h"

struct node {
	int64_t distance;  /* along the heaviest path that ends here */
	int32_t last_edge; /* of that path, or NONE */
	int32_t first_out; /* the edges that leave it are a list, through `next_out` */
	int32_t unmet;     /* edges into it that have not been followed yet */
	bool is_used;
};

struct search {
	const struct path_graph *graph;
	struct node *nodes;
	int32_t *next_out, *ready;
	size_t used;
};

/** Between equally heavy paths, take the one through the later cause. */
static bool is_better(const struct search *search, int64_t distance, int32_t node, int64_t best_distance, int32_t best)
{
	return best == NONE || distance > best_distance ||
	       (distance == best_distance && node_time(search->graph, node) > node_time(search->graph, best));
}

static size_t link_nodes(struct search *search)
{
	const struct path_graph *graph = search->graph;
	size_t ready = 0, count = 2 * graph->trace->count;
	for (size_t i = 0; i < count; i++)
		search->nodes[i] = (struct node){ .last_edge = NONE, .first_out = NONE };
	for (size_t i = 0; i < graph->count; i++) {
		struct node *from = &search->nodes[graph->edges[i].from], *to = &search->nodes[graph->edges[i].to];
		search->next_out[i] = from->first_out;
		from->first_out = (int32_t)i;
		from->is_used = to->is_used = true;
		to->unmet++;
	}
	for (size_t i = 0; i < count; i++) {
		search->used += search->nodes[i].is_used;
		if (search->nodes[i].is_used && !search->nodes[i].unmet)
			search->ready[ready++] = (int32_t)i;
	}
	return ready;
}

/** @return The node at which the heaviest path ends, or NONE. */
static int32_t find_heaviest(struct search *search)
{
	const struct path_graph *graph = search->graph;
	size_t ready = link_nodes(search);
	int32_t best = NONE;
	for (size_t i = 0; i < ready; i++) {
		int32_t place = search->ready[i];
		const struct node *node = &search->nodes[place];
		/* HolisticTraceAnalysis ends a path at its last edge that has weight. */
		if (best == NONE || node->distance > search->nodes[best].distance ||
		    (!graph->hta && is_better(search, node->distance, place, search->nodes[best].distance, best)))
			best = place;
		for (int32_t out = node->first_out; out != NONE; out = search->next_out[out]) {
			const struct edge *edge = &graph->edges[out];
			struct node *to = &search->nodes[edge->to];
			int64_t distance = node->distance + earlier(edge->weight, INT64_MAX - node->distance);
			if (is_better(search, distance, place, to->distance,
				      to->last_edge == NONE ? NONE : graph->edges[to->last_edge].from)) {
				to->distance = distance;
				to->last_edge = out;
			}
			if (!--to->unmet)
				search->ready[ready++] = edge->to;
		}
	}
	if (ready < search->used)
		study_fail(graph->study,
			   tcgd_error_new("the dependencies in %s form a cycle: `trace validate` may tell why",
					  graph->trace->path));
	else if (best != NONE && search->nodes[best].distance == INT64_MAX)
		study_fail(graph->study, tcgd_error_new("the path is longer than 290 years"));
	return graph->study->error ? NONE : best;
}

static json_t *owner_json(const struct path_graph *graph, const struct edge *edge)
{
	return edge->owner == NONE ? json_null() : name_json(graph->trace, &graph->trace->events[edge->owner]);
}

static void summarise(const struct path_graph *graph, const int32_t *path, size_t count, int64_t length, json_t *rank)
{
	struct study *study = graph->study;
	AUTO_TALLIES owners = { 0 };
	int64_t totals[BOUNDS] = { 0 };
	for (size_t i = 0; i < count; i++) {
		const struct edge *edge = &graph->edges[path[i]];
		totals[edge->bound] += edge->weight;
		if (!edge->weight)
			continue;
		struct tally *tally =
			tally_of_pair(&owners, edge->bound,
				      edge->owner == NONE ? NO_STRING : graph->trace->events[edge->owner].name, NULL);
		tally_add(tally, edge->weight);
		tally->sums[0] = path[i];
	}
	json_t *table = table_add(study, rank, "bounds");
	for (int i = 0; i < BOUNDS; i++)
		if (totals[i])
			row_add(study, table, "{ss so so}", "bound", bound_names[i], "total_us", micros(totals[i]),
				"percent", percent(totals[i], length));
	table_sort(table, "total_us");
	table = table_add(study, rank, "owners");
	for (size_t i = 0; i < owners.count; i++) {
		const struct edge *edge = &graph->edges[owners.items[i].sums[0]];
		row_add(study, table, "{so ss so so}", "name", owner_json(graph, edge), "bound",
			bound_names[edge->bound], "total_us", micros(owners.items[i].total), "percent",
			percent(owners.items[i].total, length));
	}
	table_sort(table, "total_us");
}

static void list_path(const struct path_graph *graph, const int32_t *path, size_t count, json_t *table)
{
	for (size_t i = 0; i < count; i++) {
		const struct edge *edge = &graph->edges[path[i]];
		row_add(graph->study, table, "{sI sI ss ss so so so}", "from",
			(json_int_t)node_event(graph, edge->from)->index, "to",
			(json_int_t)node_event(graph, edge->to)->index, "type", edge_type_names[edge->type], "bound",
			bound_names[edge->bound], "start_us", micros(node_time(graph, edge->from)), "weight_us",
			micros(edge->weight), "name", owner_json(graph, edge));
	}
}

/** A viewer ties an arrow to the span that holds its time, so one at an end is moved inside. */
static struct trace_anchor anchor_of(const struct path_graph *graph, int32_t node)
{
	const struct trace_event *event = node_event(graph, node);
	int64_t inwards = node % 2 ? earlier(later(event->duration, 0) / 2, MICROSECOND) : 0;
	return (struct trace_anchor){ event->pid, event->tid, node_time(graph, node) - inwards };
}

static void draw_path(const struct path_graph *graph, const int32_t *path, size_t count)
{
	struct trace_overlay *overlay = &graph->study->overlay;
	json_auto_t *args = json_pack("{si}", "critical", 1);
	for (size_t i = 0; i < count; i++) {
		const struct edge *edge = &graph->edges[path[i]];
		overlay_mark(overlay, node_event(graph, edge->from), args);
		overlay_mark(overlay, node_event(graph, edge->to), args);
		if (edge->type != EDGE_SPAN && edge->type != EDGE_GAP)
			overlay_add_arrow(overlay, "critical_path", edge_type_names[edge->type],
					  anchor_of(graph, edge->from), anchor_of(graph, edge->to));
	}
}

static void describe_path(struct search *search, int32_t last, json_t *rank)
{
	const struct path_graph *graph = search->graph;
	struct study *study = graph->study;
	int32_t *end = search->ready + search->used, *path = end, first = last;
	for (; first != NONE && search->nodes[first].last_edge != NONE; first = graph->edges[*path].from)
		*--path = search->nodes[first].last_edge;
	size_t count = (size_t)(end - path);
	int64_t length = count ? search->nodes[last].distance : 0;
	row_extend(study, rank, "{so so so sI sI}", "length_us", micros(length), "start_us",
		   count ? micros(node_time(graph, first)) : json_null(), "end_us",
		   count ? micros(node_time(graph, last)) : json_null(), "path_edges", (json_int_t)count, "graph_edges",
		   (json_int_t)graph->count);
	summarise(graph, path, count, length, rank);
	if (study_wants(study, "path"))
		list_path(graph, path, count, table_add(study, rank, "path"));
	if (study->question->wants_overlay)
		draw_path(graph, path, count);
}

void analyse_critical_path(struct study *study, const struct trace *trace, json_t *rank)
{
	const struct question *question = study->question;
	struct path_graph graph = { .study = study, .trace = trace, .hta = question->hta };
	study_expects_work(study, trace);
	graph.kept = new_array(trace->count, sizeof(*graph.kept));
	if (question->restore)
		study_fail(study, path_graph_restore(&graph, question->restore));
	else
		path_graph_build(&graph);
	TCGD_AUTO_FREE struct node *nodes = new_array(2 * trace->count, sizeof(*nodes));
	TCGD_AUTO_FREE int32_t *ready = new_array(2 * trace->count, sizeof(*ready));
	TCGD_AUTO_FREE int32_t *next_out = new_array(graph.count, sizeof(*next_out));
	struct search search = { &graph, nodes, next_out, ready, 0 };
	if (!study->error)
		describe_path(&search, find_heaviest(&search), rank);
	if (!study->error && question->save)
		study_fail(study, path_graph_save(&graph, question->save));
	free(graph.kept);
	free(graph.edges);
}
