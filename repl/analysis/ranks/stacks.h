/* Where each process of a running or hung job is. */
#pragma once

#include "repl/target/run.h"

/** The `processes` of `where`, by rank. Ranks that have no board yet are looked for below `root`. */
json_t *stacks_of_job(const struct run *run, pid_t root);
