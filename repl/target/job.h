/* A program that this process has launched, with everything that it goes on to start. */
#pragma once

#include "runtime/base/error.h"

struct job {
	pid_t pid;  /* 0 when there is none, or it has ended */
	int status; /* as wait() gave it */
};

/**
 * Start a program.
 * @param variables Lines that change its environment: NAME=VALUE, or NAME alone to remove it.
 * @param apart It gets a session of its own, which neither Ctrl-C nor this process's end reaches. Either way, it gets
 *              the signals that someone sends to this process or its group.
 */
struct tcgd_error *job_launch(struct job *job, char *const *argv, const char *variables, bool apart);
/** Leave a program that was launched apart to itself, so that no later job_kill() kills it. */
void job_release(struct job *job);
/** Collect what has ended. @return Whether the program itself still runs. */
bool job_is_running(struct job *job);
/** The program and the orphans that it has left. The caller frees the list, which ends with 0. It may be NULL. */
pid_t *job_children(void);
/** Kill the program and its descendants, and wait for them. */
void job_kill(struct job *job);
/** Become the program, with tcgd's Python hooks on its path. It returns only on failure. */
struct tcgd_error *job_exec(char *const *argv, const char *variables);
