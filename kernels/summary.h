/* Checking a summary that comes from a file or from another process. */
#ifndef TCGD_KERNELS_SUMMARY_H
#define TCGD_KERNELS_SUMMARY_H

#include <stddef.h>

#include "kernels/digest.h"

/** Clear the counts that `parts` leaves out. @return Whether the rest is consistent. */
static inline bool tcgd_summary_validate(struct tcgd_summary *summary)
{
	if (!(summary->parts & (TCGD_PART_NONFINITE | TCGD_PART_STATS)))
		summary->nan = summary->pos_inf = summary->neg_inf = 0;
	if (!(summary->parts & TCGD_PART_STATS))
		summary->zeros = 0;
	const int64_t counts[] = { summary->nan, summary->pos_inf, summary->neg_inf, summary->zeros };
	int64_t left = summary->numel;
	for (size_t i = 0; i < sizeof(counts) / sizeof(*counts); left -= counts[i++])
		if (counts[i] < 0 || counts[i] > left)
			return false;
	return true;
}

#endif
