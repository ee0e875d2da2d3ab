/* Putting a hit on the board, and waiting there for the debugger. */
#pragma once

#include "runtime/probe/stop/hit.h"

extern const struct feature tcgd_stop_feature;

/** Note which rules have stopped, and that any pause is served. */
void tcgd_stop_settle(struct runtime *runtime, const struct hit *hit);
/** After TCGD_WAKE_ASKED_WHY the stop goes on: add the answer to the hit, and call this again. */
enum tcgd_wake tcgd_stop_wait(struct runtime *runtime, struct hit *hit);
/** Does nothing. It is called at each stop, so that a debugger can put a breakpoint on it. */
void tcgd_stop_hook(void);
