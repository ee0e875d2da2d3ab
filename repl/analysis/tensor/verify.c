/* Checking a bundle or a file through and through. */
#include <math.h>

#include "repl/analysis/tensor/survey.h"
#include "repl/formats/tasks.h"
#include "repl/target/run.h"

/* Another writer may sum in another order. Relative to the largest magnitude. */
#define STATISTIC_SLACK 1e-6

struct check {
	struct tensor_point point;
	struct progress *progress;
};

/** Another writer may have given up on a sum that overflowed. */
static bool is_near(double stored, double found, double scale)
{
	return !(fabs(stored - found) > STATISTIC_SLACK * scale);
}

static bool agrees(const struct tcgd_summary *stored, const struct tcgd_summary *found)
{
	if ((stored->parts & TCGD_PART_FINGERPRINT) && stored->fingerprint != found->fingerprint)
		return false;
	if ((stored->parts & TCGD_PART_NONFINITE) &&
	    (stored->nan != found->nan || stored->pos_inf != found->pos_inf || stored->neg_inf != found->neg_inf))
		return false;
	return !(stored->parts & TCGD_PART_STATS) ||
	       (stored->zeros == found->zeros && is_near(stored->min, found->min, found->absmax) &&
		is_near(stored->max, found->max, found->absmax) && is_near(stored->mean, found->mean, found->absmax) &&
		is_near(stored->std, found->std, found->absmax) && is_near(stored->l2, found->l2, found->l2));
}

static struct tcgd_error *check_entry(void *context, size_t index)
{
	const struct check *check = context;
	const struct tensor_entry *entry = &check->point.entries[index];
	const struct tcgd_digest *stored = &entry->observation.digest;
	struct tcgd_observation found;
	progress_add(check->progress, 1 / (double)check->point.count);
	if (!entry->has_values || entry->stored)
		return NULL;
	struct tcgd_error *error = tensor_values_digest(entry, &found);
	if (error ||
	    (agrees(&stored->summary, &found.digest.summary) &&
	     (!(stored->summary.parts & TCGD_PART_SKETCH) ||
	      is_near(tcgd_sketch_distance(stored->sketch, found.digest.sketch), 0, 100 * found.digest.summary.l2))))
		return error;
	return tcgd_error_new("%s is damaged: at point %s, the digest of %s is not that of its values",
			      entry->run->path, check->point.head->label, entry->name);
}

static struct tcgd_error *check_run(struct tensor_run *run, struct progress *progress, json_int_t *tensors,
				    json_int_t *values)
{
	struct check check = { .progress = progress };
	struct tcgd_error *error = NULL;
	for (size_t i = 0; !error && i < run->head_count; i++) {
		if (!(error = tensor_run_load(run, i, &check.point)))
			error = tasks_run(check.point.count, check_entry, &check);
		for (size_t j = 0; j < check.point.count; j++)
			*values += check.point.entries[j].has_values;
		*tensors += (json_int_t)check.point.count;
	}
	tensor_point_clear(&check.point);
	tensor_run_rest(run);
	return error;
}

/** Loading a dump reads the blobs of its stops and graphs. */
static struct tcgd_error *check_dump(const char *path, json_int_t *tensors, json_int_t *values)
{
	TCGD_CLEANUP(run_clear) struct run run = { 0 };
	struct tcgd_error *error = run_load_bundle(&run, path);
	struct evidence evidence;
	for (size_t i = 0; !error && i < run.stop_count; i++) {
		for (size_t j = 0; j < stop_evidence_count(run.stops[i]); j++) {
			if (!stop_evidence(run.stops[i], j, &evidence))
				return tcgd_error_new("%s is damaged: a tensor of stop %zu makes no sense", path,
						      i + 1);
			++*tensors;
			*values += evidence.count > 0;
		}
	}
	return error;
}

struct tcgd_error *verify_set(const char *path, struct progress *progress, json_t **answer)
{
	AUTO_TENSOR_SET set = { 0 };
	json_int_t tensors = 0, values = 0;
	struct tcgd_error *error = tensor_set_open(path, DUMP_HISTORY, &set);
	bool complete = set.count && set.world_size <= (int64_t)set.count;
	set_expect(&set, progress);
	for (size_t i = 0; !error && i < set.count; i++) {
		error = check_run(set.runs[i], progress, &tensors, &values);
		complete &= set.runs[i]->complete;
	}
	if (error || (set.source == SOURCE_DUMP && (error = check_dump(path, &tensors, &values))))
		return error;
	*answer = json_pack("{sI sI sb sb}", "observations", tensors, "with_values", values, "complete", complete,
			    "native", set.source <= SOURCE_DUMP);
	return *answer ? NULL : tcgd_error_memory();
}
