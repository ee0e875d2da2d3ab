/* Two points, of one run or of two. */
#include "repl/analysis/memory/parts.h"

bool memory_is_same_run(const struct memory_run *a, const struct memory_run *b)
{
	return json_equal(json_object_get(a->header, "run_id"), json_object_get(b->header, "run_id"));
}

static json_t *sides_json(struct memory_point *const points[2], const struct memory_key *first,
			  const struct memory_key *second)
{
	struct memory_metrics before = total_of(points[0], first), after = total_of(points[1], second);
	return json_pack("{so so so}", "reference", metrics_json(before), "candidate", metrics_json(after), "delta",
			 delta_json(before, after));
}

static json_t *key_row(struct memory_point *const points[2], const struct memory_key *first,
		       const struct memory_key *second, const char *match)
{
	json_t *row = json_pack("{so so ss}", "reference_key", key_json(first), "candidate_key", key_json(second),
				"match", match);
	put(merged(row, sides_json(points, first, second)), "lifecycle", json_null());
	return row;
}

static const struct memory_key *side_of(const struct pair *pair, int side)
{
	return pair->sides[side].device < 0 ? NULL : &pair->sides[side];
}

static json_t *device_row(struct memory_point *const points[2], const struct pair *pair)
{
	int64_t first = pair->sides[0].device, second = pair->sides[1].device;
	struct memory_metrics before = total_of(points[0], side_of(pair, 0)),
			      after = total_of(points[1], side_of(pair, 1));
	return json_pack("{so so ss so so so so so so so so}", "reference_device_index", tcgd_json_optional(first),
			 "candidate_device_index", tcgd_json_optional(second), "match", pair->match, "reference",
			 sample_memory_json(sample_of(points[0], first)), "candidate",
			 sample_memory_json(sample_of(points[1], second)), "reference_allocator", metrics_json(before),
			 "candidate_allocator", metrics_json(after), "allocator_delta", delta_json(before, after),
			 "reference_cuda_allocator_residual_bytes", residual_json(points[0], first),
			 "candidate_cuda_allocator_residual_bytes", residual_json(points[1], second), "delta",
			 sample_delta_json(points[0], first, points[1], second));
}

static json_t *begin(struct memory_point *const points[2], const struct pairs *devices,
		     const struct memory_options *options)
{
	json_t *report = merged(
		report_start("point-comparison", options),
		json_pack("{so so ss sb s{} s[] s{sn sn} s[] s[] s[] s[] s[] s[] sn}", "reference",
			  point_json(points[0]), "candidate", point_json(points[1]), "lifecycle_confidence",
			  "unavailable", "lifecycle_available", false, "attribution_status",
			  "allocator_scope_comparisons", "stack_coverage", "reference", "candidate", "pool_comparisons",
			  "observation_comparisons", "device_comparisons", "allocation_stack_comparisons",
			  "allocation_stack_observation_comparisons", "events", "allocation_lifetimes"));
	set_attribution(report, "stacks", false, false, false);
	set_attribution(report, "events", false, false, false);
	set_attribution(report, "lifetimes", false, false, false);
	warn_as(report, "", points[0]->entry);
	warn_as(report, "", points[1]->entry);
	for (const struct scope *scope = memory_scopes; scope < memory_scopes + SCOPE_COUNT; scope++)
		put_item(report, "allocator_scope_comparisons",
			 merged(json_pack("{ss}", "scope", scope->name), sides_json(points, &scope->key, &scope->key)));
	for (size_t i = 0; i < devices->count; i++)
		put_item(report, "device_comparisons", device_row(points, &devices->items[i]));
	return report;
}

static struct tcgd_error *add_lifetimes(json_t *report, struct memory_span span, const struct memory_options *options)
{
	json_t *lifetimes;
	struct tcgd_error *error = memory_lifetimes(&(struct lifetime_query){ .range = span }, options, &lifetimes);
	if (error)
		return error;
	warn_as(report, "", lifetimes);
	set_attribution(report, "lifetimes", true, tcgd_json_get_bool(lifetimes, "history_available"),
			tcgd_json_get_bool(lifetimes, "history_complete"));
	put(report, "allocation_lifetimes", lifetimes);
	return NULL;
}

static struct tcgd_error *compare_within_run(struct memory_point *const points[2], const struct memory_options *options,
					     json_t **report)
{
	struct memory_span span = { points[0], points[1] };
	TCGD_CLEANUP(pairing_clear) struct pairing pairing = { 0 };
	struct tcgd_error *error = memory_load_state(points[0]) ?: memory_load_state(points[1]);
	if (error)
		return error;
	pairing_within_run(points, &pairing);
	json_t *made = begin(points, &pairing.devices, options);
	AUTO_KEYS(pools);
	AUTO_KEYS(streams);
	for (int side = 0; side < 2; side++) {
		keys_gather(&pools, points[side], LEVEL_POOL);
		keys_gather(&streams, points[side], LEVEL_STREAM);
	}
	FOR_EACH_ROW(struct memory_key, key, &pools)
		put_item(made, "pool_comparisons", key_row(points, key, key, "same_run"));
	FOR_EACH_ROW(struct memory_key, key, &streams)
		put_item(made, "observation_comparisons", key_row(points, key, key, "same_run"));
	add_lifecycle(made, points[0]->state, points[1]->state, &pools, &streams);
	if (options->stacks)
		error = add_stacks(made, points, NULL, options->strict);
	if (!error && options->events)
		error = add_events(made, span, options->strict);
	if (!error && options->lifetimes)
		error = add_lifetimes(made, span, options);
	return conclude(error, made, report);
}

struct tcgd_error *compare_runs(struct memory_point *const points[2], const struct memory_span spans[2],
				const struct memory_options *options, json_t **report)
{
	TCGD_CLEANUP(pairing_clear) struct pairing pairing = { 0 };
	struct tcgd_error *error = pairing_make(points, spans, options, &pairing);
	if (error)
		return error;
	json_t *made = begin(points, &pairing.devices, options);
	for (size_t i = 0; i < pairing.pools.count; i++) {
		const struct pair *pair = &pairing.pools.items[i];
		const struct memory_key *first = side_of(pair, 0), *second = side_of(pair, 1);
		put_item(made, "pool_comparisons", key_row(points, first, second, pair->match));
		if ((!first || !second) && key_is_private(&pair->sides[!first]))
			warn(made, "some private pools have no twin in the other run, and count only in the totals; "
				   "--pool-map pairs them");
	}
	/* A stream's handle means nothing in another process. */
	AUTO_KEYS(streams);
	keys_gather(&streams, points[0], LEVEL_STREAM);
	keys_gather(&streams, points[1], LEVEL_STREAM);
	FOR_EACH_ROW(struct memory_key, key, &streams) {
		if (rowset_find(&points[1]->observations, key, sizeof(*key)))
			put_item(made, "observation_comparisons", key_row(points, NULL, key, "candidate_only"));
		if (rowset_find(&points[0]->observations, key, sizeof(*key)))
			put_item(made, "observation_comparisons", key_row(points, key, NULL, "reference_only"));
	}
	return conclude(options->stacks ? add_stacks(made, points, &pairing.pools, options->strict) : NULL, made,
			report);
}

struct tcgd_error *memory_compare(struct memory_point *reference, struct memory_point *candidate,
				  const struct memory_options *options, json_t **report)
{
	struct memory_point *const points[2] = { reference, candidate };
	if (reference->run != candidate->run) {
		const struct memory_span spans[2] = { { reference, reference }, { candidate, candidate } };
		if (options->events || options->lifetimes)
			return tcgd_error_new(
				"--events and --lifetimes need two points of one run, but %s and %s are two runs",
				reference->run->path, candidate->run->path);
		return compare_runs(points, spans, options, report);
	}
	if (options->map_count)
		return tcgd_error_new("--pool-map and --device-map are for two runs, and these points are of one");
	if (candidate->index <= reference->index)
		return tcgd_error_new("the point '%s' does not come after '%s'", candidate->label, reference->label);
	return compare_within_run(points, options, report);
}
