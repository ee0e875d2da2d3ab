/* Reports whose file names, columns and first lines are those that scripts for torch-cudagraph-debug read. */
#pragma once

#include "repl/report/memory/memory.h"

/** A run's manifest, and the rows of its inventory. */
void report_bundle_run(const struct output *output, const json_t *manifest, const json_t *inventory);
void report_bundles(const struct output *output, const json_t *report, bool only_changed);
/** Write report.txt, report.json, report.html and the table, and say where each is. */
struct tcgd_error *report_bundles_folder(const struct output *output, const json_t *report, bool only_changed,
					 const char *path, bool replace);

memory_reporter report_plain_summary;
