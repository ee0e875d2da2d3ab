/*
 * The sketch: each row of 64 values is given pseudo-random signs, permuted, and added to 64 buckets.
 * Freestanding. Sketches are stored in bundles, so nothing here may change; docs/digest.md is the specification.
 */
#ifndef TCGD_KERNELS_SKETCH_H
#define TCGD_KERNELS_SKETCH_H

#include "kernels/digest.h"
#include "kernels/element.h"
#include "kernels/splitmix.h"

/* Values saturate at 2 to this power, so that no sum overflows. */
#define TCGD_SKETCH_LIMIT_EXPONENT 960

/* A row's signs are a window on a fixed ring of bits, so that vector code reads them from a small table. */
#define TCGD_SKETCH_RING 1024
#define TCGD_SKETCH_WINDOW_STEP 16

/** The ring's bits from 64 * `index` on. Its second half is the complement of its first, so signs average zero. */
TCGD_SHARED uint64_t tcgd_sketch_ring_word(unsigned index)
{
	const unsigned half = TCGD_SKETCH_RING / 64 / 2;
	uint64_t word = tcgd_splitmix((1ULL << 62) + index % half);
	return index / half % 2 ? ~word : word;
}

TCGD_SHARED uint64_t tcgd_sketch_signs(unsigned window)
{
	unsigned start = window * TCGD_SKETCH_WINDOW_STEP;
	uint64_t signs = tcgd_sketch_ring_word(start / 64) >> start % 64;
	return start % 64 ? signs | tcgd_sketch_ring_word(start / 64 + 1) << (64 - start % 64) : signs;
}

/** Two bytes for each of the rows from 4 * `index` on. Their top six bits are its shuffle, then its window. */
TCGD_SHARED uint64_t tcgd_sketch_draws(uint64_t index)
{
	return tcgd_splitmix(index);
}

/** Column c of the row goes to bucket c ^ shuffle, negated if bit c of `signs` is set. */
struct tcgd_sketch_row {
	uint64_t signs;
	unsigned shuffle;
};

TCGD_SHARED struct tcgd_sketch_row tcgd_sketch_row_at(uint64_t index)
{
	unsigned draw = (uint16_t)(tcgd_sketch_draws(index / 4) >> index % 4 * 16);
	struct tcgd_sketch_row row = { tcgd_sketch_signs(draw >> 10), draw >> 2 & 63 };
	return row;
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

/** Where the element at a logical index lies in the sequence of rows. A complex one takes two neighbouring columns. */
TCGD_SHARED uint64_t tcgd_sketch_position(int dtype, int64_t index)
{
	return (uint64_t)index << (tcgd_element_is_complex(dtype) ? 1 : 0);
}

TCGD_SHARED void tcgd_sketch_add(double *sketch, struct tcgd_sketch_row row, unsigned column, int dtype,
				 const struct tcgd_element *element)
{
	if (element->kind != TCGD_KIND_FINITE)
		return;
	sketch[tcgd_sketch_bucket(row, column)] += tcgd_sketch_term(row, column, element->real);
	if (tcgd_element_is_complex(dtype))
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
