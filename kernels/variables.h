/* Conditions over a list of named numbers, such as the allocator's metrics, rather than over a digest. */
#ifndef TCGD_KERNELS_VARIABLES_H
#define TCGD_KERNELS_VARIABLES_H

#include "kernels/cond.h"

/** Evaluate a valid, non-empty condition, in which a field's `number` is its place in the list. A variable that is NaN
 * is unknown. */
static inline enum tcgd_truth tcgd_cond_evaluate_variables(const struct tcgd_cond *cond, const double *now,
							   const double *before, int count)
{
	const struct tcgd_facts nothing[TCGD_SOURCE_COUNT] = { { 0 } };
	struct tcgd_cond bound = *cond;
	for (struct tcgd_op *op = bound.ops; op < bound.ops + bound.count; op++) {
		if (op->code != TCGD_OP_FIELD || !(op->number >= 0 && op->number < count))
			continue;
		op->number = (op->source == TCGD_SOURCE_PREV ? before : now)[(int)op->number];
		op->code = __builtin_isnan(op->number) ? TCGD_OP_FIELD : TCGD_OP_NUMBER;
	}
	return tcgd_cond_evaluate(&bound, nothing);
}

#endif
