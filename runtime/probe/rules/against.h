/* `break divergence --against`: judging a call's tensors by those of a second run of it. `kind` is the rule's. */
#pragma once

#include "runtime/probe/state/runtime.h"
#include "runtime/probe/state/tensor.h"

extern const struct feature tcgd_against_feature;

/** The enabled rules of all three kinds. */
uint64_t tcgd_against_rules(const struct runtime *runtime);
bool tcgd_hook_against_has_rule(int kind);
/** Whether a rule of that kind asks for this step. */
bool tcgd_hook_against_is_due(int kind);

/* These two need no board, so a forked child can call them. `epsilon` is of the coarsest dtype in the call. */

/** The relative L2 distance of two host tensors of one dtype, or -1 if that says nothing about them. */
double tcgd_hook_against_error(int kind, double epsilon, const struct tcgd_hook_tensor *actual,
			       const struct tcgd_hook_tensor *reference);
/** The largest error that is put down to rounding. */
double tcgd_hook_against_allowed(int kind, double epsilon);

/** Count an error at a probe as the culprit's own. @return False if no rule asks about that probe. */
bool tcgd_hook_against_note(int kind, int probe, int culprit, double error);
/** List the module with this output as one that could not be judged. The reason is said of an "it". */
void tcgd_hook_against_gap(int probe, const char *reason);
/**
 * An error is beyond what is allowed. @return Whether a hit is open.
 * @param moment The call's index, the graph's number and its replay; the last two are 0 outside a graph.
 */
bool tcgd_hook_against_hit(int kind, int probe, int culprit, const int64_t *moment, double error, double allowed,
			   const struct tcgd_hook_tensor *actual, const struct tcgd_hook_tensor *reference);
