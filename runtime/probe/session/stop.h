/* Stopping at the open hit, and going on from there. */
#ifndef TCGD_PROBE_SESSION_STOP_H
#define TCGD_PROBE_SESSION_STOP_H

#include "runtime/base/base.h"

/** Merge in a JSON object with the stacks, and stop. @return Whether the debugger asks why, so the stop goes on. */
bool tcgd_hook_commit(const char *context);
/**
 * Answer, and wait on.
 * @param child, fd The process that runs the culprit again and the file that it writes to; or 0 and -1.
 * @param obstacle Why there is no such process.
 * @return As tcgd_hook_commit().
 */
bool tcgd_hook_answer(int child, int fd, const char *obstacle);
/** Whether the debugger has ended the program, so that the thread must exit from its stop. */
bool tcgd_hook_is_dismissed(void);
/** Commit the open hit where there is no Python to add to it. */
void tcgd_stop_without_python(void);

/** Judge what is ready, up to a hit. @return enum tcgd_outcome, or the number of the event at which a hit is open. */
int64_t tcgd_hook_drain(int ending);
/** Judge all that is waiting, and stop as need be, where there is no Python to add to a hit. */
void tcgd_drain_without_python(void);

#endif
