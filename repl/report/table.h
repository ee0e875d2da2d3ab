/* A JSON array of objects as aligned columns. */
#ifndef TCGD_REPORT_TABLE_H
#define TCGD_REPORT_TABLE_H

#include "repl/report/output.h"

/** The key "tensor" stands for dtype and shape together. A list of columns ends with a null key. */
struct column {
	const char *key;
	bool is_text; /* aligned to the left */
};

/** Columns in which no row has a value are left out. */
void report_table(const struct output *output, const json_t *rows, const struct column *columns);

#endif
