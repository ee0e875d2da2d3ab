/* The first failed check, as the program itself can ask for it. */
#include "runtime/probe/api.h"
#include "runtime/probe/hit.h"

static json_t *explain(const json_t *stop, const char *rule, bool is_leading)
{
	const json_t *expected = json_object_get(stop, "reference");
	bool compared = is_leading && tcgd_json_get_bool(expected, "expected");
	json_auto_t *facts =
		!compared ? json_incref(json_object_get(stop,
							json_object_get(stop, "slice_stats") ? "slice_stats" : "stats"))
			  : json_pack("{sO* sO* sO* sO*}", "difference", json_object_get(expected, "difference"),
				      "first_index", json_object_get(stop, "first_index"), "value",
				      json_object_get(stop, "value"), "expected", json_object_get(expected, "value"));
	TCGD_AUTO_FREE char *text = tcgd_json_dump(facts, JSON_REAL_PRECISION(9));
	return tcgd_json_format("%s fails `%s` in step %jd, call %jd: %s", tcgd_json_get_text(stop, "probe"), rule,
				(intmax_t)tcgd_json_get_int(stop, "step"), (intmax_t)tcgd_json_get_int(stop, "call"),
				text ? text : "");
}

void tcgd_check_note_failure(struct runtime *runtime, const struct hit *hit)
{
	FOR_EACH_RULE(i, tcgd_rules_of_kind(runtime, TCGD_RULE_CHECK)) {
		const struct tcgd_board_rule *entry = &runtime->config.rules[i];
		bool is_leading = entry->rule.id == hit->rule.id;
		for (int j = 0; j < hit->rule_count && !runtime->failed_check; j++)
			if (hit->rule_ids[j] == entry->rule.id)
				runtime->failed_check = json_pack(
					"{sI sI si sO sI so}", "rule", (json_int_t)entry->rule.id, "step",
					(json_int_t)hit->step, "call", hit->call, "probe",
					json_object_get(hit->stop, "probe"), "first_index",
					(json_int_t)(is_leading ? tcgd_json_get_int(hit->stop, "first_index") : -1),
					"message", explain(hit->stop, entry->text, is_leading));
	}
}

bool tcgd_check_status(struct tcgd_check_failure *failure)
{
	LOCK_RUNTIME(runtime);
	const json_t *failed = runtime->failed_check;
	if (failed && failure)
		tcgd_api_copy(failure,
			      &(struct tcgd_check_failure){
				      sizeof(*failure), tcgd_json_get_int(failed, "rule"),
				      tcgd_json_get_int(failed, "step"), tcgd_json_get_int(failed, "call"),
				      tcgd_json_get_int(failed, "first_index"), tcgd_json_get_text(failed, "probe"),
				      tcgd_json_get_text(failed, "message") });
	return !failed;
}
