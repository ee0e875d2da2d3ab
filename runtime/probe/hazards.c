/* `break graph`: what is wrong with a graph, whatever its values. */
#include "runtime/probe/graphs.h"

bool tcgd_stale_is_watched(const struct event *event)
{
	return event->cue && event->on_device && event->probe->plan.stale && event->probe->role <= TCGD_ROLE_GRAD_OUT;
}

bool tcgd_stale_may_fire(const struct runtime *runtime, const struct event *event)
{
	FOR_EACH_RULE(i, tcgd_stale_is_watched(event) ? event->probe->plan.stale : 0) {
		const struct cue *cue = event->cue;
		int64_t number = runtime->config.rules[i].rule.number;
		if (cue->unchanged + 1 < number && cue->unchanged + event->replay - cue->seen_in + 1 >= number &&
		    tcgd_rule_may_stop(runtime, (int)i, event->step))
			return true;
	}
	return false;
}

void tcgd_stale_judge(struct runtime *runtime, struct sighting *sighting)
{
	const struct event *event = sighting->event;
	const struct tcgd_summary *summary = &sighting->observation.digest.summary;
	struct cue *cue = event->cue;
	if (!tcgd_stale_is_watched(event) || !(summary->parts & TCGD_PART_FINGERPRINT) || !summary->numel)
		return;
	bool same = cue->seen_in && cue->seen_in + 1 == event->replay && cue->fingerprint == summary->fingerprint;
	cue->unchanged = same ? cue->unchanged + 1 : 0;
	cue->fingerprint = summary->fingerprint;
	cue->seen_in = event->replay;
	FOR_EACH_RULE(i, event->probe->plan.stale) {
		runtime->rules[i].counters.judged++;
		if (cue->unchanged + 1 == runtime->config.rules[i].rule.number && tcgd_rule_count_hit(runtime, (int)i))
			sighting->fired |= RULE_BIT(i);
		tcgd_rule_publish(runtime, (int)i);
	}
}

void tcgd_hook_graph_checked(void)
{
	LOCK_RUNTIME(runtime);
	FOR_EACH_RULE(i, runtime->awake ? tcgd_rules_of_kind(runtime, TCGD_RULE_GRAPH) : 0) {
		runtime->rules[i].counters.judged++;
		tcgd_rule_publish(runtime, (int)i);
	}
}

bool tcgd_hook_graph_fault(int number, const char *hazard)
{
	LOCK_RUNTIME(runtime);
	uint64_t fired = 0;
	if (runtime->board.header)
		tcgd_config_refresh(runtime);
	json_auto_t *json = runtime->awake ? tcgd_json_load(hazard) : NULL;
	FOR_EACH_RULE(i, json ? tcgd_rules_of_kind(runtime, TCGD_RULE_GRAPH) : 0) {
		runtime->rules[i].counters.hits++;
		tcgd_rule_publish(runtime, (int)i);
		if (!runtime->rules[i].stopped || !(runtime->config.first_only || runtime->orphaned))
			fired |= RULE_BIT(i);
	}
	const struct graph *graph = tcgd_graph_get(runtime, number);
	if (!fired || !tcgd_hit_open_hazard(runtime, tcgd_json_get_text(json, "probe"), fired))
		return false;
	json_t *stop = tcgd_hit_current()->stop;
	if (graph) {
		json_object_set_new(stop, "graph", json_integer(graph->number));
		if (tcgd_json_get_bool(json, "before_replay"))
			json_object_set_new(stop, "replay", json_integer((json_int_t)graph->replays + 1));
	}
	json_object_del(json, "probe");
	json_object_del(json, "before_replay");
	json_object_set(stop, "hazard", json);
	return true;
}
