/* One observation: digest it, record it, compare it, and put it to the rules. */
#pragma once

#include "runtime/probe/device/event.h"

extern const struct feature tcgd_observe_feature;

/** Decide what the rules ask of a tensor's event, as the program makes it. @return False if they ask nothing. */
bool tcgd_observe_prepare(struct runtime *runtime, struct event *event);
/** The rules that are to judge it. */
uint64_t tcgd_observe_rules(const struct event *event);
/** The parts of the digest that they need of it. */
unsigned tcgd_observe_parts(const struct runtime *runtime, const struct event *event);
/** Whether its digest goes into the recording. */
bool tcgd_observe_is_recorded(const struct runtime *runtime, const struct event *event);
/** The program's code has run on this thread, so its last digest may be out of date. */
void tcgd_observe_forget_digest(void);
/** @return Whether a hit is open. */
bool tcgd_observe_judge(struct runtime *runtime, struct event *event);

/** While on, the program computes with uninitialised memory, as in a dry run, so NaN and Inf are let pass. */
void tcgd_hook_dry_run(int on);
/** While on, calls are PyTorch's own warm-up: they count no steps, and only rules that name a probe see them. */
void tcgd_hook_warm_up(int on);
/** While on, this thread's results are thrown away: its calls count no steps, and the guard alone sees and excuses
 * them. */
void tcgd_hook_dummy_run(int on);
/** Whether it is either of those. */
bool tcgd_is_warming_up(void);
/** The number of the last observation that has been judged. */
uint64_t tcgd_observe_sequence(void);
