/*
 * NaN and Inf that the rules let pass, as in a mask. A later stop names the latest as suspects, and a -Inf that came of
 * an overflow is to blame for the NaN that follows.
 */
#pragma once

#include "runtime/probe/stop/hit.h"

extern const struct feature tcgd_suspects_feature;

/** Note a tensor whose NaN or Inf has been let pass. */
void tcgd_suspect_note(struct runtime *runtime, const struct scan *scan, const struct tcgd_sample *sample);
/** Give a hit the suspects that are still current. */
void tcgd_suspects_list(const struct runtime *runtime, struct hit *hit);
/** If the culprit was handed an overflow, blame the producer of that. */
void tcgd_overflow_blame(const struct runtime *runtime, struct hit *hit);
