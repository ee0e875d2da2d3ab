/* The commands on recorded tensors. */
#pragma once

#include "repl/analysis/tensor/lookup.h"
#include "repl/commands/handlers.h"
#include "repl/formats/tensor/tensor_set.h"
#include "runtime/base/progress.h"

/* compare.c */
handler do_compare, do_report;

/* events.c */

/** TensorBoard takes each folder for a run, so each rank gets one. */
struct tcgd_error *export_events(const struct tensor_set *set, const char *path, bool force, struct progress *progress);

/* stored.c */

/** Whether a call has --step, --call or --rank. */
bool stored_is_placed(const struct call *call);
/** Fill in all but the pattern. The path is left null if the call means a stop's tensors. */
struct tcgd_error *stored_parse(const struct session *session, const struct call *call, struct lookup *lookup);
/** `diff` with two recordings or files. */
handler stored_diff;

/* foreign.c */

/** If `path` is another tool's file or bundle, make a recording of it, and put that one's path in its place. */
struct tcgd_error *foreign_convert(struct session *session, char *path, json_t *names, json_t *offered);
/** Doubts about the tensors of such a reference that no probe has taken. */
json_t *foreign_doubts(const struct session *session);
