/* What the reports on memory share: each piece is written once, for a terminal and for a page. */
#pragma once

#include <string.h>

#include "repl/report/format.h"
#include "repl/report/memory/memory.h"

#define MIB 1048576.0

/* page.c */

TCGD_PRINTF(2) void page_heading(const struct page *page, const char *format, ...);
TCGD_PRINTF(3) void page_say(const struct page *page, enum style style, const char *format, ...);
/** It takes over `rows`, and gives `keys` to columns_parse(). If `total` is more rows, it says "n of m". */
void page_table(const struct page *page, json_t *rows, const char *keys, size_t total);
/** A table of the first rows of a list, up to the view's limit, each made by `make_row`. */
void page_list(const struct page *page, const json_t *list, const char *columns,
	       json_t *(*make_row)(const struct page *, const json_t *));
/**
 * Series stacked on each other at a list of points, which have their labels and indices under two keys.
 * `values` holds one series after another, in bytes, and is changed.
 */
void page_chart(const struct page *page, const char *title, const json_t *points, const char *const keys[2],
		const char *const *names, size_t series_count, double *values);
void page_warnings(const struct page *page, const json_t *report);

struct label bytes_at(const json_t *object, const char *key);
struct label change_at(const json_t *object, const char *key);
/** The innermost frames, as many as the view allows. PyTorch's own are left out if there are others. */
json_t *stack_cell(const struct page *page, const json_t *frames);
/** From the keys "site" and "function". */
json_t *site_cell(const json_t *origin);
void page_stack(const struct page *page, const json_t *frames);
/** The "holders" of a report. */
void page_holders(const struct page *page, const json_t *report);

/* held_by.c */

/** Who holds the memory of the first sites in a report's `list`, which is sorted by the key `weight`. */
void page_held_by(const struct page *page, const json_t *report, const char *list, const char *weight);

/* tree.c */

/** Whether a row of a comparison or a timeline differs from what it is compared with. */
bool row_has_changed(const json_t *row);
/** The rows of a comparison or a timeline as `[level, row]`, each below its parent. */
json_t *memory_tree(const json_t *report, bool only_changed);

/* cohorts.c */
memory_reporter report_lifetimes;

/* phases.c */
memory_reporter report_phases, report_group, report_group_phases;
/** The parts of a comparison of phases. */
extern const char *const phase_legs[4];
/** Whether any term of an equation is not zero. */
bool equation_has_changed(const json_t *row);

/* runs.c */
memory_reporter report_attribution, report_comparison;
bool has_attribution(const json_t *comparison);

/* tables.c */

/** The name of every table that some report has. It ends with NULL. */
extern const char *const memory_table_names[];
/** A report's tables by their names, each a list of flat rows. */
json_t *memory_tables(const json_t *report, bool only_changed);
