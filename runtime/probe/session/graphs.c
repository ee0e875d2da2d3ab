#include "runtime/probe/session/graphs.h"

#include "runtime/probe/graph/graphs.h"
#include "runtime/probe/graph/replay.h"
#include "runtime/probe/session/debugger.h"
#include "runtime/probe/state/rules.h"
#include "runtime/probe/stop/hit.h"

int tcgd_hook_replay(int number, int within, int waited)
{
	LOCK_RUNTIME(runtime);
	struct graph *graph = runtime->board.header ? tcgd_graph_to_run(number) : NULL;
	if (!graph)
		return TCGD_REPLAY_FREE;
	/* Only the hooks may wake the runtime: they first retire the nodes whose tensors have been freed. */
	if (runtime->awake)
		tcgd_config_refresh(runtime);
	return tcgd_graph_replay(runtime, graph, within, waited);
}

void tcgd_hook_graph_checked(void)
{
	LOCK_RUNTIME(runtime);
	tcgd_rules_count_judged(runtime, tcgd_rules_of_kind(runtime, TCGD_RULE_GRAPH));
}

bool tcgd_hook_graph_fault(int number, const char *probe, bool before_replay, const char *hazard)
{
	LOCK_RUNTIME(runtime);
	uint64_t fired = 0;
	if (runtime->board.header)
		tcgd_config_refresh(runtime);
	FOR_EACH_RULE(i, tcgd_rules_of_kind(runtime, TCGD_RULE_GRAPH)) {
		runtime->rules[i].counters.hits++;
		tcgd_rule_publish(runtime, (int)i);
		if (!runtime->rules[i].stopped || !(runtime->config.first_only || runtime->debugger_gone))
			fired |= RULE_BIT(i);
	}
	const struct graph *graph = tcgd_graph_get(number);
	struct hit *hit = fired ? tcgd_hit_open(runtime, *probe ? probe : NULL, NULL, fired) : NULL;
	if (!hit)
		return false;
	hit->graph = graph ? graph->number : 0;
	hit->observation.replay = graph && before_replay ? (int64_t)graph->replays + 1 : 0;
	tcgd_hit_detail(hit, "hazard", tcgd_json_load(hazard));
	return true;
}
