/* The descriptions of two CUDA graphs, as a board or a dump holds them, on a line each. */
#include <string.h>

#include "repl/analysis/graph/graphs.h"
#include "repl/report/graph/graph.h"
#include "tests/fuzz/fuzz.h"

/** Outside its quotes, a picture may hold only words and marks of our own. */
static void check_picture(const json_t *was, const json_t *now, const json_t *diff)
{
	TCGD_AUTO_FREE char *text = NULL;
	size_t size;
	struct output output = { .file = open_memstream(&text, &size) };
	dot_graphs(&output, was, now, diff);
	fclose(output.file);
	fputs(text, fuzz_terminal());
	bool quoted = false;
	int depth = 0;
	for (const char *at = text; *at; at++) {
		FUZZ_EXPECT(quoted ? *at != '\n'
				   : (*at >= 'a' && *at <= 'z') || strchr(" \n\"{}[]=;,_->", *at) != NULL);
		depth += quoted ? 0 : (*at == '{') - (*at == '}');
		quoted ^= *at == '"';
		at += quoted && *at == '\\';
	}
	FUZZ_EXPECT(!quoted && !depth);
}

FUZZ_TARGET(graph)
{
	TCGD_AUTO_FREE char *text = fuzz_text(data, size);
	char *second = text, *first = strsep(&second, "\n");
	struct graph_state states[] = { { .number = 1, .text = first }, { .number = 2, .text = second } };
	static struct target target, *targets[] = { &target };
	target.snapshot.graphs = states;
	target.snapshot.graph_count = TCGD_LENGTH(states);
	const struct run run = { .targets = targets, .target_count = 1 };
	const struct output output = { .file = fuzz_terminal(), .prefix = "" };
	json_auto_t *list = json_pack("{so}", "graphs", graphs_list(&run));
	report_graphs(&output, list);

	TCGD_CLEANUP(graph_clear) struct graph was = { 0 };
	TCGD_CLEANUP(graph_clear) struct graph now = { 0 };
	if (!fuzz_ok(graph_open(&run, -1, 1, &was)) || !fuzz_ok(graph_open(&run, -1, 2, &now)))
		return false;
	json_auto_t *before = graph_details(&was), *after = graph_details(&now), *diff = graph_diff(&was, &now);
	json_auto_t *none = graph_diff(&now, &now);
	FUZZ_EXPECT(before && after && diff && tcgd_json_get_bool(none, "same"));
	report_graph(&output, before, true);
	report_graph_diff(&output, diff, true);
	check_picture(before, after, diff);
	return true;
}
