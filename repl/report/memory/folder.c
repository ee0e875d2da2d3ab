/* A report as a folder of files. */
#include <string.h>

#include "repl/report/csv.h"
#include "repl/report/folder.h"
#include "repl/report/html.h"
#include "repl/report/memory/page.h"

struct document {
	const char *kind;
	const struct page *page;
	const json_t *report;
};

/** The header is every key of the rows, in the order of their first use. */
static void write_table(FILE *file, const void *context)
{
	const json_t *rows = context;
	json_auto_t *keys = json_array_size(rows) ? json_object() : json_pack("{sn}", "row_type");
	FOR_EACH_ITEM(i, row, rows)
		json_object_update_missing(keys, row);
	struct csv csv = { .file = file, .python = true };
	for (size_t i = 0; i <= json_array_size(rows); i++) {
		FOR_EACH_MEMBER(key, value, keys)
			if (i)
				csv_value(&csv, json_object_get(json_array_get(rows, i - 1), key));
			else
				csv_text(&csv, key);
		csv_end_row(&csv);
	}
}

static void write_document(FILE *file, const void *context)
{
	const struct document *document = context;
	struct output output = { .file = file, .prefix = "" };
	struct page copy = { &output, strcmp(document->kind, "html") == 0 ? file : NULL, document->page->view };
	if (strcmp(document->kind, "json") == 0) {
		json_dumpf(document->report, file, JSON_INDENT(2) | JSON_ENSURE_ASCII);
		fputc('\n', file);
		return;
	}
	if (copy.html)
		html_begin(file, label_of("GPU memory: %s", tcgd_json_get_text(document->report, "kind")).text);
	report_memory(&copy, document->report);
	if (copy.html)
		html_end(file);
}

struct tcgd_error *report_folder_write(const struct page *page, const json_t *report, const char *path, bool replace)
{
	static const char *const kinds[] = { "text", "json", "html" };
	json_auto_t *tables = memory_tables(report, page->view.only_changed);
	struct tcgd_error *error = report_folder_prepare(path, replace);
	for (size_t i = 0; !error && i < TCGD_LENGTH(kinds); i++)
		error = report_folder_add(page->output, path, kinds[i], write_document,
					  &(struct document){ kinds[i], page, report });
	for (const char *const *name = memory_table_names; !error && *name; name++)
		if (json_object_get(tables, *name))
			error = report_folder_add(page->output, path, *name, write_table,
						  json_object_get(tables, *name));
	return error;
}
