/* Every feature that keeps state, and the moments at which each is called. */
#pragma once

#include "runtime/probe/state/runtime.h"

void tcgd_features_configure(struct runtime *runtime);
/** @return Whether one has opened a hit. Those after it in the list are then not called. */
bool tcgd_features_end_step(struct runtime *runtime, uint64_t turn);
void tcgd_features_reset(struct runtime *runtime);
