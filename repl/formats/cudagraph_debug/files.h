/* The files in torch-cudagraph-debug's bundles. Each must be a regular file, and a link must stay in its bundle. */
#ifndef TCGD_FORMATS_CUDAGRAPH_DEBUG_FILES_H
#define TCGD_FORMATS_CUDAGRAPH_DEBUG_FILES_H

#include "runtime/base/error.h"
#include "runtime/base/json.h"

#define LEGACY_MANIFEST "manifest.json"

/** Start from all zeros. */
struct legacy_file {
	void *bytes; /* null if the file is empty */
	size_t size;
};

void legacy_file_clear(struct legacy_file *file);
#define AUTO_LEGACY_FILE TCGD_CLEANUP(legacy_file_clear) struct legacy_file

/** Whether a folder has something by the manifest's name, be it only a link to nowhere. */
bool legacy_has_manifest(const char *folder);
/** Whether a path ends in an extension, and then perhaps in slashes. */
bool folder_is_named(const char *path, const char *extension);

/** Check the file that has a name within a bundle, without opening it. `size` may be null. */
struct tcgd_error *legacy_file_check(const char *bundle, const char *name, int64_t *size);
/** The same, and open it. The caller closes `*fd`. */
struct tcgd_error *legacy_file_open(const char *bundle, const char *name, int *fd);
/** The same, and map it. */
struct tcgd_error *legacy_file_map(const char *bundle, const char *name, struct legacy_file *file);
struct tcgd_error *legacy_manifest_read(const char *bundle, json_t **manifest);

#endif
