/*
 * One self-contained page, light or dark as the reader prefers. It has no scripts, and its policy forbids it to load
 * anything. Every text given here is escaped. A failed write is left for ferror() or fclose() to find.
 */
#pragma once

#include "repl/report/table.h"

/** The page's style defines the colours `var(--c0)` up to this many, for charts. */
#define HTML_COLOURS 10

/** Everything up to and including the page's heading. */
void html_begin(FILE *file, const char *title);
void html_end(FILE *file);
/** Text for an element or a quoted attribute. Stray bytes and control characters become \xNN. */
void html_text(FILE *file, const char *text);
/** `level` is 2 for a section and 3 for a part of one. */
TCGD_PRINTF(3) void html_heading(FILE *file, int level, const char *format, ...);
TCGD_PRINTF(3) void html_paragraph(FILE *file, enum style style, const char *format, ...);
/** What a report says on a terminal, line for line. */
void html_said(FILE *file, void (*report)(const struct output *, const json_t *), const json_t *json);
/**
 * The first `limit` objects of `rows`, followed by "n of m rows" if that is not all. Columns in which no row has a
 * value are left out.
 * @param total How many rows there were, if `rows` has been cut already; else 0.
 */
void html_table(FILE *file, const json_t *rows, const struct column *columns, size_t limit, size_t total);
