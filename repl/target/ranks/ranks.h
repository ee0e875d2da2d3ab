/* A run's processes as the ranks of one job. */
#pragma once

#include "repl/target/run.h"

/** As the latest process to know of a job describes it. Its size is 0 if there is none. */
struct tcgd_world run_world(const struct run *run);
/** A rank's process: the last that is alive, or else the last. NULL if there is none. */
struct target *run_find_rank(const struct run *run, int64_t rank);
/** The ranks of the job that have no process here, rising. */
json_t *run_missing_ranks(const struct run *run);
/** Whether other launchers may have some of the job's ranks. */
bool run_is_shared(const struct run *run);
/** Of the stops at which processes wait, the earliest. A pause comes last, and the chosen rank's first of those. */
struct stop *run_first_held(const struct run *run);
/** Make the earliest stop, if there is one, the current one. */
void run_choose_earliest(struct run *run);
/** Whether a process waits at a stop that the user has been shown. */
bool run_is_halted(const struct run *run);
/** Keep the JSON of a stop that no process here is at: another launcher's, or a drift that a rank has seen in another.
 */
void run_add_remote_stop(struct run *run, json_t *stop);
/** Those of them that tell something new. */
json_t *run_remote_stops(const struct run *run);
