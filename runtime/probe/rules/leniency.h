/* Which non-finite values belong to a healthy program. */
#pragma once

#include "runtime/probe/device/event.h"

/**
 * Which non-finite values a rule lets pass in an event's tensor.
 * @param scaled Whether a loss scaler may excuse an overflow.
 * @param summary The tensor's, or NULL if that is not known yet.
 */
enum tcgd_leniency tcgd_leniency_of(const struct runtime *runtime, const struct event *event, int rule, bool scaled,
				    const struct tcgd_summary *summary);
/** Note what a buffer, an attribute or an optimizer's state holds, if this is the first sight of it. */
void tcgd_leniency_learn(const struct event *event, const struct tcgd_summary *summary);
/** Whether values leave the script's own code here, other than into a module or backward. Only a NaN counts there. */
bool tcgd_is_escape(const struct event *event);
/** Whether a NaN or Inf has been reported, excused or ignored in that step or the last, so that more may come of it. */
bool tcgd_nonfinite_is_expected(const struct runtime *runtime, int64_t step);
/** The same for the step that the program has reached. */
bool tcgd_hook_expects_nonfinite(void);
