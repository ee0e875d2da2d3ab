/* Which ranks and points of two sets are compared. */
#include <inttypes.h>
#include <string.h>

#include "repl/analysis/tensor/pairs.h"
#include "repl/analysis/tensor/sentences.h"
#include "repl/formats/insist.h"

const struct tensor_run *plan_run(const struct plan *plan)
{
	return plan->candidate->source == SOURCE_FILE ? plan->reference : plan->candidate;
}

const struct point_head *plan_head(const struct plan *plan, size_t index)
{
	const struct point_pair *points = &plan->points[index];
	return &plan_run(plan)->heads[plan_run(plan) == plan->candidate ? points->candidate : points->reference];
}

void plans_clear(struct plans *plans)
{
	for (size_t i = 0; i < plans->count; i++)
		free(plans->items[i].points);
	free(plans->items);
}

static bool is_wanted(const struct compare_request *request, const struct point_head *head)
{
	return head->step >= request->first_step && head->step < request->end_step;
}

static void add_points(const struct compare_request *request, struct plan *plan, size_t reference, size_t candidate)
{
	*APPEND(plan->points, plan->count) = (struct point_pair){ reference, candidate };
	if (!is_wanted(request, plan_head(plan, plan->count - 1)))
		plan->count--;
}

/** The points that a word names: by label, by step, or all of them. A file's one point has every name. */
static struct tcgd_error *find_range(const struct tensor_run *run, const char *word, size_t *first, size_t *end)
{
	bool all = run->source == SOURCE_FILE || strcmp(word, "*") == 0;
	*first = 0;
	struct tcgd_error *error = all ? NULL : tensor_run_find_named(run, word, first);
	*end = all ? run->head_count : *first + 1;
	return error;
}

static struct tcgd_error *plan_chosen(const struct compare_request *request, struct plan *plan)
{
	FOR_EACH_ITEM(i, rule, request->points) {
		struct tcgd_error *error;
		size_t from[2], to[2];
		if ((error = find_range(plan->reference, tcgd_json_get_text(rule, "from"), &from[0], &from[1])) ||
		    (error = find_range(plan->candidate, tcgd_json_get_text(rule, "to"), &to[0], &to[1])))
			return error;
		if (from[1] - from[0] > 1 && to[1] - to[0] > 1)
			return tcgd_error_new("--points takes * on one side only, as in 0=*");
		for (size_t a = from[0]; a < from[1]; a++)
			for (size_t b = to[0]; b < to[1]; b++)
				add_points(request, plan, a, b);
	}
	return NULL;
}

static struct tcgd_error *plan_file(const struct compare_request *request, struct plan *plan)
{
	const struct tensor_run *run = plan_run(plan);
	for (size_t i = 0; i < run->head_count; i++)
		add_points(request, plan, run == plan->candidate ? 0 : i, run == plan->candidate ? i : 0);
	if (plan->count > 1)
		return tcgd_error_new(
			"%s has %zu points, and a file has one: choose with --points %s, or take each with "
			"--points '*'",
			run->path, plan->count, plan_head(plan, 0)->label);
	return NULL;
}

int64_t point_partner(const struct tensor_run *run, const struct point_head *head, const struct tensor_run *other)
{
	return run->labelled && other->labelled ? tensor_run_find(other, head->label)
						: tensor_run_find_step(other, head->step);
}

static json_t *name_of(const struct tensor_run *run, bool with_part)
{
	return with_part && run->source != SOURCE_FOREIGN ? tcgd_json_format("%s/%s", run->path, run->part)
							  : tcgd_json_text(run->path);
}

/** Describe a run's points after the step `after` that have no partner in `other`, which may be null. */
static void doubt_points(const struct compare_request *request, const struct tensor_run *run, int64_t after,
			 const struct tensor_run *other, bool with_part, json_t *doubts)
{
	size_t count = 0, first = 0;
	for (size_t i = 0; !(other && other->source == SOURCE_DUMP) && i < run->head_count; i++)
		if (run->heads[i].step > after && is_wanted(request, &run->heads[i]) &&
		    (!other || point_partner(run, &run->heads[i], other) < 0) && !count++)
			first = i;
	json_auto_t *name = name_of(run, with_part);
	if (count)
		ADD_SENTENCE(doubts, "%zu %s%s only in %s, from %s on; %s chooses what to compare", count,
			     run->labelled ? "point" : "step", count == 1 ? " is" : "s are", json_string_value(name),
			     run->heads[first].label, run->labelled ? "--points" : "--steps");
}

void plan_doubt_rest(const struct compare_request *request, struct plan *plan, int64_t reached, json_t *doubts)
{
	size_t earlier = json_array_size(doubts);
	doubt_points(request, plan->reference, reached, NULL, plan->with_part, doubts);
	plan->doubtful |= json_array_size(doubts) > earlier;
}

/** A run that was cut off leaves no doubt if all that was asked for came before that. */
static void doubt_end(const struct compare_request *request, const struct plan *plan, const struct tensor_run *run,
		      json_t *doubts)
{
	const struct point_head *last = run->head_count ? &run->heads[run->head_count - 1] : NULL;
	bool enough = last && last->step + last->whole >= request->end_step;
	if (request->points && plan->count) {
		enough = true;
		for (size_t i = 0; i < plan->count; i++)
			enough &= run->heads[run == plan->reference ? plan->points[i].reference
								    : plan->points[i].candidate]
					  .whole;
		FOR_EACH_ITEM(i, rule, request->points)
			enough &= !tcgd_json_is(rule, run == plan->reference ? "from" : "to", "*");
	}
	json_auto_t *name = name_of(run, plan->with_part);
	if (!run->complete && !enough)
		ADD_SENTENCE(doubts, "%s is incomplete: its run was cut off%s%s", json_string_value(name),
			     last ? " at " : "", last ? last->label : "");
}

static struct tcgd_error *plan_points(const struct compare_request *request, struct plan *plan, json_t *doubts)
{
	struct tcgd_error *error = NULL;
	size_t earlier = json_array_size(doubts);
	if (request->points) {
		error = plan_chosen(request, plan);
	} else if (plan->reference->source == SOURCE_FILE || plan->candidate->source == SOURCE_FILE) {
		error = plan_file(request, plan);
	} else if (plan->candidate->source == SOURCE_RECORDING && plan->reference->source == SOURCE_RECORDING &&
		   plan->candidate->captures && !plan->by_steps && plan->reference->head_count) {
		plan->by_inputs = true;
		for (size_t i = 0; i < plan->candidate->head_count; i++)
			add_points(request, plan, TCGD_NO_INDEX, i);
	} else {
		for (size_t i = 0; i < plan->candidate->head_count; i++) {
			int64_t partner = point_partner(plan->candidate, &plan->candidate->heads[i], plan->reference);
			if (partner >= 0)
				add_points(request, plan, (size_t)partner, i);
		}
		doubt_points(request, plan->reference, -1, plan->candidate, plan->with_part, doubts);
		doubt_points(request, plan->candidate, -1, plan->reference, plan->with_part, doubts);
	}
	doubt_end(request, plan, plan->reference, doubts);
	doubt_end(request, plan, plan->candidate, doubts);
	plan->doubtful = json_array_size(doubts) > earlier;
	return error;
}

/** A file goes with every rank, and one process with another whatever their ranks. */
static bool belong_together(const struct tensor_set *a, size_t i, const struct tensor_set *b, size_t j)
{
	return a->source == SOURCE_FILE || b->source == SOURCE_FILE || (a->count == 1 && b->count == 1) ||
	       strcmp(a->runs[i]->part, b->runs[j]->part) == 0;
}

static void doubt_ranks(const struct tensor_set *set, const struct tensor_set *other, const char *path, json_t *doubts)
{
	for (size_t i = 0; other->source != SOURCE_DUMP && i < set->count; i++) {
		bool paired = set->source == SOURCE_DUMP && !set->runs[i]->stop;
		for (size_t j = 0; j < other->count; j++)
			paired |= belong_together(set, i, other, j);
		if (!paired)
			ADD_SENTENCE(doubts, "%s is only in %s", set->runs[i]->part, path);
	}
	if (set->world_size > (int64_t)set->count)
		ADD_SENTENCE(doubts, "%s has %zu of its %" PRId64 " ranks", path, set->count, set->world_size);
}

static struct tcgd_error *check_stop(const struct tensor_set *set, const char *path)
{
	for (size_t i = 0; i < set->count; i++)
		if (set->runs[i]->stop)
			return NULL;
	return set->source == SOURCE_DUMP ? tcgd_error_new("%s is a dump with no stop, so it holds no tensor", path)
					  : NULL;
}

struct tcgd_error *plans_make(const struct compare_request *request, const struct tensor_set *reference,
			      const struct tensor_set *candidate, struct plans *plans, json_t *doubts)
{
	struct tcgd_error *error;
	if ((error = check_stop(reference, request->reference)) || (error = check_stop(candidate, request->candidate)))
		return error;
	doubt_ranks(reference, candidate, request->reference, doubts);
	doubt_ranks(candidate, reference, request->candidate, doubts);
	for (size_t j = 0; j < candidate->count; j++) {
		for (size_t i = 0; i < reference->count; i++) {
			struct tensor_run *a = reference->runs[i], *b = candidate->runs[j];
			if (!belong_together(reference, i, candidate, j) || (a->from_stop && !a->stop) ||
			    (b->from_stop && !b->stop))
				continue;
			struct plan *plan = APPEND(plans->items, plans->count);
			*plan = (struct plan){ .reference = a,
					       .candidate = b,
					       .with_part = reference->count > 1 || candidate->count > 1 };
			if ((error = plan_points(request, plan, doubts)))
				return error;
		}
	}
	return NULL;
}

struct tcgd_error *plans_make_one(const struct compare_request *request, struct tensor_run *reference,
				  struct tensor_run *candidate, struct plans *plans, json_t *doubts)
{
	struct plan *plan = APPEND(plans->items, plans->count);
	*plan = (struct plan){ .reference = reference, .candidate = candidate, .by_steps = true };
	return plan_points(request, plan, doubts);
}

static struct tcgd_error *drop_last(struct tensor_run *run, const struct tensor_run *other, json_int_t *count)
{
	const struct point_head *last = run->head_count > 1 ? &run->heads[run->head_count - 1] : NULL;
	if (!last || last->whole || !run->complete || !other->complete || run->labelled || !run->trains ||
	    !other->head_count || other->heads[other->head_count - 1].step != last->step - 1)
		return NULL;
	TCGD_CLEANUP(tcgd_cursor_close) struct tcgd_cursor cursor = { 0 };
	struct tcgd_error *error = tcgd_cursor_open(run->path, run->part, &cursor);
	if (error || !cursor.log || (error = tcgd_cursor_go_to(&cursor, last->step)))
		return error;
	if (!tcgd_outline_find_passes(&cursor.outline, cursor.log))
		return tcgd_error_memory();
	if (!tcgd_outline_only_evaluates(&cursor.outline))
		return NULL;
	*count += (json_int_t)cursor.outline.count;
	json_object_del(run->by_label, last->label);
	free(run->heads[--run->head_count].label);
	return NULL;
}

struct tcgd_error *plans_drop_evaluation(struct tensor_set *set, const struct tensor_set *other, json_int_t *count)
{
	struct tcgd_error *error = NULL;
	bool are_single = set->count == 1 && other->count == 1;
	for (size_t i = 0; other->source == SOURCE_RECORDING && i < set->count; i++)
		for (size_t j = 0; !error && j < other->count; j++)
			if (are_single || strcmp(set->runs[i]->part, other->runs[j]->part) == 0)
				error = drop_last(set->runs[i], other->runs[j], count);
	return error;
}
