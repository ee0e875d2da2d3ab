/* A CUDA graph's nodes and edges, as the JSON that docs/formats.md calls its structure. */
#pragma once

#include "runtime/base/json.h"

/** Child graphs below this depth are left as single nodes. */
#define TCGD_GRAPH_MAX_DEPTH 32

/**
 * Describe a CUgraph, finished or still being captured. It only reads, and no other thread may change the graph.
 * @param[out] structure Set only on success.
 */
struct tcgd_error *tcgd_graph_describe(void *graph, json_t **structure);
/** The structure of a graph that holds only this CUgraphNode. */
struct tcgd_error *tcgd_graph_describe_node(void *node, json_t **structure);

/** Tell the name of one of tcgd's own CUfunctions, which a driver before 12.3 cannot. `name` is not copied. */
void tcgd_graph_name_kernel(void *function, const char *name);
