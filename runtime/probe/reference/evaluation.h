/*
 * Keeping a run in line with its reference where only one of them evaluates between two updates.
 *
 * Each outermost call is paired with one of the passes in the reference's step. One without gradients may have no
 * partner there, and the reference's passes without gradients may be passed over.
 */
#ifndef TCGD_PROBE_REFERENCE_EVALUATION_H
#define TCGD_PROBE_REFERENCE_EVALUATION_H

#include "runtime/probe/stop/scan.h"

struct evaluation;

void tcgd_evaluation_close(struct evaluation *evaluation);
/** Note where outermost calls begin and end. Call it for every event, before that is paired. */
void tcgd_evaluation_follow(struct runtime *runtime, const struct event *event);
/** Choose the partner of a call that has just begun. It may pair the scan anew. */
void tcgd_evaluation_observe(struct runtime *runtime, struct scan *scan);
/** Whether the call that is under way is an evaluation that the reference does not have. */
bool tcgd_evaluation_is_surplus(const struct runtime *runtime);
/** Whether a divergence must be held back, since a later call may show that it was in such an evaluation. */
bool tcgd_evaluation_is_in_doubt(const struct runtime *runtime);
/** End the doubt with its step. @return Whether the divergence that was held back is open as a hit. */
bool tcgd_evaluation_end_step(struct runtime *runtime);
/** Whether an observation of the reference comes of an evaluation that this run has not made. */
bool tcgd_evaluation_excuses(const struct runtime *runtime, const char *name, uint64_t sequence);
/** Whether a probe that the reference lacks is a weight of a model that it has not called. */
bool tcgd_evaluation_explains(const struct runtime *runtime, const char *name);
/** The number that the second healthy run has for the call of one of the reference's observations, or -1. */
int32_t tcgd_evaluation_noise_call(struct runtime *runtime, const struct tcgd_observation *recorded);

#endif
