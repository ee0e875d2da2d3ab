/* A report as flat tables, with the names and columns that torch-cudagraph-debug gives them. */
#include "repl/report/memory/page.h"

const char *const memory_table_names[] = { "allocator_scopes",
					   "pools",
					   "observations",
					   "devices",
					   "allocation_stack_comparisons",
					   "events",
					   "cohorts",
					   "cohort_points",
					   "size_histograms",
					   "size_outcomes",
					   "birth_stacks",
					   "free_request_stacks",
					   "free_completion_stacks",
					   "allocator_scope_decomposition",
					   "pool_decomposition",
					   "device_decomposition",
					   "rank_points",
					   "rank_devices",
					   "point_aggregates",
					   "rank_decomposition",
					   "rank_pool_decomposition",
					   "rank_device_decomposition",
					   "phase_aggregates",
					   "points",
					   "holders",
					   NULL };

struct tables {
	json_t *all;
	bool only_changed;
	json_t *lead; /* the first columns of each row */
};

static json_t *table_named(struct tables *tables, const char *name)
{
	if (!json_object_get(tables->all, name))
		json_object_set_new(tables->all, name, json_array());
	return json_object_get(tables->all, name);
}

/** Add the members of `values` after a prefix. Those that only `shape` has are null. */
static void spread(json_t *flat, const char *prefix, const json_t *values, const json_t *shape)
{
	FOR_EACH_MEMBER(key, value, shape)
		json_object_set(flat, label_of("%s%s", prefix, key).text, json_object_get(values, key) ?: json_null());
}

static json_t *streams_text(const json_t *streams)
{
	AUTO_LINE line = { 0 };
	FOR_EACH_ITEM(i, stream, streams)
		line_add(&line, "%s%s", i ? ";" : "",
			 stream_label(json_is_null(stream) ? -1 : json_integer_value(stream)).text);
	return json_string(line_text(&line));
}

static void add_row(struct tables *tables, const char *name, const json_t *row)
{
	json_t *flat = json_copy(tables->lead);
	FOR_EACH_MEMBER(key, value, row) {
		if (json_object_get(value, "pool_id") || (json_is_null(value) && strstr(key, "_key"))) {
			json_object_set_new(flat, key, json_string(key_json_label(value).text));
		} else if (strcmp(key, "stack_frames") == 0) {
			TCGD_AUTO_FREE char *text = memory_frames_text(value);
			json_object_set_new(flat, "stack_frames_json", json_string(text));
		} else if (json_is_array(value)) {
			bool is_pool = strcmp(key, "pool_id") == 0;
			if (is_pool || (strcmp(key, "streams") == 0 && json_object_get(row, "cohort_id")))
				json_object_set_new(flat, key,
						    is_pool ? json_string(pool_json_label(value).text)
							    : streams_text(value));
		} else if (json_is_object(value)) {
			spread(flat, label_of("%s_", key).text, value, value);
		} else if (!json_is_null(value)) {
			json_object_set(flat, key, value);
		}
	}
	json_array_append_new(table_named(tables, name), flat);
}

static void add_rows(struct tables *tables, const char *name, const json_t *rows, bool always,
		     bool (*has_changed)(const json_t *))
{
	if (always || json_array_size(rows))
		table_named(tables, name);
	FOR_EACH_ITEM(i, row, rows)
		if (!has_changed || !tables->only_changed || has_changed(row))
			add_row(tables, name, row);
}

/** The same tables, with one more leading column. It takes over `value`. */
static struct tables led_by(const struct tables *tables, const char *key, json_t *value)
{
	struct tables led = { tables->all, tables->only_changed, json_copy(tables->lead) };
	json_object_set_new(led.lead, key, value);
	return led;
}

static void drop_lead(struct tables *tables)
{
	json_decref(tables->lead);
}

#define AUTO_LED TCGD_CLEANUP(drop_lead) struct tables

static void add_device_side(json_t *flat, const char *prefix, const json_t *sample, json_t *residual,
			    const json_t *allocator)
{
	json_auto_t *shape = json_pack("{sn sn sn}", "free_bytes", "total_bytes", "used_bytes");
	spread(flat, prefix, sample, shape);
	json_object_set(flat, label_of("%scuda_allocator_residual_bytes", prefix).text, residual);
	spread(flat, label_of("%sallocator_", prefix).text, allocator, allocator);
}

static void add_device(struct tables *tables, const json_t *row)
{
	static const char *const leading[] = {
		"point_index", "point_label", "device_index", "reference_device_index", "candidate_device_index",
		"match"
	};
	json_t *flat = json_copy(tables->lead), *allocator = json_object_get(row, "allocator_state");
	for (size_t i = 0; i < TCGD_LENGTH(leading); i++)
		json_object_set(flat, leading[i], json_object_get(row, leading[i]));
	if (allocator) {
		add_device_side(flat, "state_", json_object_get(row, "sample"),
				json_object_get(row, "cuda_allocator_residual_bytes"), allocator);
	} else {
		allocator = json_object_get(row, "reference_allocator");
		add_device_side(flat, "reference_", json_object_get(row, "reference"),
				json_object_get(row, "reference_cuda_allocator_residual_bytes"), allocator);
		add_device_side(flat, "candidate_", json_object_get(row, "candidate"),
				json_object_get(row, "candidate_cuda_allocator_residual_bytes"),
				json_object_get(row, "candidate_allocator"));
	}
	json_auto_t *shape =
		json_pack("{sn sn sn sn}", "used_bytes", "free_bytes", "total_bytes", "cuda_allocator_residual_bytes");
	spread(flat, "delta_", json_object_get(row, "sample_delta") ?: json_object_get(row, "delta"), shape);
	spread(flat, "delta_allocator_", json_object_get(row, "allocator_delta"), allocator);
	json_array_append_new(table_named(tables, "devices"), flat);
}

static void add_tree(struct tables *tables, const json_t *report)
{
	add_rows(tables, "allocator_scopes",
		 json_object_get(report, "allocator_scope_entries")
			 ?: json_object_get(report, "allocator_scope_comparisons"),
		 true, row_has_changed);
	table_named(tables, "pools");
	table_named(tables, "observations");
	if (json_array_size(json_object_get(report, "device_entries") ?: json_object_get(report, "device_comparisons")))
		table_named(tables, "devices");
	json_auto_t *tree = memory_tree(report, tables->only_changed);
	FOR_EACH_ITEM(i, item, tree) {
		const json_t *row = json_array_get(item, 1);
		json_int_t level = json_integer_value(json_array_get(item, 0));
		if (level == TREE_DEVICE)
			add_device(tables, row);
		else
			add_row(tables, level == TREE_POOL ? "pools" : "observations", row);
	}
}

static void add_stacks(struct tables *tables, const json_t *comparison)
{
	AUTO_LED pools = led_by(tables, "scope", json_string("pool"));
	AUTO_LED streams = led_by(tables, "scope", json_string("observation"));
	add_rows(&pools, "allocation_stack_comparisons", json_object_get(comparison, "allocation_stack_comparisons"),
		 false, NULL);
	add_rows(&streams, "allocation_stack_comparisons",
		 json_object_get(comparison, "allocation_stack_observation_comparisons"), false, NULL);
}

static void add_cohorts(struct tables *tables, const json_t *lifetimes)
{
	static const char *const lists[][2] = { { "cohort_points", "points" },
						{ "size_histograms", "size_histogram" },
						{ "size_outcomes", "size_outcomes" },
						{ "birth_stacks", "births" },
						{ "free_request_stacks", "free_requests" },
						{ "free_completion_stacks", "free_completions" } };
	const json_t *cohorts = json_object_get(lifetimes, "cohorts");
	add_rows(tables, "cohorts", cohorts, cohorts, NULL);
	for (size_t i = 0; cohorts && i < 3; i++)
		table_named(tables, lists[i][0]);
	FOR_EACH_ITEM(i, cohort, cohorts) {
		AUTO_LED led = led_by(tables, "cohort_id", json_incref(json_object_get(cohort, "cohort_id")));
		for (size_t j = 0; j < TCGD_LENGTH(lists); j++)
			add_rows(&led, lists[j][0], json_object_get(cohort, lists[j][1]), false, NULL);
	}
}

static void add_comparison(struct tables *tables, const json_t *comparison, bool whole)
{
	if (whole)
		add_tree(tables, comparison);
	add_stacks(tables, comparison);
	add_rows(tables, "events", json_object_get(comparison, "events"), false, NULL);
	add_cohorts(tables, whole ? json_object_get(comparison, "allocation_lifetimes") : NULL);
}

static void add_legs(struct tables *tables, const json_t *phases, bool whole)
{
	for (size_t i = 0; i < TCGD_LENGTH(phase_legs); i++) {
		AUTO_LED led = led_by(tables, "comparison", json_string(phase_legs[i]));
		add_comparison(&led, json_object_get(phases, phase_legs[i]), whole);
	}
}

static void add_timeline(struct tables *tables, const json_t *timeline)
{
	add_tree(tables, timeline);
	FOR_EACH_ITEM(i, comparison, json_object_get(timeline, "point_comparisons")) {
		AUTO_LED led = led_by(tables, "reference",
				      json_incref(json_object_get(json_object_get(comparison, "reference"), "label")));
		json_object_set(led.lead, "candidate",
				json_object_get(json_object_get(comparison, "candidate"), "label"));
		add_stacks(&led, comparison);
		add_rows(tables, "events", json_object_get(comparison, "events"), false, NULL);
	}
	add_cohorts(tables, json_object_get(timeline, "allocation_lifetimes"));
}

json_t *memory_tables(const json_t *report, bool only_changed)
{
	AUTO_LED tables = { json_object(), only_changed, json_object() };
	bool is_summary = tcgd_json_is(report, "kind", "summary");
	/* Some lists are tables as they are, under their own names. */
	for (const char *const *name = memory_table_names; *name; name++) {
		bool is_equations = strstr(*name, "decomposition") || strcmp(*name, "phase_aggregates") == 0;
		const json_t *rows = is_summary || is_equations || tcgd_json_is(report, "kind", "run-group-summary")
					     ? json_object_get(report, *name)
					     : NULL;
		if (rows)
			add_rows(&tables, *name, rows, !strstr(*name, "device"),
				 is_equations ? equation_has_changed : NULL);
	}
	if (tcgd_json_is(report, "kind", "timeline"))
		add_timeline(&tables, report);
	else if (tcgd_json_is(report, "kind", "point-comparison"))
		add_comparison(&tables, report, true);
	else if (tcgd_json_is(report, "kind", "phase-comparison"))
		add_legs(&tables, report, true);
	else
		add_cohorts(&tables, report);
	FOR_EACH_MEMBER(rank, phases, json_object_get(report, "rank_comparisons")) {
		AUTO_LED led = led_by(&tables, "rank", json_integer(strtoll(rank, NULL, 10)));
		add_legs(&led, phases, false);
	}
	return tables.all;
}
