/* The answers of repl/analysis/memory as text, as a page and as tables. */
#pragma once

#include "repl/report/folder.h"
#include "repl/report/table.h"
#include "runtime/base/error.h"

#define MEMORY_DEFAULT_LIMIT 20
#define MEMORY_DEFAULT_STACK_DEPTH 2

enum tree_level {
	TREE_DEVICE,
	TREE_POOL,
	TREE_STREAM
};

/** How much is shown. None of it applies to JSON, and only `only_changed` to CSV. */
struct memory_view {
	size_t limit, stack_depth;
	enum tree_level depth;
	bool only_changed;
};

/** Where a report goes: to `html` if that is not null, and else to `output`. */
struct page {
	const struct output *output;
	FILE *html;
	struct memory_view view;
};

typedef void memory_reporter(const struct page *page, const json_t *report);

/* state.c */
memory_reporter report_pools, report_blocks, report_whatis, report_leaks;

/* oom.c */
memory_reporter report_oom;
bool is_about_memory(const json_t *stop);
void add_memory_headline(struct line *line, const json_t *stop);
/** What such a stop has found. */
void report_memory_stop(const struct output *output, const json_t *stop);

/* runs.c */

/** Any report that has a "kind". */
memory_reporter report_memory;

/* folder.c */

/** Write report.txt, report.json, report.html and the tables, and say where each is. */
struct tcgd_error *report_folder_write(const struct page *page, const json_t *report, const char *path, bool replace);
