/* Passing signals on to a launched program, so that each reaches it once. */
#pragma once

#include <signal.h>

#include "runtime/base/error.h"

/** Block the signals that are passed on, so that none is lost while the program is being started. */
void relay_block(sigset_t *old_mask);
/**
 * Pass signals on from now. Call it while they are blocked.
 * @param apart The program has a session of its own, and the terminal's keys are for this process.
 */
struct tcgd_error *relay_start(pid_t program, bool apart);
/** Signals have their former effect on this process again. */
void relay_stop(void);
/** Whether it is one of the child processes that do the work. */
bool relay_owns(pid_t pid);
/** Whether a SIGTERM or a SIGHUP has been passed on since the last call. */
bool relay_take_termination(void);
