/* The error of each tensor in one step of a comparison, in the order of execution: the data of the page's plot. */
#pragma once

#include "repl/analysis/tensor/pairs.h"
#include "runtime/compare/rounding.h"

/** Start from all zeros. */
struct profile {
	struct profile_point *points;
	size_t count;
	json_t *place; /* the row of its first pair, which gives the step and the rank */
	bool has_undecided;
	/* Without --rounding, this follows the pairs to find what that would explain. It has no say in the result. */
	struct tcgd_rounding rounding;
};

/**
 * Take in the pairs of a plan's point. With `keep`, they replace those so far; but an undecided tensor gives way only
 * to the first divergence.
 * @param start The index of the pair that is the first divergence, or TCGD_NO_INDEX.
 */
void profile_add(struct profile *profile, const struct plan *plan, const struct pairs *pairs, bool keep, size_t start);
void profile_end_rank(struct profile *profile);
/**
 * The "place", and "points" that each have "probe", "phase", "call", "rel_l2", "own_rel_l2" and "rounding_rel_l2"; a
 * distance that is not known is "nan". One may have a "mark": "first divergence", or else "undecided".
 */
json_t *profile_json(const struct profile *profile);
void profile_clear(struct profile *profile);
