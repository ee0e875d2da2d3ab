/* The state of the probes and rules, and the verdict. */
#include "repl/analysis/tensor/verdict.h"
#include "repl/commands/handlers.h"
#include "repl/report/report.h"

struct tcgd_error *show(const struct session *session, const struct call *call, const json_t *json,
			void (*report)(const struct output *, const json_t *))
{
	if (!json)
		return tcgd_error_memory();
	(call_option(call, "--json") ? say_json : report)(&session->out, json);
	return NULL;
}

void show_rows(const struct session *session, const struct call *call, const char *key, json_t *rows,
	       const char *columns)
{
	json_auto_t *json = json_pack("{sO}", key, rows);
	if (call_option(call, "--json"))
		say_json(&session->out, json);
	else if (json_array_size(rows))
		report_rows(&session->out, rows, columns);
	else
		say(&session->out, "There are no %s.", key);
}

static json_t *probe_row(const struct probe_state *probe)
{
	struct tcgd_sample last = probe->last;
	last.summary.parts = 0;
	return sample_json(&last, probe->name);
}

static json_t *counter_row(const struct probe_state *probe)
{
	const struct tcgd_counters *counters = &probe->counters;
	return json_pack("{so sI sI sI sI sI}", "probe", tcgd_json_text(probe->name), "observations",
			 (json_int_t)counters->observations, "hits", (json_int_t)counters->hits, "suspects",
			 (json_int_t)counters->suspects, "drops", (json_int_t)counters->drops, "replays",
			 (json_int_t)counters->replays);
}

static struct tcgd_error *list_probes(struct session *session, const struct call *call, const char *key,
				      json_t *(*describe)(const struct probe_state *), const char *columns)
{
	char pattern[TCGD_PATTERN_SIZE];
	struct tcgd_error *error = parse_pattern(call_word(call, 0), pattern, NULL);
	if (error || session->dry)
		return error;
	run_refresh(&session->run);
	const struct target *target = run_focus(&session->run);
	json_auto_t *rows = json_array();
	for (size_t i = 0; target && i < target->snapshot.probe_count; i++)
		if (snapshot_matches(&target->snapshot, pattern, target->snapshot.probes[i].name))
			json_array_append_new(rows, describe(&target->snapshot.probes[i]));
	json_auto_t *problem = target && *pattern ? coverage_unmatched(&session->run, pattern) : NULL;
	if (problem)
		return tcgd_error_new("%s", json_string_value(problem));
	show_rows(session, call, key, rows, columns);
	return NULL;
}

struct tcgd_error *do_info_probes(struct session *session, const struct call *call)
{
	return list_probes(session, call, "probes", probe_row, "<probe,<tensor,step,<phase,call");
}

struct tcgd_error *do_info_counters(struct session *session, const struct call *call)
{
	return list_probes(session, call, "counters", counter_row, "<probe,observations,hits,suspects,drops,replays");
}

json_t *rules_json(const struct run *run, const struct tcgd_config *config)
{
	json_t *rows = json_array();
	for (uint32_t i = 0; i < config->rule_count; i++) {
		const struct tcgd_rule *rule = &config->rules[i].rule;
		struct tcgd_rule_counters counters;
		coverage_rule_counters(run, rule->id, &counters);
		json_array_append_new(rows, json_pack("{sI sb sI sI so}", "number", (json_int_t)rule->id, "enabled",
						      rule->enabled != 0, "judged", (json_int_t)counters.judged, "hits",
						      (json_int_t)counters.hits, "rule",
						      tcgd_json_text(config->rules[i].text)));
	}
	return rows;
}

json_t *rules_in_force(struct session *session)
{
	json_t *stored = json_object_get(session->run.stored, "rules");
	if (stored)
		return json_incref(stored);
	run_refresh(&session->run);
	const struct target *target = run_focus(&session->run);
	if (!target || !target->looking || !target->board.header)
		return rules_json(&session->run, &session->config);
	uint64_t generation = 0;
	TCGD_AUTO_FREE struct tcgd_config *theirs = malloc(sizeof(*theirs));
	struct tcgd_error *error = theirs ? tcgd_board_read_config(&target->board, theirs, &generation) : NULL;
	json_t *rows = generation && !error ? rules_json(&session->run, theirs) : json_array();
	tcgd_error_free(error);
	return rows;
}

struct tcgd_error *do_info_rules(struct session *session, const struct call *call)
{
	json_auto_t *rows = rules_in_force(session);
	show_rows(session, call, "rules", rows, "number,<enabled,judged,hits,<rule");
	return NULL;
}

struct tcgd_error *do_info_coverage(struct session *session, const struct call *call)
{
	run_refresh(&session->run);
	json_auto_t *coverage = coverage_report(&session->run);
	return show(session, call, coverage, report_coverage);
}

struct tcgd_error *do_info_pairs(struct session *session, const struct call *call)
{
	bool has_report = session->run.state != RUN_STORED || json_object_get(session->run.stored, "report");
	json_auto_t *report = has_report ? session_report(session) : NULL;
	json_t *pairs = json_object_get(report, "pairs");
	if (!pairs)
		return tcgd_error_new("the run has no reference; for two recordings, `compare --json` lists the pairs");
	return show(session, call, pairs, report_pairs);
}

struct tcgd_error *do_verdict(struct session *session, const struct call *call)
{
	json_t *stored = json_object_get(session->run.stored, "report");
	if (session->run.state == RUN_STORED && !stored)
		return tcgd_error_new("only a whole dump has a verdict");
	json_auto_t *report = stored ? json_incref(stored) : session_report(session);
	return show(session, call, report, report_verdict);
}
