/* Copies of the tensors that explain a stop, within a limit on their size. */
#pragma once

#include "runtime/probe/stop/hit.h"

/**
 * Copy a tensor, or as much around element `focus` as `share` of the room that is left allows.
 * @param held What a device has sent of its values, or NULL to read them through `view`.
 */
void tcgd_evidence_add(struct hit *hit, const char *name, enum tcgd_evidence_kind kind, const struct tcgd_view *view,
		       const struct tcgd_copied_values *held, const struct tcgd_summary *summary, int64_t focus,
		       double share);
struct bad_rows tcgd_evidence_rows(const struct tcgd_view *view, enum tcgd_leniency leniency);

#define TCGD_MEMBER_OF_CULPRIT (-3)
#define TCGD_UNCHANGED_MEMBER (-4) /* since the culprit's call began */
/** `probe` is the one that observes an input of the culprit; one of those constants for what it holds; or -1. */
void tcgd_hook_evidence(const char *name, int kind, int probe, const struct tcgd_hook_tensor *tensor);
/** Whether a tensor of that name is one that the debugger's pattern asks for. */
bool tcgd_hook_matches(const char *pattern, const char *name);
