/* Two points of .tcgd-tensor bundles, row by row. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "repl/analysis/cudagraph_debug/compare.h"
#include "repl/analysis/tensor/pairs.h"
#include "repl/formats/insist.h"
#include "repl/formats/tasks.h"
#include "runtime/base/wide_json.h"

/** The first of these that applies decides a row. */
enum rule {
	ONLY_IN_REFERENCE,
	ONLY_IN_CANDIDATE,
	OTHER_SHAPE,
	OTHER_STRIDE,
	OTHER_DTYPE,
	SAME_BYTES,
	SAME_NAN,
	OTHER_BYTES,
	NO_VALUES,
	ELEMENTS_PASS,
	ELEMENTS_FAIL
};

static const struct {
	enum result status;
	const char *kind, *reason;
} rules[] = {
	[ONLY_IN_REFERENCE] = { RESULT_MISMATCH, "reference_only", "the candidate lacks it" },
	[ONLY_IN_CANDIDATE] = { RESULT_MISMATCH, "candidate_only", "the reference lacks it" },
	[OTHER_SHAPE] = { RESULT_MISMATCH, "metadata", "the shapes differ" },
	[OTHER_STRIDE] = { RESULT_MISMATCH, "metadata", "the strides differ" },
	[OTHER_DTYPE] = { RESULT_MISMATCH, "metadata", "the dtypes differ" },
	[SAME_BYTES] = { RESULT_MATCH, "match", "every bit agrees" },
	[SAME_NAN] = { RESULT_MISMATCH, "value", "every bit agrees, but NaN is close to nothing without --equal-nan" },
	[OTHER_BYTES] = { RESULT_MISMATCH, "value", "the hashes differ" },
	[NO_VALUES] = { RESULT_INCONCLUSIVE, "payload", "a summary cannot tell whether the values are close" },
	[ELEMENTS_PASS] = { RESULT_MATCH, "match", "every element passes" },
	[ELEMENTS_FAIL] = { RESULT_MISMATCH, "value", "some elements fail" },
};

struct row {
	const struct tensor_entry *reference, *candidate;
	const json_t *listed[2]; /* their objects in the manifests */
	enum rule rule;
	struct bundle_tally tally;
	json_t *json;
};

struct rows {
	const struct bundle_options *options;
	struct row *items;
	size_t count;
	double bytes; /* of the reference, and 1 */
	bool reordered;
};

json_t *bundle_report(const char *kind, json_t *members)
{
	json_t *report = json_pack("{ss ss}", "schema", "torch-cudagraph-debug/tensor-report", "kind", kind);
	if (json_object_update_new(report, members) == 0)
		return report;
	json_decref(report);
	return NULL;
}

int bundle_severity(const json_t *report)
{
	return tcgd_json_is(report, "status", "mismatch") ? RESULT_MISMATCH
							  : tcgd_json_is(report, "status", "inconclusive");
}

static bool differ_in(const struct row *row, const char *key)
{
	return !json_equal(json_object_get(row->listed[0], key), json_object_get(row->listed[1], key));
}

static enum rule choose_rule(const struct row *row, const struct bundle_options *options)
{
	if (!row->reference || !row->candidate)
		return row->reference ? ONLY_IN_REFERENCE : ONLY_IN_CANDIDATE;
	if (differ_in(row, "shape"))
		return OTHER_SHAPE;
	if (!options->ignore_layout && differ_in(row, "stride"))
		return OTHER_STRIDE;
	bool same_dtype = !differ_in(row, "dtype"), full = row->reference->has_values && row->candidate->has_values;
	if (!same_dtype && !options->promote)
		return OTHER_DTYPE;
	if (same_dtype && !differ_in(row, "sha256")) {
		if (options->exact || options->equal_nan || !row->reference->observation.digest.summary.nan)
			return SAME_BYTES;
		if (!full)
			return SAME_NAN;
	}
	return full ? ELEMENTS_PASS : options->exact && same_dtype ? OTHER_BYTES : NO_VALUES;
}

static struct tcgd_error *decide(void *context, size_t index)
{
	const struct rows *rows = context;
	struct row *row = &rows->items[index];
	double share = row->reference ? (double)tensor_entry_size(row->reference) / rows->bytes : 0;
	struct tcgd_error *error = NULL;
	row->rule = choose_rule(row, rows->options);
	if (row->rule == ELEMENTS_PASS) {
		error = bundle_tally(row->reference, row->candidate, rows->options, share, &row->tally);
		row->rule += row->tally.mismatches > 0;
		return error;
	}
	if (row->rule == SAME_BYTES && row->reference->has_values)
		error = tensor_values_walk(row->reference, row->candidate->has_values ? row->candidate : NULL, NULL,
					   NULL);
	else if (row->rule == SAME_BYTES && row->candidate->has_values)
		error = tensor_values_walk(row->candidate, NULL, NULL, NULL);
	progress_add(rows->options->progress, share);
	return error;
}

static json_t *finite_or_null(double value, bool known)
{
	return known && isfinite(value) ? json_real(value) : json_null();
}

static json_t *coordinates(const struct tcgd_observation *observation, int64_t index)
{
	int64_t places[TCGD_MAX_DIMS];
	for (int i = observation->ndim - 1; i >= 0; i--) {
		places[i] = index % observation->shape[i];
		index /= observation->shape[i];
	}
	return tcgd_shape_json(places, observation->ndim);
}

static void add_tally(json_t *json, const struct row *row)
{
	const struct bundle_tally *tally = &row->tally;
	const struct tcgd_observation *reference = &row->reference->observation,
				      *candidate = &row->candidate->observation;
	bool integers = tcgd_dtype_is_exact(reference->dtype) && tcgd_dtype_is_exact(candidate->dtype);
	long double sum = integers ? (long double)tally->sum_integer : tally->sum;
	int64_t numel = reference->digest.summary.numel;
	json_object_set_new(json, "max_abs_error",
			    tally->not_finite                 ? json_null()
			    : integers || tally->largest == 0 ? wide_json_integer(tally->largest_integer)
							      : json_real(tally->largest));
	json_object_set_new(json, "max_relative_error", finite_or_null(tally->largest_relative, true));
	json_object_set_new(json, "mean_abs_error",
			    finite_or_null(numel ? (double)(sum / numel) : 0, !tally->not_finite));
	if (!tally->mismatches)
		return;
	json_object_set_new(json, "first_mismatch_index", coordinates(reference, tally->first));
	json_object_set_new(json, "reference_value", tcgd_value_json(tally->reference_value, reference->dtype));
	json_object_set_new(json, "candidate_value", tcgd_value_json(tally->candidate_value, candidate->dtype));
}

static void add_metrics(json_t *json, const struct row *row)
{
	static const char *const keys[] = { "mismatch_count",       "total_count",        "mismatch_fraction",
					    "max_abs_error",        "max_relative_error", "mean_abs_error",
					    "first_mismatch_index", "reference_value",    "candidate_value" };
	for (size_t i = 0; i < TCGD_LENGTH(keys); i++)
		json_object_set_new(json, keys[i],
				    row->rule == SAME_BYTES && strstr(keys[i], "_error") ? json_real(0) : json_null());
	if (row->rule < SAME_BYTES)
		return;
	const struct tcgd_summary *summary = &row->reference->observation.digest.summary;
	json_object_set_new(json, "total_count", json_integer(summary->numel));
	if (row->rule == OTHER_BYTES || row->rule == NO_VALUES)
		return;
	int64_t count = row->rule == SAME_NAN ? summary->nan : row->tally.mismatches;
	json_object_set_new(json, "mismatch_count", json_integer(count));
	json_object_set_new(json, "mismatch_fraction", json_real(count ? (double)count / (double)summary->numel : 0));
	if (row->rule >= ELEMENTS_PASS)
		add_tally(json, row);
}

/** A member of an observation as a row spells it: a list as Python's tuple, and a dtype as PyTorch's. */
static json_t *spell(const json_t *observation, const char *key)
{
	const json_t *value = json_object_get(observation, key);
	if (!json_is_array(value))
		return json_sprintf("%s%s", value && strcmp(key, "dtype") == 0 ? "torch." : "",
				    value ? json_string_value(value) : "");
	char text[TCGD_MAX_DIMS * 24] = "";
	for (size_t i = 0, length = 0; i < json_array_size(value); i++)
		length += (size_t)sprintf(text + length, "%s%jd", i ? ", " : "",
					  (intmax_t)json_integer_value(json_array_get(value, i)));
	return json_sprintf("(%s%s)", text, json_array_size(value) == 1 ? "," : "");
}

static json_t *row_json(const struct row *row)
{
	static const char *const keys[] = { "shape", "stride", "dtype", "payload", "sha256" };
	const struct tensor_entry *entry = row->reference ? row->reference : row->candidate;
	json_t *json = json_pack("{ss si ss ss ss}", "name", entry->name, "invocation_index", entry->observation.call,
				 "status", result_names[rules[row->rule].status], "kind", rules[row->rule].kind,
				 "reason", rules[row->rule].reason);
	for (size_t i = 0; i < 2 * TCGD_LENGTH(keys); i++) {
		char key[32];
		snprintf(key, sizeof(key), "%s_%s", i % 2 ? "candidate" : "reference", keys[i / 2]);
		json_object_set_new(json, key, spell(row->listed[i % 2], keys[i / 2]));
	}
	add_metrics(json, row);
	return json;
}

static json_t *entry_descriptor(const json_t *observation)
{
	json_t *json = observation ? json_copy((json_t *)observation) : json_null();
	json_object_del(json, "blob_file");
	return json;
}

static long double largest_error(const struct row *row)
{
	return row->rule == SAME_NAN || row->tally.not_finite
		       ? -1
		       : (long double)row->tally.largest_integer + row->tally.largest;
}

static int worst_first(const void *a, const void *b)
{
	const struct row *first = *(const struct row *const *)a, *second = *(const struct row *const *)b;
	double shares[] = { tcgd_json_get_real(first->json, "mismatch_fraction"),
			    tcgd_json_get_real(second->json, "mismatch_fraction") };
	if (shares[0] != shares[1])
		return shares[0] > shares[1] ? -1 : 1;
	if (largest_error(first) != largest_error(second))
		return largest_error(first) > largest_error(second) ? -1 : 1;
	return first < second ? -1 : 1;
}

static json_t *worst_json(const struct rows *rows)
{
	TCGD_AUTO_FREE const struct row **order = new_array(rows->count, sizeof(const struct row *));
	size_t count = 0;
	for (size_t i = 0; i < rows->count; i++)
		if (rows->items[i].rule == SAME_NAN || rows->items[i].rule == ELEMENTS_FAIL)
			order[count++] = &rows->items[i];
	qsort(order, count, sizeof(const struct row *), worst_first);
	json_t *worst = json_array();
	for (size_t i = 0; i < count && i < (uint64_t)rows->options->limit; i++)
		json_array_append_new(worst, json_copy(order[i]->json));
	return worst;
}

json_t *bundle_point_descriptor(const struct tensor_run *run, size_t index)
{
	const json_t *point = tensor_bundle_point(run, index);
	return json_pack("{sO sI ss sf sO sO sI}", "run_id", json_object_get(run->manifest, "run_id"), "index",
			 (json_int_t)index, "label", run->heads[index].label, "timestamp",
			 tcgd_json_get_real(point, "timestamp"), "metadata", json_object_get(point, "metadata"),
			 "replay_index", json_object_get(point, "replay_index"), "observation_count",
			 (json_int_t)json_array_size(json_object_get(point, "observations")));
}

static json_t *options_json(const struct bundle_options *options)
{
	return json_pack("{ss sf sf sb ss ss sI}", "mode", options->exact ? "exact" : "allclose", "rtol", options->rtol,
			 "atol", options->atol, "equal_nan", options->equal_nan, "dtype_policy",
			 options->promote ? "promote" : "strict", "layout_policy",
			 options->ignore_layout ? "ignore" : "strict", "limit", (json_int_t)options->limit);
}

static json_t *report_json(struct rows *rows, json_t *reference, json_t *candidate)
{
	json_t *list = json_array(), *warnings = json_array();
	json_int_t counts[RESULT_MISMATCH + 1] = { 0 };
	for (size_t i = 0; i < rows->count; i++) {
		counts[rules[rows->items[i].rule].status]++;
		json_array_append_new(list, rows->items[i].json = insist(row_json(&rows->items[i])));
	}
	json_t *worst = worst_json(rows);
	for (size_t i = 0; i < rows->count; i++) {
		json_object_set_new(rows->items[i].json, "reference", entry_descriptor(rows->items[i].listed[0]));
		json_object_set_new(rows->items[i].json, "candidate", entry_descriptor(rows->items[i].listed[1]));
	}
	if (rows->reordered)
		json_array_append_new(warnings, json_string("the same observations come in another order"));
	return bundle_report(
		"point-comparison",
		json_pack("{ss sb so so so so s{sI sI sI} so so}", "status",
			  result_names[counts[RESULT_MISMATCH] ? RESULT_MISMATCH : counts[RESULT_INCONCLUSIVE] > 0],
			  "conclusive", !counts[RESULT_INCONCLUSIVE], "reference", reference, "candidate", candidate,
			  "options", options_json(rows->options), "warnings", warnings, "summary", "matched",
			  counts[RESULT_MATCH], "mismatched", counts[RESULT_MISMATCH], "inconclusive",
			  counts[RESULT_INCONCLUSIVE], "worst_observation_comparisons", worst,
			  "observation_comparisons", list));
}

static const json_t *listed(const struct tensor_point *point, size_t index)
{
	const struct tensor_run *run = point->entries[index].run;
	return json_array_get(
		json_object_get(tensor_bundle_point(run, (size_t)(point->head - run->heads)), "observations"), index);
}

/** The reference's order, and then what only the candidate has. */
static void make_rows(const struct tensor_point *reference, const struct tensor_point *candidate, struct rows *rows)
{
	json_auto_t *places = json_object();
	for (; rows->count < reference->count; rows->count++) {
		const struct tensor_entry *entry = rows->items[rows->count].reference =
			&reference->entries[rows->count];
		json_auto_t *key = json_sprintf("%d %s", entry->observation.call, entry->name);
		rows->items[rows->count].listed[0] = listed(reference, rows->count);
		rows->bytes += (double)tensor_entry_size(entry);
		json_object_set_new(places, json_string_value(key), json_integer((json_int_t)rows->count));
	}
	for (size_t j = 0; j < candidate->count; j++) {
		json_auto_t *key =
			json_sprintf("%d %s", candidate->entries[j].observation.call, candidate->entries[j].name);
		int64_t place = tcgd_json_get_int(places, json_string_value(key));
		struct row *row = &rows->items[place < 0 ? rows->count++ : (size_t)place];
		row->candidate = &candidate->entries[j];
		row->listed[1] = listed(candidate, j);
		rows->reordered |= place != (int64_t)j;
	}
	rows->reordered &= rows->count == reference->count && rows->count == candidate->count;
}

struct tcgd_error *bundle_compare_points(struct tensor_run *reference, size_t reference_index,
					 struct tensor_run *candidate, size_t candidate_index,
					 const struct bundle_options *options, json_t **report)
{
	AUTO_TENSOR_POINT first = { 0 };
	AUTO_TENSOR_POINT second = { 0 };
	struct tcgd_error *error;
	if ((error = tensor_run_load(reference, reference_index, &first)) ||
	    (error = tensor_run_load(candidate, candidate_index, &second)))
		return error;
	TCGD_AUTO_FREE struct row *items = new_array(first.count + second.count, sizeof(*items));
	struct rows rows = { .options = options, .items = items, .bytes = 1 };
	make_rows(&first, &second, &rows);
	if ((error = tasks_run(rows.count, decide, &rows)))
		return error;
	*report = report_json(&rows, bundle_point_descriptor(reference, reference_index),
			      bundle_point_descriptor(candidate, candidate_index));
	return *report ? NULL : tcgd_error_memory();
}
