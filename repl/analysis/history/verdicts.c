/* What a history keeps of `tcgd run` and `tcgd compare`: where a run went wrong, but no value, stack or message. */
#include <math.h>

#include "repl/analysis/history/reports.h"
#include "runtime/base/text.h"

static json_t *count_at(const json_t *object, const char *key)
{
	return tcgd_json_optional(tcgd_json_get_int(object, key));
}

static json_t *name_at(const json_t *object, const char *key)
{
	const char *name = json_string_value(json_object_get(object, key));
	TCGD_AUTO_FREE char *clean = name ? tcgd_text_clean(name, true) : NULL;
	return name ? json_string(clean) : json_null();
}

/** A NaN or Inf on one side alone is infinitely far, however near the other elements are. */
static json_t *distance_of(const json_t *pair)
{
	return short_number(tcgd_json_get_bool(pair, "nonfinite") ? INFINITY : tcgd_json_get_real(pair, "rel_l2"));
}

/** `distance` is the object that has its `rel_l2`. */
static json_t *place_of(const json_t *place, const char *reason_key, const json_t *distance)
{
	if (!json_is_object(place))
		return json_null();
	return json_pack("{so so so so so so so}", "reason", name_at(place, reason_key), "rank",
			 count_at(place, "rank"), "step", count_at(place, "step"), "phase", name_at(place, "phase"),
			 "probe", name_at(place, "probe"), "culprit", name_at(place, "culprit"), "rel_l2",
			 distance_of(distance));
}

struct tcgd_error *result_of_verdict(const json_t *report, json_t **result)
{
	const char *verdict = tcgd_json_get_text(report, "verdict");
	const json_t *coverage = json_object_get(report, "coverage"), *stops = json_object_get(report, "stops");
	const json_t *program = json_object_get(report, "program"), *first = json_array_get(stops, 0);
	if (!text_has_form(verdict, "clean|stopped|error|inconclusive|program-failed"))
		return tcgd_error_new("its verdict is not clean, stopped, error, inconclusive or program-failed");
	if (!json_is_object(coverage) || !json_is_array(stops))
		return tcgd_error_new("it lacks the coverage or the stops of a verdict");
	bool clean = tcgd_json_is(report, "verdict", "clean");
	if (clean &&
	    (first || json_array_size(json_object_get(report, "errors")) ||
	     json_array_size(json_object_get(report, "doubts")) || tcgd_json_get_int(coverage, "observations") <= 0))
		return tcgd_error_new("its verdict is clean, yet it has stops, errors or doubts, or no observations");
	const char *outcome = clean                                             ? "passed"
			      : tcgd_json_is(report, "verdict", "inconclusive") ? "inconclusive"
										: "failed";
	*result = json_pack("{ss ss ss so so so sI sI so so so}", "kind", "run", "outcome", outcome, "verdict", verdict,
			    "steps", count_at(coverage, "steps"), "probes", count_at(coverage, "probes"),
			    "observations", count_at(coverage, "observations"), "gaps",
			    (json_int_t)json_array_size(json_object_get(coverage, "not_covered")), "stops",
			    (json_int_t)json_array_size(stops), "exit_status", count_at(program, "exit_status"),
			    "signal", count_at(program, "signal"), "first",
			    place_of(first, "reason", json_object_get(first, "reference")));
	return NULL;
}

static json_t *counts_of(const json_t *report)
{
	json_t *counts = json_object();
	FOR_EACH_MEMBER(key, count, json_object_get(report, "counts"))
		if (json_integer_value(count) > 0 && text_has_form(key, "[a-z_-]{1,20}"))
			json_object_set(counts, key, count);
	return counts;
}

struct tcgd_error *result_of_comparison(const json_t *report, json_t **result)
{
	const char *verdict = tcgd_json_get_text(report, "result");
	const json_t *first = json_object_get(report, "first"),
		     *worst = json_array_get(json_object_get(report, "worst"), 0);
	bool mismatch = tcgd_json_is(report, "result", "mismatch");
	if (!text_has_form(verdict, "match|mismatch|inconclusive"))
		return tcgd_error_new("its result is not match, mismatch or inconclusive");
	if (json_object_size(json_object_get(report, "counts")) > MAX_ITEMS)
		return tcgd_error_new("it has more than %d counts", MAX_ITEMS);
	if (mismatch != json_is_object(first))
		return tcgd_error_new("its result is %s, yet it has %s first difference", verdict,
				      mismatch ? "no" : "a");
	const char *outcome = mismatch ? "failed" : tcgd_json_is(report, "result", "match") ? "passed" : "inconclusive";
	*result = json_pack("{ss ss ss so so so}", "kind", "comparison", "outcome", outcome, "verdict", verdict,
			    "counts", counts_of(report), "worst_rel_l2", distance_of(worst), "first",
			    place_of(first, "difference", first));
	return NULL;
}
