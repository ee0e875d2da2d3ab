/* tcgd.h: points, and comparing two of them. */
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "runtime/api/api.h"
#include "runtime/compare/outline.h"
#include "runtime/compare/tolerance.h"

void tcgd_shared_reader_release(struct shared_reader *shared)
{
	if (shared && atomic_fetch_sub(&shared->users, 1) == 1) {
		tcgd_reader_close(shared->reader);
		free(shared);
	}
}

struct tcgd_point *tcgd_point_create(const char *label, int64_t step, struct shared_reader *shared)
{
	struct tcgd_point *point = calloc(1, sizeof(*point));
	if (!point || !(point->label = strdup(label))) {
		free(point);
		return NULL;
	}
	point->step = step;
	if ((point->shared = shared))
		shared->users++;
	return point;
}

struct held *tcgd_point_add(struct tcgd_point *point, const char *name, const struct tcgd_observation *observation)
{
	struct held *held = tcgd_array_extend(&point->items, point->count, sizeof(*held));
	if (!held || !(held->name = strdup(name)))
		return NULL;
	held->observation = *observation;
	point->count++;
	return held;
}

void tcgd_point_free(struct tcgd_point *point)
{
	if (!point)
		return;
	for (size_t i = 0; i < point->count; i++) {
		free(point->items[i].name);
		free(point->items[i].values);
	}
	tcgd_shared_reader_release(point->shared);
	free(point->items);
	free(point->label);
	free(point);
}

const char *tcgd_point_label(const struct tcgd_point *point)
{
	return point->label;
}

int64_t tcgd_point_step(const struct tcgd_point *point)
{
	return point->step;
}

size_t tcgd_point_count(const struct tcgd_point *point)
{
	return point->count;
}

static size_t bytes_of(const struct held *held)
{
	return (size_t)held->observation.digest.summary.numel * tcgd_dtype_size(held->observation.dtype);
}

static bool has_values(const struct held *held)
{
	return held->values || held->observation.has_blob;
}

static int no_such_item(const struct tcgd_point *point, size_t index)
{
	return tcgd_api_result(tcgd_error_new("the point has %zu items, so none at %zu", point->count, index));
}

int tcgd_point_get(const struct tcgd_point *point, size_t index, struct tcgd_item *item)
{
	if (index >= point->count)
		return no_such_item(point, index);
	const struct held *held = &point->items[index];
	const struct tcgd_observation *observation = &held->observation;
	const struct tcgd_summary *summary = &observation->digest.summary;
	tcgd_api_copy(item, &(struct tcgd_item){
				    sizeof(*item), held->name, observation->call, tcgd_dtype_name(observation->dtype),
				    observation->ndim, observation->shape, has_values(held), bytes_of(held),
				    summary->fingerprint, summary->numel, summary->nan,
				    summary->pos_inf + summary->neg_inf, summary->zeros, summary->min, summary->max,
				    summary->absmax, summary->mean, summary->std, summary->l2 });
	return 0;
}

/** Point `*values` at an item's elements. If they had to be loaded, the caller frees `*loaded`. */
static struct tcgd_error *values_of(const struct tcgd_point *point, const struct held *held, const void **values,
				    void **loaded)
{
	struct tcgd_error *error =
		held->values ? NULL
			     : tcgd_reader_blob(point->shared->reader, &held->observation.blob, bytes_of(held), loaded);
	*values = held->values ? held->values : *loaded;
	return error;
}

int tcgd_point_read(const struct tcgd_point *point, size_t index, void *buffer, size_t bytes)
{
	if (index >= point->count)
		return no_such_item(point, index);
	const struct held *held = &point->items[index];
	if (!has_values(held))
		return tcgd_api_result(tcgd_error_new("only a summary of %s was recorded", held->name));
	if (bytes != bytes_of(held))
		return tcgd_api_result(tcgd_error_new("%s has %zu bytes, not %zu", held->name, bytes_of(held), bytes));
	const void *values;
	TCGD_AUTO_FREE void *loaded = NULL;
	struct tcgd_error *error = values_of(point, held, &values, &loaded);
	if (!error && bytes)
		memcpy(buffer, values, bytes);
	return tcgd_api_result(error);
}

struct comparing {
	const struct tcgd_point *candidate, *reference;
	struct tcgd_limits limits;
	void (*each)(const struct tcgd_compared *, void *);
	void *context;
	enum tcgd_status worst;
};

static struct tcgd_error *judge(const struct comparing *comparing, const struct held *candidate,
				const struct held *reference, struct tcgd_compared *row)
{
	const void *values = NULL, *recorded = NULL;
	TCGD_AUTO_FREE void *loaded = NULL;
	TCGD_AUTO_FREE void *loaded_too = NULL;
	struct tcgd_error *error = NULL;
	if (has_values(candidate) && has_values(reference) &&
	    !tcgd_is_identical(&candidate->observation, &reference->observation) &&
	    ((error = values_of(comparing->candidate, candidate, &values, &loaded)) ||
	     (error = values_of(comparing->reference, reference, &recorded, &loaded_too))))
		return error;
	struct tcgd_view view = tcgd_observation_view(&candidate->observation, values);
	struct tcgd_difference difference = tcgd_difference_judge(
		&candidate->observation, &view, &reference->observation, recorded, &comparing->limits);
	enum tcgd_agreement agreement = difference.agreement;
	row->status = agreement < TCGD_UNDECIDED    ? TCGD_MATCH
		      : agreement == TCGD_UNDECIDED ? TCGD_INCONCLUSIVE
						    : TCGD_MISMATCH;
	row->difference = tcgd_agreement_names[agreement];
	row->rel_l2 = difference.rel_l2;
	row->estimated = !difference.measured && agreement != TCGD_IDENTICAL && agreement <= TCGD_OTHER_VALUES;
	if (difference.measured || agreement == TCGD_IDENTICAL) {
		row->max_abs_error = difference.comparison.max_abs_error;
		row->bad_count = difference.comparison.mismatches;
		row->first_index = row->bad_count ? difference.comparison.first : -1;
	}
	return NULL;
}

/** Either side may be null. */
static struct tcgd_error *compare_pair(struct comparing *comparing, const struct held *candidate,
				       const struct held *reference)
{
	const struct held *either = reference ? reference : candidate;
	struct tcgd_compared row = { either->name,
				     either->observation.call,
				     TCGD_MISMATCH,
				     candidate ? "extra" : "missing",
				     false,
				     NAN,
				     NAN,
				     -1,
				     -1 };
	struct tcgd_error *error = candidate && reference ? judge(comparing, candidate, reference, &row) : NULL;
	comparing->worst = row.status > comparing->worst ? row.status : comparing->worst;
	if (!error && comparing->each)
		comparing->each(&row, comparing->context);
	return error;
}

int tcgd_point_compare(const struct tcgd_point *reference, const struct tcgd_point *candidate,
		       const struct tcgd_compare_options *options, void (*each)(const struct tcgd_compared *, void *),
		       void *context)
{
	struct tcgd_compare_options own = { .size = sizeof(own) };
	if (options)
		tcgd_api_copy(&own, options);
	if (!(own.rel_l2 >= 0 && own.rtol >= 0 && own.atol >= 0 && isfinite(own.rel_l2 + own.rtol + own.atol)))
		return tcgd_api_result(tcgd_error_new("a tolerance must be finite, and not negative"));
	struct tcgd_limits limits = { own.rel_l2 > 0 ? own.rel_l2 : -1, own.rtol > 0 ? own.rtol : -1,
				      own.atol > 0 ? own.atol : -1, .rounding = false };
	enum tcgd_status best = candidate->count ? TCGD_MATCH : TCGD_INCONCLUSIVE;
	struct comparing comparing = { candidate, reference, limits, each, context, best };
	TCGD_CLEANUP(tcgd_outline_clear) struct tcgd_outline outline = { 0 };
	struct tcgd_error *error = NULL;
	for (size_t i = 0; !error && i < candidate->count; i++)
		if (!tcgd_outline_add(&outline, candidate->items[i].name, &candidate->items[i].observation, i))
			error = tcgd_error_memory();
	for (size_t i = 0, found; !error && i < reference->count; i++) {
		const struct held *held = &reference->items[i];
		error = tcgd_outline_take(&outline, held->name, held->observation.call, &found)
				? compare_pair(&comparing, found == TCGD_NO_INDEX ? NULL : &candidate->items[found],
					       held)
				: tcgd_error_memory();
	}
	for (size_t i = 0; !error && i < outline.count; i++)
		if (outline.entries[i].state == TCGD_UNTAKEN)
			error = compare_pair(&comparing, &candidate->items[i], NULL);
	return error ? tcgd_api_result(error) : (int)comparing.worst;
}
