/* A comparison from end to end, with one point of each side in memory at a time. */
#include "repl/analysis/tensor/compare.h"

#include <string.h>

#include "repl/analysis/tensor/findings.h"
#include "repl/formats/tasks.h"
#include "repl/formats/tensor/renaming.h"

struct comparison {
	const struct compare_request *request;
	struct tensor_set reference, candidate, noise;
	struct plans plans;
	struct findings findings;
};

/** One plan, under way. */
struct walk {
	const struct compare_request *request;
	const struct plan *plan;
	struct tensor_run *noise; /* the second healthy run, if it has this rank */
	struct tensor_point reference, candidate;
	struct probe_memory *memories;
	struct tcgd_noise_run noise_run;
	struct pairs pairs;
	double weight; /* of all the pairs */
};

static void walk_clear(struct walk *walk)
{
	tensor_point_clear(&walk->reference);
	tensor_point_clear(&walk->candidate);
	memories_clear(&walk->memories);
	pairs_clear(&walk->pairs);
	tensor_run_rest(walk->plan->reference);
	tensor_run_rest(walk->plan->candidate);
	if (walk->noise)
		tensor_run_rest(walk->noise);
}

static double weight_of(const struct pair *pair)
{
	return pair->reference && pair->candidate ? 1 + (double)tensor_entry_size(pair->reference) : 0;
}

static struct tcgd_error *judge(void *context, size_t index)
{
	struct walk *walk = context;
	struct pair *pair = &walk->pairs.items[index];
	if (!pair->reference || !pair->candidate)
		return NULL;
	return pair_judge(pair, walk->request->promote, walk->request->progress, weight_of(pair) / walk->weight);
}

static struct tcgd_error *allow_noise(struct walk *walk)
{
	struct plan plan = { .reference = walk->plan->reference, .candidate = walk->noise };
	int64_t index = walk->noise ? point_partner(plan.reference, walk->reference.head, walk->noise) : -1;
	AUTO_TENSOR_POINT point = { 0 };
	AUTO_PAIRS healthy = { 0 };
	struct tcgd_error *error = NULL;
	if (index >= 0 && !(error = tensor_run_load(walk->noise, (size_t)index, &point)))
		error = pairs_make(&plan, &walk->reference, &point, NULL, "", &healthy);
	return error ? error : memories_allow_noise(&walk->memories, &walk->noise_run, &healthy, &walk->pairs);
}

static struct tcgd_error *load(struct tensor_run *run, size_t index, struct tensor_point *point)
{
	return point->head == &run->heads[index] ? NULL : tensor_run_load(run, index, point);
}

static struct tcgd_error *compare_point(struct walk *walk, size_t index, struct findings *findings)
{
	const struct compare_request *request = walk->request;
	const struct plan *plan = walk->plan;
	struct tcgd_error *error;
	struct jump jump;
	pairs_clear(&walk->pairs);
	if ((error = load(plan->reference, plan->points[index].reference, &walk->reference)) ||
	    (error = load(plan->candidate, plan->points[index].candidate, &walk->candidate)) ||
	    (error = pairs_make(plan, &walk->reference, &walk->candidate, request->names, request->pattern,
				&walk->pairs)))
		return error;
	walk->weight = 0;
	for (size_t i = 0; i < walk->pairs.count; i++) {
		walk->pairs.items[i].limits = request->limits;
		walk->weight += weight_of(&walk->pairs.items[i]);
	}
	if ((request->noise && (error = allow_noise(walk))) || (error = tasks_run(walk->pairs.count, judge, walk)))
		return error;
	return memories_find_jump(&walk->memories, &walk->pairs, &jump) &&
			       findings_add(findings, plan, index, &walk->pairs, &jump)
		       ? NULL
		       : tcgd_error_memory();
}

static struct tcgd_error *compare_plan(struct comparison *comparison, const struct plan *plan)
{
	TCGD_CLEANUP(walk_clear)
	struct walk walk = { .request = comparison->request,
			     .plan = plan,
			     .noise_run.promote = comparison->request->promote };
	for (size_t i = 0; i < comparison->noise.count; i++)
		if (strcmp(comparison->noise.runs[i]->part, plan->reference->part) == 0)
			walk.noise = comparison->noise.runs[i];
	struct tcgd_error *error = NULL;
	for (size_t i = 0; !error && i < plan->count; i++)
		error = compare_point(&walk, i, &comparison->findings);
	findings_end_rank(&comparison->findings, plan);
	return error;
}

static json_t *changed_settings(const struct plans *plans)
{
	json_t *changes = json_array(), *now;
	const char *name;
	if (!plans->count)
		return changes;
	const json_t *recorded = json_object_get(plans->items->reference->manifest, "environment");
	json_object_foreach(json_object_get(plans->items->candidate->manifest, "environment"), name, now) {
		json_t *was = json_object_get(recorded, name);
		if (was && !json_equal(now, was))
			json_array_append_new(changes, json_pack("{ss sO sO}", "name", name, "now", now, "was", was));
	}
	return changes;
}

static json_t *limit_json(double limit)
{
	return limit < 0 ? json_null() : json_real(limit);
}

static json_t *describe_request(const struct comparison *comparison)
{
	const struct compare_request *request = comparison->request;
	return json_pack("{s{so ss} s{so ss} s{so so so so sb} so}", "reference", "path",
			 tcgd_json_text(request->reference), "kind", tensor_source_names[comparison->reference.source],
			 "candidate", "path", tcgd_json_text(request->candidate), "kind",
			 tensor_source_names[comparison->candidate.source], "tolerance", "rel_l2",
			 limit_json(request->limits.rel_l2), "rtol", limit_json(request->limits.rtol), "atol",
			 limit_json(request->limits.atol), "noise",
			 request->noise ? tcgd_json_text(request->noise) : json_null(), "promote", request->promote,
			 "changed_settings", changed_settings(&comparison->plans));
}

/** Points that are chosen by hand stay. */
static struct tcgd_error *drop_last_evaluations(struct comparison *comparison)
{
	json_int_t *count = &comparison->findings.counts[FOUND_LEFT_OUT];
	if (comparison->request->points)
		return NULL;
	return evaluations_drop_last(&comparison->reference, &comparison->candidate, count)
		       ?: evaluations_drop_last(&comparison->candidate, &comparison->reference, count);
}

static struct tcgd_error *compare_all(struct comparison *comparison, json_t **answer)
{
	const struct compare_request *request = comparison->request;
	const struct plans *plans = &comparison->plans;
	json_auto_t *doubts = json_array();
	/* A recording has no counterpart for a checkpoint's learning rate or epoch. */
	comparison->reference.wants_plain = comparison->candidate.wants_plain = comparison->noise.wants_plain =
		tensor_source_of(request->reference) == SOURCE_FILE &&
		tensor_source_of(request->candidate) == SOURCE_FILE;
	struct tcgd_error *error;
	if ((error = tensor_set_open(request->reference, DUMP_EVIDENCE, &comparison->reference)) ||
	    (error = tensor_set_open(request->candidate, DUMP_EVIDENCE, &comparison->candidate)) ||
	    (request->noise && (error = tensor_set_open(request->noise, DUMP_EVIDENCE, &comparison->noise))) ||
	    (error = drop_last_evaluations(comparison)) ||
	    (error = plans_make(request, &comparison->reference, &comparison->candidate, &comparison->plans, doubts)))
		return error;
	for (size_t i = 0; i < plans->count; i++) {
		request->progress->total += (double)plans->items[i].count;
		for (size_t j = 0; j < plans->items[i].count; j++)
			if (!grid_add_point(&comparison->findings.grid, plan_head(&plans->items[i], j)))
				return tcgd_error_memory();
	}
	for (size_t i = 0; !error && i < plans->count; i++)
		error = compare_plan(comparison, &plans->items[i]);
	if (error || (comparison->findings.grid.point_count && (error = renaming_check_used(request->names))))
		return error;
	*answer = findings_answer(&comparison->findings, doubts);
	return json_object_update_new(*answer, describe_request(comparison)) ? tcgd_error_memory() : NULL;
}

struct tcgd_error *compare_sets(const struct compare_request *request, json_t **answer)
{
	struct comparison comparison = { .request = request, .findings = { .request = request } };
	struct tcgd_error *error = compare_all(&comparison, answer);
	findings_clear(&comparison.findings);
	plans_clear(&comparison.plans);
	tensor_set_clear(&comparison.reference);
	tensor_set_clear(&comparison.candidate);
	tensor_set_clear(&comparison.noise);
	return error;
}
