/* The fingerprint with AVX2: a vector holds one word of each lane. For x86-64 only. */
#ifndef TCGD_KERNELS_AVX2_FINGERPRINT_H
#define TCGD_KERNELS_AVX2_FINGERPRINT_H

#include "kernels/avx2.h"

struct tcgd_avx2_fingerprint {
	__m256i lane_sums; /* of the current block */
	__m256i keys, terms;
};

/** The strip must begin on a block. */
TCGD_AVX2_INLINE struct tcgd_avx2_fingerprint tcgd_avx2_fingerprint_begin(const struct tcgd_strip *strip)
{
	uint64_t position = tcgd_strip_first_block(strip) * TCGD_FINGERPRINT_LANES;
	__m256i keys = _mm256_setr_epi64x(tcgd_fingerprint_key(position), tcgd_fingerprint_key(position + 1),
					  tcgd_fingerprint_key(position + 2), tcgd_fingerprint_key(position + 3));
	return (struct tcgd_avx2_fingerprint){ .keys = keys };
}

TCGD_AVX2_INLINE __m256i tcgd_avx2_swap_halves(__m256i words)
{
	return _mm256_shuffle_epi32(words, 0xb1);
}

TCGD_AVX2_INLINE __m256i tcgd_avx2_fingerprint_round(__m256i x, uint32_t factor)
{
	return _mm256_xor_si256(x, _mm256_mul_epu32(x, _mm256_set1_epi64x(factor)));
}

TCGD_AVX2_INLINE void tcgd_avx2_fingerprint_end_block(struct tcgd_avx2_fingerprint *state)
{
	__m256i x = _mm256_xor_si256(state->lane_sums, state->keys);
	x = tcgd_avx2_fingerprint_round(x, TCGD_FINGERPRINT_FACTOR_1);
	x = tcgd_avx2_fingerprint_round(tcgd_avx2_swap_halves(x), TCGD_FINGERPRINT_FACTOR_2);
	x = tcgd_avx2_fingerprint_round(tcgd_avx2_swap_halves(x), TCGD_FINGERPRINT_FACTOR_3);
	state->terms = _mm256_add_epi64(state->terms, x);
	state->keys =
		_mm256_add_epi64(state->keys, _mm256_set1_epi64x(TCGD_FINGERPRINT_LANES * TCGD_FINGERPRINT_KEY_STEP));
}

/** Add the next 32 bytes, which lie `offset` bytes into their block. Only a constant offset is fast. */
TCGD_AVX2_INLINE void tcgd_avx2_fingerprint_add(struct tcgd_avx2_fingerprint *state, size_t offset, __m256i words)
{
	size_t slot = offset / 8;
	__m256i salts = _mm256_setr_epi64x(tcgd_splitmix(slot), tcgd_splitmix(slot + 1), tcgd_splitmix(slot + 2),
					   tcgd_splitmix(slot + 3));
	__m256i salted = _mm256_add_epi32(words, salts);
	__m256i condensed = _mm256_add_epi64(_mm256_mul_epu32(salted, tcgd_avx2_swap_halves(salted)), salted);
	state->lane_sums = offset ? _mm256_add_epi64(state->lane_sums, condensed) : condensed;
	TCGD_AVX2_PIN(state->lane_sums);
	if (offset == TCGD_FINGERPRINT_BLOCK_BYTES - 32)
		tcgd_avx2_fingerprint_end_block(state);
}

#endif
