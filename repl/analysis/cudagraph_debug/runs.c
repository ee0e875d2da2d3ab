/* Two .tcgd-tensor runs, or a run against one point. */
#include <string.h>

#include "repl/analysis/cudagraph_debug/compare.h"
#include "repl/analysis/tensor/pairs.h"
#include "runtime/base/text.h"

struct tcgd_error *bundle_find_point(const struct tensor_run *run, const char *label, size_t *index)
{
	int64_t found = tensor_run_find(run, label);
	*index = (size_t)found;
	if (found >= 0)
		return NULL;
	struct tcgd_near near = { .word = label };
	for (size_t i = 0; i < run->head_count; i++)
		tcgd_near_offer(&near, run->heads[i].label);
	return tcgd_error_new("%s has no point '%s'%s", run->path, label, tcgd_near_hint(&near));
}

/** What is gathered from the reports of several points. */
struct gathering {
	json_t *reports, *warnings;
	int severity;
	bool conclusive;
};

static struct tcgd_error *gather(struct gathering *gathering, struct tensor_run *reference, size_t first,
				 struct tensor_run *candidate, size_t second, const struct bundle_options *options)
{
	json_auto_t *report = NULL;
	struct tcgd_error *error = bundle_compare_points(reference, first, candidate, second, options, &report);
	if (error)
		return error;
	FOR_EACH_ITEM(i, warning, json_object_get(report, "warnings"))
		json_array_append_new(gathering->warnings, json_sprintf("at '%s', %s", candidate->heads[second].label,
									json_string_value(warning)));
	gathering->severity =
		bundle_severity(report) > gathering->severity ? bundle_severity(report) : gathering->severity;
	gathering->conclusive &= tcgd_json_get_bool(report, "conclusive");
	return json_array_append(gathering->reports, report) ? tcgd_error_memory() : NULL;
}

/** Fill in each side's partners by label: those of the map first, and then equal labels. */
static struct tcgd_error *pair_labels(const struct tensor_run *reference, const struct tensor_run *candidate,
				      json_t *map, json_t *forward, json_t *backward)
{
	json_object_update(forward, map);
	for (size_t i = 0; i < reference->head_count; i++) {
		const char *label = reference->heads[i].label;
		if (!json_object_get(forward, label) && tensor_run_find(candidate, label) >= 0)
			json_object_set_new(forward, label, json_string(label));
	}
	FOR_EACH_MEMBER(label, partner, forward) {
		size_t index;
		struct tcgd_error *error;
		if ((error = bundle_find_point(reference, label, &index)) ||
		    (error = bundle_find_point(candidate, json_string_value(partner), &index)))
			return error;
		if (json_object_get(backward, json_string_value(partner)))
			return tcgd_error_new("both '%s' and '%s' would go with the candidate's point '%s'",
					      tcgd_json_get_text(backward, json_string_value(partner)), label,
					      json_string_value(partner));
		json_object_set_new(backward, json_string_value(partner), json_string(label));
	}
	return NULL;
}

/** The labels of `run` that have no partner. They are a mismatch, unless `other` was cut off just before them. */
static json_t *leftovers(const struct tensor_run *run, const json_t *partners, const struct tensor_run *other,
			 struct gathering *gathering)
{
	json_t *labels = json_array();
	bool cut_off = !other->complete && other->head_count < run->head_count;
	for (size_t i = 0; i < run->head_count; i++) {
		if (!json_object_get(partners, run->heads[i].label))
			json_array_append_new(labels, json_string(run->heads[i].label));
		cut_off &= i >= other->head_count || tcgd_json_is(partners, run->heads[i].label, other->heads[i].label);
	}
	int severity = !json_array_size(labels) ? RESULT_MATCH : cut_off ? RESULT_INCONCLUSIVE : RESULT_MISMATCH;
	gathering->severity = severity > gathering->severity ? severity : gathering->severity;
	if (cut_off)
		json_array_append_new(
			gathering->warnings,
			tcgd_json_format("%s was cut off before '%s', so nothing from there on is compared",
					 other->path, run->heads[other->head_count].label));
	return labels;
}

struct tcgd_error *bundle_compare_runs(struct tensor_run *reference, struct tensor_run *candidate,
				       const struct bundle_options *options, json_t **report)
{
	static const char *const remarks[] = { "execution", "provenance", "run_metadata" };
	json_auto_t *forward = json_object(), *backward = json_object(), *reports = json_array(),
		    *warnings = json_array();
	struct gathering gathering = { reports, warnings, RESULT_MATCH, true };
	struct tcgd_error *error = pair_labels(reference, candidate, options->point_map, forward, backward);
	if (error)
		return error;
	json_auto_t *reference_only = leftovers(reference, forward, candidate, &gathering);
	json_auto_t *candidate_only = leftovers(candidate, backward, reference, &gathering);
	for (size_t i = 0; i < TCGD_LENGTH(remarks); i++)
		if (!json_equal(json_object_get(reference->manifest, remarks[i]),
				json_object_get(candidate->manifest, remarks[i])))
			json_array_append_new(warnings, json_sprintf("the runs' %s is not the same", remarks[i]));
	FOR_EACH_MEMBER(label, partner, forward)
		if ((error = gather(&gathering, reference, (size_t)tensor_run_find(reference, label), candidate,
				    (size_t)tensor_run_find(candidate, json_string_value(partner)), options)))
			return error;
	*report = bundle_report("run-comparison",
				json_pack("{ss sb so so sO sO sO sO}", "status", result_names[gathering.severity],
					  "conclusive", gathering.severity != RESULT_INCONCLUSIVE, "reference",
					  bundle_manifest_header(reference->manifest), "candidate",
					  bundle_manifest_header(candidate->manifest), "reference_only_points",
					  reference_only, "candidate_only_points", candidate_only, "warnings", warnings,
					  "point_comparisons", reports));
	return *report ? NULL : tcgd_error_memory();
}

struct tcgd_error *bundle_compare_series(struct tensor_run *reference, size_t index, struct tensor_run *candidate,
					 const struct bundle_options *options, json_t **report)
{
	json_auto_t *reports = json_array(), *warnings = json_array();
	struct gathering gathering = { reports, warnings, RESULT_MATCH, true };
	struct tcgd_error *error = candidate->head_count ? NULL : tcgd_error_new("%s has no points", candidate->path);
	for (size_t i = 0; !error && i < candidate->head_count; i++)
		error = gather(&gathering, reference, index, candidate, i, options);
	if (error)
		return error;
	*report =
		bundle_report("point-series-comparison",
			      json_pack("{ss sb so so sO sO}", "status", result_names[gathering.severity], "conclusive",
					gathering.conclusive, "reference", bundle_point_descriptor(reference, index),
					"candidate_run", bundle_manifest_header(candidate->manifest), "warnings",
					warnings, "point_comparisons", reports));
	return *report ? NULL : tcgd_error_memory();
}
