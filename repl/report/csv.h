/* Comma-separated values, in which other people's text stays text: a spreadsheet takes none of it for a formula. */
#pragma once

#include "repl/report/table.h"

/** Start from `{ .file = FILE }`. A failed write is left for ferror() or fclose() to find. */
struct csv {
	FILE *file;
	bool python;   /* as Python's csv module writes: CRLF, 1.0 for a whole float, True and False */
	size_t fields; /* in this row so far */
	bool blank;    /* the last field was empty */
};

/**
 * Text that starts with = + - @ (even after blanks), a tab or a line break gets an apostrophe in front. Stray bytes
 * become \xNN, and so do control characters if the file is a terminal.
 */
void csv_text(struct csv *csv, const char *text);
/** A null or missing value is an empty field; an array or object is written as JSON. */
void csv_value(struct csv *csv, const json_t *value);
void csv_end_row(struct csv *csv);
/** A row of the columns' keys, then one for each object in `rows`. */
void csv_table(struct csv *csv, const json_t *rows, const struct column *columns);
