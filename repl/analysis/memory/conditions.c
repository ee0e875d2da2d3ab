/* Trying a condition on what an analysis has found. */
#include <math.h>

#include "kernels/variables.h"
#include "repl/analysis/memory/parts.h"

/** A null point gives nothing known, and a device that it does not have gives zeros. */
static struct memory_facts facts_of(const struct memory_point *point, int64_t device)
{
	if (!point)
		return memory_facts_make(NULL);
	struct memory_key key = device_key(device);
	struct memory_metrics metrics = total_of(point, &key);
	struct memory_facts facts = memory_facts_make(&metrics);
	const struct memory_sample *sample = sample_of(point, device);
	key.pool[0] = key.pool[1] = MEMORY_PRIVATE;
	facts.of[MEMORY_FACT_PRIVATE] = (double)total_of(point, &key).of[METRIC_RESERVED];
	facts.of[MEMORY_FACT_USED] = sample ? (double)(sample->total - sample->free) : NAN;
	facts.of[MEMORY_FACT_FREE] = sample ? (double)sample->free : NAN;
	facts.of[MEMORY_FACT_STEP] = step_of(point) < 0 ? NAN : (double)step_of(point);
	return facts;
}

static void try_on(struct memory_trial *trial, struct memory_facts now, struct memory_facts before, int64_t device,
		   const struct memory_run *run, const char *where)
{
	now.of[MEMORY_FACT_DEVICE] = (double)device;
	enum tcgd_truth truth = tcgd_cond_evaluate_variables(trial->cond, now.of, before.of, MEMORY_FACT_COUNT);
	trial->judged += truth != TCGD_UNKNOWN;
	if (truth == TCGD_TRUE)
		json_array_append_new(trial->hits,
				      json_pack("{so sI so}", "rank",
						tcgd_json_optional(run ? tcgd_json_get_int(run->header, "rank") : -1),
						"device", (json_int_t)device, "at", tcgd_json_text(where)));
}

void memory_try_run(struct memory_trial *trial, const struct memory_run *run)
{
	for (size_t i = 0; i < run->point_count; i++) {
		const struct memory_point *point = run->points[i], *before = i ? run->points[i - 1] : NULL;
		AUTO_KEYS(devices);
		keys_gather(&devices, before, LEVEL_DEVICE);
		keys_gather(&devices, point, LEVEL_DEVICE);
		FOR_EACH_ROW(struct memory_key, key, &devices)
			try_on(trial, facts_of(point, key->device), facts_of(before, key->device), key->device, run,
			       point->label);
	}
}

static struct memory_facts change_over(struct memory_span span, int64_t device)
{
	struct memory_facts facts = facts_of(span.end, device), start = facts_of(span.start, device);
	for (int i = 0; span.start && i < MEMORY_FACT_COUNT; i++)
		facts.of[i] -= start.of[i];
	return facts;
}

static void try_pairs(struct memory_trial *trial, struct memory_span reference, struct memory_span candidate,
		      const json_t *comparison)
{
	FOR_EACH_ITEM(i, row, json_object_get(comparison, "device_comparisons")) {
		int64_t first = tcgd_json_get_int(row, "reference_device_index"),
			second = tcgd_json_get_int(row, "candidate_device_index");
		try_on(trial, change_over(candidate, second), change_over(reference, first),
		       second < 0 ? first : second, candidate.end->run, candidate.end->label);
	}
}

void memory_try_comparison(struct memory_trial *trial, struct memory_point *reference, struct memory_point *candidate,
			   const json_t *comparison)
{
	try_pairs(trial, (struct memory_span){ NULL, reference }, (struct memory_span){ NULL, candidate }, comparison);
}

void memory_try_phases(struct memory_trial *trial, struct memory_span baseline, struct memory_span candidate,
		       const json_t *phases)
{
	try_pairs(trial, baseline, candidate, json_object_get(phases, "end_gap"));
}

void memory_try_leaks(struct memory_trial *trial, const json_t *leaks)
{
	const json_t *rows = json_object_get(leaks, "leaks");
	trial->judged += !json_array_size(rows);
	FOR_EACH_ITEM(i, row, rows) {
		struct memory_facts now = memory_facts_make(NULL), before = now;
		now.of[METRIC_REQUESTED] = tcgd_json_get_real(row, "requested_bytes");
		now.of[METRIC_BLOCKS] = tcgd_json_get_real(row, "block_count");
		before.of[METRIC_REQUESTED] = now.of[METRIC_REQUESTED] - tcgd_json_get_real(row, "bytes_per_step");
		before.of[METRIC_BLOCKS] = now.of[METRIC_BLOCKS] - tcgd_json_get_real(row, "blocks_per_step");
		try_on(trial, now, before, tcgd_json_get_int(row, "device"), NULL,
		       json_string_value(json_object_get(row, "site")) ?: "blocks with no stack");
	}
}
