/*
 * From a report to a result: the part of it that a record keeps. Results are built from chosen keys alone, so that
 * nothing that is added to a report can bring tensor values, paths or exception text into a history.
 */
#pragma once

#include "repl/analysis/history/history.h"
#include "repl/formats/text_file.h"

/** Of a report's figures, or a status file's reports. A record has no room for more. */
#define MAX_ITEMS 8192

/* reports.c */

/** Give a record its `time`, `status` and `results`. */
struct tcgd_error *reports_read(const char *path, const struct run_identity *run, json_t *record);
/** Someone's free text, with control characters spelled out and "[path]" for each absolute path. */
json_t *public_text(const char *text);
/** A finite number to six digits; anything else as tcgd_json_real() has it, but null for NaN. */
json_t *short_number(double value);

/* verdicts.c */

struct tcgd_error *result_of_verdict(const json_t *report, json_t **result);
struct tcgd_error *result_of_comparison(const json_t *report, json_t **result);

/* benchmark.c */

struct tcgd_error *result_of_benchmark(const json_t *report, json_t **result);
