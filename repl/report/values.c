/* Elements of tensors, and log lines. */
#include "repl/report/format.h"
#include "repl/report/report.h"

static int widen(int width, struct line *line)
{
	int length = (int)line->length;
	line_clear(line);
	return length > width ? length : width;
}

static void add_element(struct line *line, const json_t *value, int digits)
{
	if (json_is_null(value))
		line_add(line, "?");
	else
		add_value(line, value, digits);
}

void report_values(const struct output *output, const json_t *listing)
{
	const json_t *rows = json_object_get(listing, "rows"), *shape = json_object_get(listing, "shape");
	int digits = (int)tcgd_json_get_int(listing, "digits"), index_width = 0, width = 0;
	AUTO_LINE line = { 0 };
	AUTO_LINE cell = { 0 };
	FOR_EACH_ITEM(i, row, rows) {
		add_index(&cell, shape, tcgd_json_get_int(row, "index"));
		index_width = widen(index_width, &cell);
		FOR_EACH_ITEM(j, value, json_object_get(row, "values")) {
			add_element(&cell, value, digits);
			width = widen(width, &cell);
		}
	}
	report_title(output, listing, "");
	FOR_EACH_ITEM(i, row, rows) {
		add_index(&cell, shape, tcgd_json_get_int(row, "index"));
		line_add(&line, "  %-*s", index_width, line_text(&cell));
		FOR_EACH_ITEM(j, value, json_object_get(row, "values")) {
			line_clear(&cell);
			add_element(&cell, value, digits);
			line_add(&line, " %*s", width + 1, line_text(&cell));
		}
		line_clear(&cell);
		line_say(&line, output, STYLE_PLAIN);
	}
	int64_t shown = tcgd_json_get_int(listing, "shown"), selected = tcgd_json_get_int(listing, "selected");
	if (shown < selected)
		say_in(output, STYLE_FAINT, "  %jd of %jd elements; give a slice, or --all.", (intmax_t)shown,
		       (intmax_t)selected);
	if (tcgd_json_get_bool(listing, "overwritten"))
		say(output, "  The output shares this input's memory, so the module may have written over it.");
	report_if_later(output, listing);
	if (tcgd_json_get_bool(listing, "partial") && !tcgd_json_get_int(listing, "kept"))
		say(output, "  Its values were not kept: there was no room, or a GPU had already gone past it.");
	else if (tcgd_json_get_bool(listing, "partial"))
		say(output,
		    "  Partial: only %jd elements were kept, and the others show as ?. `%sset evidence` keeps more.",
		    (intmax_t)tcgd_json_get_int(listing, "kept"), output->prefix);
}

void report_log_line(const struct output *output, const json_t *sample, bool show_rank)
{
	AUTO_LINE line = { 0 };
	if (show_rank)
		line_add(&line, "rank %jd ", (intmax_t)tcgd_json_get_int(sample, "rank"));
	line_add(&line, "step %jd call %jd %s ", (intmax_t)tcgd_json_get_int(sample, "step"),
		 (intmax_t)tcgd_json_get_int(sample, "call"), tcgd_json_get_text(sample, "probe"));
	add_tensor_type(&line, sample);
	line_add(&line, ": ");
	add_stats(&line, sample);
	line_say(&line, output, STYLE_PLAIN);
}

void report_if_later(const struct output *output, const json_t *tensor)
{
	if (tcgd_json_get_bool(tensor, "later"))
		say(output, "  These values are later than the stop's: the program had gone on when they were read.");
}
