/* One table of an answer, gathered from its ranks and made ready to print. */
#include <math.h>
#include <string.h>

#include "repl/report/format.h"
#include "repl/report/trace/trace.h"

#define BRIEF_WIDTH 64
#define PAGE_WIDTH 200
#define DEEPEST_INDENT 40

json_t *split_keys(const char *list)
{
	json_t *keys = json_array();
	for (size_t length; list && (length = strcspn(list, " ")); list += length + (list[length] == ' '))
		json_array_append_new(keys, json_stringn(list, length));
	return keys;
}

void add_brief_name(struct line *line, const char *name, size_t width)
{
	static const char *const noise[] = { "void ", "at::native::", "(anonymous namespace)::",
					     "autograd::engine::evaluate_function: " };
	size_t start = line->length;
	bool is_long = strlen(name) > width;
	while (*name && (line->length - start + strlen("...") < width || (*name & 0xc0) == 0x80 || strlen(name) <= 3)) {
		size_t skipped = 0;
		for (size_t i = 0; is_long && !skipped && i < TCGD_LENGTH(noise); i++)
			skipped = strncmp(name, noise[i], strlen(noise[i])) == 0 ? strlen(noise[i]) : 0;
		if (!skipped)
			line_add(line, "%c", *name++);
		name += skipped;
	}
	line_add(line, *name ? "..." : "");
}

static void take_rows(struct sheet *sheet, const json_t *owner, const struct trace_table *table, size_t limit)
{
	const json_t *rows = json_object_get(owner, table->key);
	bool is_counted = rows && table->flags & TABLE_COUNTED;
	sheet->total += is_counted ? (size_t)tcgd_json_get_int(owner, "count") : json_array_size(rows);
	for (size_t i = 0; i < json_array_size(rows) && (i < limit || table->flags & TABLE_WHOLE); i++) {
		json_t *row = json_copy(json_array_get(rows, i));
		if (json_object_get(owner, "rank"))
			json_object_set(row, "rank", json_object_get(owner, "rank"));
		json_array_append_new(sheet->rows, row);
	}
}

/** Whether a member of the object `key` cannot have a column of its own name. */
static bool is_taken(const json_t *columns, const char *key, size_t length, const char *name)
{
	FOR_EACH_ITEM(i, column, columns)
		if (strcmp(json_string_value(column), name) == 0)
			return true;
	return !*name || strcmp(name, "rank") == 0 || (strncmp(name, key, length) == 0 && strchr(".", name[length]));
}

/** Give each member of an object a column. One that has the name of another column gets the object's in front. */
static void spread_object(struct sheet *sheet, const struct trace_table *table, const char *key, size_t length)
{
	json_auto_t *seen = json_object(), *columns = split_keys(table->columns);
	FOR_EACH_ITEM(i, row, sheet->rows) {
		FOR_EACH_MEMBER(name, value, json_object_getn(row, key, length)) {
			if (!json_object_get(seen, name)) {
				json_object_set_new(seen, name,
						    is_taken(columns, key, length, name)
							    ? tcgd_json_format("%.*s.%s", (int)length, key, name)
							    : json_string(name));
				json_array_append(sheet->keys, json_object_get(seen, name));
			}
			json_object_set(row, json_string_value(json_object_get(seen, name)), value);
		}
	}
}

static void choose_keys(struct sheet *sheet, const struct trace_table *table, const char *columns, bool with_rank)
{
	json_auto_t *keys = split_keys(columns);
	if (with_rank && !strstr(columns, "rank"))
		json_array_append_new(sheet->keys, json_string("rank"));
	FOR_EACH_ITEM(i, key, keys) {
		size_t length = json_string_length(key);
		if (json_string_value(key)[length - 1] == '*')
			spread_object(sheet, table, json_string_value(key), length - 1);
		else
			json_array_append(sheet->keys, key);
	}
}

/** The same for a whole column, so that its points line up. */
static int decimals_for(const json_t *rows, const char *key)
{
	double most = 0;
	bool is_whole = true;
	FOR_EACH_ITEM(i, row, rows) {
		double value = json_number_value(json_object_get(row, key));
		most = fmax(most, fabs(value));
		is_whole &= value == trunc(value);
	}
	return strstr(key, "percent") ? 2 : is_whole ? 0 : most >= 1000 ? 1 : 3;
}

static void add_names(struct line *cell, const json_t *names, size_t width)
{
	size_t count = json_array_size(names), share = width / count < 20 ? 20 : width / count;
	FOR_EACH_ITEM(i, name, names) {
		if (cell->length >= width) {
			line_add(cell, ", and %zu more", count - i);
			break;
		}
		line_add(cell, i ? ", " : "");
		add_brief_name(cell, json_string_value(name), share);
	}
}

static bool is_list_of_texts(const json_t *value)
{
	FOR_EACH_ITEM(i, item, value)
		if (!json_is_string(item))
			return false;
	return json_array_size(value);
}

static void add_cell(struct line *cell, const json_t *value, int decimals, size_t width)
{
	TCGD_AUTO_FREE char *nested = json_is_array(value) || json_is_object(value) ? json_dumps(value, 0) : NULL;
	if (json_is_real(value) || (json_is_integer(value) && decimals))
		line_add(cell, "%.*f", decimals, json_number_value(value));
	else if (json_is_boolean(value))
		line_add(cell, json_is_true(value) ? "yes" : "no");
	else if (width && is_list_of_texts(value))
		add_names(cell, value, width);
	else if (width && (nested || json_is_string(value)))
		add_brief_name(cell, nested ? nested : json_string_value(value), width);
	else if (nested)
		line_add(cell, "%s", nested);
	else
		add_value(cell, value, 0);
}

/** A column of nothing but nulls is emptied, so that it is left out. */
static void make_readable(json_t *rows, struct column *column, const struct trace_table *table, enum sheet_form form)
{
	int decimals = decimals_for(rows, column->key);
	bool is_used = false, is_indented = table->flags & TABLE_TREE && strcmp(column->key, "name") == 0;
	size_t width = form == SHEET_FULL || strcmp(column->key, "file") == 0 ? 0
		       : form == SHEET_PAGE                                   ? PAGE_WIDTH
									      : BRIEF_WIDTH;
	FOR_EACH_ITEM(i, row, rows) {
		const json_t *value = json_object_get(row, column->key);
		is_used |= value && !json_is_null(value);
		column->is_text |= value && !json_is_null(value) && !json_is_number(value);
	}
	FOR_EACH_ITEM(i, row, rows) {
		AUTO_LINE cell = { 0 };
		int64_t depth = is_indented ? tcgd_json_get_int(row, "indent") : 0;
		for (int64_t level = 0; level < depth && level < DEEPEST_INDENT; level++)
			line_add(&cell, ". ");
		add_cell(&cell, json_object_get(row, column->key), decimals, width);
		if (is_used)
			json_object_set_new(row, column->key, tcgd_json_text(line_text(&cell)));
		else
			json_object_del(row, column->key);
	}
}

void sheet_fill(struct sheet *sheet, const json_t *answer, const struct trace_table *table, size_t limit,
		enum sheet_form form)
{
	const json_t *ranks = json_object_get(answer, "ranks");
	bool is_shared = json_object_get(answer, table->key), is_ranks = strcmp(table->key, "ranks") == 0;
	*sheet = (struct sheet){ .rows = json_array(), .keys = json_array() };
	for (size_t i = 0; i < (is_shared ? 1 : json_array_size(ranks)); i++)
		take_rows(sheet, is_shared ? answer : json_array_get(ranks, i), table, limit);
	for (size_t i = 0; table->flags & TABLE_TREE && i < json_array_size(sheet->rows); i++)
		json_object_set(json_array_get(sheet->rows, i), "indent",
				json_object_get(json_array_get(sheet->rows, i), "depth"));
	choose_keys(sheet, table, form == SHEET_BRIEF && table->brief ? table->brief : table->columns,
		    is_ranks || (!is_shared && (form == SHEET_DATA || json_array_size(ranks) > 1)));
	size_t count = json_array_size(sheet->keys);
	sheet->columns = new_array(count, sizeof(*sheet->columns));
	for (size_t i = 0; i < count; i++) {
		sheet->columns[i].key = json_string_value(json_array_get(sheet->keys, i));
		if (form != SHEET_DATA)
			make_readable(sheet->rows, &sheet->columns[i], table, form);
	}
}

void sheet_clear(struct sheet *sheet)
{
	json_decref(sheet->rows);
	json_decref(sheet->keys);
	free(sheet->columns);
}
