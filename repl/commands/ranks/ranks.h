/* Sessions with a distributed job. */
#pragma once

#include "repl/commands/handlers.h"
#include "repl/target/ranks/ranks.h"

/* ranks.c */

handler do_info_ranks, do_rank;
/** At the current stop, say what the other ranks do, and how long they will wait. */
void session_describe_job(struct session *session);
/** Print the stops that are known only from other processes. */
void session_announce_remote_stops(struct session *session);
/** Say which ranks a bundle lacks. */
void session_note_missing(const struct session *session, const struct run *run, const char *path);

/* rules.c and settings.c */

handler do_break_rank_drift, do_set_hold;

/* gather.c */

/**
 * Let each rank come as far as a stop, since it may stop earlier, and then pause it. One that is stuck is given up on.
 * @param stop Its JSON, of which the step and the order count.
 */
void session_gather(struct session *session, const json_t *stop);

/* launchers.c */

#define DUMP_NAME_SIZE 64

/** If another launcher of this job has begun its dump, the place of that one's stop; else NULL. */
json_t *launchers_find_stop(const struct run *run);
/** Write the first free tcgd-stop-N.tcgd, or join the job's, and then learn the other launchers' stops from it. */
struct tcgd_error *launchers_dump(struct session *session, char *name);
/** Give a dump that several launchers have written one verdict. */
void launchers_merge(struct run *run, const char *path);
