/* A run's CUDA graphs, as the JSON that docs/formats.md describes. */
#pragma once

#include "repl/target/run.h"

/** A graph whose text has been read. Start from all zeros. */
struct graph {
	const struct target *target;
	const struct graph_state *state;
	json_t *facts;
	json_t *nodes; /* expanded; null if its structure is not known */
};

void graph_clear(struct graph *graph);
/**
 * Read a graph whose structure is known.
 * @param rank Or -1 for the process that queries are about.
 * @param number Or 0 for the process's only graph.
 */
struct tcgd_error *graph_open(const struct run *run, int64_t rank, int64_t number, struct graph *graph);

/** A summary of each graph of each process. */
json_t *graphs_list(const struct run *run);
json_t *graph_details(const struct graph *graph);
/** NULL if the comparison runs out of memory. */
json_t *graph_diff(const struct graph *was, const struct graph *now);
