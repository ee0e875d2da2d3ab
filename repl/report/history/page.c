/* A history's page: the state of each profile, the figures' trends, and every run. */
#include <math.h>
#include <string.h>

#include "repl/report/chart.h"
#include "repl/report/format.h"
#include "repl/report/history/history.h"

/** How many of a profile's last runs get a mark, and how many of a figure's excluded ones are named. */
#define MARK_COUNT 60
#define EXCLUDED_COUNT 8

static const char *class_of(enum style style)
{
	return style == STYLE_GOOD ? "good" : style == STYLE_BAD ? "bad" : "plain";
}

static intmax_t number_at(const json_t *object, const char *key)
{
	return tcgd_json_get_int(object, key);
}

/** A link to a run's row, whose text is its outcome as a sign, so that it does not depend on colour. */
static void put_mark(FILE *file, const json_t *run)
{
	enum style style = style_of_outcome(run);
	fprintf(file, "<a class=\"%s\" style=\"text-decoration:none\" href=\"#run-%jd\" title=\"", class_of(style),
		number_at(run, "number"));
	html_text(file, tcgd_json_get_text(run, "run_id"));
	fputs(": ", file);
	html_text(file, tcgd_json_get_text(run, "outcome"));
	fprintf(file, "\">%s</a>\n", style == STYLE_GOOD ? "&#10003;" : style == STYLE_BAD ? "&#10007;" : "?");
}

static void put_profile(FILE *file, const char *profile, const json_t *runs)
{
	size_t count = json_array_size(runs), passed = 0;
	const json_t *last = json_array_get(runs, count - 1);
	AUTO_LINE summary = { 0 };
	add_run_summary(&summary, last);
	html_heading(file, 3, "%s", profile);
	html_paragraph(file, style_of_outcome(last), "Last run, %s: %s (%s)", tcgd_json_get_text(last, "run_id"),
		       tcgd_json_get_text(last, "outcome"), line_text(&summary));
	fputs("<p>", file);
	FOR_EACH_ITEM(i, run, runs) {
		passed += tcgd_json_is(run, "outcome", "passed");
		if (count - i <= MARK_COUNT)
			put_mark(file, run);
	}
	fprintf(file, "<span class=\"faint\">%zu of %zu passed</span></p>\n", passed, count);
}

static void put_profiles(FILE *file, const json_t *runs)
{
	json_auto_t *profiles = json_object();
	FOR_EACH_ITEM(i, run, runs) {
		const char *profile = tcgd_json_get_text(run, "profile");
		if (!json_object_get(profiles, profile))
			json_object_set_new(profiles, profile, json_array());
		json_array_append(json_object_get(profiles, profile), run);
	}
	FOR_EACH_MEMBER(profile, list, profiles)
		put_profile(file, profile, list);
}

static const char *exclusion_text(const json_t *point)
{
	return tcgd_json_is(point, "excluded", "missing")        ? "not measured"
	       : tcgd_json_is(point, "excluded", "failed")       ? "the run failed"
	       : tcgd_json_is(point, "excluded", "inconclusive") ? "the run was inconclusive"
								 : "not marked as valid";
}

static json_t *remark_on(const json_t *figure, const json_t *point)
{
	double change = tcgd_json_get_real(point, "change");
	if (*tcgd_json_get_text(point, "excluded"))
		return tcgd_json_format("not compared: %s", exclusion_text(point));
	if (isnan(change) || fabs(change) < 0.0005)
		return json_string(isnan(change) ? "-" : "none");
	return tcgd_json_format("%+.1f%%, %s", 100 * change,
				(change > 0) == tcgd_json_is(figure, "better", "higher") ? "better" : "worse");
}

static json_t *target_text(const json_t *figure, const json_t *point)
{
	const json_t *met = json_object_get(point, "target_met");
	if (!json_is_number(json_object_get(point, "target")))
		return NULL;
	return tcgd_json_format("%g or %s%s", tcgd_json_get_real(point, "target"),
				tcgd_json_is(figure, "better", "higher") ? "more" : "less",
				json_is_true(met)    ? ": met"
				: json_is_false(met) ? ": MISSED"
						     : "");
}

/** A figure, as of the last run that had it. */
static json_t *row_of_figure(const json_t *figure)
{
	const json_t *points = json_object_get(figure, "points"),
		     *point = json_array_get(points, json_array_size(points) - 1);
	const json_t *quartiles = json_object_get(point, "quartiles");
	double ratio = tcgd_json_get_real(point, "ratio");
	return json_pack("{sO* sO* sO* so so* sO* so* so}", "figure", json_object_get(figure, "name"), "against",
			 json_object_get(figure, "baseline"), "run", json_object_get(point, "run"), "ratio",
			 isnan(ratio) ? json_string("missing") : tcgd_json_format("%.4g", ratio), "quartiles",
			 json_is_array(quartiles)
				 ? tcgd_json_format("%.4g to %.4g", json_number_value(json_array_get(quartiles, 0)),
						    json_number_value(json_array_get(quartiles, 1)))
				 : NULL,
			 "trials", json_object_get(point, "trials"), "target", target_text(figure, point), "change",
			 remark_on(figure, point));
}

static void put_excluded(FILE *file, const json_t *figure)
{
	const json_t *points = json_object_get(figure, "points");
	AUTO_LINE line = { 0 };
	size_t count = 0;
	for (size_t i = json_array_size(points); i-- > 0;) {
		const json_t *point = json_array_get(points, i);
		if (!*tcgd_json_get_text(point, "excluded") || ++count > EXCLUDED_COUNT)
			continue;
		line_add(&line, "%srun %jd (", count > 1 ? ", " : "", number_at(point, "run"));
		if (json_is_number(json_object_get(point, "ratio")))
			line_add(&line, "%.4g; ", tcgd_json_get_real(point, "ratio"));
		line_add(&line, "%s)", exclusion_text(point));
	}
	if (count > EXCLUDED_COUNT)
		line_add(&line, " and %zu earlier", count - EXCLUDED_COUNT);
	if (count)
		html_paragraph(file, STYLE_FAINT, "Left out of %s: %s", tcgd_json_get_text(figure, "name"),
			       line_text(&line));
}

static void put_trend(FILE *file, const json_t *figure)
{
	const json_t *points = json_object_get(figure, "points");
	size_t room = json_array_size(points) + 1, count = 0;
	TCGD_AUTO_FREE double *runs = new_array(3 * room, sizeof(double));
	double *ratios = runs + room, *targets = ratios + room;
	bool has_target = true;
	FOR_EACH_ITEM(i, point, points) {
		if (*tcgd_json_get_text(point, "excluded"))
			continue;
		runs[count] = tcgd_json_get_real(point, "run");
		ratios[count] = tcgd_json_get_real(point, "ratio");
		targets[count] = tcgd_json_get_real(point, "target");
		has_target &= isfinite(targets[count++]);
	}
	AUTO_LINE unit = { 0 };
	line_add(&unit, "against %s; %s is better", tcgd_json_get_text(figure, "baseline"),
		 tcgd_json_get_text(figure, "better"));
	struct chart_series series[] = { { "median", ratios, false }, { "target", targets, true } };
	struct chart chart = {
		tcgd_json_get_text(figure, "name"), "run", line_text(&unit), series, has_target ? 2 : 1, count
	};
	if (count > 1)
		chart_lines(file, &chart, runs, CHART_MEASURED);
	put_excluded(file, figure);
}

static void put_group(FILE *file, const json_t *group)
{
	static const struct column columns[] = { { "figure", true }, { "against", true },    { "run", false },
						 { "ratio", false }, { "quartiles", false }, { "trials", false },
						 { "target", true }, { "change", true },     { 0 } };
	const json_t *figures = json_object_get(group, "figures");
	json_auto_t *rows = json_array();
	FOR_EACH_ITEM(i, figure, figures)
		json_array_append_new(rows, insist(row_of_figure(figure)));
	html_heading(file, 3, "%s, on %s", tcgd_json_get_text(group, "profile"), tcgd_json_get_text(group, "hardware"));
	html_table(file, rows, columns, SIZE_MAX, 0);
	FOR_EACH_ITEM(i, figure, figures)
		put_trend(file, figure);
}

static void put_device(FILE *file, const json_t *trends, const char *device, const char *title)
{
	for (size_t i = 0, shown = 0; i < json_array_size(trends); i++) {
		if (!tcgd_json_is(json_array_get(trends, i), "device", device))
			continue;
		if (!shown++) {
			html_heading(file, 2, "%s", title);
			html_paragraph(file, STYLE_FAINT,
				       "Each is a ratio to a baseline in the same run. A change is from the last "
				       "run before it that passed and was marked as valid.");
		}
		put_group(file, json_array_get(trends, i));
	}
}

static void put_cell(FILE *file, const char *class, const char *text)
{
	fprintf(file, "<td class=\"text %s\">", class);
	html_text(file, text);
	fputs("</td>", file);
}

static void add_details(struct line *line, const json_t *run)
{
	add_run_summary(line, run);
	FOR_EACH_ITEM(i, result, json_object_get(run, "results")) {
		const char *separator = " (";
		json_t *versions = json_object_get(result, "versions");
		FOR_EACH_MEMBER(name, version, versions) {
			line_add(line, "%s%s ", separator, name);
			add_value(line, version, 6);
			separator = ", ";
		}
		line_add(line, "%s", json_object_size(versions) ? ")" : "");
	}
	if (*tcgd_json_get_text(run, "retry_of"))
		line_add(line, ". A retry of %s", tcgd_json_get_text(run, "retry_of"));
	if (*tcgd_json_get_text(run, "note"))
		line_add(line, ". Note: %s", tcgd_json_get_text(run, "note"));
}

/** A record's URL is known to be http or https. */
static void put_run(FILE *file, const json_t *run)
{
	const char *url = tcgd_json_get_text(run, "run_url"), *time = tcgd_json_get_text(run, "time");
	fprintf(file, "<tr id=\"run-%jd\"><td>%jd</td><td class=\"text\">", number_at(run, "number"),
		number_at(run, "number"));
	if (*url) {
		fputs("<a href=\"", file);
		html_text(file, url);
		fputs("\">", file);
	}
	html_text(file, tcgd_json_get_text(run, "run_id"));
	fputs(*url ? "</a></td>" : "</td>", file);
	AUTO_LINE details = { 0 };
	add_details(&details, run);
	put_cell(file, "plain", label_of("%.10s %.5s", time, time + strnlen(time, sizeof("2026-01-31"))).text);
	put_cell(file, "plain", label_of("%.10s", tcgd_json_get_text(run, "revision")).text);
	put_cell(file, "plain", tcgd_json_get_text(run, "profile"));
	put_cell(file, class_of(style_of_outcome(run)), tcgd_json_get_text(run, "outcome"));
	put_cell(file, "long", line_text(&details));
	fputs("</tr>\n", file);
}

static void put_runs(FILE *file, const json_t *runs)
{
	static const char *const heads[] = { "ID", "time (UTC)", "revision", "profile", "outcome", "details" };
	html_heading(file, 2, "Runs");
	fputs("<div class=\"scroll\"><table>\n<thead><tr><th>run</th>", file);
	for (size_t i = 0; i < TCGD_LENGTH(heads); i++)
		fprintf(file, "<th class=\"text\">%s</th>", heads[i]);
	fputs("</tr></thead>\n<tbody>\n", file);
	for (size_t i = json_array_size(runs); i-- > 0;)
		put_run(file, json_array_get(runs, i));
	fputs("</tbody></table></div>\n", file);
}

void html_history(FILE *file, const json_t *index)
{
	const json_t *runs = json_object_get(index, "runs"), *trends = json_object_get(index, "trends");
	html_begin(file, "History of runs");
	put_profiles(file, runs);
	put_device(file, trends, "cpu", "CPU figures");
	put_device(file, trends, "gpu", "GPU figures");
	if (json_array_size(runs))
		put_runs(file, runs);
	else
		html_paragraph(file, STYLE_PLAIN, "No run has been archived yet.");
	fputs("<p class=\"faint\">The data is in <a href=\"index.json\">index.json</a>.</p>\n", file);
	html_end(file);
}
