/* The answers about traces as text, CSV and HTML. A view says which tables an answer has, and how to draw them. */
#pragma once

#include "repl/report/table.h"

#define MAX_TRACE_TABLES 4

enum trace_table_flag {
	TABLE_ON_REQUEST = 1, /* it is long, and is there only if it was asked for */
	TABLE_WHOLE = 2,      /* it is never cut short */
	TABLE_COUNTED = 4,    /* the analysis has cut it, and the rank's "count" says from how many rows */
	TABLE_TREE = 8,       /* names are indented by "depth" */
	TABLE_MAIN = 16,      /* CSV gives this one */
};

/** Lists of keys are separated by spaces. A column that ends in * stands for the members of that object. */
struct trace_table {
	const char *key; /* in each rank, or in the answer; "ranks" is a table too */
	const char *title, *columns;
	unsigned flags;
	const char *brief;  /* the columns for a terminal, if not all */
	const char *label;  /* the columns that name a bar, or a chart of lines */
	const char *bars;   /* the columns to draw end to end */
	const char *lines;  /* the columns to draw against "time_us" */
	const char *layers; /* drawn stacked instead, if the rows have them */
	const char *unit;
};

struct trace_view {
	const char *title;
	struct trace_table tables[MAX_TRACE_TABLES + 1];
};

/* views.c */

extern const struct trace_view annotations_view, bandwidth_view, collectives_view, counters_view, critical_path_view,
	diff_view, events_view, graphs_view, idle_view, kernels_view, launches_view, memory_timeline_view, overlap_view,
	queue_view, sequences_view, stacks_view, stragglers_view, summary_view, temporal_view, validity_view;

/* sheet.c */

enum sheet_form {
	SHEET_DATA,  /* every column, with the values as they are */
	SHEET_FULL,  /* every column that has a value, as text to read */
	SHEET_PAGE,  /* the same with the longest names cut */
	SHEET_BRIEF, /* the brief columns, with names cut to fit a terminal */
};

/** One table of all ranks, flat. Start from all zeros. */
struct sheet {
	json_t *rows, *keys;
	struct column *columns;
	size_t total; /* of rows, before they were cut */
};

#define AUTO_SHEET TCGD_CLEANUP(sheet_clear) struct sheet

/** It takes at most `limit` rows from each rank. */
void sheet_fill(struct sheet *sheet, const json_t *answer, const struct trace_table *table, size_t limit,
		enum sheet_form form);
void sheet_clear(struct sheet *sheet);
/** The words of a list, as strings. */
json_t *split_keys(const char *list);
/** A name without the words that every kernel's has, and cut to about `width` bytes. */
void add_brief_name(struct line *line, const char *name, size_t width);

/* text.c */

/** `only` is the one table to show, in full, or NULL. */
void report_trace(const struct output *output, const json_t *answer, const struct trace_view *view,
		  const struct trace_table *only, size_t limit);
/** It cuts the answer's tables to `limit` rows. */
void report_trace_json(const struct output *output, json_t *answer, const struct trace_view *view, size_t limit);
/** Write the names of the columns. @return Them, for report_trace_csv_rows(). The caller releases them. */
json_t *report_trace_csv_head(const struct output *output, const json_t *answer, const struct trace_table *table,
			      size_t limit);
void report_trace_csv_rows(const struct output *output, const json_t *answer, const struct trace_table *table,
			   size_t limit, const json_t *keys);
/** The stacks of `trace stacks` as flame graph tools read them, with nanoseconds on the host or on devices. */
void report_folded_stacks(const struct output *output, const json_t *answer, bool of_devices);

/* html.c */

void report_trace_html(FILE *file, const json_t *answer, const struct trace_view *view, const char *source,
		       size_t limit);
