/* The files in torch-cudagraph-debug's bundles. Each must be a regular file, and a link must stay in its bundle. */
#pragma once

#include <sys/stat.h>

#include "repl/formats/folders.h"

#define BUNDLE_MANIFEST "manifest.json"

/** Start from all zeros. */
struct bundle_file {
	void *bytes; /* null if the file is empty */
	size_t size;
};

void bundle_file_clear(struct bundle_file *file);
#define AUTO_BUNDLE_FILE TCGD_CLEANUP(bundle_file_clear) struct bundle_file

/** Check the file that has a name within a bundle, without opening it. `size` may be null. */
struct tcgd_error *bundle_file_check(const char *bundle, const char *name, int64_t *size);
/** The same, and open it. The caller closes `*fd`. */
struct tcgd_error *bundle_file_open(const char *bundle, const char *name, int *fd, struct stat *status);
/** The same, and map it. */
struct tcgd_error *bundle_file_map(const char *bundle, const char *name, struct bundle_file *file);
struct tcgd_error *bundle_manifest_read(const char *bundle, json_t **manifest);
/** A copy of what it says of its run as a whole. */
json_t *bundle_manifest_header(json_t *manifest);
