/* A critical path's graph as a JSON file, one edge to a line, so that its weights can be edited. */
#include "repl/analysis/trace/path.h"
#include "repl/formats/trace/file.h"
#include "repl/formats/whole_file.h"

#define FORMAT "tcgd-critical-path"
#define FORMAT_VERSION 1

/** What ties the file to one trace, read in one way. */
static json_t *heading_of(const struct path_graph *graph)
{
	return json_pack("{ss si sI sO sI sb}", "format", FORMAT, "format_version", FORMAT_VERSION, "rank",
			 (json_int_t)graph->trace->rank, "origin_ns",
			 json_object_get(graph->study->answer, "origin_ns"), "spans", (json_int_t)graph->trace->count,
			 "hta", graph->hta);
}

static json_t *edge_json(const struct path_graph *graph, const struct edge *edge)
{
	const struct trace_event *owner = edge->owner == NONE ? NULL : &graph->trace->events[edge->owner];
	return json_pack("{sI sb sI sb ss ss so so so}", "from", (json_int_t)node_event(graph, edge->from)->index,
			 "from_end", edge->from % 2, "to", (json_int_t)node_event(graph, edge->to)->index, "to_end",
			 edge->to % 2, "type", edge_type_names[edge->type], "bound", bound_names[edge->bound],
			 "weight_us", micros(edge->weight), "owner", owner ? json_integer(owner->index) : json_null(),
			 "name", owner ? name_json(graph->trace, owner) : json_null());
}

static struct tcgd_error *write_graph(FILE *file, const void *argument)
{
	const struct path_graph *graph = argument;
	json_auto_t *heading = heading_of(graph);
	fputc('{', file);
	json_dumpf(heading, file, JSON_EMBED);
	fputs(", \"edges\": [", file);
	for (size_t i = 0; i < graph->count; i++) {
		json_auto_t *edge = edge_json(graph, &graph->edges[i]);
		fputs(i ? ",\n" : "\n", file);
		json_dumpf(edge, file, JSON_REAL_PRECISION(15));
	}
	fputs("\n]}\n", file);
	return NULL;
}

struct tcgd_error *path_graph_save(const struct path_graph *graph, const char *path)
{
	return whole_file_write(path, write_graph, graph);
}

static int against_index(const void *key, const void *item)
{
	return order_of(*(const int64_t *)key, ((const struct trace_event *)item)->index);
}

static int32_t read_event(const struct trace *trace, const struct token *edge, const char *key)
{
	struct token member = token_member(edge, key);
	int64_t index = token_integer(&member, NONE);
	const struct trace_event *event =
		trace->count ? bsearch(&index, trace->events, trace->count, sizeof(*event), against_index) : NULL;
	return event ? event_place(trace, event) : NONE;
}

static int32_t read_node(const struct trace *trace, const struct token *edge, const char *key, const char *end_key)
{
	struct token is_end = token_member(edge, end_key);
	int32_t place = read_event(trace, edge, key);
	return place == NONE ? NONE : 2 * place + token_is(&is_end, "true");
}

static int read_word(const struct token *edge, const char *key, const char *const *words, int count)
{
	struct token member = token_member(edge, key);
	while (count-- && !token_is(&member, words[count]))
		continue;
	return count;
}

static struct tcgd_error *read_edge(struct path_graph *graph, const struct piece *piece)
{
	const struct token *object = &piece->value, weight = token_member(object, "weight_us");
	int type = read_word(object, "type", edge_type_names, EDGE_TYPES),
	    bound = read_word(object, "bound", bound_names, BOUNDS);
	struct edge edge = { .from = read_node(graph->trace, object, "from", "from_end"),
			     .to = read_node(graph->trace, object, "to", "to_end"),
			     .owner = read_event(graph->trace, object, "owner") };
	if (edge.from == NONE || edge.to == NONE)
		return tcgd_error_new("edge %zu: 'from' and 'to' must be the indices of spans in %s", piece->index,
				      graph->trace->path);
	if (type < 0 || bound < 0)
		return tcgd_error_new("edge %zu: its '%s' is not known", piece->index, type < 0 ? "type" : "bound");
	if (!token_scaled(&weight, 3, &edge.weight) || edge.weight < 0)
		return tcgd_error_new("edge %zu: 'weight_us' must be a number that is not negative", piece->index);
	edge.type = (enum edge_type)type;
	edge.bound = (enum bound)bound;
	path_graph_add(graph, edge);
	return NULL;
}

/** Each member that agrees is struck from `heading`. */
static struct tcgd_error *read_member(json_t *heading, const struct piece *piece)
{
	TCGD_AUTO_FREE char *key = token_text(&piece->key);
	TCGD_AUTO_FREE char *value = token_text(&piece->value);
	const json_t *wanted = json_object_get(heading, key);
	TCGD_AUTO_FREE char *text =
		json_is_string(wanted) ? strdup(json_string_value(wanted)) : json_dumps(wanted, JSON_ENCODE_ANY);
	if (!text)
		return NULL;
	/* jq and JavaScript keep only a double's digits of the origin. */
	if (json_is_integer(wanted) && token_is_number(&piece->value) ? strtod(value, NULL) != json_number_value(wanted)
								      : strcmp(text, value) != 0)
		return tcgd_error_new("its '%s' is %.40s, not %s: give the traces and the --hta that it was saved with",
				      key, value, text);
	json_object_del(heading, key);
	return NULL;
}

struct tcgd_error *path_graph_restore(struct path_graph *graph, const char *path)
{
	AUTO_TRACE_FILE file = { 0 };
	json_auto_t *heading = heading_of(graph);
	const struct piece *piece;
	struct tcgd_error *error = trace_file_open(path, "edges", &file);
	while (!error && !(error = trace_file_next(&file, &piece)) && piece->kind != PIECE_END)
		error = piece->kind == PIECE_ITEM ? read_edge(graph, piece) : read_member(heading, piece);
	if (!error && file.is_cut)
		error = tcgd_error_new("it is cut off");
	if (!error && (json_object_size(heading) || !file.has_list))
		error = tcgd_error_new("it is not a graph from --save");
	return error ? tcgd_error_wrap(error, "%s", path) : NULL;
}
