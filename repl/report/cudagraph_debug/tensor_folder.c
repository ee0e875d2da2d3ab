/* The files that `tcgd-tensor --output` writes. */
#include "repl/report/csv.h"
#include "repl/report/cudagraph_debug/reports.h"
#include "repl/report/folder.h"
#include "repl/report/html.h"
#include "runtime/base/wide_json.h"

struct contents {
	const json_t *report;
	bool only_changed;
	json_t *rows;
};

/** Each row, after the members of `lead` and without those that a table has no place for. */
static void add_rows(const struct contents *contents, const json_t *rows, json_t *lead)
{
	static const char *const nested[] = { "reference", "candidate", "comparison" };
	FOR_EACH_ITEM(i, item, rows) {
		if (contents->only_changed && tcgd_json_is(item, "status", "match"))
			continue;
		json_t *row = lead ? json_copy(lead) : json_object();
		json_object_update(row, item);
		for (size_t j = 0; j < TCGD_LENGTH(nested); j++)
			json_object_del(row, nested[j]);
		json_array_append_new(contents->rows, row);
	}
}

/** @return The table's name. */
static const char *gather_rows(const struct contents *contents)
{
	static const char *const keys[] = { "rank_points", "rank_comparisons" };
	add_rows(contents, json_object_get(contents->report, "observation_comparisons"), NULL);
	FOR_EACH_ITEM(i, point, json_object_get(contents->report, "point_comparisons")) {
		json_auto_t *lead = json_pack(
			"{ss ss}", "reference_point", tcgd_json_get_text(json_object_get(point, "reference"), "label"),
			"candidate_point", tcgd_json_get_text(json_object_get(point, "candidate"), "label"));
		add_rows(contents, json_object_get(point, "observation_comparisons"), lead);
	}
	for (size_t i = 0; i < TCGD_LENGTH(keys); i++) {
		if (json_object_get(contents->report, keys[i])) {
			add_rows(contents, json_object_get(contents->report, keys[i]), NULL);
			return keys[i];
		}
	}
	return "observations";
}

static void write_text(FILE *file, const void *context)
{
	const struct contents *contents = context;
	report_bundles(&(struct output){ .file = file }, contents->report, contents->only_changed);
}

static void write_json(FILE *file, const void *context)
{
	wide_json_write(((const struct contents *)context)->report, file);
}

static void say_report(const struct output *output, const json_t *view)
{
	report_bundles(output, json_object_get(view, "report"), tcgd_json_get_bool(view, "only_changed"));
}

/** The text already has every row, with the first issue ahead of them. */
static void write_page(FILE *file, const void *context)
{
	const struct contents *contents = context;
	json_auto_t *view = json_pack("{sO sb}", "report", contents->report, "only_changed", contents->only_changed);
	AUTO_LINE title = { 0 };
	line_add(&title, "Tensors: %s", tcgd_json_get_text(contents->report, "kind"));
	html_begin(file, line_text(&title));
	html_said(file, say_report, view);
	html_end(file);
}

static void write_table(FILE *file, const void *context)
{
	const json_t *rows = ((const struct contents *)context)->rows;
	struct csv csv = { .file = file, .python = true };
	for (size_t i = 0; json_array_size(rows) && i <= json_array_size(rows); i++) {
		FOR_EACH_MEMBER(key, value, json_array_get(rows, i ? i - 1 : 0)) {
			const char *digits = wide_json_digits(value);
			if (!i || digits)
				csv_text(&csv, i ? digits : key);
			else
				csv_value(&csv, value);
		}
		csv_end_row(&csv);
	}
}

struct tcgd_error *report_bundles_folder(const struct output *output, const json_t *report, bool only_changed,
					 const char *path, bool replace)
{
	json_auto_t *rows = json_array();
	struct contents contents = { report, only_changed, rows };
	const char *table = gather_rows(&contents);
	struct tcgd_error *error;
	if ((error = report_folder_prepare(path, replace)) ||
	    (error = report_folder_add(output, path, "text", write_text, &contents)) ||
	    (error = report_folder_add(output, path, "json", write_json, &contents)) ||
	    (error = report_folder_add(output, path, "html", write_page, &contents)))
		return error;
	return report_folder_add(output, path, table, write_table, &contents);
}
