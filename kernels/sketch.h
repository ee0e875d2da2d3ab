/*
 * The sketch: each row of 64 values is given pseudo-random signs, permuted, and added to 64 buckets.
 * Freestanding. Sketches are stored in bundles, so nothing here may change; docs/digest.md is the specification.
 */
#ifndef TCGD_KERNELS_SKETCH_H
#define TCGD_KERNELS_SKETCH_H

#include "kernels/digest.h"
#include "kernels/element.h"

/* Values saturate at 2 to this power, so that no sum overflows. */
#define TCGD_SKETCH_LIMIT_EXPONENT 960

/** Column c of the row goes to bucket c ^ shuffle, negated if bit c of `signs` is set. */
struct tcgd_sketch_row {
	uint64_t signs;
	unsigned shuffle;
};

/** `signs` is output number `row`, from 0, of the SplitMix64 generator seeded with 0. */
TCGD_SHARED struct tcgd_sketch_row tcgd_sketch_row_at(uint64_t row)
{
	const uint64_t golden = 0x9e3779b97f4a7c15ULL;
	uint64_t x = (row + 1) * golden;
	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL;
	x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
	x ^= x >> 31;
	struct tcgd_sketch_row result = { x, (unsigned)(x * golden >> 58) };
	return result;
}

TCGD_SHARED unsigned tcgd_sketch_bucket(struct tcgd_sketch_row row, unsigned column)
{
	return column ^ row.shuffle;
}

/** What a finite value adds to its bucket. */
TCGD_SHARED double tcgd_sketch_term(struct tcgd_sketch_row row, unsigned column, double value)
{
	double limit = tcgd_pow2(TCGD_SKETCH_LIMIT_EXPONENT);
	double sign = 1 - 2 * (int)(row.signs >> column & 1);
	return sign * tcgd_greater(tcgd_lesser(value, limit), -limit);
}

/** Add the element at a logical index. A complex one takes two neighbouring columns. */
TCGD_SHARED void tcgd_sketch_add(double *sketch, int dtype, const struct tcgd_element *element, int64_t index)
{
	if (element->kind != TCGD_KIND_FINITE)
		return;
	bool paired = tcgd_element_is_complex(dtype);
	uint64_t position = (uint64_t)index << (paired ? 1 : 0);
	struct tcgd_sketch_row row = tcgd_sketch_row_at(position / TCGD_SKETCH_SIZE);
	unsigned column = (unsigned)(position % TCGD_SKETCH_SIZE);
	sketch[tcgd_sketch_bucket(row, column)] += tcgd_sketch_term(row, column, element->real);
	if (paired)
		sketch[tcgd_sketch_bucket(row, column + 1)] += tcgd_sketch_term(row, column + 1, element->imag);
}

TCGD_SHARED void tcgd_sketch_merge(double *into, const double *from)
{
	for (int i = 0; i < TCGD_SKETCH_SIZE; i++)
		into[i] += from[i];
}

/** The L2 distance between two sketches, which estimates that between their tensors. */
TCGD_SHARED double tcgd_sketch_estimate(const double *a, const double *b)
{
	struct tcgd_norm norm = { 0, 0, 0 };
	for (int i = 0; i < TCGD_SKETCH_SIZE; i++)
		tcgd_norm_add(&norm, a[i] - b[i]);
	return tcgd_norm_value(&norm);
}

#endif
