/* One run of a program: its processes and their stops, live or read back from a file. */
#pragma once

#include "repl/target/claims.h"
#include "repl/target/memory/points.h"
#include "repl/target/snapshot.h"
#include "repl/target/stop.h"

/** How a process has moved while it is waited for. */
struct activity {
	uint64_t observations;
	double moved, ran; /* when it last made one, and when it was last seen awake */
	bool asked;        /* to pause */
};

/** One process. Its board is open while it lives; the snapshot is all that is left afterwards. */
struct target {
	char part[TCGD_PART_NAME_SIZE];
	struct tcgd_board board;
	struct snapshot snapshot;
	struct stored_points memory;
	pid_t holder; /* of the runtime's lock, when it came */
	uint32_t stops_taken;
	uint64_t ring_read;
	bool failure_shown;
	bool looking; /* another debugger controls it, so nothing is written to its board */
	bool unheld;  /* gdb lets it run past its stops, so each rule stops it only once */
	bool cut_off; /* its part of a file is incomplete */
	struct activity activity;
	struct stop *latest;
	struct stop *held; /* the stop at which it waits */
};

enum run_state {
	RUN_NOT_STARTED,
	RUN_ACTIVE,
	RUN_ENDED,
	RUN_STORED /* read from a file */
};

/** Start from all zeros. */
struct run {
	enum run_state state;
	int exit_status, signal; /* both 0 unless the program failed by itself */
	struct target **targets;
	size_t target_count;
	struct stop **stops; /* in the order in which they came */
	size_t stop_count;
	uint64_t stops_seen; /* of which only so many are kept; without those at exceptions: */
	uint64_t exceptions;
	struct stop *current;  /* what `print` and `where` look at */
	struct target *chosen; /* by `rank` */
	uint64_t operations;   /* that were followed in processes with no probe */
	json_t *remote_stops;  /* see run_add_remote_stop() */
	json_t *failures;      /* texts: tcgd's own faults that no snapshot holds */
	json_t *outsider;      /* a text: which of its workers lack tcgd */
	double next_search;    /* for those */
	json_t *stored;        /* a dump's "rules" and "report" */
	char *path;            /* of the file that was opened, or null */
	struct claims claims;  /* on the attached processes */
	pid_t ancestor;        /* the program's workers are below this process; 0 while that is not known */
	bool is_launched;      /* by tcgd, so that even its launchers have that in them */
	bool incomplete;       /* the file was cut short */
	bool detached;         /* it ended for us, but the program may go on */
	bool cut_short;        /* tcgd ended the program */
};

void run_clear(struct run *run);
/** Keep an error's text and free it. NULL is fine. */
void run_note_failure(struct run *run, struct tcgd_error *error);
/** Add an empty target. @return NULL if out of memory. */
struct target *run_add_target(struct run *run, const char *part);
/** The target with that part's name, or NULL. */
const struct target *run_find_part(const struct run *run, const char *part);
/** Take over a stop, number it and make it current. */
struct tcgd_error *run_add_stop(struct run *run, struct target *target, struct stop *stop);
/** Count a stop, and give it the next number. */
void run_count_stop(struct run *run, json_t *stop);
/** Whether the process is still at this stop or, in a file, was when that was written. */
bool stop_is_present(const struct stop *stop);
/** Bring every snapshot up to date. */
void run_refresh(struct run *run);
/** The process that queries are about: the current stop's, the chosen one, or the first that has seen anything. */
struct target *run_focus(const struct run *run);

/* live.c */

/**
 * Take over an open board, also on failure. `pause` is how far the process may run.
 * @param config What to configure it with, having the controller's lock; or NULL only to look.
 */
struct tcgd_error *run_admit(struct run *run, struct tcgd_board *board, const struct tcgd_config *config,
			     enum tcgd_pause pause);
/** Let every process go on, dormant. */
void run_detach(struct run *run);
/** Make every process dormant, tell those at a stop to exit, and close the boards. */
void run_dismiss(struct run *run);
void run_configure(struct run *run, const struct tcgd_config *config);
void run_request_pause(struct run *run, enum tcgd_pause pause);
/** The process's next sample that a `log` rule wants. @return Its probe's name, or NULL if there is none. */
const char *target_next_log(struct run *run, struct target *target, struct tcgd_sample *sample);
/** Take the process's new stop, if it has one. It then waits for target_release(). */
struct stop *target_take_stop(struct run *run, struct target *target);
void target_release(struct target *target);
/** Put a question to the process, which must be ours and at this stop. */
struct tcgd_error *target_ask(struct stop *stop, json_t *question);
/** The answer, or NULL while there is none. The stop gets the tensors that the process has added with it. */
json_t *target_take_answer(struct run *run, struct stop *stop);
/** Whether the process has not yet gone on from the last stop taken, released or not. */
bool target_is_waiting(const struct target *target);
bool target_is_alive(const struct target *target);
/** Take a last snapshot and close the board. */
void target_retire(struct run *run, struct target *target);
void target_refresh(struct run *run, struct target *target);

/* stored.c */

/** Fill an empty run from a recording or a dump. */
struct tcgd_error *run_load_bundle(struct run *run, const char *path);

/* core.c */

/** Fill an empty run from a core file, and `config` with the rules that were in force. */
struct tcgd_error *run_load_core(struct run *run, const char *path, struct tcgd_config *config);

/* dump.c */

/** Write the run to a new bundle. `session` is stored too, and comes back as `stored`. */
struct tcgd_error *run_dump(const struct run *run, const char *path, bool force, json_t *session);
/** Add it to a bundle that is there. */
struct tcgd_error *run_dump_parts(const struct run *run, const char *path, json_t *session);
