/*
 * `break nonfinite --padding`: NaN and Inf that stay in a batch's last rows.
 *
 * The program does not say which rows are padding. The first bad tensor of an outermost call does, if its bad rows are
 * the last ones and leave none out. The call's later tensors are held to those rows.
 */
#pragma once

#include "runtime/probe/stop/hit.h"

extern const struct feature tcgd_padding_feature;

/** If one of the rules has --padding, work out the scan's `padding` and `is_padded`. */
void tcgd_padding_judge(struct runtime *runtime, struct scan *scan, uint64_t rules);
/** Whether a rule lets the scan's NaN and Inf pass as padding. A check does if `break nonfinite` does. */
bool tcgd_padding_excuses(const struct scan *scan, const struct tcgd_rule *rule);
/** Give a hit the padding that its NaN has left. Without --padding, note if that NaN is only in the last rows. */
void tcgd_padding_explain(struct hit *hit, const struct scan *scan, enum tcgd_leniency leniency);
/** Whether a tensor has NaN or +Inf only in the padding: of a hit's batch or, with NULL, of this thread's call. */
bool tcgd_padding_holds(const struct hit *hit, const struct tcgd_view *view, const struct tcgd_summary *summary);
/** Whether padding has been let pass in this step or the last. */
bool tcgd_hook_has_padding(void);
