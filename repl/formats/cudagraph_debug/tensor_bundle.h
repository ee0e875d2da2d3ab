/* The .tcgd-tensor bundles of torch-cudagraph-debug: a JSON manifest, and blobs that are named by their SHA-256. */
#pragma once

#include "repl/formats/cudagraph_debug/files.h"
#include "repl/formats/tensor/tensor_set.h"
#include "runtime/base/progress.h"

#define TENSOR_BUNDLE_SCHEMA "torch-cudagraph-debug/tensor-run"

/* tensor_bundle_manifest.c */

bool tensor_bundle_has_dtype(int dtype);
/** Hold a manifest, and the sizes of the blobs in `folder`, to every rule of the format. */
struct tcgd_error *tensor_bundle_check(const json_t *manifest, const char *folder);

/* tensor_bundle.c */

/** Whether a folder looks like one bundle. */
bool tensor_bundle_is(const char *path);
/** Whether a folder has no manifest, but holds a bundle. */
bool tensor_bundle_is_group(const char *path);
/** Add a bundle's run to a set. */
struct tcgd_error *tensor_bundle_open(const char *path, struct tensor_set *set);
/** Fill a set with the bundles in a folder, which must be the ranks of one job. */
struct tcgd_error *tensor_bundle_open_group(const char *path, struct tensor_set *set);
/** A point's object in the manifest. */
const json_t *tensor_bundle_point(const struct tensor_run *run, size_t index);
/** The first of the runs with the most points. */
const struct tensor_run *tensor_bundle_longest(const struct tensor_set *set);

/* tensor_bundle_write.c */

/** Write a bundle, or a folder with one for each rank, in place of whatever is there. Sentences go to `notes`. */
struct tcgd_error *tensor_bundle_write(const struct tensor_set *set, const char *path, struct progress *progress,
				       json_t *notes);
