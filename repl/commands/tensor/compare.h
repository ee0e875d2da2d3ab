/* The commands on recorded tensors. */
#ifndef TCGD_COMMANDS_TENSOR_COMPARE_H
#define TCGD_COMMANDS_TENSOR_COMPARE_H

#include "repl/commands/handlers.h"

/* compare.c */
handler do_compare, do_report;

/* files.c */

/** It hands what is not about tensors to do_export_memory(). */
handler do_export;
/** As verify_set(), but `*answer` is left null if the path is not one that holds tensors. */
struct tcgd_error *verify_tensors(const struct session *session, const char *path, json_t **answer);

/* foreign.c */

/** If `path` is another tool's file or bundle, make a recording of it, and put that one's path in its place. */
struct tcgd_error *foreign_adopt(struct session *session, char *path, json_t *names, json_t *offered);
/** Doubts about the tensors of such a reference that no probe has taken. */
json_t *foreign_doubts(const struct session *session);

#endif
