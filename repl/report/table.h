/* A JSON array of objects as aligned columns. */
#pragma once

#include "repl/report/output.h"

/** The key "tensor" stands for dtype and shape together. A list of columns ends with a null key. */
struct column {
	const char *key;
	bool is_text; /* aligned to the left */
};

/** From keys with commas between them, each after a '<' if it is aligned to the left. The caller frees the list. */
struct column *columns_parse(const char *keys);
/** Whether any row has a value for it. */
bool column_is_used(const json_t *rows, const struct column *column);
/** Columns in which no row has a value are left out. */
void report_table(const struct output *output, const json_t *rows, const struct column *columns);
/** The same, with the columns as columns_parse() takes them. */
void report_rows(const struct output *output, const json_t *rows, const char *keys);
