#include "repl/report/table.h"

#include <libsmartcols.h>
#include <locale.h>
#include <string.h>

#include "repl/report/format.h"
#include "runtime/base/text.h"

struct column *columns_parse(const char *keys)
{
	size_t room = strlen(keys) + 2;
	struct column *columns = new_array(room, sizeof(*columns) + 1), *next = columns;
	char *rest = memcpy(columns + room, keys, strlen(keys));
	for (char *key; (key = strsep(&rest, ","));)
		*next++ = (struct column){ key + (*key == '<'), *key == '<' };
	return columns;
}

static bool is_type(const json_t *row, const struct column *column)
{
	return strcmp(column->key, "tensor") == 0 && json_object_get(row, "dtype") &&
	       !json_is_string(json_object_get(row, "tensor"));
}

bool column_is_used(const json_t *rows, const struct column *column)
{
	FOR_EACH_ITEM(i, row, rows)
		if (json_object_get(row, column->key) || is_type(row, column))
			return true;
	return false;
}

static bool add_column(struct libscols_table *table, const json_t *rows, const struct column *column)
{
	size_t place = scols_table_get_ncols(table);
	TCGD_AUTO_FREE char *title = tcgd_text_clean(column->key, true);
	if (!title || !scols_table_new_column(table, title, 0, column->is_text ? 0 : SCOLS_FL_RIGHT))
		return false;
	struct libscols_iter *lines = scols_new_iter(SCOLS_ITER_FORWARD);
	struct libscols_line *line;
	bool filled = lines;
	for (size_t i = 0; filled && scols_table_next_line(table, lines, &line) == 0; i++) {
		const json_t *row = json_array_get(rows, i);
		AUTO_LINE cell = { 0 };
		if (is_type(row, column))
			add_tensor_type(&cell, row);
		else
			add_value(&cell, json_object_get(row, column->key), 5);
		TCGD_AUTO_FREE char *clean = tcgd_text_clean(line_text(&cell), true);
		filled = clean && scols_line_set_data(line, place, clean) == 0;
	}
	scols_free_iter(lines);
	return filled;
}

static char *lay_out(const json_t *rows, const struct column *columns, bool is_utf8)
{
	struct libscols_table *table = scols_new_table();
	char *text = NULL;
	bool built = table && !scols_table_set_termforce(table, SCOLS_TERMFORCE_NEVER) &&
		     !scols_table_set_column_separator(table, "  ") && !scols_table_enable_noencoding(table, is_utf8);
	for (size_t i = 0; built && i < json_array_size(rows); i++)
		built = scols_table_new_line(table, NULL);
	for (; built && columns->key; columns++)
		built = !column_is_used(rows, columns) || add_column(table, rows, columns);
	if (built && scols_print_table_to_string(table, &text))
		text = NULL;
	scols_unref_table(table);
	return text;
}

void report_table(const struct output *output, const json_t *rows, const struct column *columns)
{
	if (!json_array_size(rows))
		return;
	/* The text is UTF-8 whatever the user's locale, and libsmartcols never ends on text that it cannot measure. */
	locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL), users = uselocale(utf8);
	TCGD_AUTO_FREE char *text = insist(lay_out(rows, columns, utf8 != NULL));
	uselocale(users);
	if (utf8)
		freelocale(utf8);
	for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
		say_in(output, line == text ? STYLE_STRONG : STYLE_PLAIN, "%s", line);
}

void report_rows(const struct output *output, const json_t *rows, const char *keys)
{
	TCGD_AUTO_FREE struct column *columns = columns_parse(keys);
	report_table(output, rows, columns);
}
