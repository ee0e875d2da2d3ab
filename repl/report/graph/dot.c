/* Graphs in Graphviz's language. Whatever a name holds, it stays inside its label and is drawn as it is. */
#include <string.h>

#include "repl/report/graph/graph.h"
#include "runtime/base/text.h"

#define WRAP 48

static void add_quoted(struct line *line, const char *text)
{
	TCGD_AUTO_FREE char *clean = insist(tcgd_text_clean(text, true));
	line_add(line, "\"");
	size_t column = 0;
	for (const char *at = clean; *at; at++) {
		size_t plain = strcspn(at, "\"\\& ");
		line_add(line, "%.*s", (int)plain, at);
		column += plain + 1;
		if (!*(at += plain))
			break;
		/* Graphviz reads HTML's entities even in a plain label. */
		if (*at != ' ')
			line_add(line, *at == '&' ? "&amp;" : "\\%c", *at);
		else
			line_add(line, column > WRAP ? "\\n" : " ");
		column = *at == ' ' && column > WRAP ? 0 : column;
	}
	line_add(line, "\"");
}

/** `side` tells two graphs' nodes apart. `colours` is by id, and may be null. Ids hold only digits and dots. */
static void draw_node(const struct output *output, const json_t *node, const char *side, const json_t *colours)
{
	const char *id = tcgd_json_get_text(node, "id"), *colour = tcgd_json_get_text(colours, id);
	TCGD_AUTO_FREE char *label = tcgd_text_format("%s: %s", id, tcgd_json_get_text(node, "text"));
	AUTO_LINE line = { 0 };
	line_add(&line, "  \"%s%s\" [label=", side, id);
	add_quoted(&line, label);
	if (json_object_get(node, "probe"))
		line_add(&line, ", shape=ellipse");
	if (*colour)
		line_add(&line, ", style=filled, fillcolor=%s", colour);
	say(output, "%s];", line_text(&line));
}

static size_t depth_of(const json_t *node)
{
	size_t depth = 0;
	for (const char *at = tcgd_json_get_text(node, "id"); *at; at++)
		depth += *at == '.';
	return depth;
}

static void draw(const struct output *output, const json_t *details, const char *side, const json_t *colours)
{
	const json_t *nodes = json_object_get(details, "nodes"), *edges = json_object_get(details, "edges");
	say(output, "  label=\"graph %jd\";", (intmax_t)tcgd_json_get_int(details, "graph"));
	FOR_EACH_ITEM(i, node, nodes) {
		size_t depth = depth_of(node), next = depth_of(json_array_get(nodes, i + 1));
		/* A child graph is a frame around its own node and those inside it. */
		if (next > depth)
			say(output, "  subgraph \"cluster_%s%s\" { label=\"\";", side, tcgd_json_get_text(node, "id"));
		draw_node(output, node, side, colours);
		for (; depth > next; depth--)
			say(output, "  }");
	}
	FOR_EACH_ITEM(i, edge, edges) {
		AUTO_LINE line = { 0 };
		line_add(&line, "  \"%s%s\" -> \"%s%s\"", side, tcgd_json_get_text(edge, "from"), side,
			 tcgd_json_get_text(edge, "to"));
		if (*tcgd_json_get_text(edge, "kind")) {
			line_add(&line, " [style=dashed, label=");
			add_quoted(&line, tcgd_json_get_text(edge, "kind"));
			line_add(&line, "]");
		}
		say(output, "%s;", line_text(&line));
	}
}

static void draw_side(const struct output *output, const json_t *details, const json_t *changes, const char *key,
		      const char *side)
{
	json_auto_t *colours = json_object();
	FOR_EACH_ITEM(i, change, changes) {
		const char *colour = tcgd_json_is(change, "change", "added")     ? "palegreen"
				     : tcgd_json_is(change, "change", "removed") ? "lightpink"
										 : "khaki";
		json_object_set_new(colours, tcgd_json_get_text(json_object_get(change, key), "id"),
				    json_string(colour));
	}
	say(output, "  subgraph cluster_%s {", key);
	draw(output, details, side, colours);
	say(output, "  }");
}

void dot_graphs(const struct output *output, const json_t *first, const json_t *second, const json_t *diff)
{
	say(output, "digraph {");
	say(output, "  labelloc=t;");
	say(output, "  node [shape=box];");
	if (diff) {
		draw_side(output, first, json_object_get(diff, "changes"), "was", "a");
		draw_side(output, second, json_object_get(diff, "changes"), "now", "b");
	} else {
		draw(output, first, "", NULL);
	}
	say(output, "}");
}
