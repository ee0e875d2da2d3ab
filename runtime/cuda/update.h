/* Updating an executable graph, and explaining the driver's refusal. */
#pragma once

#include "runtime/base/json.h"
#include "runtime/cuda/graph_driver.h"

struct tcgd_update {
	void *executable, *graph;
	int result; /* the CUresult, or 0 if the driver was not asked */
	struct cu_update_result refusal;
};

/** Call cuGraphExecUpdate(). The error names the CUresult. */
struct tcgd_error *tcgd_update_attempt(struct tcgd_update *update);
/** The name of a CUgraphExecUpdateResult. */
const char *tcgd_update_reason_name(int reason);

/** What is known of a graph. Either may be null. */
struct tcgd_known_graph {
	const json_t *structure, *probes;
};

/**
 * Explain CU_UPDATE_FAILURE, as the hazard that docs/formats.md describes. What cannot be read is left out.
 * @param was What the executable graph was made from, which the driver cannot tell.
 * @param probes The names of the new graph's probes, or NULL.
 * @return NULL if out of memory.
 */
json_t *tcgd_update_explain(const struct tcgd_update *update, struct tcgd_known_graph was, const json_t *probes);
