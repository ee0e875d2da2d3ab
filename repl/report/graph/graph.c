#include "repl/report/graph/graph.h"

#include <string.h>

#include "repl/report/format.h"
#include "repl/report/table.h"

#define SHOWN_NODES 60
#define SHOWN_KERNELS 10
#define SHOWN_CHANGES 40

/** PyTorch names a pool by two numbers. */
static void add_pool(struct line *line, const json_t *graph)
{
	const json_t *pool = json_object_get(graph, "pool");
	if (json_array_size(pool) == 2)
		line_add(line, "(%" JSON_INTEGER_FORMAT ", %" JSON_INTEGER_FORMAT ")",
			 json_integer_value(json_array_get(pool, 0)), json_integer_value(json_array_get(pool, 1)));
}

static void add_site(struct line *line, const json_t *graph)
{
	const json_t *site = json_object_get(graph, "site");
	if (json_is_object(site))
		line_add(line, "%s:%jd", short_path(tcgd_json_get_text(site, "file")),
			 (intmax_t)tcgd_json_get_int(site, "line"));
}

static void add_state(struct line *line, const json_t *graph)
{
	bool bare = !tcgd_json_get_bool(graph, "covered") && !tcgd_json_is(graph, "state", "failed");
	line_add(line, "%s%s", tcgd_json_get_text(graph, "state"), bare ? ", not covered" : "");
}

static json_t *cell(const json_t *graph, void (*add)(struct line *, const json_t *))
{
	AUTO_LINE line = { 0 };
	add(&line, graph);
	return line.length ? tcgd_json_text(line.text) : json_null();
}

void report_graphs(const struct output *output, const json_t *listing)
{
	const json_t *rows = json_object_get(listing, "graphs");
	json_auto_t *table = json_array();
	bool ranked = false;
	FOR_EACH_ITEM(i, graph, rows) {
		json_t *row = json_copy(graph);
		ranked |= tcgd_json_get_int(graph, "rank") != 0;
		json_object_update_new(row, json_pack("{so so so sO sO sO sO}", "state", cell(graph, add_state), "pool",
						      cell(graph, add_pool), "captured", cell(graph, add_site), "nodes",
						      json_object_get(graph, "node_count"), "edges",
						      json_object_get(graph, "edge_count"), "kernels",
						      json_object_get(graph, "kernel_count"), "probes",
						      json_object_get(graph, "probe_count")));
		json_array_append_new(table, row);
	}
	if (!json_array_size(rows))
		say(output, "There are no graphs.");
	const char *columns = "rank,graph,device,<state,nodes,edges,kernels,probes,replays,<pool,<captured";
	report_rows(output, table, columns + (ranked ? 0 : strlen("rank,")));
	FOR_EACH_ITEM(i, graph, rows)
		if (json_object_get(graph, "problem"))
			say_in(output, STYLE_BAD, "%s", tcgd_json_get_text(graph, "problem"));
}

static void add_name(struct line *line, const json_t *graph)
{
	line_add(line, "%jd", (intmax_t)tcgd_json_get_int(graph, "graph"));
	if (tcgd_json_get_int(graph, "rank") > 0)
		line_add(line, " of rank %jd", (intmax_t)tcgd_json_get_int(graph, "rank"));
}

static void add_counts(struct line *line, const json_t *graph)
{
	line_add(line, "%s (%s of the program's, %s), %s", count_at(graph, "node_count", "node").text,
		 count_at(graph, "kernel_count", "kernel").text, count_at(graph, "probe_count", "probe").text,
		 count_at(graph, "edge_count", "edge").text);
}

static void say_heading(const struct output *output, const json_t *graph)
{
	AUTO_LINE line = { 0 };
	line_add(&line, "Graph ");
	add_name(&line, graph);
	line_add(&line, ", ");
	add_state(&line, graph);
	line_add(&line, ": ");
	add_counts(&line, graph);
	line_add(&line, ", %s", count_at(graph, "replays", "replay").text);
	line_say(&line, output, STYLE_STRONG);
	line_add(&line, "  Captured on device ");
	add_value(&line, json_object_get(graph, "device"), 0);
	line_add(&line, json_array_size(json_object_get(graph, "pool")) == 2 ? ", into pool " : "");
	add_pool(&line, graph);
	const json_t *site = json_object_get(graph, "site");
	const char *code = tcgd_json_get_text(site, "code");
	if (json_is_object(site)) {
		line_add(&line, ", at ");
		add_site(&line, graph);
		line_add(&line, " in %s%s%s", tcgd_json_get_text(site, "function"), *code ? ": " : "", code);
	}
	line_say(&line, output, STYLE_PLAIN);
}

static void say_rest(const struct output *output, size_t shown, size_t count)
{
	if (shown < count)
		say_in(output, STYLE_FAINT, "and %zu more, which --all shows", count - shown);
}

static void say_nodes(const struct output *output, const json_t *nodes, size_t most)
{
	json_auto_t *rows = json_array();
	for (size_t i = 0; i < json_array_size(nodes) && i < most; i++) {
		const json_t *node = json_array_get(nodes, i), *after = json_object_get(node, "after");
		AUTO_LINE ids = { 0 };
		FOR_EACH_ITEM(j, item, after)
			line_add(&ids, "%s%s", j ? ", " : "", json_string_value(item));
		json_array_append_new(rows, json_pack("{sO ss? sO}", "node", json_object_get(node, "id"), "after",
						      ids.text, "work", json_object_get(node, "text")));
	}
	report_rows(output, rows, "<node,<after,<work");
	say_rest(output, most, json_array_size(nodes));
}

static void say_kernels(const struct output *output, const json_t *kernels, size_t most)
{
	json_auto_t *rows = json_array();
	for (size_t i = 0; i < json_array_size(kernels) && i < most; i++) {
		const json_t *kernel = json_array_get(kernels, i);
		json_array_append_new(rows, json_pack("{sO sO}", "nodes", json_object_get(kernel, "nodes"), "kernel",
						      json_object_get(kernel, "text")));
	}
	report_rows(output, rows, "nodes,<kernel");
	say_rest(output, most, json_array_size(kernels));
}

void report_graph(const struct output *output, const json_t *details, bool all)
{
	say_heading(output, details);
	say_nodes(output, json_object_get(details, "nodes"), all ? SIZE_MAX : SHOWN_NODES);
	say_kernels(output, json_object_get(details, "kernels"), all ? SIZE_MAX : SHOWN_KERNELS);
}

void report_graph_diff(const struct output *output, const json_t *diff, bool all)
{
	const json_t *changes = json_object_get(diff, "changes");
	size_t count = json_array_size(changes), most = all ? SIZE_MAX : SHOWN_CHANGES;
	AUTO_LINE line = { 0 };
	for (int i = 0; i < 2; i++) {
		const json_t *graph = json_object_get(diff, i ? "now" : "was");
		line_add(&line, "%s graph ", i ? "+++" : "---");
		add_name(&line, graph);
		line_add(&line, ": ");
		add_counts(&line, graph);
		line_add(&line, json_is_object(json_object_get(graph, "site")) ? ", captured at " : "");
		add_site(&line, graph);
		line_say(&line, output, STYLE_STRONG);
	}
	for (size_t i = 0; i < count && i < most; i++) {
		const json_t *change = json_array_get(changes, i);
		const char *text = tcgd_json_get_text(change, "text");
		if (tcgd_json_is(change, "change", "added"))
			say_in(output, STYLE_GOOD, "+ %s", text);
		else if (tcgd_json_is(change, "change", "removed"))
			say_in(output, STYLE_BAD, "- %s", text);
		else
			say(output, "~ %s", text);
	}
	say_rest(output, most, count);
	if (!count)
		say(output, "They have the same nodes and edges. Addresses and kernels' arguments are not compared.");
}
