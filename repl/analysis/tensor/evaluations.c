/* Evaluations between two updates that only one of two recordings has. */
#include <string.h>

#include "repl/analysis/tensor/pairs.h"

/** Without parameters' gradients, a call that has no gradient is no evaluation but the run's work. */
static bool trains(const struct tensor_run *run)
{
	size_t length;
	for (size_t i = 0; run->source == SOURCE_RECORDING && i < json_array_size(run->names); i++)
		if (tcgd_name_role(json_string_value(json_array_get(run->names, i)), &length) == TCGD_ROLE_GRAD)
			return true;
	return false;
}

/** @param names In place of the entries' own, or NULL. */
static bool outline_point(const struct tensor_run *run, const struct tensor_point *point, char *const *names,
			  struct tcgd_outline *outline)
{
	for (size_t i = 0; i < point->count; i++)
		if (!tcgd_outline_add(outline, names ? names[i] : point->entries[i].name,
				      &point->entries[i].observation, 0))
			return false;
	return tcgd_outline_finish(outline, tcgd_json_get_text(run->manifest, "pattern"), run->left_out);
}

bool evaluations_find(const struct plan *plan, const struct tensor_point *reference, char *const *names,
		      const struct tensor_point *candidate, struct tcgd_outline outlines[2])
{
	if (!trains(plan->reference) || !trains(plan->candidate))
		return true;
	return outline_point(plan->reference, reference, names, &outlines[0]) &&
	       outline_point(plan->candidate, candidate, NULL, &outlines[1]) &&
	       tcgd_outlines_align(&outlines[0], &outlines[1]);
}

static struct tcgd_error *drop_last(struct tensor_run *run, const struct tensor_run *other, json_int_t *count)
{
	const struct point_head *last = run->head_count > 1 ? &run->heads[run->head_count - 1] : NULL;
	if (!last || last->whole || !run->complete || !other->complete || run->labelled || !trains(run) ||
	    !other->head_count || other->heads[other->head_count - 1].step != last->step - 1)
		return NULL;
	AUTO_TENSOR_POINT point = { 0 };
	TCGD_CLEANUP(tcgd_outline_clear) struct tcgd_outline outline = { 0 };
	struct tcgd_error *error = tensor_run_load(run, run->head_count - 1, &point);
	tensor_run_rest(run);
	if (error || !outline_point(run, &point, NULL, &outline))
		return error ? error : tcgd_error_memory();
	if (!tcgd_outline_only_evaluates(&outline))
		return NULL;
	*count += (json_int_t)point.count;
	json_object_del(run->by_label, last->label);
	free(run->heads[--run->head_count].label);
	return NULL;
}

struct tcgd_error *evaluations_drop_last(struct tensor_set *set, const struct tensor_set *other, json_int_t *count)
{
	struct tcgd_error *error = NULL;
	bool are_single = set->count == 1 && other->count == 1;
	for (size_t i = 0; other->source == SOURCE_RECORDING && i < set->count; i++)
		for (size_t j = 0; !error && j < other->count; j++)
			if (are_single || strcmp(set->runs[i]->part, other->runs[j]->part) == 0)
				error = drop_last(set->runs[i], other->runs[j], count);
	return error;
}
