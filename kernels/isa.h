/* The inner loops, one set for each instruction set. The portable set is the definition. */
#ifndef TCGD_KERNELS_ISA_H
#define TCGD_KERNELS_ISA_H

#include "kernels/kernels.h"
#include "kernels/packer.h"
#include "kernels/partial.h"

/** For a loop that is written once and compiled for each constant that its callers pass. */
#define TCGD_SPECIALISED static inline __attribute__((always_inline))

/** The number of the fingerprint block on which a strip begins. */
static inline uint64_t tcgd_strip_first_block(const struct tcgd_strip *strip)
{
	return (uint64_t)strip->start * tcgd_element_size(strip->dtype) / TCGD_FINGERPRINT_BLOCK_BYTES;
}

struct tcgd_partial_digest {
	struct tcgd_partial partial;
	double sketch[TCGD_SKETCH_SIZE];
};

/** A struct tcgd_comparison of some of the elements. */
struct tcgd_partial_comparison {
	int64_t mismatches, first, nonfinite_mismatches;
	double max_abs_error;
	struct tcgd_norm distance, reference;
};

/** Copy a matrix with packed columns to one with packed rows. Strides are in bytes. */
struct tcgd_transpose {
	const char *from;
	char *to;
	int64_t rows, columns;
	int64_t column_stride; /* of `from` */
	int64_t row_stride;    /* of `to` */
	int element_size;
};

/** Each function adds to its last argument. Strips come in rising order. */
struct tcgd_isa {
	const char *name;
	/* For inexact dtypes only. */
	void (*tally)(const struct tcgd_strip *strip, struct tcgd_tally *tally);
	/* The non-finite elements are tallied with TCGD_PART_STATS; TCGD_PART_NONFINITE is ignored. */
	void (*digest)(const struct tcgd_strip *strip, unsigned parts, struct tcgd_partial_digest *digest);
	void (*compare)(const struct tcgd_strip *actual, const struct tcgd_strip *reference,
			const struct tcgd_tolerance *tolerance, struct tcgd_partial_comparison *comparison);
	void (*transpose)(const struct tcgd_transpose *transpose);
};

extern const struct tcgd_isa tcgd_isa_portable;
/** The fastest set that this processor runs. */
const struct tcgd_isa *tcgd_isa_best(void);
/** The set in use: the best, unless another was selected. */
const struct tcgd_isa *tcgd_isa_current(void);
/** For tests and benchmarks. */
void tcgd_isa_select(const struct tcgd_isa *isa);

/**
 * Finds non-finite values in 64 bits of any inexact dtype at once: `((word & exponent) + carry) & sign` is nonzero
 * if there is one, since only an exponent of all ones carries into the sign.
 */
struct tcgd_float_masks {
	uint64_t exponent, carry, sign;
};
struct tcgd_float_masks tcgd_float_masks_of(int dtype);

/* The portable loops, to which the other sets leave what they have no fast path for. */
void tcgd_portable_tally(const struct tcgd_strip *strip, struct tcgd_tally *tally);
/** The statistics and the sketch, as far as `parts` asks for them. The strip must begin on a sketch row. */
void tcgd_portable_values(const struct tcgd_strip *strip, unsigned parts, struct tcgd_partial_digest *digest);
void tcgd_portable_compare(const struct tcgd_strip *actual, const struct tcgd_strip *reference,
			   const struct tcgd_tolerance *tolerance, struct tcgd_partial_comparison *comparison);
void tcgd_portable_transpose(const struct tcgd_transpose *transpose);
/** Pack `count` elements of `size` bytes that lie `stride` bytes apart. */
void tcgd_portable_copy_strided(const char *from, int64_t stride, int64_t count, int size, char *out);

#endif
