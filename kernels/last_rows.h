/* What a digest alone says about NaN and Inf in a tensor's last rows. Freestanding. */
#ifndef TCGD_KERNELS_LAST_ROWS_H
#define TCGD_KERNELS_LAST_ROWS_H

#include "kernels/rule.h"

/** A tensor's NaN and Inf, less any -Inf that is allowed as a mask: other rows have theirs, whatever overflows here. */
struct tcgd_bad_span {
	int64_t count, first; /* the index is row-major, or -1 */
};

TCGD_SHARED struct tcgd_bad_span tcgd_bad_span_of(const struct tcgd_summary *summary, unsigned leniency)
{
	struct tcgd_summary unmasked = *summary;
	if (leniency == TCGD_ALLOW_NEG_INF) {
		unmasked.neg_inf = 0;
		unmasked.first_neg_inf = -1;
	}
	struct tcgd_bad_span span;
	span.count = tcgd_count_bad(&unmasked, TCGD_ALLOW_NOTHING, &span.first);
	return span;
}

/** Whether the first row is good, and every row from the first bad one on is bad. TCGD_UNKNOWN takes the values. */
TCGD_SHARED enum tcgd_truth tcgd_is_in_last_rows(struct tcgd_bad_span span, int64_t numel, int64_t rows)
{
	if (rows < 2 || numel < rows)
		return TCGD_FALSE;
	const int64_t width = numel / rows, left = rows - span.first / width;
	if (span.first < width || span.count < left)
		return TCGD_FALSE;
	return left == 1 || span.count > (left - 1) * width ? TCGD_TRUE : TCGD_UNKNOWN;
}

#endif
