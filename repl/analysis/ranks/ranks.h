/* Questions about the ranks of a job. */
#pragma once

#include "repl/target/ranks/ranks.h"

/** A row for each process and each stretch of missing ranks, by rank. The snapshots must be up to date. */
json_t *ranks_table(const struct run *run);
/** Add sentences about a job to a verdict's doubts and notes. */
void ranks_examine(const struct run *run, const struct tcgd_config *config, json_t *doubts, json_t *notes);
