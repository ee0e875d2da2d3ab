/* Counting NaN and Inf with AVX2. */
#include "kernels/avx2.h"

#ifdef __x86_64__

enum {
	BLOCK_BYTES = 512, /* tested at once */
};

struct masks {
	__m256i exponent, carry, sign;
};

TCGD_AVX2_INLINE bool all_finite(const char *block, const struct masks *masks)
{
	__m256i carries = _mm256_setzero_si256();
#pragma GCC unroll 16
	for (int at = 0; at < BLOCK_BYTES; at += 32) {
		if (at % 64 == 0)
			tcgd_avx2_read_ahead(block + at);
		__m256i exponents = _mm256_and_si256(tcgd_avx2_load(block + at), masks->exponent);
		carries = _mm256_or_si256(carries, _mm256_add_epi64(exponents, masks->carry));
	}
	return _mm256_testz_si256(carries, masks->sign);
}

/* Masks put -Inf in half of the elements on every step, so this has to be fast too. */
TCGD_AVX2_INLINE void classify(int size, const struct tcgd_strip *block, const struct masks *masks,
			       struct tcgd_tally *tally)
{
	__m256i pos_inf = masks->exponent, neg_inf = _mm256_or_si256(pos_inf, masks->sign);
	uint32_t has_inf = block->dtype == TCGD_FLOAT8_E4M3FN ? 0 : UINT32_MAX;
	int bytes[TCGD_KIND_FINITE] = { 0 };
	for (int at = 0; at < BLOCK_BYTES; at += 32) {
		__m256i x = tcgd_avx2_load(block->data + at);
		uint32_t hits[TCGD_KIND_FINITE];
		hits[TCGD_KIND_POS_INF] = tcgd_avx2_equal_bytes(size, x, pos_inf) & has_inf;
		hits[TCGD_KIND_NEG_INF] = tcgd_avx2_equal_bytes(size, x, neg_inf) & has_inf;
		hits[TCGD_KIND_NAN] = tcgd_avx2_equal_bytes(size, _mm256_and_si256(x, pos_inf), pos_inf) &
				      ~(hits[TCGD_KIND_POS_INF] | hits[TCGD_KIND_NEG_INF]);
#pragma GCC unroll 3
		for (int kind = 0; kind < TCGD_KIND_FINITE; kind++) {
			bytes[kind] += __builtin_popcount(hits[kind]);
			if (tally->first[kind] < 0 && hits[kind])
				tally->first[kind] = block->start + (at + __builtin_ctz(hits[kind])) / size;
		}
	}
	for (int kind = 0; kind < TCGD_KIND_FINITE; kind++)
		tally->count[kind] += bytes[kind] / size;
}

static TCGD_AVX2 __attribute__((noinline)) void tally_block(const struct tcgd_strip *strip, int64_t at,
							    const struct masks *masks, struct tcgd_tally *tally)
{
	int size = tcgd_element_size(strip->dtype);
	struct tcgd_strip block = tcgd_strip_part(strip, at / size, BLOCK_BYTES / size);
	if (tcgd_element_is_complex(strip->dtype))
		tcgd_portable_tally(&block, tally);
	else if (size == 1)
		classify(1, &block, masks, tally);
	else if (size == 2)
		classify(2, &block, masks, tally);
	else if (size == 4)
		classify(4, &block, masks, tally);
	else
		classify(8, &block, masks, tally);
}

TCGD_AVX2 void tcgd_avx2_tally(const struct tcgd_strip *strip, struct tcgd_tally *tally)
{
	struct tcgd_float_masks words = tcgd_float_masks_of(strip->dtype);
	const struct masks masks = { _mm256_set1_epi64x(words.exponent), _mm256_set1_epi64x(words.carry),
				     _mm256_set1_epi64x(words.sign) };
	int size = tcgd_element_size(strip->dtype);
	int64_t bytes = strip->count * size, at = 0;
	for (; at + BLOCK_BYTES <= bytes; at += BLOCK_BYTES)
		if (!all_finite(strip->data + at, &masks))
			tally_block(strip, at, &masks, tally);
	if (at < bytes) {
		struct tcgd_strip rest = tcgd_strip_part(strip, at / size, BLOCK_BYTES);
		tcgd_portable_tally(&rest, tally);
	}
}

#endif
