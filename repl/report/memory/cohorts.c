/* Lifetimes. */
#include "repl/report/chart.h"
#include "repl/report/memory/page.h"

#define CHARTED_COHORTS 8

static json_t *amount_cell(const json_t *cohort, const char *name)
{
	int64_t count = tcgd_json_get_int(cohort, label_of("%s_count", name).text);
	return count ? json_sprintf("%s in %jd", bytes_at(cohort, label_of("%s_bytes", name).text).text,
				    (intmax_t)count)
		     : json_string("-");
}

static json_t *cohort_row(const struct page *page, const json_t *cohort)
{
	const json_t *requests = json_object_get(cohort, "free_requests"), *main = NULL;
	FOR_EACH_ITEM(i, request, requests)
		if (tcgd_json_get_int(request, "size_bytes") > tcgd_json_get_int(main, "size_bytes"))
			main = request;
	struct page shallow = *page;
	shallow.view.stack_depth = 1;
	return json_pack(
		"{sO so ss so so so so* so so}", "#", json_object_get(cohort, "display_rank"), "pool",
		json_sprintf("%jd:%s", (intmax_t)tcgd_json_get_int(cohort, "device"),
			     pool_json_label(json_object_get(cohort, "pool_id")).text + strlen("pool")),
		"peak", bytes_at(cohort, "event_unreusable_peak_bytes").text, "born", amount_cell(cohort, "born"),
		"freed", amount_cell(cohort, "free_completed"), "alive at the end",
		amount_cell(cohort, "owner_active_at_end"), "awaiting free",
		tcgd_json_get_int(cohort, "awaiting_free_at_end_count") ? amount_cell(cohort, "awaiting_free_at_end")
									: NULL,
		"freed mostly at", main ? stack_cell(&shallow, json_object_get(main, "stack_frames")) : json_null(),
		"allocated at", stack_cell(page, json_object_get(cohort, "stack_frames")));
}

static void chart_cohorts(const struct page *page, const json_t *cohorts)
{
	const json_t *points = json_object_get(json_array_get(cohorts, 0), "points");
	size_t count = json_array_size(points), total = json_array_size(cohorts),
	       shown = total < CHARTED_COHORTS ? total : CHARTED_COHORTS;
	TCGD_AUTO_FREE double *values = new_array(count * (CHARTED_COHORTS + 1), sizeof(*values));
	struct label labels[CHARTED_COHORTS];
	const char *names[CHARTED_COHORTS + 1] = { [CHARTED_COHORTS] = "others" };
	double peaks[CHARTED_COHORTS];
	struct page shallow = *page;
	shallow.view.stack_depth = 1;
	for (size_t i = 0; i < total; i++) {
		const json_t *cohort = json_array_get(cohorts, i);
		for (size_t j = 0; j < count; j++) {
			const json_t *point = json_array_get(json_object_get(cohort, "points"), j);
			values[(i < shown ? i : shown) * count + j] += tcgd_json_get_real(point, "active_bytes");
		}
		if (i >= shown)
			continue;
		json_auto_t *site = stack_cell(&shallow, json_object_get(cohort, "stack_frames"));
		labels[i] = label_of("#%zu %s", i + 1, json_string_value(site));
		names[i] = labels[i].text;
		peaks[i] = tcgd_json_get_real(cohort, "event_unreusable_peak_bytes") / MIB;
	}
	chart_bars(page->html,
		   &(struct chart){ "Peak of the leading cohorts, event by event", NULL, "MiB",
				    &(struct chart_series){ "peak", peaks, false }, 1, shown },
		   names);
	page_chart(page, "Active at each point", points, (const char *const[]){ "point_label", "point_index" }, names,
		   shown + (total > shown), values);
}

void report_lifetimes(const struct page *page, const json_t *report)
{
	const json_t *cohorts = json_object_get(report, "cohorts"),
		     *born_by = json_array_get(json_object_get(report, "born_between"), 1);
	AUTO_LINE title = { 0 };
	line_add(&title, "Allocations from '%s' to '%s'", tcgd_json_get_text(json_object_get(report, "start"), "label"),
		 tcgd_json_get_text(json_object_get(report, "end"), "label"));
	if (born_by)
		line_add(&title, " that were made by '%s'", tcgd_json_get_text(born_by, "label"));
	page_heading(page, "%s%s, by stack", line_text(&title),
		     json_is_object(json_object_get(report, "active_at")) ? " that were active at the start" : "");
	if (page->html)
		chart_cohorts(page, cohorts);
	page_list(page, cohorts,
		  "#,<pool,peak,born,freed,alive at the end,awaiting free,<allocated at,<freed mostly at", cohort_row);
}
