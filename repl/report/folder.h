/* A report as a folder of files, under the names that torch-cudagraph-debug gives them. */
#pragma once

#include "repl/report/output.h"
#include "runtime/base/error.h"

/** Fail if report_folder_prepare() would refuse the folder. `option` is the one that sets `replace`. */
struct tcgd_error *report_folder_check(const char *path, bool replace, const char *option);
/** Make the folder. With `replace` it need not be empty, and loses the files of any earlier report. */
struct tcgd_error *report_folder_prepare(const char *path, bool replace);
/** Write one file and, unless `output` is null, say where it is. `kind` is text, json, html or a table's name. */
struct tcgd_error *report_folder_add(const struct output *output, const char *path, const char *kind,
				     void (*write)(FILE *file, const void *context), const void *context);
