/*
 * Holding a run against a reference that divides its work differently. It takes the place of reference/reference.c.
 *
 * Each rank collects its step's pieces, and leaves them in the job's store when the step ends. Whichever comes last
 * judges them all, so none waits. A single process judges its own.
 */
#pragma once

#include "runtime/probe/ranks/round.h"
#include "runtime/probe/stop/scan.h"

extern const struct feature tcgd_layout_feature;

/** Call it for every tensor before it is paired. @return Whether it is compared here. */
bool tcgd_layout_follow(struct runtime *runtime, const struct event *event);
bool tcgd_layout_is_active(void);
/** Place that tensor, once it has been digested. */
void tcgd_layout_take(struct runtime *runtime, struct scan *scan);
/** Whether a device must send all of a tensor's values. */
bool tcgd_layout_needs_values(const struct runtime *runtime, const struct event *event);
/** The program has ended. @return Whether a hit is open. */
bool tcgd_layout_finish(struct runtime *runtime);

/** Whether there are steps to send or to judge. If the process group is `ending`, the step so far is one of them. */
bool tcgd_hook_layout_due(bool ending);
/** Send one step, or ask after the last. Other hooks can be called meanwhile. */
void tcgd_hook_layout_exchange(tcgd_store *store);
/** Whether the last step that was sent was still waiting for some rank at the last exchange. */
bool tcgd_hook_layout_is_awaited(void);
/** Judge the step for which this rank came last, if there is one. @return Whether a hit is open. */
bool tcgd_hook_layout_judge(void);
/** Whether the open hit is from here. The tensors that the program has now say nothing of it. */
bool tcgd_hook_is_assembled(void);
