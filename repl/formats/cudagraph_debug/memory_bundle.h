/* The .tcgd-memory bundles of torch-cudagraph-debug. */
#pragma once

#include "repl/formats/cudagraph_debug/files.h"
#include "repl/formats/memory/memory.h"
#include "repl/formats/sha256.h"

#define MEMORY_BUNDLE_SCHEMA "torch-cudagraph-debug/memory-run"

/* memory_bundle_manifest.c */

/** Whether a folder's manifest has the schema. */
bool memory_bundle_is(const char *path);
/** Read and check the manifest. A state or an event file is read, and its digest checked, when it is first needed. */
struct tcgd_error *memory_bundle_open(struct memory_store *store, const char *path, struct memory_run **run);

/* memory_bundle_payload.c */

/** The names of a point's files within the bundle. */
struct label memory_bundle_state_name(size_t index);
struct label memory_bundle_events_name(size_t index);
struct tcgd_error *memory_bundle_read_state(struct memory_point *point);
struct tcgd_error *memory_bundle_read_events(struct memory_point *point);

/* memory_bundle_write.c */

/** It replaces whatever is there. */
struct tcgd_error *memory_bundle_write(const struct memory_run *run, const char *path);
