/* The answers about traces, for a terminal or a pipe. */
#include <string.h>

#include "repl/report/csv.h"
#include "repl/report/trace/trace.h"

void report_trace(const struct output *output, const json_t *answer, const struct trace_view *view,
		  const struct trace_table *only, size_t limit)
{
	bool is_first = true;
	for (const struct trace_table *table = view->tables; table->key; table++) {
		if (only && table != only)
			continue;
		AUTO_SHEET sheet = { 0 };
		sheet_fill(&sheet, answer, table, limit, only ? SHEET_FULL : SHEET_BRIEF);
		size_t shown = json_array_size(sheet.rows);
		if (!shown)
			continue;
		if (!is_first)
			say(output, "%s", "");
		if (shown < sheet.total)
			say(output, "%s (%zu of %zu; --limit N shows more):", table->title, shown, sheet.total);
		else
			say(output, "%s:", table->title);
		report_table(output, sheet.rows, sheet.columns);
		is_first = false;
	}
	if (is_first)
		say(output, "%s: none.", (only ? only : view->tables)->title);
}

static void cut(json_t *rows, size_t limit)
{
	while (json_array_size(rows) > limit)
		json_array_remove(rows, json_array_size(rows) - 1);
}

void report_trace_json(const struct output *output, json_t *answer, const struct trace_view *view, size_t limit)
{
	for (const struct trace_table *table = view->tables; table->key; table++) {
		if (table->flags & TABLE_WHOLE)
			continue;
		cut(json_object_get(answer, table->key), limit);
		FOR_EACH_ITEM(i, rank, json_object_get(answer, "ranks"))
			cut(json_object_get(rank, table->key), limit);
	}
	/* With 15 digits a time in microseconds keeps its three decimals, and gains no others. */
	say_json_with(output, answer, JSON_REAL_PRECISION(15));
}

json_t *report_trace_csv_head(const struct output *output, const json_t *answer, const struct trace_table *table,
			      size_t limit)
{
	AUTO_SHEET sheet = { 0 };
	sheet_fill(&sheet, answer, table, limit, SHEET_DATA);
	if (output->before)
		output->before();
	csv_table(&(struct csv){ .file = output->file }, NULL, sheet.columns);
	return json_incref(sheet.keys);
}

void report_trace_csv_rows(const struct output *output, const json_t *answer, const struct trace_table *table,
			   size_t limit, const json_t *keys)
{
	AUTO_SHEET sheet = { 0 };
	struct csv csv = { .file = output->file };
	sheet_fill(&sheet, answer, table, limit, SHEET_DATA);
	for (size_t i = 0; i < json_array_size(sheet.rows); i++) {
		FOR_EACH_ITEM(j, key, keys)
			csv_value(&csv, json_object_get(json_array_get(sheet.rows, i), json_string_value(key)));
		csv_end_row(&csv);
	}
	fflush(output->file);
}

/** `stack` holds the frames of the row before. They are parted by semicolons, so a name's own become colons. */
static void set_frame(struct line *stack, int64_t depth, const char *name)
{
	size_t length = 0;
	for (; depth > 0 && length < stack->length; depth--)
		length += (length > 0) + strcspn(stack->text + length + (length > 0), ";");
	stack->length = length;
	line_add(stack, length ? ";%s" : "%s", *name ? name : "?");
	for (size_t i = length + (length > 0); i < stack->length; i++)
		stack->text[i] = stack->text[i] == ';' ? ':' : stack->text[i];
}

void report_folded_stacks(const struct output *output, const json_t *answer, bool of_devices)
{
	const json_t *ranks = json_object_get(answer, "ranks");
	bool names_ranks = json_array_size(ranks) > 1;
	FOR_EACH_ITEM(i, rank, ranks) {
		AUTO_LINE stack = { 0 };
		if (names_ranks)
			line_add(&stack, "rank %jd", (intmax_t)tcgd_json_get_int(rank, "rank"));
		FOR_EACH_ITEM(j, row, json_object_get(rank, "stacks")) {
			double time = tcgd_json_get_real(row, of_devices ? "kernel_us" : "self_us");
			set_frame(&stack, tcgd_json_get_int(row, "depth") + names_ranks,
				  tcgd_json_get_text(row, "name"));
			if (time > 0 && tcgd_json_is(row, "side", of_devices ? "device" : "host"))
				say(output, "%s %.0f", line_text(&stack), 1000 * time);
		}
	}
}
