/* Summaries, timelines and comparisons. */
#include "repl/report/chart.h"
#include "repl/report/memory/page.h"

#define CHARTED_POOLS 8

static const char *const main_metrics[] = { "reserved", "allocated", "inactive" };
static const char *const state_keys[] = { "allocated_bytes", "awaiting_free_bytes", "inactive_bytes" };
static const char *const state_names[] = { "allocated", "awaiting free", "inactive" };

static json_t *amount_cell(const json_t *state, const json_t *delta, const char *key)
{
	if (!json_is_integer(json_object_get(state, key)))
		return NULL;
	return json_integer_value(json_object_get(delta, key))
		       ? json_sprintf("%s (%s)", bytes_at(state, key).text, change_at(delta, key).text)
		       : json_string(bytes_at(state, key).text);
}

static void add_changes(struct line *line, const json_t *changes, const char *const *keys)
{
	for (; *keys; keys += 2) {
		int64_t change = json_integer_value(json_object_get(changes, keys[0]));
		if (change)
			line_add(line, "%s%s %s", line->length ? ", " : "", keys[1],
				 strstr(keys[0], "_bytes") ? change_label(change).text
							   : label_of("%+jd", (intmax_t)change).text);
	}
}

static struct label side_label(const json_t *row, enum tree_level level, const char *side)
{
	const json_t *key = json_object_get(row, label_of("%skey", side).text),
		     *device = json_object_get(row, label_of("%sdevice_index", side).text);
	if (level == TREE_DEVICE ? !json_is_integer(device) : !json_is_object(key))
		return label_of("%s", "");
	return level == TREE_DEVICE ? label_of("device[%jd]", (intmax_t)json_integer_value(device))
	       : level == TREE_POOL ? pool_json_label(json_object_get(key, "pool_id"))
				    : stream_label(tcgd_json_get_int(key, "stream"));
}

static json_t *name_cell(const struct page *page, const json_t *row, enum tree_level level)
{
	const char *match = tcgd_json_get_text(row, "match");
	struct label first = side_label(row, level, *match ? "reference_" : ""),
		     second = side_label(row, level, "candidate_");
	bool differs = strcmp(first.text, second.text) != 0,
	     is_plain = !*match || strncmp(match, "same_", 5) == 0 || strcmp(match, "default") == 0;
	AUTO_LINE line = { 0 };
	for (unsigned i = 0; i < level; i++)
		line_add(&line, page->html ? "\u2003" : "  ");
	line_add(&line, "%s%s%s", first.text, differs && *first.text && *second.text ? " -> " : "",
		 differs ? second.text : "");
	if (!is_plain)
		line_add(&line, " (%s)", match);
	return json_string(line_text(&line));
}

static json_t *tree_row(const struct page *page, const json_t *row, enum tree_level level)
{
	static const char *const others[] = { "awaiting_free_bytes",
					      "awaiting free",
					      "segment_count",
					      "segments",
					      "block_count",
					      "blocks",
					      "largest_inactive_block_bytes",
					      "largest inactive",
					      "expandable_reserved_bytes",
					      "expandable",
					      NULL };
	static const char *const turnover[] = {
		"new_segment_bytes", "new segments",          "removed_segment_bytes", "released", "newly_active_bytes",
		"newly active",      "became_inactive_bytes", "newly inactive",        NULL
	};
	bool is_timeline = json_object_get(row, "point_index"), is_device = level == TREE_DEVICE;
	const json_t *state = json_object_get(row, is_device ? (is_timeline ? "allocator_state" : "candidate_allocator")
						   : is_timeline ? "state"
								 : "candidate");
	const json_t *delta = json_object_get(row, is_device ? "allocator_delta" : "delta");
	json_t *cells = json_pack("{so}", "where", name_cell(page, row, level));
	for (size_t i = 0; i < TCGD_LENGTH(main_metrics); i++)
		json_object_set_new(cells, main_metrics[i],
				    amount_cell(state, delta, label_of("%s_bytes", main_metrics[i]).text));
	if (is_timeline)
		json_object_set_new(cells, "point",
				    json_string(is_device ? tcgd_json_get_text(row, "point_label") : ""));
	AUTO_LINE more = { 0 };
	const json_t *sample = is_device ? json_object_get(row, is_timeline ? "sample" : "candidate") : NULL,
		     *moved = json_object_get(row, is_timeline ? "sample_delta" : "delta");
	if (json_is_object(sample)) {
		json_auto_t *residue =
			json_pack("{sO}", "cuda_allocator_residual_bytes",
				  json_object_get(row, is_timeline ? "cuda_allocator_residual_bytes"
								   : "candidate_cuda_allocator_residual_bytes"));
		json_auto_t *used = amount_cell(sample, moved, "used_bytes"),
			    *outside = amount_cell(residue, moved, "cuda_allocator_residual_bytes");
		line_add(&more, "used %s of %s, outside the allocator %s", json_string_value(used),
			 bytes_at(sample, "total_bytes").text, json_string_value(outside));
	}
	if (level == TREE_POOL || page->view.depth == TREE_DEVICE)
		add_changes(&more, delta, others);
	if (level == page->view.depth)
		add_changes(&more, json_object_get(row, "lifecycle"), turnover);
	json_object_set_new(cells, "also", json_string(line_text(&more)));
	return cells;
}

/** A point at which the allocator holds nothing has no entry, but should still have its line. */
static void add_empty_points(const struct page *page, json_t *rows, const json_t *report, int64_t *next, int64_t end)
{
	for (; !page->view.only_changed && *next < end; ++*next)
		json_array_append_new(
			rows,
			json_pack("{sO ss}", "point",
				  json_object_get(json_array_get(json_object_get(report, "points"), *next), "label"),
				  "where", "(nothing)"));
	*next = end + 1;
}

static void show_tree(const struct page *page, const json_t *report)
{
	json_auto_t *tree = memory_tree(report, page->view.only_changed);
	json_t *rows = json_array();
	int64_t next = 0;
	FOR_EACH_ITEM(i, node, tree) {
		add_empty_points(page, rows, report, &next, tcgd_json_get_int(json_array_get(node, 1), "point_index"));
		enum tree_level level = json_integer_value(json_array_get(node, 0));
		if (level <= page->view.depth)
			json_array_append_new(rows, tree_row(page, json_array_get(node, 1), level));
	}
	add_empty_points(page, rows, report, &next, (int64_t)json_array_size(json_object_get(report, "points")));
	page_table(page, rows, "<point,<where,reserved,allocated,inactive,<also", 0);
}

static json_t *stack_row(const struct page *page, const json_t *row)
{
	return json_pack("{ss so ss sO so}", "change", change_at(row, "delta_size_bytes").text, "blocks",
			 json_sprintf("%+jd", (intmax_t)tcgd_json_get_int(row, "delta_count")), "now",
			 bytes_at(row, "candidate_size_bytes").text, "pool", json_object_get(row, "candidate_key"),
			 "stack", stack_cell(page, json_object_get(row, "stack_frames")));
}

static json_t *event_row(const struct page *page, const json_t *row)
{
	return json_pack("{sO ss sO so sO so}", "action", json_object_get(row, "action"), "bytes",
			 bytes_at(row, "size_bytes").text, "count", json_object_get(row, "count"), "place",
			 json_sprintf("device[%jd]/%s/%s", (intmax_t)tcgd_json_get_int(row, "device_index"),
				      tcgd_json_get_text(row, "pool_id"), tcgd_json_get_text(row, "stream_id")),
			 "pool is", json_object_get(row, "attribution_confidence"), "stack",
			 stack_cell(page, json_object_get(row, "stack_frames")));
}

static bool was_requested(const json_t *comparison, const char *what)
{
	return tcgd_json_get_bool(json_object_get(json_object_get(comparison, "attribution_status"), what),
				  "requested");
}

bool has_attribution(const json_t *comparison)
{
	return was_requested(comparison, "stacks") || was_requested(comparison, "events") ||
	       was_requested(comparison, "lifetimes");
}

void report_attribution(const struct page *page, const json_t *report)
{
	const char *from = tcgd_json_get_text(json_object_get(report, "reference"), "label"),
		   *to = tcgd_json_get_text(json_object_get(report, "candidate"), "label");
	if (was_requested(report, "stacks")) {
		page_heading(page, "Stacks that changed from '%s' to '%s'", from, to);
		page_list(page, json_object_get(report, "allocation_stack_comparisons"),
			  "change,blocks,now,<pool,<stack", stack_row);
	}
	if (was_requested(report, "events")) {
		page_heading(page, "Events from '%s' to '%s'", from, to);
		page_list(page, json_object_get(report, "events"), "<action,bytes,count,<place,<pool is,<stack",
			  event_row);
	}
	if (was_requested(report, "lifetimes"))
		report_lifetimes(page, json_object_get(report, "allocation_lifetimes"));
}

static void chart_scopes(const struct page *page, const json_t *report)
{
	static const char *const labels[] = { "default, reference", "default, candidate", "private, reference",
					      "private, candidate" };
	const json_t *scopes = json_object_get(report, "allocator_scope_comparisons");
	double values[3][4];
	for (int i = 0; i < 3; i++)
		for (int bar = 0; bar < 4; bar++)
			values[i][bar] = tcgd_json_get_real(json_object_get(json_array_get(scopes, 1 + bar / 2),
									    bar % 2 ? "candidate" : "reference"),
							    state_keys[i]) /
					 MIB;
	const struct chart_series series[] = { { state_names[0], values[0], false },
					       { state_names[1], values[1], false },
					       { state_names[2], values[2], true } };
	chart_bars(page->html, &(struct chart){ "Reserved memory by kind of pool", NULL, "MiB", series, 3, 4 }, labels);
}

void report_comparison(const struct page *page, const json_t *report)
{
	bool same_run = tcgd_json_get_bool(report, "lifecycle_available");
	page_say(page, STYLE_STRONG, "'%s' against '%s' (%s%s)",
		 tcgd_json_get_text(json_object_get(report, "candidate"), "label"),
		 tcgd_json_get_text(json_object_get(report, "reference"), "label"),
		 same_run ? "one run; what came and went is " : "two runs",
		 same_run ? tcgd_json_get_text(report, "lifecycle_confidence") : "");
	if (page->html)
		chart_scopes(page, report);
	show_tree(page, report);
	report_attribution(page, report);
}

static void chart_timeline(const struct page *page, const json_t *report)
{
	static const char *const keys[] = { "label", "index" };
	const json_t *points = json_object_get(report, "points");
	size_t count = json_array_size(points), pools = 0;
	TCGD_AUTO_FREE double *values = new_array(count * (CHARTED_POOLS + 1), sizeof(*values));
	for (size_t i = 0; i < count; i++) {
		const json_t *state = json_object_get(
			json_array_get(json_object_get(report, "allocator_scope_entries"), 3 * i), "state");
		for (size_t j = 0; j < TCGD_LENGTH(state_keys); j++)
			values[j * count + i] = tcgd_json_get_real(state, state_keys[j]);
	}
	page_chart(page, "All pools", points, keys, state_names, TCGD_LENGTH(state_keys), values);
	memset(values, 0, count * (CHARTED_POOLS + 1) * sizeof(*values));
	struct label labels[CHARTED_POOLS + 1];
	const char *names[CHARTED_POOLS + 1];
	FOR_EACH_ITEM(i, entry, json_object_get(report, "pool_entries")) {
		struct label label = key_json_label(json_object_get(entry, "key"));
		size_t place = 0;
		while (place < pools && place < CHARTED_POOLS && strcmp(labels[place].text, label.text) != 0)
			place++;
		labels[place] = place < CHARTED_POOLS ? label : label_of("others");
		names[place] = labels[place].text;
		pools += place == pools;
		values[place * count + tcgd_json_get_int(entry, "point_index")] +=
			tcgd_json_get_real(json_object_get(entry, "state"), "reserved_bytes");
	}
	page_chart(page, "Reserved by pool", points, keys, names, pools, values);
}

static void report_timeline(const struct page *page, const json_t *report)
{
	const json_t *lifetimes = json_object_get(report, "allocation_lifetimes");
	page_say(page, STYLE_STRONG, "The points of '%s', each with its change from the one before",
		 tcgd_json_get_text(json_object_get(report, "run"), "name"));
	if (page->html)
		chart_timeline(page, report);
	show_tree(page, report);
	FOR_EACH_ITEM(i, comparison, json_object_get(report, "point_comparisons"))
		report_attribution(page, comparison);
	if (json_is_object(lifetimes))
		report_lifetimes(page, lifetimes);
}

static json_t *point_row(const struct page *page, const json_t *point)
{
	(void)page;
	json_t *row = json_pack("{sO sO sO}", "point", json_object_get(point, "label"), "pools",
				json_object_get(point, "pool_count"), "history", json_object_get(point, "history"));
	for (size_t i = 0; i < TCGD_LENGTH(main_metrics); i++)
		json_object_set_new(
			row, main_metrics[i],
			amount_cell(json_object_get(point, "state"), NULL, label_of("%s_bytes", main_metrics[i]).text));
	return row;
}

static void show_history(const struct page *page, const json_t *history)
{
	const json_t *curve = json_object_get(history, "curve");
	size_t count = json_array_size(curve);
	json_auto_t *site = site_cell(history);
	page_say(page, STYLE_PLAIN,
		 "Over its last %jd events, device %jd peaked at %s reserved and %s requested, the latter at %s.",
		 (intmax_t)tcgd_json_get_int(history, "events"), (intmax_t)tcgd_json_get_int(history, "device"),
		 bytes_at(history, "peak_reserved_bytes").text, bytes_at(history, "peak_requested_bytes").text,
		 json_string_value(site));
	if (!page->html)
		return;
	TCGD_AUTO_FREE double *values = new_array(3 * count, sizeof(*values));
	for (size_t column = 0; column < 3; column++)
		for (size_t i = 0; i < count; i++)
			values[column * count + i] =
				json_number_value(json_array_get(json_array_get(curve, i), column)) /
				(column ? MIB : 1);
	const struct chart_series series[] = { { "requested", values + count, false },
					       { "reserved", values + 2 * count, false } };
	struct label title = label_of("Device %jd", (intmax_t)tcgd_json_get_int(history, "device"));
	chart_lines(page->html, &(struct chart){ title.text, "event", "MiB", series, 2, count }, values, CHART_STEPS);
}

static void report_summary(const struct page *page, const json_t *report)
{
	const json_t *run = json_object_get(report, "run"), *histories = json_object_get(report, "history");
	page_say(page, STYLE_STRONG, "The run '%s'%s", tcgd_json_get_text(run, "name"),
		 tcgd_json_get_bool(run, "complete") ? "" : ", which has not ended or was cut off");
	page_list(page, json_object_get(report, "points"), "<point,pools,reserved,allocated,inactive,<history",
		  point_row);
	FOR_EACH_ITEM(i, history, histories)
		show_history(page, history);
	if (!json_object_get(report, "pools"))
		return;
	page_heading(page, "Who holds the memory at '%s'",
		     tcgd_json_get_text(json_object_get(report, "point"), "label"));
	page_holders(page, report);
	page_heading(page, "Its pools");
	report_pools(page, report);
}

void report_memory(const struct page *page, const json_t *report)
{
	static const struct {
		const char *kind;
		memory_reporter *report;
	} reporters[] = { { "summary", report_summary },
			  { "timeline", report_timeline },
			  { "point-comparison", report_comparison },
			  { "allocation-lifetime-analysis", report_lifetimes },
			  { "phase-comparison", report_phases },
			  { "run-group-summary", report_group },
			  { "run-group-phase-comparison", report_group_phases } };
	/* On a terminal the last lines are seen first. */
	if (page->html)
		page_warnings(page, report);
	for (size_t i = 0; i < TCGD_LENGTH(reporters); i++)
		if (tcgd_json_is(report, "kind", reporters[i].kind))
			reporters[i].report(page, report);
	if (!page->html)
		page_warnings(page, report);
}
