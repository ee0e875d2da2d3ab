/* Preparing the banks of the AVX2 sketch, and folding them. */
#include "kernels/avx2.h"

#ifdef __x86_64__

#include <string.h>

#include "kernels/avx2_sketch.h"

struct tcgd_avx2_signs tcgd_avx2_signs;

void tcgd_avx2_signs_fill(void)
{
	for (unsigned i = 0; i < TCGD_SKETCH_RING + TCGD_SKETCH_SIZE; i++) {
		float sign = tcgd_sketch_ring_word(i / 64) >> i % 64 & 1 ? -1 : 1;
		tcgd_avx2_signs.doubles[i] = sign;
		tcgd_avx2_signs.floats[i] = sign;
		tcgd_avx2_signs.alternate[i / 16 * 16 + i % 2 * 8 + i % 16 / 2] = sign;
	}
}

TCGD_AVX2 void tcgd_avx2_sketcher_init(struct tcgd_avx2_sketcher *sketcher, const struct tcgd_strip *strip)
{
#pragma GCC unroll 64
	for (int i = 0; i < TCGD_SKETCH_SIZE; i++)
		sketcher->banks[i] = _mm256_setzero_pd();
	uint64_t first = strip->start / TCGD_SKETCH_SIZE, rows = strip->count / TCGD_SKETCH_SIZE;
	for (uint64_t row = 0; row < rows; row += 4) {
		uint64_t draws = tcgd_sketch_draws(first / 4 + row / 4) & 0xfcfcfcfcfcfcfcfc;
		memcpy(&sketcher->rows[row], &draws, sizeof(draws));
	}
}

TCGD_AVX2_INLINE void add_to(double *buckets, __m256d sums)
{
	_mm256_storeu_pd(buckets, _mm256_add_pd(_mm256_loadu_pd(buckets), sums));
}

TCGD_AVX2_INLINE void add_floats_to(double *buckets, __m256 sums)
{
	add_to(buckets, tcgd_avx2_low_doubles(sums));
	add_to(buckets + 4, tcgd_avx2_high_doubles(sums));
}

/* Each of these sums banks, having exchanged the lanes of each by an XOR with its place among them. */
TCGD_AVX2_INLINE __m256d fold_doubles(const __m256d *banks)
{
	__m256d near = _mm256_add_pd(banks[0], _mm256_permute_pd(banks[1], 5));
	__m256d far = _mm256_add_pd(banks[2], _mm256_permute_pd(banks[3], 5));
	return _mm256_add_pd(near, _mm256_permute2f128_pd(far, far, 1));
}

TCGD_AVX2_INLINE __m256 fold_four_floats(const __m256 *banks, int step)
{
	__m256 near = _mm256_add_ps(banks[0], _mm256_permute_ps(banks[step], 0xb1));
	__m256 far = _mm256_add_ps(banks[2 * step], _mm256_permute_ps(banks[3 * step], 0xb1));
	return _mm256_add_ps(near, _mm256_permute_ps(far, 0x4e));
}

TCGD_AVX2_INLINE __m256 fold_floats(const __m256d *banks, int step)
{
	__m256 near = fold_four_floats((const __m256 *)banks, step);
	__m256 far = fold_four_floats((const __m256 *)banks + 4 * step, step);
	return _mm256_add_ps(near, _mm256_permute2f128_ps(far, far, 1));
}

TCGD_AVX2 void tcgd_avx2_sketcher_fold(const struct tcgd_avx2_sketcher *sketcher, enum tcgd_avx2_packing packing,
				       double *sketch)
{
	const __m256d *banks = sketcher->banks;
	if (packing == TCGD_AVX2_DOUBLES) {
		for (int i = 0; i < TCGD_SKETCH_SIZE; i += 4)
			add_to(sketch + i, fold_doubles(banks + i));
	} else if (packing == TCGD_AVX2_FLOATS) {
		for (int i = 0; i < TCGD_SKETCH_SIZE; i += 8)
			add_floats_to(sketch + i, fold_floats(banks + i, 1));
	} else {
		for (int i = 0; i < TCGD_SKETCH_SIZE; i += 16) {
			__m256 even = fold_floats(banks + i, 2), odd = fold_floats(banks + i + 1, 2);
			__m256 low = _mm256_unpacklo_ps(even, odd), high = _mm256_unpackhi_ps(even, odd);
			add_floats_to(sketch + i, _mm256_permute2f128_ps(low, high, 0x20));
			add_floats_to(sketch + i + 8, _mm256_permute2f128_ps(low, high, 0x31));
		}
	}
}

#endif
