/* Going through the tensors of a run, and the values of one. */
#include <math.h>

#include "kernels/element.h"
#include "repl/analysis/tensor/survey.h"

void set_expect(const struct tensor_set *set, struct progress *progress)
{
	for (size_t i = 0; i < set->count; i++)
		progress->total += (double)set->runs[i]->head_count;
}

struct tcgd_error *run_visit(struct tensor_run *run, struct progress *progress, entry_visitor *visit, void *context)
{
	AUTO_TENSOR_POINT point = { 0 };
	struct tcgd_error *error = NULL;
	for (size_t i = 0; !error && i < run->head_count; i++) {
		error = tensor_run_load(run, i, &point);
		for (size_t j = 0; !error && j < point.count; j++) {
			const struct tensor_entry *entry = &point.entries[j];
			struct tcgd_observation observation = entry->observation;
			if (entry->has_values && !(observation.digest.summary.parts & TCGD_PART_STATS))
				error = tensor_values_digest(entry, &observation);
			if (!error)
				error = visit(context, point.head, entry, &observation);
			progress_add(progress, 1 / (double)point.count);
		}
	}
	tensor_run_rest(run);
	return error;
}

struct bins {
	int dtype;
	double low, scale; /* of halved values, so that no range overflows */
	double *counts;
};

static void count_chunk(void *context, const void *values, const void *none, int64_t start, int64_t count)
{
	const struct bins *bins = context;
	(void)none;
	(void)start;
	for (int64_t i = 0; i < count; i++) {
		struct tcgd_element element =
			tcgd_element_load(bins->dtype, (const char *)values + i * tcgd_element_size(bins->dtype));
		double place = (element.value / 2 - bins->low) * bins->scale;
		if (element.kind == TCGD_KIND_FINITE)
			bins->counts[place >= VALUE_BINS ? VALUE_BINS - 1 : place > 0 ? (int)place : 0]++;
	}
}

struct tcgd_error *entry_histogram(const struct tensor_entry *entry, const struct tcgd_summary *summary,
				   double counts[VALUE_BINS])
{
	struct bins bins = { entry->observation.dtype, summary->min / 2,
			     VALUE_BINS / (summary->max / 2 - summary->min / 2), counts };
	for (int i = 0; i < VALUE_BINS; i++)
		counts[i] = 0;
	return tensor_values_walk(entry, NULL, count_chunk, &bins);
}
