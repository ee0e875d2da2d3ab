/* The text of `tcgd-tensor`. */
#include "repl/report/cudagraph_debug/reports.h"

#include <string.h>

#include "repl/report/format.h"
#include "runtime/base/wide_json.h"

/** Text as Python's repr() quotes it. say() sees to control characters. */
static void add_quoted(struct line *line, const char *text)
{
	char quote = strchr(text, '\'') && !strchr(text, '"') ? '"' : '\'';
	line_add(line, "%c", quote);
	for (; *text; text++)
		line_add(line, *text == quote || *text == '\\' ? "\\%c" : "%c", *text);
	line_add(line, "%c", quote);
}

static intmax_t number(const json_t *object, const char *key)
{
	return tcgd_json_get_int(object, key);
}

void report_bundle_run(const struct output *output, const json_t *manifest, const json_t *inventory)
{
	AUTO_LINE line = { 0 };
	line_add(&line, "Tensor run ");
	add_quoted(&line, tcgd_json_get_text(manifest, "name"));
	line_say(&line, output, STYLE_STRONG);
	say(output, "  execution=%s complete=%s points=%zu default_payload=%s",
	    tcgd_json_get_text(manifest, "execution"), tcgd_json_get_bool(manifest, "complete") ? "True" : "False",
	    json_array_size(inventory), tcgd_json_get_text(manifest, "default_payload"));
	FOR_EACH_ITEM(i, row, inventory) {
		intmax_t replay = number(json_array_get(json_object_get(manifest, "points"), i), "replay_index");
		line_add(&line, "  [%zu] %s: observations=%jd full=%jd summary=%jd replay=", i,
			 tcgd_json_get_text(row, "point_label"), number(row, "observation_count"),
			 number(row, "full_payload_count"), number(row, "summary_payload_count"));
		line_add(&line, replay < 0 ? "eager" : "%jd", replay);
		line_say(&line, output, STYLE_PLAIN);
	}
}

static void add_member(struct line *line, const char *before, const json_t *row, const char *key, int digits)
{
	const json_t *value = json_object_get(row, key);
	const char *wide = wide_json_digits(value);
	if (json_is_null(value))
		return;
	line_add(line, "%s%s", before, wide ? wide : "");
	if (!wide)
		add_value(line, value, digits);
}

static void say_row(const struct output *output, int indent, const char *lead, const json_t *row)
{
	AUTO_LINE line = { 0 };
	line_add(&line, "%*s%s[%s] %s[%jd]: %s", indent, "", lead, tcgd_json_get_text(row, "status"),
		 tcgd_json_get_text(row, "name"), number(row, "invocation_index"), tcgd_json_get_text(row, "reason"));
	if (tcgd_json_is(row, "kind", "metadata"))
		line_add(&line, "; %s %s by %s, was %s %s by %s", tcgd_json_get_text(row, "candidate_dtype"),
			 tcgd_json_get_text(row, "candidate_shape"), tcgd_json_get_text(row, "candidate_stride"),
			 tcgd_json_get_text(row, "reference_dtype"), tcgd_json_get_text(row, "reference_shape"),
			 tcgd_json_get_text(row, "reference_stride"));
	if (number(row, "mismatch_count") > 0)
		line_add(&line, "; %jd of %jd", number(row, "mismatch_count"), number(row, "total_count"));
	if (!tcgd_json_is(row, "reference_sha256", tcgd_json_get_text(row, "candidate_sha256"))) {
		add_member(&line, "; largest error ", row, "max_abs_error", 6);
		add_member(&line, "; largest relative error ", row, "max_relative_error", 6);
	}
	TCGD_AUTO_FREE char *index = json_dumps(json_object_get(row, "first_mismatch_index"), 0);
	if (index) {
		int digits = digits_to_tell_apart(json_object_get(row, "candidate_value"),
						  json_object_get(row, "reference_value"));
		line_add(&line, "; first at %s", index);
		add_member(&line, ": ", row, "candidate_value", digits);
		add_member(&line, ", was ", row, "reference_value", digits);
	}
	line_say(&line, output, STYLE_PLAIN);
}

static void say_each(const struct output *output, int indent, const char *lead, const json_t *texts)
{
	FOR_EACH_ITEM(i, text, texts)
		say(output, "%*s%s%s", indent, "", lead, json_string_value(text));
}

/** "TITLE 'a' -> 'b': STATUS", from a member of each of two members. */
static void say_title(const struct output *output, int indent, const char *title, const json_t *report,
		      const char *const keys[4])
{
	AUTO_LINE line = { 0 };
	line_add(&line, "%*s%s ", indent, "", title);
	add_quoted(&line, tcgd_json_get_text(json_object_get(report, keys[0]), keys[1]));
	line_add(&line, " -> ");
	add_quoted(&line, tcgd_json_get_text(json_object_get(report, keys[2]), keys[3]));
	line_add(&line, ": %s", tcgd_json_get_text(report, "status"));
	line_say(&line, output,
		 indent                                    ? STYLE_PLAIN
		 : tcgd_json_is(report, "status", "match") ? STYLE_GOOD
							   : STYLE_BAD);
}

static void say_point(const struct output *output, int indent, const json_t *report, bool only_changed)
{
	const json_t *counts = json_object_get(report, "summary"),
		     *rows = json_object_get(report, "observation_comparisons");
	const json_t *worst = json_object_get(report, "worst_observation_comparisons");
	say_title(output, indent, indent ? "point" : "Tensor comparison", report,
		  (const char *[]){ "reference", "label", "candidate", "label" });
	say(output, "%*smatched=%jd mismatched=%jd inconclusive=%jd", indent + 2, "", number(counts, "matched"),
	    number(counts, "mismatched"), number(counts, "inconclusive"));
	say_each(output, 2, "warning: ", indent ? NULL : json_object_get(report, "warnings"));
	size_t first = 0;
	while (tcgd_json_is(json_array_get(rows, first), "status", "match"))
		first++;
	if (first < json_array_size(rows))
		say_row(output, indent + 2, "first issue: ", json_array_get(rows, first));
	for (size_t i = 0; !indent && i < json_array_size(worst); i++)
		say_row(output, 2, "worst: ", json_array_get(worst, i));
	FOR_EACH_ITEM(i, row, rows)
		if (!only_changed || !tcgd_json_is(row, "status", "match"))
			say_row(output, indent + 2, "", row);
}

/** What follows the title of a run or a series. */
static void say_points(const struct output *output, int indent, const json_t *report, bool only_changed)
{
	say_each(output, indent, "warning: ", json_object_get(report, "warnings"));
	say_each(output, indent, "only in the reference: ", json_object_get(report, "reference_only_points"));
	say_each(output, indent, "only in the candidate: ", json_object_get(report, "candidate_only_points"));
	FOR_EACH_ITEM(i, point, json_object_get(report, "point_comparisons"))
		say_point(output, indent, point, only_changed);
}

static void say_groups(const struct output *output, const json_t *report, bool only_changed)
{
	say_title(output, 0, "Tensor run group comparison", report,
		  (const char *[]){ "reference_group", "name", "candidate_group", "name" });
	say_each(output, 2, "warning: ", json_object_get(report, "warnings"));
	FOR_EACH_ITEM(i, rank, json_object_get(report, "rank_comparisons")) {
		if (only_changed && tcgd_json_is(rank, "status", "match"))
			continue;
		say(output, "  rank %jd: %s", number(rank, "rank"), tcgd_json_get_text(rank, "status"));
		say_points(output, 4, json_object_get(rank, "comparison"), only_changed);
	}
}

static void say_group(const struct output *output, const json_t *report)
{
	const json_t *group = json_object_get(report, "run_group"), *rows = json_object_get(report, "rank_points");
	TCGD_AUTO_FREE char *ranks = json_dumps(json_object_get(group, "ranks"), 0);
	AUTO_LINE line = { 0 };
	line_add(&line, "Tensor run group summary ");
	add_quoted(&line, tcgd_json_get_text(group, "name"));
	say_in(output, STYLE_STRONG, "%s ranks=%s", line_text(&line), ranks ? ranks : "");
	say_each(output, 2, "warning: ", json_object_get(report, "warnings"));
	FOR_EACH_ITEM(i, row, rows)
		say(output, "  rank %jd [%jd] %s: observations=%jd, full=%jd, summary=%jd", number(row, "rank"),
		    number(row, "point_index"), tcgd_json_get_text(row, "point_label"),
		    number(row, "observation_count"), number(row, "full_payload_count"),
		    number(row, "summary_payload_count"));
}

void report_bundles(const struct output *output, const json_t *report, bool only_changed)
{
	if (json_object_get(report, "run_group")) {
		say_group(output, report);
	} else if (json_object_get(report, "rank_comparisons")) {
		say_groups(output, report, only_changed);
	} else if (json_object_get(report, "observation_comparisons")) {
		say_point(output, 0, report, only_changed);
	} else {
		if (json_object_get(report, "candidate_run"))
			say_title(output, 0, "Tensor point-series comparison", report,
				  (const char *[]){ "reference", "label", "candidate_run", "name" });
		else
			say_title(output, 0, "Tensor run comparison", report,
				  (const char *[]){ "reference", "name", "candidate", "name" });
		say_points(output, 2, report, only_changed);
	}
}
