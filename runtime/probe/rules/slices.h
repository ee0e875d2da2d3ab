/* Rules that judge only a slice of a tensor. Each keeps its own last sample, for `prev` and for seeing a change. */
#pragma once

#include "runtime/probe/stop/scan.h"

/** What a rule with a slice last saw of a probe. */
struct sliced {
	uint32_t rule_id;
	struct tcgd_sample last, before;
};

/** The elements of a tensor that one rule judges. */
struct part {
	struct tcgd_window window;
	struct tcgd_view view;
};

/** @return False if the rule's slice does not fit the tensor. */
bool tcgd_part_select(const struct tcgd_rule *rule, const struct tcgd_view *view, struct part *part);
/** Digest a rule's slice. @return What the rule has now seen of this probe, or NULL if the slice does not fit. */
const struct sliced *tcgd_slice_observe(struct runtime *runtime, const struct scan *scan, const struct tcgd_rule *rule,
					const struct tcgd_sample *whole);
struct sliced *tcgd_slice_find(const struct probe *probe, uint32_t rule_id);
