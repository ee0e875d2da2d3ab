/* docs/digest.md, followed to the letter in long double. It shares no code with the kernels. */
#ifndef TCGD_TESTS_KERNELS_REFERENCE_H
#define TCGD_TESTS_KERNELS_REFERENCE_H

#include "kernels/kernels.h"

/** A dtype or, if it is complex, each half of one. */
struct format {
	int size;
	int fraction_bits; /* 0 for an integer */
	int bias;
	bool is_signed, lacks_inf, is_complex;
};
extern const struct format formats[TCGD_DTYPE_COUNT];

/** The element at `at`, or half of it. */
long double reference_decode(int dtype, const char *at);

/* Each of these takes a contiguous view. */
struct tcgd_digest reference_digest(const struct tcgd_view *view);
struct tcgd_comparison reference_compare(const struct tcgd_view *actual, const struct tcgd_view *reference,
					 const struct tcgd_tolerance *tolerance);

#endif
