#include "repl/report/csv.h"

#include <math.h>
#include <string.h>

#include "repl/formats/memory/labels.h"
#include "runtime/base/text.h"

static bool looks_like_formula(const char *text)
{
	const char *first = text + strspn(text, " ");
	return (*first && strchr("=+-@", *first)) || (*text && strchr("\t\r\n", *text));
}

/** A spreadsheet may also start a cell at a semicolon or a tab, unless that is in quotes. */
static bool hides_formula(const char *text)
{
	while ((text = strpbrk(text, ";\t")))
		if (looks_like_formula(++text))
			return true;
	return false;
}

static void put_field(struct csv *csv, const char *guard, const char *text)
{
	bool quoted = strpbrk(text, ",\"\r\n") || hides_formula(text);
	fprintf(csv->file, "%s%s%s", csv->fields++ ? "," : "", quoted ? "\"" : "", guard);
	csv->blank = !*text;
	for (; *text; text++) {
		if (*text == '"')
			fputc('"', csv->file);
		fputc(*text, csv->file);
	}
	if (quoted)
		fputc('"', csv->file);
}

static bool has_controls(const char *text)
{
	for (; *text; text++)
		if (*text < ' ' || *text > '~')
			return true;
	return false;
}

void csv_text(struct csv *csv, const char *text)
{
	const char *guard = looks_like_formula(text) ? "'" : "";
	if (!has_controls(text)) {
		put_field(csv, guard, text);
		return;
	}
	TCGD_AUTO_FREE char *clean = insist(tcgd_text_clean(text, isatty(fileno(csv->file))));
	put_field(csv, guard, clean);
}

/** The fewest digits that read back as the same number. */
static void csv_real(struct csv *csv, double value)
{
	char text[40];
	int digits = 15, length;
	do
		length = snprintf(text, sizeof(text), "%.*g", digits, isnan(value) ? NAN : value);
	while (strtod(text, NULL) != value && digits++ < 17);
	if (csv->python && !strpbrk(text, ".en"))
		snprintf(text + length, sizeof(text) - (size_t)length, ".0");
	put_field(csv, "", text);
}

void csv_value(struct csv *csv, const json_t *value)
{
	if (json_is_integer(value)) {
		put_field(csv, "", label_of("%" JSON_INTEGER_FORMAT, json_integer_value(value)).text);
	} else if (json_is_real(value)) {
		csv_real(csv, json_real_value(value));
	} else if (json_is_boolean(value)) {
		static const char *const words[2][2] = { { "false", "true" }, { "False", "True" } };
		put_field(csv, "", words[csv->python][json_is_true(value)]);
	} else if (json_is_string(value)) {
		csv_text(csv, json_string_value(value));
	} else {
		TCGD_AUTO_FREE char *text = value ? json_dumps(value, 0) : NULL;
		csv_text(csv, text ? text : "");
	}
}

void csv_end_row(struct csv *csv)
{
	/* A row of one empty field would otherwise be a blank line, which readers skip. */
	fprintf(csv->file, "%s%s", csv->fields == 1 && csv->blank ? "\"\"" : "", csv->python ? "\r\n" : "\n");
	csv->fields = 0;
}

void csv_table(struct csv *csv, const json_t *rows, const struct column *columns)
{
	for (const struct column *column = columns; column->key; column++)
		csv_text(csv, column->key);
	csv_end_row(csv);
	FOR_EACH_ITEM(i, row, rows) {
		for (const struct column *column = columns; column->key; column++)
			csv_value(csv, json_object_get(row, column->key));
		csv_end_row(csv);
	}
}
