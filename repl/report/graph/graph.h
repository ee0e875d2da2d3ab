/* CUDA graphs as text and in Graphviz's language, from the JSON of repl/analysis/graph/graphs.h. */
#pragma once

#include "repl/report/output.h"

/* graph.c. Without `all`, long lists are cut. */

void report_graphs(const struct output *output, const json_t *listing);
void report_graph(const struct output *output, const json_t *details, bool all);
void report_graph_diff(const struct output *output, const json_t *diff, bool all);

/* dot.c */

/** One graph's details or, given `diff`, two side by side, with the nodes that differ in colour. */
void dot_graphs(const struct output *output, const json_t *first, const json_t *second, const json_t *diff);
