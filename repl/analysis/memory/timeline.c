/* Every point of a run, each with its change from the one before. */
#include "repl/analysis/memory/parts.h"
#include "runtime/base/text.h"

static json_t *entry_at(const struct memory_point *point, const char *key, json_t *value)
{
	return json_pack("{sI ss so}", "point_index", (json_int_t)point->index, "point_label", point->label, key,
			 value);
}

static json_t *with_metrics(json_t *entry, const char *prefix, const struct memory_point *before,
			    const struct memory_point *point, const struct memory_key *key)
{
	struct memory_metrics metrics = total_of(point, key);
	put(entry, label_of("%sstate", prefix).text, metrics_json(metrics));
	put(entry, label_of("%sdelta", prefix).text, before ? delta_json(total_of(before, key), metrics) : json_null());
	return entry;
}

static json_t *device_entry(const struct memory_point *before, const struct memory_point *point,
			    const struct memory_key *key)
{
	json_t *entry = entry_at(point, "device_index", json_integer(key->device));
	const struct memory_sample *sample = sample_of(point, key->device);
	put(entry, "sample", sample_memory_json(sample));
	put(entry, "cuda_allocator_residual_bytes", residual_json(point, key->device));
	put(entry, "sample_delta",
	    sample && sample_of(before, key->device) ? sample_delta_json(before, key->device, point, key->device)
						     : json_null());
	return with_metrics(entry, "allocator_", before, point, key);
}

static void add_point(json_t *report, const struct memory_point *before, const struct memory_point *point)
{
	static const char *const lists[] = { "device_entries", "pool_entries", "observation_entries" };
	TCGD_AUTO_FREE char *prefix = tcgd_text_format("point [%zu] %s: ", point->index, point->label);
	warn_as(report, prefix, point->entry);
	put_item(report, "points", point_json(point));
	for (const struct scope *scope = memory_scopes; scope < memory_scopes + SCOPE_COUNT; scope++)
		put_item(report, "allocator_scope_entries",
			 with_metrics(entry_at(point, "scope", json_string(scope->name)), "", before, point,
				      &scope->key));
	for (enum key_level level = LEVEL_DEVICE; level <= LEVEL_STREAM; level++) {
		AUTO_KEYS(keys);
		keys_gather(&keys, before, level);
		keys_gather(&keys, point, level);
		FOR_EACH_ROW(struct memory_key, key, &keys)
			put_item(report, lists[level],
				 level == LEVEL_DEVICE
					 ? device_entry(before, point, key)
					 : with_metrics(entry_at(point, "key", key_json(key)), "", before, point, key));
	}
}

/** Take over a part's warnings, but not those that it has from the points, which are there already. */
static void add_warnings(json_t *report, const json_t *part, const json_t *of_points)
{
	FOR_EACH_ITEM(i, warning, json_object_get(part, "warnings"))
		if (!json_object_get(of_points, json_string_value(warning)))
			warn(report, "%s", json_string_value(warning));
}

struct tcgd_error *memory_timeline(struct memory_run *run, const struct memory_options *options, json_t **report)
{
	json_t *made = merged(report_start("timeline", options),
			      json_pack("{sO s[] s[] s[] s[] s[] s[] sn}", "run", run->header, "points",
					"allocator_scope_entries", "pool_entries", "observation_entries",
					"device_entries", "point_comparisons", "allocation_lifetimes"));
	json_auto_t *of_points = json_object();
	for (size_t i = 0; i < run->point_count; i++) {
		FOR_EACH_ITEM(j, warning, json_object_get(run->points[i]->entry, "warnings"))
			put(of_points, json_string_value(warning), json_true());
		add_point(made, i ? run->points[i - 1] : NULL, run->points[i]);
	}
	struct memory_options pairwise = *options;
	pairwise.lifetimes = false;
	struct tcgd_error *error = NULL;
	json_t *part;
	for (size_t i = 1; (options->stacks || options->events) && i < run->point_count; i++) {
		if ((error = memory_compare(run->points[i - 1], run->points[i], &pairwise, &part)))
			return conclude(error, made, report);
		add_warnings(made, part, of_points);
		put_item(made, "point_comparisons", part);
	}
	if (options->lifetimes && run->point_count &&
	    !(error = memory_lifetimes(
		      &(struct lifetime_query){ .range = { run->points[0], run->points[run->point_count - 1] } },
		      options, &part))) {
		add_warnings(made, part, of_points);
		put(made, "allocation_lifetimes", part);
	}
	return conclude(error, made, report);
}
