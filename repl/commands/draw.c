/* Pictures of a stop's tensors, and of recent steps. */
#include <string.h>

#include "repl/analysis/tensor/pictures.h"
#include "repl/analysis/tensor/verdict.h"
#include "repl/commands/tensor/compare.h"
#include "repl/report/report.h"

#define DEFAULT_BINS 16
#define DEFAULT_STEPS 32

struct tcgd_error *do_hist(struct session *session, const struct call *call)
{
	AUTO_SELECTION selection = { 0 };
	int64_t bins = DEFAULT_BINS;
	struct tcgd_error *error = parse_count(call, "--bins", MAX_BINS, &bins);
	if (error ||
	    (error = select_tensor(session, call, call_word(call, 0), call_option(call, "--reference"), &selection)) ||
	    !selection.stop)
		return error;
	json_auto_t *json = histogram_make(&selection, (int)bins, call_option(call, "--log"));
	return show(session, call, json, report_histogram);
}

/** The reference's values for a selection, if it has them in the same shape. */
static bool find_counterpart(const struct selection *selection, struct evidence *reference)
{
	const struct tcgd_view *view = &selection->evidence.view;
	return strcmp(selection->evidence.kind, "value") == 0 &&
	       stop_find_evidence(selection->stop, "", true, reference) && reference->view.ndim == view->ndim &&
	       memcmp(reference->view.sizes, view->sizes, (size_t)view->ndim * sizeof(int64_t)) == 0;
}

struct tcgd_error *do_heatmap(struct session *session, const struct call *call)
{
	AUTO_SELECTION selection = { 0 };
	struct evidence reference;
	bool diff = call_option(call, "--diff");
	struct tcgd_error *error = select_tensor(session, call, call_word(call, 0), false, &selection);
	if (error || !selection.stop)
		return error;
	if (diff && selection.owned)
		return tcgd_error_new(
			"--diff is for a stop; `diff REFERENCE CANDIDATE PROBE --heatmap` takes two files");
	if (diff && !find_counterpart(&selection, &reference))
		return tcgd_error_new("--diff needs the stop's own tensor, and a reference of the same shape that was "
				      "recorded with --full");
	json_auto_t *json = heatmap_make(&selection, diff ? &reference : NULL, MAP_ROWS, MAP_COLUMNS);
	return show(session, call, json, report_heatmap);
}

/** What two digests say. */
static json_t *diff_of_digests(const struct selection *selection, json_t *reference)
{
	json_t *stats = json_object_get(selection->evidence.json, "stats"), *json = selection_describe(selection);
	bool identical = json_equal(json_object_get(json, "shape"), json_object_get(reference, "shape")) &&
			 json_equal(json_object_get(json, "dtype"), json_object_get(reference, "dtype")) &&
			 json_equal(json_object_get(stats, "fingerprint"),
				    json_object_get(json_object_get(reference, "stats"), "fingerprint"));
	json_object_update_new(json,
			       json_pack("{sb sb sO* sO? sO}", "estimated", true, "identical", identical, "rel_l2",
					 json_object_get(reference, "rel_l2"), "stats", stats, "reference", reference));
	return json;
}

struct tcgd_error *do_diff(struct session *session, const struct call *call)
{
	AUTO_SELECTION selection = { 0 };
	struct evidence values;
	if (call->count > 1)
		return stored_diff(session, call);
	if (call_option(call, "--heatmap"))
		return tcgd_error_new("--heatmap is for two recordings or files; at a stop, give `heatmap --diff`");
	struct tcgd_error *error = select_tensor(session, call, call_word(call, 0), false, &selection);
	if (error || !selection.stop)
		return error;
	if (selection.owned)
		return tcgd_error_new("name two recordings or files: diff REFERENCE CANDIDATE PROBE");
	json_t *reference = json_object_get(selection.stop->json, "reference");
	if (strcmp(selection.evidence.kind, "value") != 0)
		return tcgd_error_new(
			"only the stop's own tensor is paired with the reference; `break %s` stops at that one",
			selection.evidence.name);
	if (!json_object_get(reference, "stats"))
		return tcgd_error_new("%s has no counterpart here: that takes a `reference` that holds it",
				      selection.evidence.name);
	bool has_values = find_counterpart(&selection, &values);
	if (!has_values && selection.count != selection.evidence.numel)
		return tcgd_error_new("a slice needs a reference of the same shape that was recorded with --full");
	json_auto_t *json = has_values ? diff_make(&selection, &values) : diff_of_digests(&selection, reference);
	return show(session, call, json, report_diff);
}

/** With no pattern, at a stop, the probes of the tensors that it kept. */
static bool is_wanted(const struct snapshot *snapshot, const struct stop *stop, const char *pattern,
		      const struct probe_state *probe)
{
	struct evidence evidence;
	if (*pattern || !stop)
		return snapshot_matches(snapshot, pattern, probe->name);
	return stop_find_evidence(stop, probe->name, false, &evidence) && strcmp(evidence.name, probe->name) == 0;
}

struct tcgd_error *do_trend(struct session *session, const struct call *call)
{
	char pattern[TCGD_PATTERN_SIZE];
	int64_t steps = DEFAULT_STEPS;
	int field = 0;
	struct tcgd_error *error;
	if ((error = parse_pattern(call_word(call, 0), pattern, NULL)) ||
	    (error = parse_word(call_option(call, "--field"), "--field", trend_fields, &field)) ||
	    (error = parse_count(call, "--last", TCGD_RING_SIZE, &steps)) || session->dry)
		return error;
	run_refresh(&session->run);
	const struct target *target = run_focus(&session->run);
	if (!target)
		return nothing_to_do(session, call, "no process has been probed");
	json_auto_t *problem = *pattern ? coverage_unmatched(&session->run, pattern) : NULL;
	if (problem)
		return tcgd_error_new("%s", json_string_value(problem));
	const struct snapshot *snapshot = &target->snapshot;
	TCGD_AUTO_FREE bool *chosen = new_array(snapshot->probe_count, sizeof(*chosen));
	for (size_t i = 0; i < snapshot->probe_count; i++)
		chosen[i] = is_wanted(snapshot, session->run.current, pattern, &snapshot->probes[i]);
	json_auto_t *json = trend_make(snapshot, chosen, field, (size_t)steps);
	return show(session, call, json, report_trends);
}
