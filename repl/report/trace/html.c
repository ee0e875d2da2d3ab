/* The answers about traces as a page: each table, under its chart. */
#include <string.h>

#include "repl/report/chart.h"
#include "repl/report/trace/trace.h"

#define MAX_SERIES 8
#define BARS_PER_RANK 20
#define MAX_BARS 128
#define MAX_LINE_CHARTS 32
#define LABEL_WIDTH 100

/** Some columns of a run of rows, as a chart's series. Start from all zeros. */
struct drawing {
	struct chart chart;
	struct chart_series series[MAX_SERIES];
	json_t *keys;
	double *values;
};

static void drawing_clear(struct drawing *drawing)
{
	json_decref(drawing->keys);
	free(drawing->values);
}

/** Times are drawn in milliseconds and bytes in MiB. @return Whether there is anything to draw. */
static bool drawing_fill(struct drawing *drawing, const struct trace_table *table, const char *columns,
			 const json_t *rows, size_t first, size_t count)
{
	bool is_time = strstr(columns, "_us"), is_size = table->unit && strcmp(table->unit, "bytes") == 0, any = false;
	double scale = is_time ? 1e-3 : is_size ? 0x1p-20 : 1;
	drawing->keys = split_keys(columns);
	drawing->values = new_array(count * MAX_SERIES, sizeof(double));
	drawing->chart = (struct chart){ .title = table->title,
					 .series = drawing->series,
					 .count = count,
					 .unit = is_time       ? "ms"
						 : is_size     ? "MiB"
						 : table->unit ? table->unit
							       : columns };
	for (size_t i = 0; i < json_array_size(drawing->keys) && i < MAX_SERIES; i++) {
		const char *key = json_string_value(json_array_get(drawing->keys, i));
		double *values = drawing->values + i * count;
		for (size_t j = 0; j < count; j++) {
			values[j] = scale * json_number_value(json_object_get(json_array_get(rows, first + j), key));
			any |= values[j] != 0;
		}
		bool is_idle = i && strcmp(key, "idle_us") == 0;
		json_array_set_new(drawing->keys, i, json_stringn(key, strlen(key) - (is_time ? strlen("_us") : 0)));
		drawing->series[drawing->chart.series_count++] =
			(struct chart_series){ json_string_value(json_array_get(drawing->keys, i)), values, is_idle };
	}
	return any;
}

/** The rank is named only if there are several, or if nothing else is. */
static json_t *row_label(const json_t *answer, const struct trace_table *table, const json_t *row)
{
	json_auto_t *keys = split_keys(table->label);
	AUTO_LINE label = { 0 };
	bool skips_rank = json_array_size(json_object_get(answer, "ranks")) == 1 && json_array_size(keys) > 1;
	FOR_EACH_ITEM(i, item, keys) {
		const char *key = json_string_value(item);
		const json_t *value = json_object_get(row, key);
		if (!value || json_is_null(value) || (skips_rank && strcmp(key, "rank") == 0))
			continue;
		line_add(&label, label.length ? ", " : "");
		if (json_is_integer(value))
			line_add(&label, "%s %jd", key, (intmax_t)json_integer_value(value));
		else
			add_brief_name(&label, tcgd_json_get_text(row, key), LABEL_WIDTH);
	}
	return tcgd_json_text(line_text(&label));
}

static void draw_bars(FILE *file, const json_t *answer, const struct trace_table *table, size_t limit)
{
	AUTO_SHEET sheet = { 0 };
	TCGD_CLEANUP(drawing_clear) struct drawing drawing = { 0 };
	json_auto_t *texts = json_array();
	const char *labels[MAX_BARS];
	sheet_fill(&sheet, answer, table,
		   strcmp(table->key, "ranks") == 0 || limit < BARS_PER_RANK ? limit : BARS_PER_RANK, SHEET_DATA);
	size_t count = json_array_size(sheet.rows) < MAX_BARS ? json_array_size(sheet.rows) : MAX_BARS;
	for (size_t i = 0; i < count; i++) {
		json_array_append_new(texts, row_label(answer, table, json_array_get(sheet.rows, i)));
		const char *text = json_string_value(json_array_get(texts, i));
		labels[i] = text && *text ? text : "(none)";
	}
	if (!drawing_fill(&drawing, table, table->bars, sheet.rows, 0, count))
		return;
	drawing.chart.title = drawing.chart.series_count == 1 ? drawing.series[0].name : "time";
	drawing.chart.unit = drawing.chart.unit == table->bars ? NULL : drawing.chart.unit;
	chart_bars(file, &drawing.chart, labels);
}

static void draw_run(FILE *file, const struct trace_table *table, const char *label, const json_t *rows, size_t first,
		     size_t count)
{
	TCGD_CLEANUP(drawing_clear) struct drawing drawing = { 0 };
	TCGD_AUTO_FREE double *times = new_array(count, sizeof(*times));
	bool is_stacked = table->layers &&
			  json_object_getn(json_array_get(rows, first), table->layers, strcspn(table->layers, " "));
	if (!drawing_fill(&drawing, table, is_stacked ? table->layers : table->lines, rows, first, count))
		return;
	for (size_t i = 0; i < count; i++) {
		times[i] = tcgd_json_get_real(json_array_get(rows, first + i), "time_us") / 1000;
		times[i] = i && times[i] < times[i - 1] ? times[i - 1] : times[i];
	}
	drawing.chart.title = *label ? label : table->title;
	drawing.chart.x_unit = "ms";
	chart_lines(file, &drawing.chart, times, CHART_STEPS | (is_stacked ? CHART_STACKED : 0));
}

static bool have_one_label(const json_t *keys, const json_t *first, const json_t *second)
{
	FOR_EACH_ITEM(i, item, keys) {
		const char *key = json_string_value(item);
		if (json_object_get(first, key) &&
		    !json_equal(json_object_get(first, key), json_object_get(second, key)))
			return false;
	}
	return true;
}

/** A chart for each run of rows that have one label. */
static void draw_lines(FILE *file, const json_t *answer, const struct trace_table *table)
{
	json_auto_t *keys = split_keys(table->label);
	size_t charts = 0;
	FOR_EACH_ITEM(i, rank, json_object_get(answer, "ranks")) {
		const json_t *rows = json_object_get(rank, table->key);
		for (size_t first = 0, end = 0; first < json_array_size(rows); first = end) {
			json_auto_t *row = json_copy(json_array_get(rows, first));
			while (end < json_array_size(rows) && have_one_label(keys, row, json_array_get(rows, end)))
				end++;
			json_object_set(row, "rank", json_object_get(rank, "rank"));
			json_auto_t *label = row_label(answer, table, row);
			if (label && charts++ < MAX_LINE_CHARTS)
				draw_run(file, table, json_string_value(label), rows, first, end - first);
		}
	}
	if (charts > MAX_LINE_CHARTS)
		html_paragraph(file, STYLE_FAINT, "%d of %zu charts; --rank chooses others.", MAX_LINE_CHARTS, charts);
}

void report_trace_html(FILE *file, const json_t *answer, const struct trace_view *view, const char *source,
		       size_t limit)
{
	html_begin(file, view->title);
	html_paragraph(file, STYLE_FAINT, "%s", source);
	FOR_EACH_ITEM(i, warning, json_object_get(answer, "warnings"))
		html_paragraph(file, STYLE_BAD, "%s", json_string_value(warning));
	for (const struct trace_table *table = view->tables; table->key; table++) {
		AUTO_SHEET sheet = { 0 };
		sheet_fill(&sheet, answer, table, limit, SHEET_PAGE);
		if (!sheet.total && !(table->flags & TABLE_MAIN))
			continue;
		html_heading(file, 2, "%s", table->title);
		if (table->bars)
			draw_bars(file, answer, table, limit);
		if (table->lines)
			draw_lines(file, answer, table);
		else
			html_table(file, sheet.rows, sheet.columns, SIZE_MAX, sheet.total);
	}
	html_end(file);
}
