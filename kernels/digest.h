/* What one pass over a tensor yields. Freestanding: the device fills the same structure. */
#ifndef TCGD_KERNELS_DIGEST_H
#define TCGD_KERNELS_DIGEST_H

#include "kernels/types.h"

/** Parts of a digest. A scan computes at least those asked for, and `parts` says which fields are valid. */
enum tcgd_part {
	TCGD_PART_NONFINITE = 1,   /* nan, pos_inf, neg_inf and their first indices */
	TCGD_PART_STATS = 2,       /* zeros and min to int_max; implies TCGD_PART_NONFINITE */
	TCGD_PART_FINGERPRINT = 4, /* fingerprint */
	TCGD_PART_SKETCH = 8,      /* sketch */
	TCGD_PART_ALL = 15
};

#define TCGD_SKETCH_SIZE 64

/**
 * Indices are row-major and logical, or -1 for none. A complex element is NaN if either half is, else +Inf if either
 * half is infinite; its statistics are those of its modulus.
 */
struct tcgd_summary {
	uint64_t parts;
	int64_t numel; /* always valid */
	int64_t nan, pos_inf, neg_inf, zeros;
	int64_t first_nan, first_pos_inf, first_neg_inf;
	/* Over the finite elements. With none, l2 is 0 and the others are NaN. std is the population form. */
	double min, max, absmax, mean, std, l2;
	int64_t int_min, int_max; /* exact, for integers and bool; for uint64, the same bits */
	uint64_t fingerprint;
};

struct tcgd_digest {
	struct tcgd_summary summary;
	double sketch[TCGD_SKETCH_SIZE]; /* non-finite elements count as zero */
};

#endif
