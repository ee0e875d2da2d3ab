/* Two runs, name by name. */
#include "repl/analysis/trace/analyses.h"
#include "repl/analysis/trace/kinds.h"
#include "repl/analysis/trace/tally.h"
#include "runtime/base/text.h"

enum run {
	REFERENCE,
	CANDIDATE,
	RUNS
};

/** A tally's sums are each run's count, then each run's time. Its key is a letter for the side, then the name. */
#define TIME_OF(run) (RUNS + (run))

static char *key_for(const struct question *question, const char *name, bool on_device)
{
	name = question->hta ? name : common_name(name);
	TCGD_AUTO_FREE char *shorter = question->short_names ? short_name(name) : NULL;
	return tcgd_text_format("%c%s", on_device ? 'd' : 'h', shorter ? shorter : name);
}

static void add_run(struct study *study, const struct trace_set *set, enum run run, struct tallies *names, json_t *runs)
{
	AUTO_TALLIES steps = { 0 };
	int64_t count = 0;
	FOR_EACH_TRACE(trace, set) {
		AUTO_TALLIES own = { 0 };
		FOR_EACH_EVENT(event, trace) {
			if (event->selected)
				tally_add(tally_of_pair(&own, event->name, event->on_device, event), event->duration);
			if (event->selected && event->step != NONE)
				tally_of_pair(&steps, event->step, 0, event);
		}
		for (const struct tally *part = own.items; own.count && part < own.items + own.count; part++) {
			TCGD_AUTO_FREE char *key =
				key_for(study->question, event_name(trace, part->event), part->event->on_device);
			int64_t *sums = tally_of_text(names, key, NULL)->sums;
			sums[run] += part->count;
			count += part->count;
			if (__builtin_add_overflow(sums[TIME_OF(run)], part->total, &sums[TIME_OF(run)]))
				study_fail(study,
					   tcgd_error_new("the spans of the ranks add up to more than 290 years"));
		}
	}
	row_add(study, runs, "{ss sI sI sI}", "run", run == REFERENCE ? "reference" : "candidate", "ranks",
		(json_int_t)set->count, "steps", (json_int_t)steps.count, "spans", (json_int_t)count);
}

static const char *change_of(int64_t before, int64_t after)
{
	if (before == after)
		return "unchanged";
	return !before ? "added" : !after ? "removed" : after > before ? "increased" : "decreased";
}

static void warn_if_unequal(struct study *study, const json_t *runs, const char *key)
{
	intmax_t reference = tcgd_json_get_int(json_array_get(runs, REFERENCE), key);
	intmax_t candidate = tcgd_json_get_int(json_array_get(runs, CANDIDATE), key);
	if (reference != candidate)
		study_warn(study, "the runs have %jd and %jd %s, so their totals cover different amounts of work",
			   reference, candidate, key);
}

void analyse_diff(struct study *reference, struct study *candidate)
{
	AUTO_TALLIES names = { 0 };
	json_t *runs = table_add(reference, reference->answer, "runs");
	json_array_extend(reference->set.warnings, candidate->set.warnings);
	json_object_del(reference->answer, "origin_ns");
	add_run(reference, &reference->set, REFERENCE, &names, runs);
	add_run(reference, &candidate->set, CANDIDATE, &names, runs);
	warn_if_unequal(reference, runs, "ranks");
	warn_if_unequal(reference, runs, "steps");
	json_t *table = table_add(reference, reference->answer, "names");
	for (size_t i = 0; !reference->error && i < names.count; i++) {
		const char *key = names.keys.items[i].text;
		const int64_t *sums = names.items[i].sums;
		row_add(reference, table, "{so ss ss sI sI sI so so so}", "name", tcgd_json_text(key + 1), "side",
			*key == 'd' ? "device" : "host", "change", change_of(sums[REFERENCE], sums[CANDIDATE]),
			"reference_count", (json_int_t)sums[REFERENCE], "candidate_count", (json_int_t)sums[CANDIDATE],
			"diff_count", (json_int_t)(sums[CANDIDATE] - sums[REFERENCE]), "reference_us",
			micros(sums[TIME_OF(REFERENCE)]), "candidate_us", micros(sums[TIME_OF(CANDIDATE)]), "diff_us",
			micros(sums[TIME_OF(CANDIDATE)] - sums[TIME_OF(REFERENCE)]));
	}
	table_sort(table, "diff_us");
}
