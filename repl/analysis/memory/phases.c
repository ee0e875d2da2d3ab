/* A phase of one run against that of another: end gap = start gap + the candidate's change - the baseline's. */
#include "repl/analysis/memory/parts.h"

enum leg {
	LEG_START_GAP,
	LEG_BASELINE,
	LEG_CANDIDATE,
	LEG_END_GAP,
	LEG_COUNT
};

static const char *const leg_names[LEG_COUNT] = { "start_gap", "baseline_change", "candidate_change", "end_gap" };

struct tcgd_error *memory_span_find(const struct memory_run *run, const char *start, const char *end,
				    struct memory_span *span)
{
	if (run->point_count < 2)
		return tcgd_error_new("%s has %s, and this takes two", run->path,
				      run->point_count ? "one point" : "no point");
	*span = (struct memory_span){ run->points[0], run->points[run->point_count - 1] };
	struct tcgd_error *error = (start ? memory_point_find(run, start, &span->start) : NULL)
					   ?: end ? memory_point_find(run, end, &span->end)
						  : NULL;
	if (error || span->start->index < span->end->index)
		return error;
	return tcgd_error_new("in %s, the point '%s' does not come after '%s'", run->path, span->end->label,
			      span->start->label);
}

/** Add the equation for one member of the legs' deltas, if all four have it. */
static void add_equation(json_t *rows, json_t *subject, const char *metric, const json_t *const legs[LEG_COUNT],
			 const char *delta, const char *key)
{
	json_int_t terms[LEG_COUNT];
	for (int leg = 0; leg < LEG_COUNT; leg++) {
		const json_t *term = json_object_get(json_object_get(legs[leg], delta), key);
		if (!json_is_integer(term))
			return;
		terms[leg] = json_integer_value(term);
	}
	json_int_t gap = terms[LEG_CANDIDATE] - terms[LEG_BASELINE];
	json_array_append_new(rows, merged(json_copy(subject),
					   json_pack("{ss sI sI sI sI sI sb}", "metric", metric, "start_gap_bytes",
						     terms[LEG_START_GAP], "baseline_change_bytes", terms[LEG_BASELINE],
						     "candidate_change_bytes", terms[LEG_CANDIDATE], "change_gap_bytes",
						     gap, "end_gap_bytes", terms[LEG_END_GAP], "identity_holds",
						     terms[LEG_END_GAP] == terms[LEG_START_GAP] + gap)));
}

static void add_allocator_equations(json_t *rows, json_t *subject, const json_t *const legs[LEG_COUNT])
{
	static const enum memory_metric metrics[] = { METRIC_RESERVED,
						      METRIC_ALLOCATED,
						      METRIC_ACTIVE,
						      METRIC_AWAITING_FREE,
						      METRIC_INACTIVE,
						      METRIC_REQUESTED,
						      METRIC_INTERNAL_FRAGMENTATION,
						      METRIC_EXPANDABLE_RESERVED,
						      METRIC_EXPANDABLE_INACTIVE };
	for (size_t i = 0; i < TCGD_LENGTH(metrics); i++)
		add_equation(rows, subject, memory_metric_names[metrics[i]], legs, "delta",
			     memory_metric_names[metrics[i]]);
}

/** The rows of all four legs for the pair in a row of the start gap. `sides` names the members that hold the pair. */
static void find_legs(const json_t *report, const char *list, const char *const sides[2], const json_t *start,
		      const json_t *legs[LEG_COUNT])
{
	for (int leg = 0; leg < LEG_COUNT; leg++) {
		const json_t *rows = json_object_get(json_object_get(report, leg_names[leg]), list);
		const json_t *first = json_object_get(start, sides[leg == LEG_CANDIDATE]),
			     *second = json_object_get(start, sides[leg != LEG_BASELINE]);
		legs[leg] = NULL;
		for (size_t i = 0; !json_is_null(first) && !json_is_null(second) && i < json_array_size(rows); i++) {
			const json_t *row = json_array_get(rows, i);
			if (json_equal(json_object_get(row, sides[0]), first) &&
			    json_equal(json_object_get(row, sides[1]), second))
				legs[leg] = row;
		}
	}
}

static void decompose(json_t *report)
{
	static const char *const pools[2] = { "reference_key", "candidate_key" },
				 *const devices[2] = { "reference_device_index", "candidate_device_index" },
				 *const scopes[2] = { "scope", "scope" };
	const json_t *start = json_object_get(report, "start_gap"), *legs[LEG_COUNT];
	FOR_EACH_ITEM(i, row, json_object_get(start, "allocator_scope_comparisons")) {
		json_auto_t *subject = json_pack("{sO}", "scope", json_object_get(row, "scope"));
		find_legs(report, "allocator_scope_comparisons", scopes, row, legs);
		add_allocator_equations(json_object_get(report, "allocator_scope_decomposition"), subject, legs);
	}
	FOR_EACH_ITEM(i, row, json_object_get(start, "pool_comparisons")) {
		struct label first = key_json_label(json_object_get(row, pools[0])),
			     second = key_json_label(json_object_get(row, pools[1]));
		json_auto_t *subject =
			json_pack("{ss ss so}", "baseline_pool_key", first.text, "candidate_pool_key", second.text,
				  "pool", json_sprintf("%s -> %s", first.text, second.text));
		find_legs(report, "pool_comparisons", pools, row, legs);
		add_allocator_equations(json_object_get(report, "pool_decomposition"), subject, legs);
	}
	FOR_EACH_ITEM(i, row, json_object_get(start, "device_comparisons")) {
		json_auto_t *subject = json_pack("{sO sO}", "baseline_device_index", json_object_get(row, devices[0]),
						 "candidate_device_index", json_object_get(row, devices[1]));
		json_t *rows = json_object_get(report, "device_decomposition");
		find_legs(report, "device_comparisons", devices, row, legs);
		add_equation(rows, subject, "used_bytes", legs, "delta", "used_bytes");
		add_equation(rows, subject, "free_bytes", legs, "delta", "free_bytes");
		add_equation(rows, subject, "total_bytes", legs, "delta", "total_bytes");
		add_equation(rows, subject, "allocator_reserved_bytes", legs, "allocator_delta", "reserved_bytes");
		add_equation(rows, subject, "cuda_allocator_residual_bytes", legs, "delta",
			     "cuda_allocator_residual_bytes");
	}
}

struct tcgd_error *memory_phases(struct memory_span baseline, struct memory_span candidate,
				 const struct memory_options *options, json_t **report)
{
	static const enum leg order[LEG_COUNT] = { LEG_BASELINE, LEG_CANDIDATE, LEG_START_GAP, LEG_END_GAP };
	if (memory_is_same_run(baseline.start->run, candidate.start->run))
		return tcgd_error_new("phases are compared between two runs, but %s and %s are the same run",
				      baseline.start->run->path, candidate.start->run->path);
	const struct memory_span spans[2] = { baseline, candidate };
	struct memory_point *const ends[LEG_COUNT][2] = { { baseline.start, candidate.start },
							  { baseline.start, baseline.end },
							  { candidate.start, candidate.end },
							  { baseline.end, candidate.end } };
	struct memory_options within = *options;
	within.map_count = 0;
	json_t *made = merged(report_start("phase-comparison", options),
			      json_pack("{sO sO s[] s[] s[]}", "baseline_name",
					json_object_get(baseline.start->run->header, "name"), "candidate_name",
					json_object_get(candidate.start->run->header, "name"),
					"allocator_scope_decomposition", "pool_decomposition", "device_decomposition"));
	for (int i = 0; i < LEG_COUNT; i++) {
		struct memory_point *const *points = ends[order[i]];
		json_t *leg;
		struct tcgd_error *error = points[0]->run == points[1]->run
						   ? memory_compare(points[0], points[1], &within, &leg)
						   : compare_runs(points, spans, options, &leg);
		if (error)
			return conclude(error, made, report);
		warn_as(made, "", leg);
		put(made, leg_names[order[i]], leg);
	}
	decompose(made);
	return conclude(NULL, made, report);
}
