#include "repl/report/memory/page.h"

#include <stdarg.h>

#include "repl/report/chart.h"

#define MAX_SERIES HTML_COLOURS
#define MAX_BARS 16

static void put_text(const struct page *page, bool heading, enum style style, const char *format, va_list arguments)
{
	TCGD_AUTO_FREE char *text = insist_on_format(format, arguments);
	if (!page->html && heading)
		say(page->output, "%s", "");
	if (!page->html)
		say_in(page->output, style, "%s", text);
	else if (heading)
		html_heading(page->html, 2, "%s", text);
	else
		html_paragraph(page->html, style, "%s", text);
}

void page_heading(const struct page *page, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	put_text(page, true, STYLE_STRONG, format, arguments);
	va_end(arguments);
}

void page_say(const struct page *page, enum style style, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	put_text(page, false, style, format, arguments);
	va_end(arguments);
}

void page_table(const struct page *page, json_t *rows, const char *keys, size_t total)
{
	TCGD_AUTO_FREE struct column *columns = columns_parse(keys);
	size_t count = json_array_size(rows);
	if (page->html)
		html_table(page->html, rows, columns, count, total);
	else if (!count)
		say(page->output, "None.");
	else
		report_table(page->output, rows, columns);
	if (!page->html && count < total)
		say_in(page->output, STYLE_FAINT, "%zu of %zu rows; --limit shows more", count, total);
	json_decref(rows);
}

void page_list(const struct page *page, const json_t *list, const char *columns,
	       json_t *(*make_row)(const struct page *, const json_t *))
{
	json_t *rows = json_array();
	for (size_t i = 0; i < json_array_size(list) && i < page->view.limit; i++)
		json_array_append_new(rows, make_row(page, json_array_get(list, i)));
	page_table(page, rows, columns, json_array_size(list));
}

void page_chart(const struct page *page, const char *title, const json_t *points, const char *const keys[2],
		const char *const *names, size_t series_count, double *values)
{
	struct chart_series series[MAX_SERIES];
	const char *labels[MAX_BARS];
	size_t count = json_array_size(points);
	TCGD_AUTO_FREE double *x = new_array(count, sizeof(*x));
	if (series_count > MAX_SERIES)
		return;
	for (size_t i = 0; i < series_count; i++)
		series[i] =
			(struct chart_series){ names[i], values + i * count,
					       strcmp(names[i], "inactive") == 0 || strcmp(names[i], "others") == 0 };
	for (size_t i = 0; i < series_count * count; i++)
		values[i] /= MIB;
	for (size_t i = 0; i < count; i++) {
		labels[i % MAX_BARS] = tcgd_json_get_text(json_array_get(points, i), keys[0]);
		x[i] = tcgd_json_get_real(json_array_get(points, i), keys[1]);
	}
	const struct chart chart = { title, "point", "MiB", series, series_count, count };
	if (count <= MAX_BARS)
		chart_bars(page->html, &chart, labels);
	else
		chart_lines(page->html, &chart, x, CHART_STACKED);
}

void page_warnings(const struct page *page, const json_t *report)
{
	FOR_EACH_ITEM(i, warning, json_object_get(report, "warnings"))
		page_say(page, STYLE_BAD, "Warning: %s", json_string_value(warning) ?: "");
}

struct label bytes_at(const json_t *object, const char *key)
{
	const json_t *value = json_object_get(object, key);
	return json_is_integer(value) ? bytes_label(json_integer_value(value)) : label_of("-");
}

struct label change_at(const json_t *object, const char *key)
{
	const json_t *value = json_object_get(object, key);
	return json_is_integer(value) ? change_label(json_integer_value(value)) : label_of("-");
}

/** "train.py:50 in remember", with its FX node if it has one. */
static void add_memory_frame(struct line *line, const json_t *frame)
{
	const char *node = tcgd_json_get_text(frame, "fx_node_name"), *op = tcgd_json_get_text(frame, "fx_node_op");
	line_add(line, "%s", short_path(tcgd_json_get_text(frame, "filename")));
	if (tcgd_json_get_int(frame, "line") > 0)
		line_add(line, ":%jd", (intmax_t)tcgd_json_get_int(frame, "line"));
	line_add(line, " in %s", tcgd_json_get_text(frame, "name"));
	if (*node || *op)
		line_add(line, " [FX %s%s%s]", op, *op && *node ? " " : "", node);
}

static bool is_plumbing(const json_t *frame)
{
	const char *file = tcgd_json_get_text(frame, "filename");
	return !json_object_get(frame, "fx_node_name") &&
	       (strstr(file, "/torch/") || strstr(file, "/tcgd/tcgd/") || (*file != '<' && !strstr(file, ".py")));
}

json_t *stack_cell(const struct page *page, const json_t *frames)
{
	AUTO_LINE line = { 0 };
	/* The program's own frames; failing those, the native ones that tell something; and else all. */
	for (int round = 0; round < 3 && !line.length; round++) {
		for (size_t i = 0, shown = 0; i < json_array_size(frames) && shown < page->view.stack_depth; i++) {
			const json_t *frame = json_array_get(frames, i);
			if (round == 0 ? is_plumbing(frame)
				       : round == 1 && !native_function_interest(tcgd_json_get_text(frame, "name")))
				continue;
			line_add(&line, shown++ ? " <- " : "");
			add_memory_frame(&line, frame);
		}
	}
	return tcgd_json_text(line.length ? line_text(&line) : "(no stack)");
}

json_t *site_cell(const json_t *origin)
{
	const char *site = tcgd_json_get_text(origin, "site"), *function = tcgd_json_get_text(origin, "function");
	return *site ? tcgd_json_format("%s%s%s", short_path(site), *function ? " in " : "", function)
		     : json_string("(no stack)");
}

void page_stack(const struct page *page, const json_t *frames)
{
	FOR_EACH_ITEM(i, frame, frames) {
		AUTO_LINE line = { 0 };
		add_memory_frame(&line, frame);
		page_say(page, is_plumbing(frame) ? STYLE_FAINT : STYLE_PLAIN, "  #%-2zu %s", i, line_text(&line));
		if (json_object_get(frame, "fx_original_trace"))
			page_say(page, STYLE_FAINT, "      from %s", tcgd_json_get_text(frame, "fx_original_trace"));
	}
}

static json_t *holder_row(const struct page *page, const json_t *holder)
{
	(void)page;
	return json_pack("{sO ss sO so}", "device", json_object_get(holder, "device"), "allocated",
			 bytes_at(holder, "size_bytes").text, "blocks", json_object_get(holder, "count"), "site",
			 site_cell(holder));
}

void page_holders(const struct page *page, const json_t *report)
{
	page_list(page, json_object_get(report, "holders"), "device,allocated,blocks,<site", holder_row);
	page_held_by(page, report, "holders", "size_bytes");
}
