/* Recording what the run is given, and holding it against the reference. runtime/compare/given.h says what that is. */
#pragma once

#include "runtime/probe/stop/hit.h"

/** 0 if nothing is recorded or compared in this step. When it changes, the hooks must show everything anew. */
uint64_t tcgd_hook_given_epoch(void);
/** A module of this library is about to run. */
void tcgd_hook_library(const char *name, const char *version);

/** Whether the reference is a saved model, against which this EVENT_GIVEN is to be judged as any tensor is. */
bool tcgd_given_is_compared(const struct event *event);
/** Take an EVENT_GIVEN. `sequence` is that of the last observation. */
void tcgd_given_judge(struct runtime *runtime, const struct event *event, uint64_t sequence);
/** Give a divergence its source, and what else differs between the two runs. */
void tcgd_given_explain(const struct runtime *runtime, struct hit *hit, bool has_drawn);
