#include "repl/analysis/ranks/ranks.h"

#include "repl/analysis/tensor/verdict.h"

/* Whoever sends a step last compares it, and that may be another launcher's rank. */
#define STEPS_COMPARED_ELSEWHERE 2

static const char *state_of(const struct run *run, const struct target *target)
{
	if (target->cut_off)
		return "incomplete";
	if (target->latest && stop_is_present(target->latest))
		return stop_is_pause(target->latest) ? "paused" : "stopped";
	if (run->state == RUN_STORED)
		return run->stored ? "not halted" : "complete";
	return target_is_alive(target) ? "running" : run->detached ? "detached" : "ended";
}

static json_t *row_of(const struct run *run, const struct target *target)
{
	const struct snapshot *snapshot = &target->snapshot;
	const struct probe_state *last = snapshot_last_probe(snapshot);
	const json_t *stop = target->latest ? target->latest->json : NULL;
	return json_pack("{si si so so ss so so sO? sb}", "rank", snapshot->rank, "count", 1, "part",
			 tcgd_json_text(target->part), "pid", tcgd_json_optional(snapshot->pid ? snapshot->pid : -1),
			 "state", state_of(run, target), "step", tcgd_json_optional(last ? last->last.step : -1),
			 "probe", last ? tcgd_json_text(last->name) : json_null(), "stop",
			 json_object_get(stop, "number"), "current", target == run_focus(run));
}

static void insert(json_t *rows, json_t *row)
{
	size_t place = json_array_size(rows);
	while (place && tcgd_json_get_int(json_array_get(rows, place - 1), "rank") > tcgd_json_get_int(row, "rank"))
		place--;
	json_array_insert_new(rows, place, row);
}

static size_t count_consecutive(const json_t *ranks, size_t start)
{
	json_int_t first = json_integer_value(json_array_get(ranks, start));
	size_t count = 1;
	while (start + count < json_array_size(ranks) &&
	       json_integer_value(json_array_get(ranks, start + count)) == first + (json_int_t)count)
		count++;
	return count;
}

json_t *ranks_table(const struct run *run)
{
	json_t *rows = json_array();
	json_auto_t *missing = run_missing_ranks(run);
	for (size_t i = 0, count; i < json_array_size(missing); i += count) {
		count = count_consecutive(missing, i);
		insert(rows, json_pack("{sO sI sn sn ss sn sn sn sb}", "rank", json_array_get(missing, i), "count",
				       (json_int_t)count, "part", "pid", "state", "missing", "step", "probe", "stop",
				       "current", false));
	}
	for (size_t i = 0; i < run->target_count; i++)
		insert(rows, row_of(run, run->targets[i]));
	return rows;
}

/** How far any rank has come. */
static struct tcgd_replicas find_progress(const struct run *run)
{
	struct tcgd_replicas reached = { 0 };
	for (size_t i = 0; i < run->target_count; i++) {
		const struct tcgd_replicas *own = &run->targets[i]->snapshot.replicas;
		reached.sent = own->sent > reached.sent ? own->sent : reached.sent;
		reached.judged = own->judged > reached.judged ? own->judged : reached.judged;
	}
	return reached;
}

/** The rank that comes last judges a step. */
static json_t *doubt_layout(const struct run *run)
{
	struct tcgd_replicas reached = find_progress(run);
	int64_t allowed = run->state == RUN_ACTIVE || run->detached ? STEPS_COMPARED_ELSEWHERE : 0;
	if (reached.sent - reached.judged <= allowed || run->stops_seen)
		return NULL;
	return tcgd_json_format("nothing is known to have been compared from step %jd on: %s", (intmax_t)reached.judged,
				"some rank did not send its part, or the job's store did not answer");
}

static json_t *doubt_drift(const struct run *run, const struct tcgd_board_rule *entry)
{
	struct tcgd_rule_counters counters;
	struct tcgd_replicas reached = find_progress(run);
	if (!coverage_rule_counters(run, entry->rule.id, &counters) || counters.hits)
		return NULL;
	if (!run_world(run).size)
		return json_string("the program is not a torch.distributed job of several ranks");
	if (!reached.sent)
		return json_string(entry->pattern[0] ? "no optimizer updated a parameter that matches and has replicas"
						     : "no optimizer updated a parameter that DDP or a DTensor "
						       "replicates; a pattern, such as *, names other replicas");
	int64_t allowed =
		run->state == RUN_ACTIVE || run->detached || run_is_shared(run) ? STEPS_COMPARED_ELSEWHERE : 0;
	if (reached.judged && (reached.sent - reached.judged <= allowed || run->stops_seen))
		return counters.judged ? NULL : json_string("no parameter that it matches has replicas");
	return tcgd_json_format("nothing was compared from step %jd on: a replica sent no fingerprints, or the job's "
				"store did not answer",
				(intmax_t)reached.judged);
}

void ranks_examine(const struct run *run, const struct tcgd_config *config, json_t *doubts, json_t *notes)
{
	json_auto_t *missing = run_missing_ranks(run);
	if (json_array_size(missing))
		json_array_append_new(notes,
				      tcgd_json_format("%zu of the job's %d ranks %s not probed here, such as rank "
						       "%" JSON_INTEGER_FORMAT,
						       json_array_size(missing), run_world(run).size,
						       json_array_size(missing) == 1 ? "was" : "were",
						       json_integer_value(json_array_get(missing, 0))));
	for (uint32_t i = 0; i < config->rule_count; i++) {
		const struct tcgd_board_rule *entry = &config->rules[i];
		json_auto_t *doubt = entry->rule.enabled && entry->rule.kind == TCGD_RULE_RANK_DRIFT
					     ? doubt_drift(run, entry)
					     : NULL;
		if (entry->rule.enabled && entry->rule.kind == TCGD_RULE_DIVERGENCE && config->reference.path[0])
			doubt = doubt_layout(run);
		if (doubt)
			json_array_append_new(
				doubts, tcgd_json_format("rule %u: %s", entry->rule.id, json_string_value(doubt)));
	}
}
