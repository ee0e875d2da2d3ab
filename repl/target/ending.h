/* Ending a program as if by sys.exit, and killing what has not finished after a grace period. */
#pragma once

#include "repl/target/run.h"

#define ENDING_GRACE_SECONDS 30

struct member;

/** Start from all zeros. */
struct ending {
	struct member *members;
	size_t count;
	double began;
	double drained; /* when only helpers were left, or 0 */
	double next_signal;
	int killed;
};

/**
 * Tell the run's processes to exit, and close their boards, so that nothing they do from now on is seen.
 * @param root The process that was launched, or 0 if that has ended.
 */
void ending_begin(struct ending *ending, struct run *run, pid_t root);
/** Take in a process and its descendants, to be ended once the probed processes have gone. */
void ending_adopt(struct ending *ending, pid_t pid);
/** Send the signals that are due. @return Whether any process is left. */
bool ending_advance(struct ending *ending);
/** Kill what is left, and free the members. `killed` counts them. */
void ending_finish(struct ending *ending);
