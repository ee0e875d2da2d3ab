/* A history of runs, for people. Records come from other machines, so each of these accepts JSON of any shape. */
#pragma once

#include "repl/report/output.h"

/* text.c */

/** What became of a run: "stopped: nonfinite at pool:out, step 7, in pool". */
void add_run_summary(struct line *line, const json_t *record);
enum style style_of_outcome(const json_t *record);
void report_archived(const struct output *output, const json_t *answer);
void report_rendered(const struct output *output, const json_t *answer);
void report_synced(const struct output *output, const json_t *answer);

/* page.c */

/** The page for index.json. */
void html_history(FILE *file, const json_t *index);
