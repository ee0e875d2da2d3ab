/* The reports of `tcgd-tensor`. Their file names, columns and first lines are those that its users' scripts read. */
#ifndef TCGD_REPORT_CUDAGRAPH_DEBUG_TENSOR_H
#define TCGD_REPORT_CUDAGRAPH_DEBUG_TENSOR_H

#include "repl/report/output.h"
#include "runtime/base/error.h"

/** A run's manifest, and the rows of its inventory. */
void report_bundle_run(const struct output *output, const json_t *manifest, const json_t *inventory);
void report_bundles(const struct output *output, const json_t *report, bool only_changed);
/** Write report.txt, report.json, report.html and the table, and say where each is. */
struct tcgd_error *report_bundles_folder(const struct output *output, const json_t *report, bool only_changed,
					 const char *path, bool replace);

#endif
