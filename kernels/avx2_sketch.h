/*
 * Adding rows to a sketch with AVX2. For x86-64 only.
 *
 * A row's shuffle exchanges whole vectors, and lanes within them. The vector that starts at column c is summed in bank
 * c ^ shuffle, which costs one XOR on an address, and lanes move only when the banks are folded into the sketch.
 */
#ifndef TCGD_KERNELS_AVX2_SKETCH_H
#define TCGD_KERNELS_AVX2_SKETCH_H

#include "kernels/avx2.h"
#include "kernels/sketch.h"

/** The columns that a vector holds. */
enum tcgd_avx2_packing {
	TCGD_AVX2_DOUBLES,  /* four neighbours */
	TCGD_AVX2_FLOATS,   /* eight neighbours */
	TCGD_AVX2_ALTERNATE /* as floats, every other one of sixteen */
};

/** The ring of signs as 1 and -1, with its start repeated at the end, in the order of each packing. */
extern struct tcgd_avx2_signs {
	_Alignas(64) double doubles[TCGD_SKETCH_RING + TCGD_SKETCH_SIZE];
	float floats[TCGD_SKETCH_RING + TCGD_SKETCH_SIZE];
	float alternate[TCGD_SKETCH_RING + TCGD_SKETCH_SIZE];
} tcgd_avx2_signs;
void tcgd_avx2_signs_fill(void);

/** The rows of one strip, all in one packing. */
struct tcgd_avx2_sketcher {
	_Alignas(TCGD_SKETCH_SIZE * 32) __m256d banks[TCGD_SKETCH_SIZE];
	struct {
		uint8_t shuffle, window; /* each times 4, as it lies in tcgd_sketch_draws() */
	} rows[TCGD_STRIP_BYTES / TCGD_SKETCH_SIZE];
};

/** The strip must begin on a multiple of four rows. */
void tcgd_avx2_sketcher_init(struct tcgd_avx2_sketcher *sketcher, const struct tcgd_strip *strip);
void tcgd_avx2_sketcher_fold(const struct tcgd_avx2_sketcher *sketcher, enum tcgd_avx2_packing packing, double *sketch);

struct tcgd_avx2_row {
	const char *signs;
	uintptr_t bank; /* the address of the bank for `column` */
	size_t column;
};

/** `index` counts from the strip's first row. */
TCGD_AVX2_INLINE struct tcgd_avx2_row tcgd_avx2_row_at(struct tcgd_avx2_sketcher *sketcher,
						       enum tcgd_avx2_packing packing, size_t index)
{
	size_t start = (size_t)sketcher->rows[index].window * (TCGD_SKETCH_WINDOW_STEP / 4);
	struct tcgd_avx2_row row = { .bank = (uintptr_t)sketcher->banks + (size_t)sketcher->rows[index].shuffle * 8 };
	if (packing == TCGD_AVX2_DOUBLES)
		row.signs = (const char *)&tcgd_avx2_signs.doubles[start];
	else if (packing == TCGD_AVX2_FLOATS)
		row.signs = (const char *)&tcgd_avx2_signs.floats[start];
	else
		row.signs = (const char *)&tcgd_avx2_signs.alternate[start];
	__asm__("" : "+r"(row.signs)); /* one base for all columns, where compilers would make one for each */
	return row;
}

TCGD_AVX2_INLINE void *tcgd_avx2_row_bank(struct tcgd_avx2_row *row, size_t column)
{
	row->bank ^= (row->column ^ column) * 32;
	row->column = column;
	__asm__(""
		: "+r"(row->bank)); /* in place, where compilers would derive each address from a copy of the first */
	return (void *)row->bank;
}

/** Add the vector that starts at `column`. Only a constant column is fast. */
TCGD_AVX2_INLINE void tcgd_avx2_row_add_doubles(struct tcgd_avx2_row *row, size_t column, __m256d values)
{
	__m256d *bank = tcgd_avx2_row_bank(row, column);
	*bank = _mm256_fmadd_pd(values, *(const __m256d *)(row->signs + column * sizeof(double)), *bank);
}

TCGD_AVX2_INLINE void tcgd_avx2_row_add_floats(struct tcgd_avx2_row *row, size_t column, __m256 values)
{
	/* Only an alternate vector starts at an odd column, and its signs follow those of the even one. */
	size_t place = column % 2 ? column + 7 : column;
	__m256 *bank = tcgd_avx2_row_bank(row, column);
	*bank = _mm256_fmadd_ps(values, *(const __m256 *)(row->signs + place * sizeof(float)), *bank);
}

#endif
