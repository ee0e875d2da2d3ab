/* Putting a hit on the board, and waiting there for the debugger. */
#pragma once

#include "runtime/probe/stop/hit.h"

extern const struct feature tcgd_stop_feature;

/** Note which rules have stopped, and that any pause is served. */
void tcgd_stop_settle(struct runtime *runtime, const struct hit *hit);
/** After TCGD_WAKE_ASKED the stop goes on: add the answer to the hit, and call this again. */
enum tcgd_wake tcgd_stop_wait(struct runtime *runtime, struct hit *hit);
/** After TCGD_WAKE_ASKED, copy the question. @return False unless the controller has asked it, and still does. */
bool tcgd_stop_take_question(const struct runtime *runtime);
/** That copy: a JSON object, whose "ask" says what is wanted. */
const char *tcgd_hook_question(void);
/** Whether the debugger has stopped waiting for the answer. */
bool tcgd_hook_is_withdrawn(void);
/** Does nothing. It is called at each stop, so that a debugger can put a breakpoint on it. */
void tcgd_stop_hook(void);
