/* The commands on recorded tensors. */
#pragma once

#include "repl/commands/handlers.h"
#include "repl/formats/tensor/tensor_set.h"
#include "runtime/base/progress.h"

/* compare.c */
handler do_compare, do_report;

/* events.c */

/** TensorBoard takes each folder for a run, so each rank gets one. */
struct tcgd_error *export_events(const struct tensor_set *set, const char *path, bool force, struct progress *progress);

/* foreign.c */

/** If `path` is another tool's file or bundle, make a recording of it, and put that one's path in its place. */
struct tcgd_error *foreign_convert(struct session *session, char *path, json_t *names, json_t *offered);
/** Doubts about the tensors of such a reference that no probe has taken. */
json_t *foreign_doubts(const struct session *session);
