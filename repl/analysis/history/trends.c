/* Records in order of time, and each figure from run to run. */
#include <math.h>
#include <string.h>

#include "repl/analysis/history/reports.h"

/** What the runs so far have left, for the next to be held against. */
struct walk {
	json_t *index;
	json_t *by_key; /* the last run of each profile and revision, and each group and series */
};

static int compare_records(const void *a, const void *b)
{
	const json_t *first = *(json_t *const *)a, *second = *(json_t *const *)b;
	return strcmp(tcgd_json_get_text(first, "time"), tcgd_json_get_text(second, "time"))
		       ?: strverscmp(tcgd_json_get_text(first, "run_id"), tcgd_json_get_text(second, "run_id"));
}

/** Why a figure may not enter a comparison, or NULL if it may. */
static const char *exclusion(const json_t *run, const json_t *figure)
{
	if (!json_is_number(json_object_get(figure, "ratio")))
		return "missing";
	if (!tcgd_json_is(run, "outcome", "passed"))
		return tcgd_json_get_text(run, "outcome");
	return tcgd_json_get_bool(run, "performance_valid") ? NULL : "not-performance-valid";
}

/** The member of `list` that `key` stands for. The first time, that is `fresh`. It takes `fresh` over. */
static json_t *find_or_add(const struct walk *walk, const json_t *key, json_t *list, json_t *fresh)
{
	json_auto_t *offered = fresh;
	json_t *known = json_object_get(walk->by_key, json_string_value(key));
	if (known)
		return known;
	json_object_set(walk->by_key, json_string_value(key), offered);
	json_array_append(list, offered);
	return fresh;
}

static json_t *series_of(const struct walk *walk, const json_t *run, const json_t *result, const json_t *figure)
{
	const char *device = tcgd_json_get_text(result, "device"), *profile = tcgd_json_get_text(run, "profile");
	const char *hardware = tcgd_json_get_text(result, "hardware"), *name = tcgd_json_get_text(figure, "name");
	const char *baseline = tcgd_json_get_text(figure, "baseline"), *better = tcgd_json_get_text(figure, "better");
	json_auto_t *group_key = tcgd_json_format("group\n%s\n%s\n%s", device, profile, hardware);
	json_auto_t *key =
		tcgd_json_format("series\n%s\n%s\n%s\n%s\n%s\n%s", device, profile, hardware, name, baseline, better);
	json_t *group = find_or_add(
		walk, group_key, json_object_get(walk->index, "trends"),
		json_pack("{ss ss ss s[]}", "device", device, "profile", profile, "hardware", hardware, "figures"));
	return find_or_add(walk, key, json_object_get(group, "figures"),
			   json_pack("{ss ss ss s[]}", "name", name, "baseline", baseline, "better", better, "points"));
}

static const json_t *last_compared(const json_t *points)
{
	for (size_t i = json_array_size(points); i-- > 0;)
		if (json_is_null(json_object_get(json_array_get(points, i), "excluded")))
			return json_array_get(points, i);
	return NULL;
}

static void add_point(json_t *series, const json_t *run, const json_t *figure)
{
	json_t *points = json_object_get(series, "points");
	const char *excluded = exclusion(run, figure);
	double ratio = tcgd_json_get_real(figure, "ratio");
	double change = excluded ? NAN : ratio / tcgd_json_get_real(last_compared(points), "ratio") - 1;
	json_array_append_new(
		points, json_pack("{sO sO sO? sO? sO? sO? ss? so sO?}", "run", json_object_get(run, "number"), "run_id",
				  json_object_get(run, "run_id"), "ratio", json_object_get(figure, "ratio"),
				  "quartiles", json_object_get(figure, "quartiles"), "trials",
				  json_object_get(figure, "trials"), "target", json_object_get(figure, "target"),
				  "excluded", excluded, "change", short_number(isfinite(change) ? change : NAN),
				  "target_met", excluded ? NULL : json_object_get(figure, "target_met")));
}

static void add_run(const struct walk *walk, json_t *record)
{
	json_t *runs = json_object_get(walk->index, "runs"), *results = json_object_get(record, "results");
	json_auto_t *run = json_copy(record);
	json_auto_t *key = tcgd_json_format("run\n%s\n%s", tcgd_json_get_text(run, "profile"),
					    tcgd_json_get_text(run, "revision"));
	const json_t *before = json_object_get(walk->by_key, json_string_value(key));
	json_t *retried = tcgd_json_is(before, "outcome", "passed") ? NULL : json_object_get(before, "run_id");
	json_object_del(run, "checksum");
	json_object_update_new(
		run, json_pack("{sI sO?}", "number", (json_int_t)json_array_size(runs) + 1, "retry_of", retried));
	json_object_set(walk->by_key, json_string_value(key), run);
	json_array_append(runs, run);
	FOR_EACH_ITEM(i, result, results)
		FOR_EACH_ITEM(j, figure, json_object_get(result, "figures"))
			add_point(series_of(walk, run, result, figure), run, figure);
}

json_t *history_index(const json_t *records)
{
	TCGD_AUTO_FREE json_t **sorted = new_array(json_object_size(records), sizeof(json_t *));
	json_t *index = json_pack("{si s[] s[]}", "format_version", HISTORY_VERSION, "runs", "trends");
	json_auto_t *by_key = json_object();
	size_t count = 0;
	FOR_EACH_MEMBER(run_id, record, records)
		sorted[count++] = record;
	qsort(sorted, count, sizeof(json_t *), compare_records);
	for (size_t i = 0; i < count; i++)
		add_run(&(struct walk){ index, by_key }, sorted[i]);
	return index;
}
