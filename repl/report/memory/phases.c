/* Phases, and groups of ranks. */
#include "repl/report/chart.h"
#include "repl/report/memory/page.h"

#define CHARTED_RANKS 64

const char *const phase_legs[] = { "baseline_change", "candidate_change", "start_gap", "end_gap" };
static const char *const terms[] = { "start_gap", "baseline_change", "candidate_change", "change_gap", "end_gap" };

static void show_equations(const struct page *page, const json_t *report, const char *const lists[3])
{
	json_t *rows = json_array();
	for (int list = 0; list < 3; list++) {
		FOR_EACH_ITEM(i, equation, json_object_get(report, lists[list])) {
			if (!equation_has_changed(equation) &&
			    (page->view.only_changed || !tcgd_json_is(equation, "metric", "reserved_bytes")))
				continue;
			json_t *subject =
				list < 2
					? json_incref(json_object_get(equation, list ? "pool" : "scope"))
					: json_sprintf("device[%jd] -> device[%jd]",
						       (intmax_t)tcgd_json_get_int(equation, "baseline_device_index"),
						       (intmax_t)tcgd_json_get_int(equation, "candidate_device_index"));
			json_t *row = json_pack("{sO* so sO}", "rank", json_object_get(equation, "rank"), "of", subject,
						"metric", json_object_get(equation, "metric"));
			for (size_t j = 0; j < TCGD_LENGTH(terms); j++)
				json_object_set_new(
					row, terms[j],
					json_string(change_at(equation, label_of("%s_bytes", terms[j]).text).text));
			json_array_append_new(rows, row);
		}
	}
	page_say(page, STYLE_FAINT,
		 "A gap is the candidate less the baseline: end_gap = start_gap + change_gap. Metrics that are zero "
		 "throughout are left out.");
	page_table(page, rows, "rank,<of,<metric,start_gap,baseline_change,candidate_change,change_gap,end_gap", 0);
}

bool equation_has_changed(const json_t *row)
{
	FOR_EACH_MEMBER(key, value, row)
		if (strstr(key, "_bytes") && json_integer_value(value))
			return true;
	return false;
}

void report_phases(const struct page *page, const json_t *report)
{
	static const char *const lists[] = { "allocator_scope_decomposition", "pool_decomposition",
					     "device_decomposition" };
	page_say(page, STYLE_STRONG, "A phase of '%s' against one of '%s'",
		 tcgd_json_get_text(report, "candidate_name"), tcgd_json_get_text(report, "baseline_name"));
	show_equations(page, report, lists);
	for (size_t i = 0; i < TCGD_LENGTH(phase_legs); i++) {
		page_heading(page, "%s", phase_legs[i]);
		report_comparison(page, json_object_get(report, phase_legs[i]));
	}
}

static json_t *extreme_cell(struct label amount, const json_t *row, const char *rank)
{
	return json_sprintf("%s (rank %jd)", amount.text, (intmax_t)tcgd_json_get_int(row, rank));
}

/** Each rank at the point where it has reserved the most. */
static void chart_ranks(const struct page *page, const json_t *report)
{
	struct label labels[CHARTED_RANKS];
	const char *names[CHARTED_RANKS];
	double active[CHARTED_RANKS] = { 0 }, inactive[CHARTED_RANKS] = { 0 };
	size_t count = 0;
	int64_t rank = -1;
	FOR_EACH_ITEM(i, row, json_object_get(report, "rank_points")) {
		if (!count || tcgd_json_get_int(row, "rank") != rank) {
			if (count == CHARTED_RANKS)
				break;
			rank = tcgd_json_get_int(row, "rank");
			labels[count] = label_of("rank %jd", (intmax_t)rank);
			names[count] = labels[count].text;
			count++;
		}
		if (tcgd_json_is(row, "scope", "all") &&
		    tcgd_json_get_real(row, "reserved_bytes") / MIB >= active[count - 1] + inactive[count - 1]) {
			active[count - 1] = tcgd_json_get_real(row, "active_bytes") / MIB;
			inactive[count - 1] = tcgd_json_get_real(row, "inactive_bytes") / MIB;
		}
	}
	const struct chart_series series[] = { { "active", active, false }, { "inactive", inactive, true } };
	struct label title = label_of("%zu of %zu ranks, each where it has reserved the most", count,
				      json_array_size(json_object_get(json_object_get(report, "run_group"), "ranks")));
	chart_bars(page->html, &(struct chart){ title.text, NULL, "MiB", series, 2, count }, names);
}

void report_group(const struct page *page, const json_t *report)
{
	const json_t *group = json_object_get(report, "run_group");
	page_say(page, STYLE_STRONG, "The %zu ranks of '%s'; their memory is never added up",
		 json_array_size(json_object_get(group, "ranks")), tcgd_json_get_text(group, "name"));
	if (page->html)
		chart_ranks(page, report);
	json_t *rows = json_array();
	FOR_EACH_ITEM(i, row, json_object_get(report, "point_aggregates")) {
		bool is_main = tcgd_json_is(row, "metric", "reserved_bytes") ||
			       tcgd_json_is(row, "metric", "allocated_bytes") ||
			       tcgd_json_is(row, "metric", "inactive_bytes");
		if (is_main && (tcgd_json_is(row, "scope", "all") ||
				(tcgd_json_is(row, "scope", "private") && tcgd_json_get_int(row, "max_value"))))
			json_array_append_new(
				rows,
				json_pack("{sO sO sO sO so so ss}", "point", json_object_get(row, "point_label"),
					  "pools", json_object_get(row, "scope"), "metric",
					  json_object_get(row, "metric"), "ranks", json_object_get(row, "rank_count"),
					  "least", extreme_cell(bytes_at(row, "min_value"), row, "min_rank"), "most",
					  extreme_cell(bytes_at(row, "max_value"), row, "max_rank"), "spread",
					  bytes_at(row, "spread_value").text));
	}
	page_table(page, rows, "<point,<pools,<metric,ranks,least,most,spread", 0);
}

void report_group_phases(const struct page *page, const json_t *report)
{
	static const char *const lists[] = { "rank_decomposition", "rank_pool_decomposition",
					     "rank_device_decomposition" };
	page_say(page, STYLE_STRONG, "A phase of '%s' against one of '%s', rank by rank",
		 tcgd_json_get_text(json_object_get(report, "candidate_group"), "name"),
		 tcgd_json_get_text(json_object_get(report, "baseline_group"), "name"));
	json_t *rows = json_array();
	FOR_EACH_ITEM(i, row, json_object_get(report, "phase_aggregates")) {
		if (!equation_has_changed(row))
			continue;
		json_t *cells = json_pack("{sO sO}", "pools", json_object_get(row, "scope"), "metric",
					  json_object_get(row, "metric"));
		for (int j = 0; j < 4; j++) {
			struct label stem = label_of("%s_%s", terms[3 + j / 2], j % 2 ? "max" : "min");
			json_object_set_new(cells, label_of("%s %s", j % 2 ? "most" : "least", terms[3 + j / 2]).text,
					    extreme_cell(change_at(row, label_of("%s_bytes", stem.text).text), row,
							 label_of("%s_rank", stem.text).text));
		}
		json_array_append_new(rows, cells);
	}
	page_table(page, rows, "<pools,<metric,least change_gap,most change_gap,least end_gap,most end_gap", 0);
	page_heading(page, "Each rank");
	show_equations(page, report, lists);
	FOR_EACH_MEMBER(rank, row, json_object_get(report, "rank_comparisons")) {
		for (size_t i = 0; i < TCGD_LENGTH(phase_legs); i++) {
			const json_t *leg = json_object_get(row, phase_legs[i]);
			if (!has_attribution(leg))
				continue;
			page_heading(page, "Rank %s, %s", rank, phase_legs[i]);
			report_attribution(page, leg);
		}
	}
}
