/* Stopping at the open hit, and going on from there. */
#pragma once

#include "runtime/base/base.h"

/** What only Python can tell about a hit. struct hit explains each. */
enum tcgd_stop_fact {
	TCGD_STOP_REPLAYABLE = 1,
	TCGD_STOP_DELIBERATE = 2,
	TCGD_STOP_COMPUTED = 4,
	TCGD_STOP_HAS_DRAWN = 8 /* the culprit has drawn random numbers */
};

/**
 * Stop at the open hit. @return Whether the debugger asks tcgd_hook_question(), so that the stop goes on.
 * @param context A JSON object of what is only shown, such as stacks and source lines.
 */
bool tcgd_hook_commit(unsigned facts, const char *context);
/** Answer with a JSON object and with the tensors added to the hit since, and wait on. @return As tcgd_hook_commit().
 */
bool tcgd_hook_reply(const char *answer);
/** Whether the debugger has ended the program, so that the thread must exit from its stop. */
bool tcgd_hook_is_dismissed(void);
/** Commit the open hit where there is no Python to add to it. */
void tcgd_stop_without_python(void);
