/* tcgd.h: updating a CUDA graph. */
#include <errno.h>

#include "runtime/api/api.h"
#include "runtime/cuda/describe.h"
#include "runtime/cuda/update.h"
#include "runtime/probe/graph/graphs.h"
#include "runtime/probe/session/debugger.h"
#include "runtime/probe/session/graphs.h"
#include "runtime/probe/session/stop.h"

/** What the board says of a graph or, with `updated`, of the one whose work it now does; or NULL. */
static json_t *facts_of(int number, bool updated)
{
	LOCK_RUNTIME(runtime);
	const struct graph *graph = updated ? tcgd_graph_to_run(number) : tcgd_graph_get(number);
	return graph && graph->text ? tcgd_json_load(graph->text) : NULL;
}

static json_t *explain(const struct tcgd_update *update, void *original, int target, int source)
{
	json_auto_t *was = facts_of(target, true), *now = facts_of(source, false), *structure = NULL;
	struct tcgd_known_graph known = { json_object_get(was, "structure"), json_object_get(was, "probes") };
	if (!json_is_object(known.structure) && original) {
		tcgd_error_free(tcgd_graph_describe(original, &structure));
		known.structure = structure;
	}
	return tcgd_update_explain(update, known, json_object_get(now, "probes"));
}

/** `*hazard` is set, for the caller to free, if the driver has refused. */
static struct tcgd_error *attempt(struct tcgd_update *update, void *original, int target, int source, char **hazard)
{
	struct tcgd_error *error = tcgd_update_attempt(update);
	json_auto_t *json = update->result == CU_UPDATE_FAILURE ? explain(update, original, target, source) : NULL;
	if (!json)
		return error;
	tcgd_error_free(error);
	*hazard = tcgd_json_dump(json, JSON_COMPACT);
	return tcgd_error_new("%s", tcgd_json_get_text(json, "text"));
}

int tcgd_hook_update_graph(void *executable, void *graph, void *original, int target, int source, char **hazard)
{
	struct tcgd_update update = { .executable = executable, .graph = graph };
	struct tcgd_error *error = attempt(&update, original, target, source, hazard);
	if (!error)
		tcgd_hook_graph_updated(target, source);
	return tcgd_api_result(error);
}

int tcgd_graph_update(struct CUgraphExec_st *executable, struct CUgraph_st *graph, struct CUgraph_st *original,
		      struct tcgd_update_failure *failure)
{
	int saved_errno = errno;
	struct tcgd_update update = { .executable = executable, .graph = graph };
	TCGD_AUTO_FREE char *hazard = NULL;
	struct tcgd_error *error = attempt(&update, original, 0, 0, &hazard);
	struct tcgd_update_failure found = { .size = sizeof(found), .result = update.result };
	if (update.result == CU_UPDATE_FAILURE) {
		found.reason = tcgd_update_reason_name(update.refusal.reason);
		found.node = update.refusal.node;
		found.from_node = update.refusal.from_node;
	}
	if (failure)
		tcgd_api_copy(failure, &found);
	if (hazard) {
		tcgd_api_start();
		if (tcgd_hook_poll() && tcgd_hook_graph_fault(0, "", false, hazard))
			tcgd_stop_without_python();
	}
	errno = saved_errno;
	return tcgd_api_result(error);
}
